//! Huffman codes, as deflate wants them.

/// Bits in the order in which they are written, the lowest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Code {
    pub bits: u32,
    pub length: u32,
}

impl Code {
    pub fn then(self, next: Self) -> Self {
        Self { bits: self.bits | next.bits << self.length, length: self.length + next.length }
    }
}

/// A code for each symbol that is counted. They follow from their lengths alone, which are all that a decoder is told.
pub fn codes(counts: &[u32], length_max: u32) -> Vec<Code> {
    // Decoders refuse a tree with a single leaf, so the first two symbols are always in it.
    let mut leaves: Vec<(u32, usize)> =
        counts.iter().copied().zip(0..).filter(|(count, symbol)| *count > 0 || *symbol < 2).collect();
    leaves.sort_unstable();
    // The tree gets flatter as the rarest symbols are taken to be more common.
    let trees = (0..).map(|power| depths(leaves.iter().map(|(count, _)| (*count).max(1 << power)).collect()));
    let depths = { trees }.find(|depths| depths.iter().all(|depth| *depth <= length_max)).expect("it has no end");

    let mut by_length: Vec<(u32, usize)> = depths.into_iter().zip(leaves.iter().map(|(_, symbol)| *symbol)).collect();
    by_length.sort_unstable();
    let mut codes = vec![Code::default(); counts.len()];
    // Codes count upwards, from the highest bit of this.
    let mut next = 0u32;
    for (length, symbol) in by_length {
        codes[symbol] = Code { bits: next.reverse_bits(), length };
        next = next.wrapping_add(1 << (32 - length));
    }
    codes
}

/// The depth of each leaf, given their weights in rising order.
///
/// The two lightest nodes are joined until one is left. Joined nodes come out in rising order too, so the lightest is
/// always the next leaf or the next of those.
fn depths(mut weights: Vec<u32>) -> Vec<u32> {
    let leaves = weights.len();
    let mut parents = vec![0; 2 * leaves - 2];
    let (mut leaf, mut joined) = (0, leaves);
    for parent in leaves..=parents.len() {
        let mut weight = 0;
        for _ in 0..2 {
            let is_leaf = leaf < leaves && (joined == parent || weights[leaf] <= weights[joined]);
            let lightest = if is_leaf { &mut leaf } else { &mut joined };
            weight += weights[*lightest];
            parents[*lightest] = parent;
            *lightest += 1;
        }
        weights.push(weight);
    }
    let mut depths = vec![0; weights.len()];
    for (node, parent) in parents.into_iter().enumerate().rev() {
        depths[node] = depths[parent] + 1;
    }
    depths.truncate(leaves);
    depths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_symbols_get_short_codes_and_unused_ones_none() {
        let found: Vec<_> = codes(&[2, 9, 0, 1, 1], 15).iter().map(|code| (code.bits, code.length)).collect();
        assert_eq!(found, [(0b01, 2), (0b0, 1), (0, 0), (0b011, 3), (0b111, 3)]);
    }

    #[test]
    fn the_tree_is_complete_and_within_its_depth_however_uneven_the_counts() {
        let doubling: Vec<u32> = (0..19).map(|power| 1 << power).collect();
        for (counts, length_max) in [(&doubling[..], 15), (&doubling, 7), (&[0, 0, 0], 7), (&[0, 0, 5], 7)] {
            let lengths = codes(counts, length_max).into_iter().map(|code| code.length).filter(|length| *length > 0);
            assert_eq!(lengths.map(|length| 1 << (length_max - length)).sum::<u32>(), 1 << length_max);
        }
    }
}
