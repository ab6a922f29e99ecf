//! A sampled block while it is live, and how it ends.

use super::tally::Weight;
use crate::format::{BlockNumber, Heap, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LiveBlock {
    pub number: BlockNumber,
    /// The bytes that were requested.
    pub size: u64,
    /// The bytes that are left of them. Only a mapping can shrink.
    pub held: u64,
    /// The mean interval at which it was sampled; 0 if it was certain to be.
    pub interval: u64,
    pub time: Time,
    /// Counts the recording's blocks from 1, which orders the events within one tick.
    pub order: u64,
    /// `None` if it was filtered out, and bears only on when the peak is.
    pub bucket: Option<u32>,
    pub heap: Heap,
    /// Its allocation is in a file that was not read.
    pub carried: bool,
}

impl LiveBlock {
    #[inline]
    pub fn weight(&self) -> Weight {
        Weight::of(self.size, self.interval)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Freed,
    ProcessEnded,
    /// The block was live when the recording ended, or when its last process did.
    RecordingEnded,
}

/// How and when a block, or a part of it, ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub cause: Cause,
    pub time: Time,
    /// The order of the latest block by then.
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
    /// It has shrunk, or one of its numbers is too large for the fields above.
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
                bucket: (bucket != NO_BUCKET).then_some(bucket),
                heap,
                carried,
            },
            Self::Unusual(ref block) => **block,
        }
    }
}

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
