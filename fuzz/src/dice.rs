//! The fuzzer's input, as a series of choices.

use quorate::state::encoding::Encode;

/// Once its bytes are used up it gives zeros, so the first of any choice should be the plainest.
pub struct Dice<'a>(pub &'a [u8]);

impl<'a> Dice<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, end: usize) -> usize {
        let high = if end > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % end.max(1)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let count = self.below(most + 1).min(self.0.len());
        self.0.split_off(..count).unwrap_or_default()
    }

    /// Mostly small, and otherwise near a power of two.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..192 => u64::from(small % 12),
            192..224 => (1u64 << self.below(64)) - 1 + self.below(3) as u64,
            224..240 => u64::from(self.byte()),
            _ => u64::MAX - self.below(3) as u64,
        }
    }

    /// Overwrites, cuts or adds a little.
    pub fn damage(&mut self, bytes: &mut Vec<u8>) {
        let start = self.below(bytes.len() + 1);
        let (length, new) = match self.below(4) {
            0 => (1, vec![self.byte()]),
            1 => (1, self.number().to_bytes()),
            2 => (self.below(16), self.bytes(16).to_vec()),
            _ => (bytes.len(), Vec::new()),
        };
        bytes.splice(start..bytes.len().min(start + length), new);
    }
}
