//! The list of cases. Numbers in their descriptions are those of size 1.

mod bystanders;
mod contention;
mod devices;
mod distant;
mod editing;
mod relations;
mod replicating;
mod serving;
mod upkeep;
mod uploads;
mod worst_mix;

use std::str::FromStr;

use anyhow::Result;
use clap::ValueEnum;
use sakia_testkit::Transport;

use crate::figures::Figures;
use crate::rig::Rig;

#[derive(Clone, Copy, ValueEnum)]
pub enum Case {
    /// A first snapshot of 200,000 documents in 1,000 buckets
    Snapshot,
    /// A restart behind 100,000 changes
    Backlog,
    /// From a write, or a request for a write checkpoint, to the client's checkpoint
    Latency,
    /// From an insert or an update to the client's checkpoint, with a round trip of 20 ms to each database
    Distant,
    /// A new client downloads 100,000 rows from a restarted server
    Download,
    /// The same over BSON and gzip
    DownloadGzip,
    /// 20 new clients download the same 100,000 rows at once, over BSON and gzip
    DownloadCopies,
    /// 100 writes a second go to random ones of 1,000 clients
    Fanout,
    /// A snapshot into 100,000 buckets of two rows
    SmallBuckets,
    /// A snapshot of 200,000 documents with random UUIDs as their `_id`
    UuidIds,
    /// A snapshot of 1,000 documents of 100 kB
    LargeDocuments,
    /// A snapshot of 50,000 documents that 200 streams read
    ManyStreams,
    /// One client with 10,000 buckets, looked up among a million memberships
    Lookups,
    /// 1,000 clients share one bucket, over BSON and gzip
    Shared,
    /// 1,000 clients share one bucket, over WebSocket
    SharedWebsocket,
    /// 1,000 clients reconnect at once after a restart
    Reconnect,
    /// 100 writes a second go to random ones of 10,000 devices on several API processes, of which one is then killed
    Devices,
    /// A fresh snapshot of 200,000 unchanged documents
    Resnapshot,
    /// `sakia verify` on 200,000 documents, beside a fresh snapshot of them
    Verify,
    /// A new stream on 1,000 documents, beside 20,000 and then 200,000
    AddStream,
    /// An edit of a stream that removes one row of 1,000,000
    Edit,
    /// A time window over 1,000,000 rows, of which 100 a second leave
    Window,
    /// A first time window over 300,000 rows, of which none changes
    FirstWindow,
    /// 300,000 rows leave a time window in the same second
    Leaving,
    /// A stream gains a collection of 300,000 documents
    AddedCollection,
    /// An edit of a stream that removes half of 300,000 rows
    HalfEdit,
    /// The official Node SDK's first sync of 50,000 rows, in a tree of three levels
    SdkTree,
    /// A parent of 100,000 descendants moves to another bucket
    Subtree,
    /// A backlog of 50,000 rows into groups of 100,000 under a limit, beside groups of 100
    Limit,
    /// Storage and downloads after 50 rewrites of 4,000 rows, with no command run
    Rewrites,
    /// The processor time of a server with 100 clients and no writes
    Idle,
    /// 16 devices upload 10,000 transactions of one operation
    Uploads,
    /// 200 devices add to one counter 10 times each, beside another user's uploads
    HotCounter,
    /// 12 devices upload 7 MiB each, beside another user's uploads of one row
    LargeUploads,
    /// 13,000 sockets make an API process hold all that they can, under default limits
    WorstMix,
}

impl Case {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub async fn run(self, rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
        match self {
            Self::Snapshot => replicating::snapshot(rig, size).await,
            Self::Backlog => replicating::backlog(rig, size).await,
            Self::Latency => serving::latency(rig, size).await,
            Self::Distant => distant::distant(rig, size).await,
            Self::Download => serving::download(rig, size, Transport::Json, 1).await,
            Self::DownloadGzip => serving::download(rig, size, Transport::BsonGzip, 1).await,
            Self::DownloadCopies => serving::download(rig, size, Transport::BsonGzip, 20).await,
            Self::Fanout => serving::fanout(rig, size).await,
            Self::SmallBuckets => replicating::small_buckets(rig, size).await,
            Self::UuidIds => replicating::uuid_ids(rig, size).await,
            Self::LargeDocuments => replicating::large_documents(rig, size).await,
            Self::ManyStreams => replicating::many_streams(rig, size).await,
            Self::Lookups => serving::lookups(rig, size).await,
            Self::Shared => serving::shared(rig, size, Transport::BsonGzip).await,
            Self::SharedWebsocket => serving::shared(rig, size, Transport::WebSocket).await,
            Self::Reconnect => serving::reconnect(rig, size).await,
            Self::Devices => devices::devices(rig, size).await,
            Self::Resnapshot => replicating::resnapshot(rig, size).await,
            Self::Verify => replicating::verify(rig, size).await,
            Self::AddStream => upkeep::add_stream(rig, size).await,
            Self::Edit => editing::edit(rig, size).await,
            Self::Window => editing::window(rig, size).await,
            Self::FirstWindow => bystanders::first_window(rig, size).await,
            Self::Leaving => bystanders::leaving(rig, size).await,
            Self::AddedCollection => bystanders::added_collection(rig, size).await,
            Self::HalfEdit => bystanders::half_edit(rig, size).await,
            Self::SdkTree => relations::sdk_tree(rig, size).await,
            Self::Subtree => relations::subtree(rig, size).await,
            Self::Limit => relations::limit(rig, size).await,
            Self::Rewrites => upkeep::rewrites(rig, size).await,
            Self::Uploads => uploads::uploads(rig, size).await,
            Self::HotCounter => contention::hot_counter(rig, size).await,
            Self::LargeUploads => contention::large_uploads(rig, size).await,
            Self::WorstMix => worst_mix::worst_mix(rig, size).await,
            Self::Idle => upkeep::idle(rig, size).await,
        }
    }
}

/// A positive factor on the amounts of a case.
#[derive(Clone, Copy)]
pub struct Size(f64);

impl Size {
    pub fn factor(self) -> f64 {
        self.0
    }

    fn of(self, amount: usize) -> usize {
        ((amount as f64 * self.0).round() as usize).max(1)
    }

    /// A small size takes fewer samples, to be quick. A large one needs no more.
    fn samples(self, count: usize) -> usize {
        self.of(count).clamp(count.min(3), count)
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let factor = text.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0);
        factor.map(Self).ok_or("give a number above 0, such as 0.1 or 10")
    }
}
