//! A segment's ops. The hash would stop nearly every input, so they are parsed as if they had passed it.
#![no_main]

#[path = "../../storage/src/codec.rs"]
mod codec;
#[path = "../../storage/src/key.rs"]
mod key;
#[path = "../../storage/src/segment.rs"]
mod segment;

/// The variants that segments use; the others would bring in sqlx.
mod error {
    #[derive(Debug)]
    pub enum Error {
        Damaged(&'static str),
        DamagedSegment { bucket: crate::key::Key, last_op: crate::key::OpId },
    }
}

use segment::{BucketState, Builder, Checksum, Stored};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bucket = key::Key::new(1, "[]");
    assert!(Stored { bucket, last_op: 1, checksum: Checksum(0), body: bytes.into() }.decode().is_err());

    let Some(ops) = segment::parse(bytes) else { return };
    let mut builder = Builder::new(bucket, BucketState::default(), false);
    ops.iter().for_each(|op| builder.push(op, None));
    for written in builder.finish() {
        let decoded = Stored::from(&written).decode().unwrap();
        let read = decoded.ops(0, Some(Checksum(0))).unwrap();
        assert!(read.iter().map(|op| op.id).eq(ops.iter().map(|op| op.id)), "what was written reads back");
    }
});
