//! A priority queue for the few strengths that a pointer can have.

use std::collections::VecDeque;

use super::labels::Strength;

/// The items of the greatest strength come out first, and among those the oldest.
pub struct Queues<T> {
    by_strength: Vec<VecDeque<T>>,
    /// This has a bit set for each queue that is not empty.
    filled: u128,
}

const _: () = assert!(Strength::COUNT <= u128::BITS as usize);

impl<T> Queues<T> {
    pub fn new() -> Self {
        Self { by_strength: std::iter::repeat_with(VecDeque::new).take(Strength::COUNT).collect(), filled: 0 }
    }

    #[inline]
    pub fn push(&mut self, strength: Strength, item: T) {
        self.by_strength[usize::from(strength.number())].push_back(item);
        self.filled |= 1 << strength.number();
    }

    /// Returns the next item, with the number of its strength.
    #[inline]
    pub fn pop(&mut self) -> Option<(u8, T)> {
        let number = self.filled.trailing_zeros();
        let queue = self.by_strength.get_mut(number as usize)?;
        let item = queue.pop_front()?;
        if queue.is_empty() {
            self.filled &= !(1 << number);
        }
        Some((number as u8, item))
    }
}
