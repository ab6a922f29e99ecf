//! The one page that the recorder shares with every process.

use core::sync::atomic::{AtomicU32, AtomicU64};

use super::OwnLine;
use super::sole_writer::SoleWriter;

#[derive(Default)]
#[repr(C)]
pub struct ControlPage {
    /// The packed [`Settings`]. Only the recorder writes this word, and it never reads it back.
    pub settings: AtomicU64,
    /// The seed from which every thread derives its random numbers.
    pub seed: AtomicU64,
    /// The clock's reading when the recording began.
    pub clock_origin: AtomicU64,
    /// Not 0 if events are stamped with the time-stamp counter, rather than `CLOCK_MONOTONIC`.
    pub counter_clock: AtomicU32,
    /// Not 0 if children are recorded too.
    pub inherit: AtomicU32,
    /// Not 0 if a block is cleared of its memory's earlier contents before the program gets it.
    pub clears_blocks: AtomicU32,
    pub sole_writer: SoleWriter,
    /// A futex that wakes the recorder.
    pub doorbell: OwnLine<AtomicU32>,
    /// Advances whenever the recorder has answered the doorbell.
    pub heartbeat: AtomicU32,
    /// Counts the forked children that could not reach the recorder.
    pub unreached: AtomicU32,
}

const _: () = assert!(size_of::<ControlPage>() == 384);

/// The stamp for a reading of the clock. Dropping the low four bits lets a stamp fit an entry for over ten
/// years.
#[inline(always)]
pub fn stamp_at(reading: u64, origin: u64) -> u64 {
    reading.saturating_sub(origin) >> 4
}

/// A mean sampling interval, as a 5-bit shift above an 11-bit mantissa. The sampler and the estimator use the
/// same rounded value, so the rounding costs no accuracy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval(pub u16);

impl Interval {
    const MANTISSA_BITS: u32 = 11;
    /// Every allocation is sampled.
    pub const EXACT: Self = Self(0);
    #[cfg(recorder)]
    pub const MAX_BYTES: u64 = 1 << 40;

    #[cfg(recorder)]
    pub fn from_bytes(bytes: u64) -> Self {
        let bytes = bytes.min(Self::MAX_BYTES);
        let shift = (u64::BITS - bytes.leading_zeros()).saturating_sub(Self::MANTISSA_BITS);
        Self((shift << Self::MANTISSA_BITS) as u16 | (bytes >> shift) as u16)
    }

    pub fn bytes(self) -> u64 {
        let mantissa = self.0 & ((1 << Self::MANTISSA_BITS) - 1);
        let shift = self.0 >> Self::MANTISSA_BITS;
        u64::from(mantissa) << shift
    }
}

/// All that a command changes, in one word, so that no thread sees half of a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub interval: Interval,
    /// The low bits of the profile's number.
    pub profile: u16,
    /// The low bits of the number of rotations, each of which asks for a fresh stack table.
    pub rotations: u16,
    pub sampling: bool,
    /// This turns false when the recording ends, and stays so.
    pub recording: bool,
}

impl Settings {
    #[cfg(recorder)]
    pub fn pack(self) -> u64 {
        u64::from(self.interval.0)
            | u64::from(self.profile) << 16
            | u64::from(self.rotations) << 32
            | u64::from(self.sampling) << 48
            | u64::from(self.recording) << 49
    }

    #[cfg(any(agent, test))]
    #[inline]
    pub fn unpack(word: u64) -> Self {
        Self {
            interval: Interval(word as u16),
            profile: (word >> 16) as u16,
            rotations: (word >> 32) as u16,
            sampling: word >> 48 & 1 != 0,
            recording: word >> 49 & 1 != 0,
        }
    }
}
