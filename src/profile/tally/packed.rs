//! The compact form in which tallies are stored, since there may be millions.

use super::{Tally, Weight};

/// A [`Tally`] in a fifth of the room, for as long as its blocks are alike. Where stacks are many, most
/// have blocks of only one size.
#[derive(Clone, Debug, Default)]
pub enum PackedTally {
    #[default]
    Empty,
    /// `count` samples that all have the same size and interval.
    Alike {
        size: u32,
        interval: u32,
        count: u32,
    },
    Mixed(Box<Tally>),
}

impl PackedTally {
    /// Adds one sample of `size` bytes, of which `held` are counted.
    #[inline(always)]
    pub fn add_block(&mut self, size: u64, held: u64, interval: u64) {
        let is_whole = held == size;
        match self {
            Self::Mixed(tally) if interval == 0 => tally.add_certain_block(size, held),
            Self::Mixed(tally) => **tally += &Tally::block(size, held, Weight::of(size, interval)),
            Self::Alike { size: known_size, interval: known_interval, count }
                if is_whole
                    && size == u64::from(*known_size)
                    && interval == u64::from(*known_interval)
                    && *count < u32::MAX =>
            {
                *count += 1
            }
            Self::Empty if is_whole && size.max(interval) <= u32::MAX.into() => {
                *self = Self::Alike { size: size as u32, interval: interval as u32, count: 1 }
            }
            _ => self.add(&Tally::block(size, held, Weight::of(size, interval))),
        }
    }

    #[inline(never)]
    pub fn add(&mut self, other: &Tally) {
        match self {
            Self::Mixed(tally) => **tally += other,
            _ => {
                let mut sum = self.unpack();
                sum += other;
                *self = Self::Mixed(Box::new(sum));
            }
        }
    }

    /// Adds another tally, which stays packed if this one is empty.
    pub fn add_packed(&mut self, other: &Self) {
        match self {
            Self::Empty => self.clone_from(other),
            _ => self.add(&other.unpack()),
        }
    }

    pub fn clear(&mut self) {
        match self {
            // The tally will most likely become mixed again, so its box is kept.
            Self::Mixed(tally) => **tally = Tally::default(),
            _ => *self = Self::Empty,
        }
    }

    pub fn unpack(&self) -> Tally {
        match *self {
            Self::Empty => Tally::default(),
            Self::Alike { size, interval, count } => {
                let size = size.into();
                Tally::block(size, size, Weight::of(size, interval.into())).repeated(count)
            }
            Self::Mixed(ref tally) => **tally,
        }
    }
}
