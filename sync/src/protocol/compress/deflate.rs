//! A deflate compressor (RFC 1951) that does the least that still compresses rows well.
//!
//! Compression is most of what a download costs. On rows, this takes 55 to 70% of the time of zlib-rs at level 2, for
//! at most 3% more bytes. The libraries' faster settings do not serve: level 1 of zlib-rs gives a third more bytes, and
//! libdeflate can only write a whole stream, which nothing may follow.
//!
//! It looks once in a hash table at each position that it reaches, and takes whatever match it finds. So
//! `"done":true,"done":false` becomes 12 literals, a copy of 7 bytes from 12 back, and 5 literals. These *tokens* are
//! then written in Huffman codes that are made for their block.
//!
//! The output refers to nothing before it, has no last block, and ends on a whole byte. So it fits anywhere in a stream.

use super::huffman::{self, Code};

const WINDOW: usize = 32 << 10;
/// Shorter matches save too little for their time.
const MATCH_MIN: usize = 5;
const MATCH_MAX: usize = 256;
/// So many bytes are compared at once.
const STRIDE: usize = 16;
const HASH_BITS: u32 = 13;
const BLOCK_TOKENS: usize = 64 << 10;

/// One alphabet has the 256 literals, the end of a block, and the lengths of copies. Another has their distances.
const SYMBOLS: usize = 286;
const END_OF_BLOCK: usize = 256;
const DISTANCE_SYMBOLS: usize = 30;

/// Appends blocks that decode to `input`.
pub fn compress(input: &[u8], output: &mut Vec<u8>) {
    let mut matcher = Matcher { input, at: 0, seen: [0; 1 << HASH_BITS] };
    let mut tokens = vec![Token(0); input.len().min(BLOCK_TOKENS)];
    let mut bits = Bits { end: output.len(), output, pending: 0, pending_count: 0 };
    while matcher.at < input.len() {
        let count = matcher.fill(&mut tokens);
        write_block(&tokens[..count], &mut bits);
    }
    // An empty stored block is the way to reach a whole byte.
    bits.make_room(3);
    bits.put(0, 3);
    let end = bits.end + usize::from(bits.pending_count > 0);
    output.truncate(end);
    output.extend([0, 0, 0xff, 0xff]);
}

/// A literal or a copy. Both have the same fields, so that writing them needs no branch.
#[derive(Clone, Copy)]
struct Token(u32);

impl Token {
    fn literal(byte: u8) -> Self {
        Self(u32::from(byte) | (DISTANCE_SYMBOLS as u32) << 9)
    }

    fn copy(length: usize, distance: usize) -> Self {
        let (symbol, extra) = split(distance as u32 - 1, 1);
        Self((256 + length as u32 - 3) | symbol << 9 | extra.bits << 16)
    }

    /// A literal's byte, or from 256 on the length of a copy.
    fn head(self) -> usize {
        self.0 as usize & 511
    }

    /// A literal has one past the last, whose code is empty.
    fn distance_symbol(self) -> usize {
        (self.0 >> 9) as usize & 31
    }

    fn distance_extra(self) -> u64 {
        (self.0 >> 16).into()
    }
}

/// Deflate writes a length or a distance like a float. A symbol gives its size and the `precision` bits after its
/// highest, and extra bits give the rest.
fn split(number: u32, precision: u32) -> (u32, Code) {
    let length = (number | 1 << precision).ilog2() - precision;
    ((length << precision) + (number >> length), Code { bits: number & ((1 << length) - 1), length })
}

/// The symbol and the extra bits for a [`Token::head`].
fn head_symbol(head: usize) -> (usize, Code) {
    let Some(length) = head.checked_sub(256) else { return (head, Code::default()) };
    let (symbol, extra) = split(length as u32, 2);
    (END_OF_BLOCK + 1 + symbol as usize, extra)
}

struct Matcher<'a> {
    input: &'a [u8],
    at: usize,
    /// The low bits of the last position with each hash. An entry is only a guess, since the bytes are compared.
    seen: [u16; 1 << HASH_BITS],
}

impl Matcher<'_> {
    /// Goes on until `tokens` is full or the input ends, and returns how many it made.
    fn fill(&mut self, tokens: &mut [Token]) -> usize {
        let (input, mut at) = (self.input, self.at);
        let start = |bytes: &[u8]| u64::from_le_bytes(*bytes.first_chunk().expect("a stride")) << (64 - 8 * MATCH_MIN);
        let hash = |bytes: &[u8]| (start(bytes).wrapping_mul(0x9e37_79b1_85eb_ca87) >> (64 - HASH_BITS)) as usize;
        let mut count = 0;
        while count < tokens.len()
            && let Some(next) = input[at..].first_chunk::<STRIDE>()
        {
            let last_seen = std::mem::replace(&mut self.seen[hash(next)], at as u16);
            let distance = usize::from((at as u16).wrapping_sub(last_seen));
            let earlier = &input[at - distance..];
            if start(earlier) == start(next) && (1..=WINDOW).contains(&distance) {
                self.seen[hash(&next[1..])] = (at + 1) as u16;
                let length = match_length(earlier, &input[at..]);
                tokens[count] = Token::copy(length, distance);
                at += length;
            } else {
                tokens[count] = Token::literal(next[0]);
                at += 1;
            }
            count += 1;
        }
        for (token, byte) in tokens[count..].iter_mut().zip(&input[at..]) {
            *token = Token::literal(*byte);
            (at, count) = (at + 1, count + 1);
        }
        self.at = at;
        count
    }
}

fn match_length(earlier: &[u8], ahead: &[u8]) -> usize {
    let mut length = 0;
    while let (Some(old), Some(new)) = (earlier[length..].first_chunk::<STRIDE>(), ahead[length..].first_chunk()) {
        let difference = u128::from_le_bytes(*old) ^ u128::from_le_bytes(*new);
        length += difference.trailing_zeros() as usize / 8;
        if difference != 0 || length == MATCH_MAX {
            break;
        }
    }
    length
}

fn write_block(tokens: &[Token], bits: &mut Bits<'_>) {
    // All literals have one distance symbol. With one count for it, each would wait for the one before.
    let (mut head_counts, mut distance_counts) = ([0; 512], [[0; 4]; 32]);
    for (index, token) in tokens.iter().enumerate() {
        head_counts[token.head()] += 1;
        distance_counts[token.distance_symbol()][index % 4] += 1;
    }
    let distance_counts: [u32; 32] = distance_counts.map(|counts| counts.iter().sum());
    let mut counts = [0; SYMBOLS];
    counts[END_OF_BLOCK] = 1;
    head_counts.iter().enumerate().for_each(|(head, count)| counts[head_symbol(head).0] += count);
    let (codes, distance_codes) =
        (huffman::codes(&counts, 15), huffman::codes(&distance_counts[..DISTANCE_SYMBOLS], 15));
    write_header(&codes, &distance_codes, bits);

    let heads: [Code; 512] = std::array::from_fn(|head| {
        let (symbol, extra) = head_symbol(head);
        codes[symbol].then(extra)
    });
    // Each code, and its length with the extra bits.
    let distances: [(Code, u32); 32] = std::array::from_fn(|symbol| {
        let extra_length = (symbol as u32 / 2).saturating_sub(1);
        distance_codes.get(symbol).map(|code| (*code, code.length + extra_length)).unwrap_or_default()
    });
    let head_bits = head_counts.iter().zip(heads).map(|(count, code)| count * code.length);
    let distance_bits = distance_counts.iter().zip(distances).map(|(count, (_, length))| count * length);
    bits.make_room(head_bits.chain(distance_bits).sum::<u32>() + codes[END_OF_BLOCK].length);
    bits.put_all(tokens.iter().map(|token| {
        let (head, (distance, distance_length)) = (heads[token.head()], distances[token.distance_symbol()]);
        let distance = u64::from(distance.bits) | token.distance_extra() << distance.length;
        (u64::from(head.bits) | distance << head.length, head.length + distance_length)
    }));
    bits.put_code(codes[END_OF_BLOCK]);
}

/// A header gives the length of each code. It writes them in a third alphabet, which also has runs of zeros.
fn write_header(codes: &[Code], distance_codes: &[Code], bits: &mut Bits<'_>) {
    const ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
    let lengths: Vec<u32> = codes.iter().chain(distance_codes).map(|code| code.length).collect();
    let runs = lengths.chunk_by(|a, b| *a == 0 && *b == 0).flat_map(|run| run.chunks(138));
    let mut symbols: Vec<(usize, Code)> = Vec::new();
    for run in runs {
        match run.len() as u32 {
            zeros @ 11.. => symbols.push((18, Code { bits: zeros - 11, length: 7 })),
            zeros @ 3.. => symbols.push((17, Code { bits: zeros - 3, length: 3 })),
            _ => symbols.extend(run.iter().map(|length| (*length as usize, Code::default()))),
        }
    }
    let mut counts = [0; ORDER.len()];
    symbols.iter().for_each(|(symbol, _)| counts[*symbol] += 1);
    let length_codes = huffman::codes(&counts, 7);

    bits.make_room((17 + 3 * ORDER.len() + 14 * symbols.len()) as u32);
    bits.put(0b100, 3); // It is not the last block, and it has its own codes.
    bits.put((codes.len() - 257) as u64, 5);
    bits.put((distance_codes.len() - 1) as u64, 5);
    bits.put((ORDER.len() - 4) as u64, 4);
    ORDER.iter().for_each(|symbol| bits.put(length_codes[*symbol].length.into(), 3));
    symbols.iter().for_each(|(symbol, extra)| bits.put_code(length_codes[*symbol].then(*extra)));
}

/// Writes bits, the lowest first.
struct Bits<'a> {
    /// It is longer than what is written, since each write stores eight bytes.
    output: &'a mut Vec<u8>,
    /// Of the whole bytes.
    end: usize,
    pending: u64,
    /// Less than eight.
    pending_count: u32,
}

impl Bits<'_> {
    fn make_room(&mut self, count: u32) {
        self.output.resize(self.end + count as usize / 8 + 16, 0);
    }

    fn put(&mut self, bits: u64, count: u32) {
        self.put_all([(bits, count)].into_iter());
    }

    fn put_code(&mut self, code: Code) {
        self.put(code.bits.into(), code.length);
    }

    /// Each item has at most 56 bits. The state is copied so that the loop keeps it in registers.
    fn put_all(&mut self, items: impl Iterator<Item = (u64, u32)>) {
        let (output, mut end, mut pending, mut pending_count) =
            (&mut self.output[..], self.end, self.pending, self.pending_count);
        for (bits, count) in items {
            pending |= bits << pending_count;
            pending_count += count;
            output[end..end + 8].copy_from_slice(&pending.to_le_bytes());
            end += pending_count as usize / 8;
            pending >>= pending_count & !7;
            pending_count &= 7;
        }
        (self.end, self.pending, self.pending_count) = (end, pending, pending_count);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Returns the compressed size.
    fn assert_inflates(input: &[u8]) -> usize {
        let mut stream = Vec::new();
        compress(input, &mut stream);
        let size = stream.len();
        compress(b"and what follows", &mut stream);
        stream.extend([1, 0, 0, 0xff, 0xff]);
        let mut inflated = Vec::new();
        flate2::read::DeflateDecoder::new(&stream[..]).read_to_end(&mut inflated).unwrap();
        assert!(inflated == [input, b"and what follows"].concat(), "{} bytes", input.len());
        size
    }

    fn noise(random: &mut StdRng, length: usize) -> Vec<u8> {
        (0..length).map(|_| random.random()).collect()
    }

    #[test]
    fn any_mix_of_literals_and_copies_inflates_to_itself() {
        for seed in 0..150 {
            let mut random = StdRng::seed_from_u64(seed);
            let size = if seed % 30 == 0 { 400_000 } else { 1 << random.random_range(0..15) };
            let (alphabet, copy_share) = (random.random_range(0..=255), random.random_range(0.0..0.3));
            let mut input: Vec<u8> = vec![0];
            while input.len() < size {
                if random.random_bool(copy_share) {
                    let [farthest, longest] = [18, 10].map(|bits| 1 << random.random_range(0..bits));
                    let distance = random.random_range(1..=input.len().min(farthest));
                    (0..random.random_range(0..longest)).for_each(|_| input.push(input[input.len() - distance]));
                } else {
                    input.push(random.random_range(0..=alphabet) >> random.random_range(0..8));
                }
            }
            assert_inflates(&input);
        }
    }

    #[test]
    fn the_edges_of_the_input_the_window_and_a_block_are_kept() {
        let mut random = StdRng::seed_from_u64(1);
        for length in 0..2 * MATCH_MAX + 2 * STRIDE {
            assert_inflates(&vec![0; length]);
            assert_inflates(&noise(&mut random, length).repeat(2));
        }
        for distance in [WINDOW - 1, WINDOW, WINDOW + 1, 2 * WINDOW - 1, 2 * WINDOW, 2 * WINDOW + 1] {
            let repeated = noise(&mut random, 2000);
            let size = assert_inflates(&[&repeated[..], &vec![0; distance - 2000], &repeated].concat());
            assert_eq!(size < 3000, distance <= WINDOW, "{distance}");
        }
        for length in [BLOCK_TOKENS - 1, BLOCK_TOKENS, BLOCK_TOKENS + 1] {
            assert!(assert_inflates(&noise(&mut random, length)) < length + 200);
        }
    }
}
