//! Unbiased sums over samples, with their error.

mod packed;

use std::ops::AddAssign;

pub use packed::PackedTally;

use crate::format::{Count, Shape};

/// Standard deviations to either side of an estimate that cover the truth 95 times in 100.
pub const CONFIDENCE: f64 = 1.96;

/// The most bytes that could plausibly go unseen at a mean sampling interval. Three intervals' worth of bytes
/// get at least one sample 95 times in 100.
pub fn detection_limit(interval: u64) -> f64 {
    3.0 * interval as f64
}

/// What one sample stands for.
#[derive(Clone, Copy, Debug)]
pub struct Weight {
    /// How many blocks the sample stands for: 1/p, for a block that is sampled with probability p.
    pub blocks: f64,
    /// The standard deviation that the sample adds to a count of blocks.
    pub spread: f64,
}

impl Weight {
    /// The weight of a block that was certain to be sampled.
    const CERTAIN: Self = Self { blocks: 1.0, spread: 0.0 };

    /// The weight of a block that was sampled at a mean interval.
    #[inline]
    pub fn of(size: u64, interval: u64) -> Self {
        if interval == 0 {
            return Self::CERTAIN;
        }
        // The sampler counts a block as one byte more than its size, so that empty blocks are sampled too.
        let intervals = (size + 1) as f64 / interval as f64;
        // This is 1 - e^(-intervals), in a form that stays precise for small blocks.
        let probability = -(-intervals).exp_m1();
        Self { blocks: 1.0 / probability, spread: (1.0 - probability).sqrt() / probability }
    }
}

/// An estimate of some set of blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tally {
    pub bytes: f64,
    pub blocks: f64,
    pub samples: u64,
    /// The bytes of the samples themselves, below which the truth cannot lie.
    pub seen: f64,
    /// The variance of `bytes`.
    pub variance: f64,
    /// The variance of `blocks`.
    pub block_variance: f64,
    /// How far the bytes may be too high because they were measured at a noisy maximum.
    pub excess: f64,
    smallest: u64,
    largest: u64,
    /// The estimated sum of the squared sizes, from which their deviation follows.
    squares: f64,
}

/// The requested sizes of a tally's blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Sizes {
    pub min: u64,
    pub max: u64,
    pub mean: f64,
    pub deviation: f64,
}

impl Default for Tally {
    fn default() -> Self {
        Self::part(0, Weight { blocks: 0.0, spread: 0.0 })
    }
}

impl Tally {
    /// Bytes that end without ending their block, as in a partial `munmap`.
    #[inline]
    pub fn part(bytes: u64, weight: Weight) -> Self {
        let seen = bytes as f64;
        Self {
            bytes: seen * weight.blocks,
            blocks: 0.0,
            samples: 0,
            seen,
            variance: (seen * weight.spread).powi(2),
            block_variance: 0.0,
            excess: 0.0,
            smallest: u64::MAX,
            largest: 0,
            squares: 0.0,
        }
    }

    /// One sampled block of `size` bytes, of which `held` are counted.
    #[inline]
    pub fn block(size: u64, held: u64, weight: Weight) -> Self {
        Self {
            blocks: weight.blocks,
            samples: 1,
            block_variance: weight.spread.powi(2),
            smallest: size,
            largest: size,
            squares: (held as f64).powi(2) * weight.blocks,
            ..Self::part(held, weight)
        }
    }

    /// Adds a block that was certain to be sampled. This is [`Self::block`] without the error terms, which are 0.
    #[inline(always)]
    fn add_certain_block(&mut self, size: u64, held: u64) {
        let bytes = held as f64;
        self.bytes += bytes;
        self.blocks += 1.0;
        self.samples += 1;
        self.seen += bytes;
        self.smallest = self.smallest.min(size);
        self.largest = self.largest.max(size);
        self.squares += bytes * bytes;
    }

    /// Blocks that a census has counted, none of which is a sample.
    pub fn counted(count: Count, shape: Shape) -> Self {
        let bytes = count.bytes as f64;
        let blocks = count.blocks as f64;
        Self {
            blocks,
            smallest: shape.smallest.min(shape.largest),
            largest: shape.largest,
            squares: bytes * bytes / blocks.max(1.0),
            ..Self::part(count.bytes, Weight::CERTAIN)
        }
    }

    /// The sum of `count` independent samples like this one.
    fn repeated(self, count: u32) -> Self {
        let times = f64::from(count);
        Self {
            bytes: self.bytes * times,
            blocks: self.blocks * times,
            samples: self.samples * u64::from(count),
            seen: self.seen * times,
            variance: self.variance * times,
            block_variance: self.block_variance * times,
            squares: self.squares * times,
            ..self
        }
    }

    /// An estimate of `bytes` in blocks that are like these on average. All of its error is in `variance`
    /// and `excess`.
    pub fn resized(&self, bytes: f64, variance: f64, excess: f64) -> Self {
        let share = if self.bytes > 0.0 { bytes / self.bytes } else { 0.0 };
        let blocks = self.blocks * share;
        let squares = self.squares * share;
        let block_variance = variance / (self.sizes().mean + 1.0).powi(2);
        let samples = if bytes == 0.0 { 0 } else { self.samples };
        Self { bytes, blocks, samples, seen: 0.0, variance, block_variance, excess, squares, ..*self }
    }

    pub fn is_empty(&self) -> bool {
        self.samples == 0 && self.seen == 0.0
    }

    /// The difference from an independent estimate, whose error adds to this one's.
    pub fn minus(mut self, other: &Self) -> Self {
        self += &Self { bytes: -other.bytes, blocks: -other.blocks, ..*other };
        self
    }

    /// The error of the bytes, where `interval` is the largest at which any could have been sampled.
    pub fn error(&self, interval: u64) -> f64 {
        CONFIDENCE * self.variance.sqrt() + detection_limit(interval) + self.excess
    }

    /// The error of the blocks, taking those that went unseen to be of the mean size.
    pub fn block_error(&self, interval: u64) -> f64 {
        CONFIDENCE * self.block_variance.sqrt() + detection_limit(interval) / (self.sizes().mean + 1.0)
    }

    pub fn sizes(&self) -> Sizes {
        if self.is_empty() || self.blocks <= 0.0 || self.smallest > self.largest {
            return Sizes::default();
        }
        let min = self.smallest;
        let max = self.largest;
        let mean = (self.bytes / self.blocks).clamp(min as f64, max as f64);
        let variance = (self.squares / self.blocks - mean * mean).max(0.0);
        // Rounding in the squares must not invent a spread that the extremes rule out.
        let deviation = variance.sqrt().min((max - min) as f64);
        Sizes { min, max, mean, deviation }
    }
}

impl AddAssign<&Self> for Tally {
    #[inline(always)]
    fn add_assign(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.blocks += other.blocks;
        self.samples += other.samples;
        self.seen += other.seen;
        self.variance += other.variance;
        self.block_variance += other.block_variance;
        self.excess += other.excess;
        self.smallest = self.smallest.min(other.smallest);
        self.largest = self.largest.max(other.largest);
        self.squares += other.squares;
    }
}

impl<'a> std::iter::Sum<&'a Self> for Tally {
    fn sum<I: Iterator<Item = &'a Self>>(tallies: I) -> Self {
        let mut sum = Self::default();
        for tally in tallies {
            sum += tally;
        }
        sum
    }
}

/// Every way of counting one set of blocks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub allocated: Tally,
    pub freed: Tally,
    pub temporary: Tally,
    pub live: Tally,
    pub peak: Tally,
    /// The blocks that were live at the end of the window and not at its start.
    pub gained: Tally,
    /// The blocks that were live at the start of the window and not at its end.
    pub shed: Tally,
    /// The steady growth per minute. No bucket has a trend: the query works it out for a whole row.
    pub trend: Tally,
}

impl Figures {
    pub fn growth(&self) -> Tally {
        self.gained.minus(&self.shed)
    }
}

impl AddAssign<&Self> for Figures {
    fn add_assign(&mut self, other: &Self) {
        self.allocated += &other.allocated;
        self.freed += &other.freed;
        self.temporary += &other.temporary;
        self.live += &other.live;
        self.peak += &other.peak;
        self.gained += &other.gained;
        self.shed += &other.shed;
        self.trend += &other.trend;
    }
}
