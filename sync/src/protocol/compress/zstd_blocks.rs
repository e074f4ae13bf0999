//! Zstd blocks that fit anywhere in one long frame.

use std::cell::RefCell;

use zstd::zstd_safe::{CCtx, CParameter, DCtx};

use super::{COMPRESS_BYTES_MIN, PIECE_BYTES_MAX};

/// No size, no checksum, and a window of 128 KiB.
pub const HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3];
/// An empty raw block that is marked as the last.
pub const END: [u8; 3] = [1, 0, 0];

/// Appends blocks that decode to `input`.
pub fn compress(input: &[u8], output: &mut Vec<u8>) {
    input.chunks(PIECE_BYTES_MAX).for_each(|piece| compress_piece(piece, output));
}

fn compress_piece(piece: &[u8], output: &mut Vec<u8>) {
    thread_local! {
        static SPLICER: RefCell<Splicer> = RefCell::new(Splicer::new());
    }
    let mut raw_bytes = 0;
    while piece.len() >= raw_bytes + COMPRESS_BYTES_MIN {
        if let Some(blocks) = SPLICER.with_borrow_mut(|splicer| splicer.blocks(&piece[raw_bytes..])) {
            raw_block(&piece[..raw_bytes], output);
            return output.extend(blocks);
        }
        // The usual cause is a run of one byte near the start.
        raw_bytes = (raw_bytes * 4).max(128);
    }
    raw_block(piece, output);
}

fn raw_block(bytes: &[u8], output: &mut Vec<u8>) {
    if !bytes.is_empty() {
        output.extend(&(bytes.len() << 3).to_le_bytes()[..3]);
        output.extend_from_slice(bytes);
    }
}

/// Makes zstd blocks that can follow any others.
///
/// The blocks of a fresh frame depend on one thing outside them: the three *repeat offsets*, which the compressor
/// takes to be at their initial values, while the client's are whatever the last piece left. Few frames use them, and
/// the library cannot be told not to. So each is decoded once behind [`PROBE`], where any use gives wrong bytes.
struct Splicer {
    compressor: CCtx<'static>,
    decompressor: DCtx<'static>,
    decoded: Vec<u8>,
}

/// No UTF-8 text holds this byte.
pub(super) const FILLER: u8 = 0xc0;
const PROBE_DECODED_BYTES: usize = (128 << 10) + 9;
/// The start of a frame that leaves all repeat offsets pointing into filler, from anywhere in a piece.
#[rustfmt::skip]
const PROBE: [u8; 26] = [
    0x28, 0xb5, 0x2f, 0xfd, 0, 8 << 3,  // A header with a window of 256 KiB.
    0x02, 0, 0x10, FILLER,              // A block of 128 KiB of filler.
    13 << 3 | 4, 0, 0,                  // A compressed block of 13 bytes,
    0, 3,                               // with no literals and three sequences,
    0x54, 0, 17, 0,                     // which each copy three bytes from 2^17 - 3 back,
    0, 0, 0, 0, 0, 0, 8,                // as their 51 extra bits are zero.
];

impl Splicer {
    fn new() -> Self {
        let mut compressor = CCtx::create();
        // Without the size, a frame's header is as long as ours.
        for parameter in [CParameter::CompressionLevel(1), CParameter::ContentSizeFlag(false)] {
            compressor.set_parameter(parameter).expect("the parameters are valid");
        }
        Self {
            compressor,
            decompressor: DCtx::create(),
            decoded: Vec::with_capacity(PROBE_DECODED_BYTES + PIECE_BYTES_MAX),
        }
    }

    fn blocks(&mut self, piece: &[u8]) -> Option<Vec<u8>> {
        // A match is at least three bytes long. If those could be filler, wrong bytes might pass for right ones.
        if memchr::memmem::find(piece, &[FILLER; 3]).is_some() {
            return None;
        }
        let mut frame = Vec::with_capacity(zstd::zstd_safe::compress_bound(piece.len()));
        self.compressor.compress2(&mut frame, piece).ok()?;
        let mut blocks = frame.split_off(HEADER.len());
        let mut rest = &mut blocks[..];
        while let [low, middle, high, body @ ..] = rest {
            let header = usize::from(*low) | usize::from(*middle) << 8 | usize::from(*high) << 16;
            let is_run = header >> 1 & 3 == 1;
            *low &= !1; // Not the last block.
            rest = body.get_mut(if is_run { 1 } else { header >> 3 }..)?;
        }
        self.decompressor.decompress(&mut self.decoded, &[&PROBE[..], &blocks, &END].concat()).ok()?;
        (self.decoded.get(PROBE_DECODED_BYTES..)? == piece).then_some(blocks)
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::rows;
    use super::*;

    #[test]
    fn rows_shrink_even_behind_a_run_that_uses_the_repeat_offsets() {
        let text = [b"user0000000000".as_slice(), &rows(2000)].concat();
        assert!(Splicer::new().blocks(&text).is_none() && Splicer::new().blocks(&rows(2000)).is_some());
        let mut blocks = Vec::new();
        compress(&text, &mut blocks);
        assert!(blocks.len() < text.len() / 3);
    }
}
