//! One gzip or zstd stream per response, with no compressor per client.
//!
//! A stream is made of pieces that never refer to each other. So a line that many clients get is compressed once, ahead
//! of time, and the others by whichever thread runs the connection. Every piece ends on a block boundary, so the client
//! can decode all that it has been sent.
//!
//! The libraries' own streams would not do. A zstd compressor for each client keeps about 500 KiB even at level 1 with
//! this window, which is 10 GB for 20,000 idle clients. With a frame for each piece, Node 24's `fetch` silently drops
//! all but the first.

mod deflate;
mod huffman;
mod zstd_blocks;

use bytes::Bytes;
use crc32fast::Hasher;

/// Takes less than a millisecond, so a download never holds up the other connections of its thread.
const PIECE_BYTES_MAX: usize = 120 << 10;
/// Less goes out as it is: it fits in a few packets anyway, and one change may be on its way to every client.
pub const COMPRESS_BYTES_MIN: usize = 4 << 10;

const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// An empty stored block that is marked as the last.
pub const DEFLATE_END: [u8; 5] = [1, 0, 0, 0xff, 0xff];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// Its blocks also serve a WebSocket's `permessage-deflate`.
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

/// A line, or a piece of a stream, as it waits for its client.
#[derive(Clone, Debug)]
pub struct WireLine {
    pub(crate) bytes: Bytes,
    /// It is set if `bytes` are compressed.
    original: Option<Original>,
}

/// What a gzip stream must know of each piece.
#[derive(Clone, Copy, Debug)]
struct Original {
    length: u32,
    crc: u32,
}

impl From<Bytes> for WireLine {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, original: None }
    }
}

impl WireLine {
    pub(crate) fn compressed(line: &[u8], encoding: Encoding) -> Self {
        let mut blocks = Vec::new();
        match encoding {
            Encoding::Gzip if line.len() < COMPRESS_BYTES_MIN => {
                let length = line.len() as u16;
                blocks = [&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), line].concat();
            }
            Encoding::Gzip => deflate::compress(line, &mut blocks),
            Encoding::Zstd => zstd_blocks::compress(line, &mut blocks),
        }
        let crc = if encoding == Encoding::Gzip { crc32fast::hash(line) } else { 0 };
        Self { bytes: blocks.into_boxed_slice().into(), original: Some(Original { length: line.len() as u32, crc }) }
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// What the client makes of it.
    pub fn plain_size(&self) -> usize {
        self.original.map_or(self.size(), |original| original.length as usize)
    }

    /// They are compressed only for a client that asked for that.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// `encoding` is the one that the client asked for.
    pub fn compress(self, encoding: Encoding) -> Self {
        if self.original.is_some() { self } else { Self::compressed(&self.bytes, encoding) }
    }
}

/// Cuts and joins plain lines into pieces of the size that is compressed at once. A compressed line is a piece already.
pub fn pieces(lines: &[WireLine]) -> impl Iterator<Item = WireLine> {
    let mut lines = lines.iter().peekable();
    let mut rest: &[u8] = &[];
    std::iter::from_fn(move || {
        let mut piece = Vec::new();
        while piece.len() < PIECE_BYTES_MAX {
            if rest.is_empty() {
                let Some(line) = lines.next_if(|line| line.original.is_none()) else { break };
                rest = &line.bytes;
            }
            let (taken, later) = rest.split_at(rest.len().min(PIECE_BYTES_MAX - piece.len()));
            rest = later;
            piece.extend_from_slice(taken);
        }
        if piece.is_empty() { lines.next().cloned() } else { Some(Bytes::from(piece).into()) }
    })
}

pub struct Encoder {
    encoding: Encoding,
    /// Empty once it is sent.
    header: &'static [u8],
    crc: Hasher,
    /// It wraps, as gzip wants.
    length: u32,
}

impl Encoder {
    pub fn new(encoding: Encoding) -> Self {
        let header: &[u8] = if encoding == Encoding::Gzip { &GZIP_HEADER } else { &zstd_blocks::HEADER };
        Self { encoding, header, crc: Hasher::new(), length: 0 }
    }

    /// `piece` comes from [`pieces`].
    pub fn encode(&mut self, piece: WireLine) -> [Bytes; 2] {
        let piece = piece.compress(self.encoding);
        if let (Encoding::Gzip, Some(Original { length, crc })) = (self.encoding, piece.original) {
            self.crc.combine(&Hasher::new_with_initial_len(crc, length.into()));
            self.length = self.length.wrapping_add(length);
        }
        [std::mem::take(&mut self.header).into(), piece.bytes]
    }

    pub fn finish(self) -> Vec<u8> {
        match self.encoding {
            Encoding::Gzip => {
                [self.header, &DEFLATE_END, &self.crc.finalize().to_le_bytes(), &self.length.to_le_bytes()].concat()
            }
            Encoding::Zstd => [self.header, &zstd_blocks::END].concat(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    pub fn rows(count: usize) -> Vec<u8> {
        (0..count)
            .flat_map(|n| format!("{{\"op_id\":\"{n}\",\"op\":\"PUT\",\"title\":\"row {}\"}}", n * 7919).into_bytes())
            .collect()
    }

    /// Lines of all sizes, many of which start with the short repeats that a fresh zstd frame has offsets for.
    fn line(random: &mut StdRng) -> Bytes {
        let start = [&b"0"[..], b"abcd", b"abcdefgh", &[zstd_blocks::FILLER], b""][random.random_range(0..5)]
            .repeat(random.random_range(0..60));
        let noise: Vec<u8> = (0..[0, 0, 5000][random.random_range(0..3)]).map(|_| random.random()).collect();
        [start, rows([1, 20, 200, 4000][random.random_range(0..4)]), noise].concat().into()
    }

    /// Each line comes with whether it is compressed ahead.
    fn encode(encoder: &mut Encoder, lines: &[(Bytes, bool)]) -> Vec<u8> {
        let prepare = |(line, is_ahead): &(Bytes, bool)| {
            if *is_ahead { WireLine::compressed(line, encoder.encoding) } else { line.clone().into() }
        };
        let lines: Vec<_> = lines.iter().map(prepare).collect();
        pieces(&lines).flat_map(|piece| encoder.encode(piece)).flatten().collect()
    }

    #[test]
    fn each_burst_decodes_at_once_and_the_whole_is_one_stream() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut gzip, mut zstd) = (Encoder::new(Encoding::Gzip), Encoder::new(Encoding::Zstd));
        let mut gunzip = flate2::write::GzDecoder::new(Vec::new());
        let mut unzstd = zstd::stream::write::Decoder::new(Vec::new()).unwrap();
        let (mut sent, mut frame) = (Vec::new(), Vec::new());
        for _ in 0..24 {
            let lines: Vec<_> = (0..random.random_range(1..4)).map(|_| (line(&mut random), random.random())).collect();
            lines.iter().for_each(|(line, _)| sent.extend_from_slice(line));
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
}
