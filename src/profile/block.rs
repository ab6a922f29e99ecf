//! A sampled block while it is live, and how it ends.

use super::tally::Weight;
use crate::format::{BlockNumber, Heap, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LiveBlock {
    pub number: BlockNumber,
    /// The bytes that were requested.
    pub size: u64,
    /// How many of those bytes are left. Only a mapping can shrink.
    pub held: u64,
    /// The mean interval at which the block was sampled. It is 0 if the block was certain to be sampled.
    pub interval: u64,
    pub time: Time,
    /// The block's position among all blocks of the recording, from 1. It orders the events within one tick.
    pub order: u64,
    /// It is `None` if the block was filtered out. Such a block still helps to decide when the peak is.
    pub bucket: Option<u32>,
    pub heap: Heap,
    /// The block was allocated in a file that was not read.
    pub carried: bool,
}

impl LiveBlock {
    #[inline]
    pub fn weight(&self) -> Weight {
        Weight::of(self.size, self.interval)
    }
}

/// Why a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EndCause {
    Freed,
    ProcessEnded,
    /// The block was live when the recording ended, or when its last process did.
    RecordingEnded,
}

/// How and when a block, or a part of it, ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockEnd {
    pub cause: EndCause,
    pub time: Time,
    /// The [`LiveBlock::order`] of the latest block at that moment.
    pub order: u64,
    /// The bytes that end, if the rest of the block lives on.
    pub part: Option<u64>,
}

/// A [`LiveBlock`] in half the room, since there may be many millions.
pub(super) enum PackedBlock {
    Usual {
        number: Uint40,
        time: Uint40,
        order: Uint40,
        size: u32,
        interval: u32,
        bucket: u32,
        heap: Heap,
        carried: bool,
    },
    /// The block has shrunk, or one of its numbers is too large for the fields above.
    Unusual(Box<LiveBlock>),
}

const NO_BUCKET: u32 = u32::MAX;

impl PackedBlock {
    /// What a slot holds until [`Self::set`] fills it.
    pub const BLANK: Self = Self::Usual {
        number: Uint40::new(0),
        time: Uint40::new(0),
        order: Uint40::new(0),
        size: 0,
        interval: 0,
        bucket: NO_BUCKET,
        heap: Heap::Malloc,
        carried: false,
    };

    /// Packs a block in place. Packing it elsewhere and moving it here would stall the processor, which
    /// would have to read the narrow fields that it has just written as wide words.
    #[inline(always)]
    pub fn set(&mut self, block: &LiveBlock) {
        let LiveBlock { number, size, held, interval, time, order, bucket, heap, carried } = *block;
        // OR-ing the numbers tests them all with one comparison.
        let fits = (number.0 | time.0 | order) < 1 << 40 && (size | interval) < 1 << 32;
        if !fits || held != size {
            *self = Self::Unusual(Box::new(*block));
            return;
        }
        *self = Self::Usual {
            number: Uint40::new(number.0),
            time: Uint40::new(time.0),
            order: Uint40::new(order),
            size: size as u32,
            interval: interval as u32,
            bucket: bucket.unwrap_or(NO_BUCKET),
            heap,
            carried,
        };
    }

    #[inline(always)]
    pub fn number(&self) -> BlockNumber {
        match self {
            Self::Usual { number, .. } => BlockNumber(number.get()),
            Self::Unusual(block) => block.number,
        }
    }

    #[inline(always)]
    pub fn unpack(&self) -> LiveBlock {
        match *self {
            Self::Usual { number, time, order, size, interval, bucket, heap, carried } => LiveBlock {
                number: BlockNumber(number.get()),
                size: size.into(),
                held: size.into(),
                interval: interval.into(),
                time: Time(time.get()),
                order: order.get(),
                bucket: if bucket == NO_BUCKET { None } else { Some(bucket) },
                heap,
                carried,
            },
            Self::Unusual(ref block) => **block,
        }
    }
}

/// An unsigned number in five bytes, with no alignment.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Uint40 {
    low: u32,
    high: u8,
}

impl Uint40 {
    #[inline(always)]
    const fn new(value: u64) -> Self {
        Self { low: value as u32, high: (value >> 32) as u8 }
    }

    #[inline(always)]
    fn get(self) -> u64 {
        u64::from(self.high) << 32 | u64::from(self.low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_comes_back_as_it_was_packed() {
        assert_eq!(size_of::<PackedBlock>(), 32);
        for value in [0, 7, u32::MAX.into(), 1 << 32, (1 << 40) - 1, 1 << 40, u64::MAX] {
            let plain = LiveBlock { bucket: Some(3), carried: true, ..LiveBlock::default() };
            for block in [
                LiveBlock { number: BlockNumber(value), bucket: None, ..plain },
                LiveBlock { time: Time(value), heap: Heap::Pool, ..plain },
                LiveBlock { order: value, ..plain },
                LiveBlock { interval: value, ..plain },
                LiveBlock { size: value, held: value, ..plain },
                LiveBlock { size: value, ..plain },
            ] {
                let mut packed = PackedBlock::BLANK;
                packed.set(&block);
                assert_eq!(packed.unpack(), block);
            }
        }
    }
}
