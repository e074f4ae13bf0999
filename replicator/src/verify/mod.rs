//! `sakia verify`: compares the source with the ledger, and the ledger with the buckets, while both go on changing.
//!
//! The leader runs it beside the session. It first looks for *suspects*, at leisure and with no regard for time:
//!
//! | Phase | Reads | Leaves |
//! |---|---|---|
//! | Ledger | every ledger row | a note for each document and each entry |
//! | Buckets | every segment and lookup entry | a note for each PUT, and for each that is superseded |
//! | Source | every document, whose diff the writer rehearses | a note for each, and as suspects those that would change |
//! | Matching | the notes, a few parts at a time | as suspects those that have no partner |
//!
//! Whatever is written meanwhile may be a suspect. So each is checked again, in a way that no write can disturb
//! (`documents.rs` and `rows.rs`), and only what still differs is reported. The invariants are these:
//!
//! - Progress is saved with its notes, and only when no suspect is waiting. Any later session can go on from there.
//! - Only the writer reads the ledger or repairs anything, in requests as short as a batch of changes.
//! - A document's rows are mended by the diff that stores a change to it, so devices download only what differs.
//!
//! For example, a PUT was lost from a bucket. The ledger's note of it has no partner. The bucket is read again and still
//! lacks it, and after that the ledger still has it, so it is reported. The repair marks the entry's data as unknown, and
//! has the document read and diffed, which gives one PUT.

mod documents;
mod link;
mod matching;
mod names;
mod phases;
mod rows;
mod run;
mod verifier;

pub use verifier::Verifier;
