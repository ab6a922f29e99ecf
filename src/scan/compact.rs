//! Arrays that take less memory than a `Vec` of the same values. A scan has several with an entry for every block.

/// An array of flags that takes one bit for each.
#[derive(Default)]
pub struct Bits(Vec<u64>);

impl Bits {
    /// Makes at least `count` flags, none of which is set.
    pub fn new(count: usize) -> Self {
        Self(vec![0; count.div_ceil(64)])
    }

    #[inline]
    pub fn get(&self, index: usize) -> bool {
        self.0[index / 64] & (1 << (index % 64)) != 0
    }

    #[inline]
    pub fn set(&mut self, index: usize) {
        self.0[index / 64] |= 1 << (index % 64);
    }
}

/// An array of `u32`s that takes two bytes for each, for as long as none of them needs more.
#[derive(Default)]
pub struct SmallNumbers {
    low_halves: Vec<u16>,
    /// This ends at the last number that has ever had an upper half, so it is nearly always empty.
    upper_halves: Vec<u16>,
}

impl SmallNumbers {
    pub fn with_capacity(count: usize) -> Self {
        Self { low_halves: Vec::with_capacity(count), upper_halves: Vec::new() }
    }

    #[inline]
    pub fn push_zeros(&mut self, count: usize) {
        self.low_halves.extend(std::iter::repeat_n(0, count));
    }

    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        let upper_half = self.upper_halves.get(index).copied().unwrap_or(0);
        (u32::from(upper_half) << 16) | u32::from(self.low_halves[index])
    }

    #[inline]
    pub fn set(&mut self, index: usize, number: u32) {
        self.low_halves[index] = number as u16;
        let upper_half = (number >> 16) as u16;
        if upper_half != 0 && index >= self.upper_halves.len() {
            self.upper_halves.resize(index + 1, 0);
        }
        if let Some(stored) = self.upper_halves.get_mut(index) {
            *stored = upper_half;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_set_without_its_neighbours() {
        let mut bits = Bits::new(130);
        for index in [0, 63, 64, 129] {
            bits.set(index);
        }
        assert_eq!(Vec::from_iter((0..130).filter(|&index| bits.get(index))), [0, 63, 64, 129]);
    }

    #[test]
    fn a_large_number_is_kept_whole_and_can_be_replaced_by_a_small_one() {
        let mut numbers = SmallNumbers::default();
        numbers.push_zeros(5);
        for (index, number) in [(0, 65_535), (1, 65_536), (2, u32::MAX), (3, 70_000), (3, 3), (4, 4)] {
            numbers.set(index, number);
        }
        assert_eq!([0, 1, 2, 3, 4].map(|index| numbers.get(index)), [65_535, 65_536, u32::MAX, 3, 4]);
    }
}
