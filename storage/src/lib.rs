//! How sakia keeps buckets in Postgres: all SQL, and every stored format.
//!
//! Anyone may read, and may leave a request (a deployment, a write checkpoint, a compaction) or a note about
//! devices. Everything else is written through the one [`Lease`].

mod devices;
mod error;
mod format;
mod ids;
mod inspect;
mod lead;
mod postgres;
mod requests;
mod serve;
mod storage;
pub mod verify;

pub use devices::{
    AccessChange, AppVersion, DEVICE_RETENTION, DeviceError, DeviceInfo, DeviceList, DeviceRecord, DeviceStore,
    ExactRequest, ListedDevice, REVOCATION_RETENTION, RecentRevocations, Revocation, RevocationStore, ServingProcess,
    UserKey,
};
pub use error::Error;
pub use format::{
    collection::{Collection, Comparison, Phase, Reconcile},
    deployment::{Binding, Deployment, DeploymentState, View, ViewState},
    ledger::{DocumentId, Due, LedgerEntry, LedgerRow},
    op_buffer::{BucketOp, OpBuffer, OpRun},
    pack::PACKED_ENTRIES_BYTES_MAX,
    report::{Cause, Failure, Held, Problem, Report},
    segment,
};
pub use ids::{
    BucketKey, CollectionId, CommitNumber, CompactionRequest, DeviceIdentity, DeviceKey, DocumentKey, Generation,
    LeaseToken, LookupKey, OpId, Version, ViewId, ViewKey, WriteCheckpoint,
};
pub use inspect::{BucketSize, Inspector, ServerFacts, Sizes, Status};
pub use lead::{
    Commit, DeploymentStep, DueCursor, DueDocuments, Excerpt, Handover, Inbox, LeadReader, LeadStore, LeaderLock,
    Lease, LedgerRead, LedgerWrites, LookupWrites, NewCheckpoint, Placement, Position, Publication, Retirement,
    Standby, Term, Unseen, Writes, compact, index,
};
pub use postgres::{ClientIdentity, Hints, Settings, SslMode, UriExtras};
pub use requests::{Requests, RulesHeartbeat};
pub use serve::{
    BucketChange, Bypass, BypassCause, Changes, Checkpoint, Delta, DeviceHistory, Examiner, Fault, Followed, Follower,
    Known, LookupChange, OwnCommit, OwnCommits, Page, PageSize, Record, Replica, ReplicaReads, ReplicaSettings,
    ServeStore, Served,
};
pub use storage::Storage;
