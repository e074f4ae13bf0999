//! A segment's ops. The hash would stop nearly every input, so they are parsed as if they had passed it.
#![no_main]

#[path = "../../../storage/src/format/codec.rs"]
mod codec;
#[path = "../../../storage/src/format/segment.rs"]
mod segment;

// What segments use of these two modules. The real ones would bring in sqlx.
mod error {
    #[derive(Debug)]
    pub enum Error {
        Damaged(&'static str),
        DamagedSegment { bucket: crate::ids::BucketKey, last_op: crate::ids::OpId },
    }
}

mod ids {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
    pub struct OpId(pub i64);

    impl OpId {
        pub const ZERO: Self = Self(0);
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct BucketKey(pub [u8; 20]);
}

use ids::{BucketKey, OpId};
use segment::{BucketState, Builder, Checksum, Stored};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bucket = BucketKey([1; 20]);
    assert!(Stored { bucket, last_op: OpId(1), checksum: Checksum(0), body: bytes.into() }.decode().is_err());

    let Some(ops) = segment::parse(bytes) else { return };
    let mut builder = Builder::new(bucket, BucketState::default(), false);
    ops.iter().for_each(|op| builder.push(op, None));
    for written in builder.finish() {
        let decoded = Stored::from(&written).decode().unwrap();
        let read = decoded.ops(OpId::ZERO, Some(Checksum(0))).unwrap();
        assert!(read.iter().map(|op| op.id).eq(ops.iter().map(|op| op.id)), "what was written reads back");
    }
});
