//! Every bound on an upload. `docs/uploads.md` states them.

use std::time::Duration;

pub const TRANSACTIONS_MAX: usize = 50;
/// Of `client_id`, and of `synced_at`.
pub const LABEL_BYTES_MAX: usize = 1024;
/// A body is read to its end, so that a transaction that is too large can be refused, but little of it is held.
pub const BODY_BYTES_MAX: usize = 256 << 20;
/// Transactions that come after this much wait for the next request.
pub const HELD_BYTES_MAX: usize = 12 << 20;

/// As text it then fits one document of rejected work.
pub const TRANSACTION_BYTES_MAX: usize = 8 << 20;
pub const OPERATIONS_MAX: usize = 10_000;
pub const ID_BYTES_MAX: usize = 1000;
/// In one JSON text. A parsed value takes some 200 bytes.
pub const VALUES_MAX: usize = 250_000;
/// Of one column. MongoDB allows a document 100 levels.
pub const DEPTH_MAX: usize = 64;
/// Of a document on Atlas's free tier.
pub const ATLAS_DEPTH_MAX: usize = 50;
/// MongoDB's own.
pub const DOCUMENT_BYTES_MAX: usize = 16 << 20;

/// The stored documents that one transaction writes to, and the results of its lookups.
pub const READ_BYTES_MAX: usize = 64 << 20;
/// Each operation costs the size of its document, and of the lookup results that its conditions use.
pub const WORK_BYTES_MAX: usize = 512 << 20;

/// One user's share of `_sakia_rejections`. Large transactions may fill only the first, which leaves room for edits.
pub const LARGE_REJECTIONS_BYTES_MAX: usize = 16 << 20;
pub const REJECTIONS_BYTES_MAX: usize = 20 << 20;
/// What is kept of a transaction that is too large to be kept whole.
pub const START_BYTES: usize = 16 << 10;
/// An unknown error that one transaction gets for so long, while others succeed, becomes a refusal.
pub const UNKNOWN_ERROR_RETRIED_FOR: Duration = Duration::from_secs(60);

pub const HOOK_DEADLINE: Duration = Duration::from_secs(5);
/// That wait for the hook at once. One counts again for each `HOOK_CALL_BYTES` of its text, which bounds memory.
pub const HOOK_CALLS_MAX: usize = 512;
pub const HOOK_CALL_BYTES: usize = 64 << 10;

pub const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);
/// For each device. One only ever repeats its last request.
pub const RECEIPTS_KEPT: i64 = 10_000;
