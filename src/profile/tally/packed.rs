//! A tally as it is stored, of which there may be millions.

use super::{Tally, Weight};

/// A [`Tally`] in a fifth of the room, for as long as its blocks are alike. Where stacks are many, most
/// have blocks of only one size.
#[derive(Clone, Debug, Default)]
pub enum PackedTally {
    #[default]
    Empty,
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
        let whole = held == size;
        match self {
            Self::Mixed(tally) if interval == 0 => tally.add_certain_block(size, held),
            Self::Mixed(tally) => **tally += &Tally::block(size, held, Weight::of(size, interval)),
            Self::Alike { size: known_size, interval: known_interval, count }
                if whole
                    && (size, interval) == ((*known_size).into(), (*known_interval).into())
                    && *count < u32::MAX =>
            {
                *count += 1
            }
            Self::Empty if whole && (size | interval) < 1 << 32 => {
                *self = Self::Alike { size: size as u32, interval: interval as u32, count: 1 }
            }
            _ => self.add(&Tally::block(size, held, Weight::of(size, interval))),
        }
    }

    #[inline(never)]
    pub fn add(&mut self, other: &Tally) {
        match self {
            Self::Mixed(tally) => **tally += other,
            _ => *self = Self::Mixed(Box::new([&self.unpack(), other].into_iter().sum())),
        }
    }

    /// Adds another, which stays packed if this one is empty.
    pub fn add_packed(&mut self, other: &Self) {
        match self {
            Self::Empty => self.clone_from(other),
            _ => self.add(&other.unpack()),
        }
    }

    pub fn clear(&mut self) {
        match self {
            // It will be mixed again, most likely.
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
