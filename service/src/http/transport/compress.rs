//! One gzip or zstd stream per response, with no compressor per client.
//!
//! A stream is made of pieces that never refer to each other, each compressed by whichever thread runs the connection.
//! Every piece ends on a block boundary, so the client can decode all that it has been sent.
//!
//! The library's own streams would not do. A zstd compressor for each client keeps about 500 KiB even at level 1 with
//! this window, which is 10 GB for 20,000 idle clients. With a frame for each piece, Node 24's `fetch` silently drops
//! all but the first.

use std::cell::RefCell;

use bytes::Bytes;
use flate2::{Compress, Compression, Crc, FlushCompress};
use zstd::zstd_safe::{CCtx, CParameter, DCtx};

/// Takes about a millisecond, so a download never holds up the other connections of its thread.
const PIECE_BYTES_MAX: usize = 120 << 10;
/// Less goes out as it is: it fits in a few packets anyway, and one change may be on its way to every client.
pub const COMPRESS_BYTES_MIN: usize = 4 << 10;

const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// No size, no checksum, and a window of 128 KiB.
const ZSTD_HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3];
/// An empty stored block that is marked as the last.
pub const DEFLATE_END: [u8; 5] = [1, 0, 0, 0xff, 0xff];
/// An empty raw block that is marked as the last.
const ZSTD_END: [u8; 3] = [1, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Gzip,
    Zstd,
}

impl Encoding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }
}

pub struct Encoder {
    encoding: Encoding,
    /// Empty once it is sent.
    header: &'static [u8],
    crc: Crc,
}

impl Encoder {
    pub fn new(encoding: Encoding) -> Self {
        let header: &[u8] = if encoding == Encoding::Gzip { &GZIP_HEADER } else { &ZSTD_HEADER };
        Self { encoding, header, crc: Crc::new() }
    }

    /// `piece` comes from [`pieces`].
    pub fn encode(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut output = std::mem::take(&mut self.header).to_vec();
        match self.encoding {
            Encoding::Gzip => {
                self.crc.update(piece);
                deflate(piece, &mut output);
            }
            Encoding::Zstd => zstd(piece, &mut output),
        }
        output
    }

    pub fn finish(self) -> Vec<u8> {
        match self.encoding {
            Encoding::Gzip => {
                [self.header, &DEFLATE_END, &self.crc.sum().to_le_bytes(), &self.crc.amount().to_le_bytes()].concat()
            }
            Encoding::Zstd => [self.header, &ZSTD_END].concat(),
        }
    }
}

/// Cuts and joins `parts` into pieces of the size that is compressed at once.
pub fn pieces(parts: &[Bytes]) -> impl Iterator<Item = Vec<u8>> {
    let mut parts = parts.iter();
    let mut rest: &[u8] = &[];
    std::iter::from_fn(move || {
        let mut piece = Vec::new();
        while piece.len() < PIECE_BYTES_MAX {
            if rest.is_empty() {
                let Some(part) = parts.next() else { break };
                rest = part;
            }
            let (taken, later) = rest.split_at(rest.len().min(PIECE_BYTES_MAX - piece.len()));
            rest = later;
            piece.extend_from_slice(taken);
        }
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

/// Appends raw deflate blocks that end on a whole byte.
pub fn deflate(piece: &[u8], output: &mut Vec<u8>) {
    thread_local! {
        static COMPRESSOR: RefCell<Compress> = RefCell::new(Compress::new(Compression::new(2), false));
    }
    if piece.len() < COMPRESS_BYTES_MIN {
        let length = piece.len() as u16;
        output.extend([0].into_iter().chain(length.to_le_bytes()).chain((!length).to_le_bytes()));
        return output.extend_from_slice(piece);
    }
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.reset();
        // More than deflate can ever need, so one call does it all.
        output.reserve(piece.len() + piece.len() / 4);
        compressor.compress_vec(piece, output, FlushCompress::Sync).expect("any bytes can be compressed");
        assert!(compressor.total_in() == piece.len() as u64 && output.len() < output.capacity());
    });
    output.shrink_to_fit();
}

/// Appends zstd blocks. They all join one frame.
fn zstd(piece: &[u8], output: &mut Vec<u8>) {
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
const FILLER: u8 = 0xc0;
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
        let mut blocks = frame.split_off(ZSTD_HEADER.len());
        let mut rest = &mut blocks[..];
        while let [low, middle, high, body @ ..] = rest {
            let header = usize::from(*low) | usize::from(*middle) << 8 | usize::from(*high) << 16;
            let is_run = header >> 1 & 3 == 1;
            *low &= !1; // Not the last block.
            rest = body.get_mut(if is_run { 1 } else { header >> 3 }..)?;
        }
        self.decompressor.decompress(&mut self.decoded, &[&PROBE[..], &blocks, &ZSTD_END].concat()).ok()?;
        (self.decoded.get(PROBE_DECODED_BYTES..)? == piece).then_some(blocks)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn rows(count: usize) -> Vec<u8> {
        (0..count)
            .flat_map(|n| format!("{{\"op_id\":\"{n}\",\"op\":\"PUT\",\"title\":\"row {}\"}}", n * 7919).into_bytes())
            .collect()
    }

    /// Lines of all sizes, many of which start with the short repeats that a fresh zstd frame has offsets for.
    fn line(random: &mut StdRng) -> Bytes {
        let start = [&b"0"[..], b"abcd", b"abcdefgh", &[FILLER], b""][random.random_range(0..5)]
            .repeat(random.random_range(0..60));
        let noise: Vec<u8> = (0..[0, 0, 5000][random.random_range(0..3)]).map(|_| random.random()).collect();
        [start, rows([1, 20, 200, 4000][random.random_range(0..4)]), noise].concat().into()
    }

    fn encode(encoder: &mut Encoder, lines: &[Bytes]) -> Vec<u8> {
        pieces(lines).flat_map(|piece| encoder.encode(&piece)).collect()
    }

    #[test]
    fn each_burst_decodes_at_once_and_the_whole_is_one_stream() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut gzip, mut zstd) = (Encoder::new(Encoding::Gzip), Encoder::new(Encoding::Zstd));
        let mut gunzip = flate2::write::GzDecoder::new(Vec::new());
        let mut unzstd = zstd::stream::write::Decoder::new(Vec::new()).unwrap();
        let (mut sent, mut frame) = (Vec::new(), Vec::new());
        for _ in 0..24 {
            let lines: Vec<_> = (0..random.random_range(1..3)).map(|_| line(&mut random)).collect();
            sent.extend(lines.concat());
            gunzip.write_all(&encode(&mut gzip, &lines)).and_then(|()| gunzip.flush()).unwrap();
            let blocks = encode(&mut zstd, &lines);
            unzstd.write_all(&blocks).and_then(|()| unzstd.flush()).unwrap();
            frame.extend(blocks);
            assert!(*gunzip.get_ref() == sent && *unzstd.get_ref() == sent);
        }
        gunzip.write_all(&gzip.finish()).and_then(|()| gunzip.try_finish()).unwrap();
        frame.extend(zstd.finish());
        let mut first_frame = Vec::new();
        zstd::Decoder::new(&frame[..]).unwrap().single_frame().read_to_end(&mut first_frame).unwrap();
        assert!(first_frame == sent);
    }

    #[test]
    fn rows_shrink_even_behind_a_run_that_uses_the_repeat_offsets() {
        let text = [b"user0000000000".as_slice(), &rows(2000)].concat();
        assert!(Splicer::new().blocks(&text).is_none() && Splicer::new().blocks(&rows(2000)).is_some());
        for encoding in [Encoding::Gzip, Encoding::Zstd] {
            assert!(Encoder::new(encoding).encode(&text).len() < text.len() / 3, "{encoding:?}");
        }
    }
}
