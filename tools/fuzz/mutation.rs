//! Random changes to an input.

pub const LONGEST_INPUT: usize = 1 << 16;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit.max(1)
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    fn piece(&mut self, bytes: &[u8]) -> std::ops::Range<usize> {
        let (start, longest) = (self.below(bytes.len()), *self.pick(&[2, 8, 64, 512]));
        start..(start + 1 + self.below(longest)).min(bytes.len())
    }

    pub fn mutate(&mut self, input: &mut Vec<u8>, other: &[u8], words: &[&str]) {
        let piece = self.piece(input);
        if words.is_empty() {
            let any = self.below(256) as u8;
            let byte = *self.pick(&[0, 1, 0x7f, 0x80, 0xff, any, any]);
            input[piece].iter_mut().take(*self.pick(&[1, 1, 4, 8])).for_each(|old| *old = byte);
            return;
        }
        let (replaced, new) = match self.below(16) {
            0 => (piece.start..input.len(), Vec::new()),
            1 => (piece.start..piece.start, vec![self.below(256) as u8]),
            2 => (piece.start..piece.start, self.pick(words).repeat(self.below(3000)).into_bytes()),
            3..=6 => (piece, Vec::new()),
            7..=9 => (piece.start..piece.start, other[self.piece(other)].to_vec()),
            10..=11 => (piece, self.pick(words).as_bytes().to_vec()),
            _ => (piece.start..piece.start, self.pick(words).as_bytes().to_vec()),
        };
        input.splice(replaced, new);
        input.truncate(LONGEST_INPUT);
    }
}
