//! The sync rule language of sakia: rule text to plan, document to rows, request to buckets.
//!
//! [`compile`] splits each query in two. The part that reads the output collection becomes a *bucket view*, which
//! files rows in buckets without knowing any client. The rest becomes a *resolver*, which joins the request with
//! *lookup views*, one for each other table, to name the buckets that a client gets. Where a row names its parent
//! by `_id`, it inherits its bucket from a *parent view* instead, and the request never meets the parent.

mod access;
mod ancestry;
mod audit;
mod census;
mod collection;
mod compile;
mod convert;
mod denial;
mod diagnostic;
mod edit;
mod eval;
mod explain;
mod file;
mod fix;
mod ignored;
mod inherit;
mod interner;
mod ir;
mod miss;
mod older_apps;
mod orphans;
mod overlap;
mod plan;
mod preview;
mod repair;
mod report;
mod resolve;
mod rules;
mod schema;
mod self_grants;
mod sql;
mod stream;
mod tables;
mod ties;
mod value;
mod view;
pub mod writes;
pub mod yaml;

pub use access::{Access, Regrant, Resolved};
pub use ancestry::{Ancestry, Parent};
pub use audit::{Audit, Slip};
pub use census::{BucketCounts, Census};
pub use collection::{Collection, CollectionPattern};
pub use compile::{Compiled, compile, compile_stored, compile_unfollowed};
pub use convert::{Converted, convert};
pub use denial::Wanted;
pub use diagnostic::Diagnostic;
pub use edit::Edit;
pub use eval::{Output, OutputRow, Rank, digest_of};
pub use explain::{Change, Verdict};
pub use fix::{Fixed, fix};
pub use inherit::Linked;
pub use ir::ViewKind;
pub use preview::{Preview, PreviewRow};
pub use resolve::{Bucket, Limits, Reason, Request, Resolution, ResolveError, Subscribed, Subscription};
pub use rules::Rules;
pub use schema::Sample;
pub use sql::quote;
pub use stream::SyncStream;
pub use tables::{ClientColumn, ClientTable, ColumnType};
pub use value::{Document, describe_id, read_json};
pub use view::{EVALUATOR, View};
