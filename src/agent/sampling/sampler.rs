//! Poisson sampling by bytes. A block of `size` bytes uses up `size + 1` of an exponentially
//! distributed gap, so it is taken with probability 1 − exp(−(size + 1) / interval).

use core::cell::Cell;

use super::exponential;
use crate::wire::control::Interval;

/// A thread looks at the settings at least once in this many bytes, so that a change of interval soon takes
/// effect even in the middle of a long gap.
const MAX_COUNTDOWN: u64 = 1 << 20;

/// What it means when the countdown runs out.
#[derive(Clone, Copy, Default)]
#[repr(u8)]
enum CountdownEnd {
    /// No gap has been drawn yet.
    #[default]
    Undrawn = 0,
    /// The gap ends, and the block is taken.
    Sample,
    /// The gap goes on. What is left of it is distributed like a fresh gap, so its length need not be kept.
    Pause,
}

/// One thread's sampler. All zeros means that no gap has been drawn.
#[derive(Default)]
#[repr(C)]
pub struct Sampler {
    /// Bytes until the sampler must look at a block. The hooks count it down in assembly.
    pub countdown: Cell<u64>,
    /// The interval with which the gap was drawn. A sample must carry it for its weight to be right.
    interval: Cell<Interval>,
    ending: Cell<CountdownEnd>,
}

impl Sampler {
    /// Decides on a block that overran the countdown, and draws the next gap with `interval`.
    /// Returns the interval under which the block was taken.
    #[inline(always)]
    pub fn overrun(&self, size: usize, interval: Interval, random: &Random) -> Option<Interval> {
        let drawn_with = self.interval.replace(interval);
        let cost = (size as u64).saturating_add(1);
        // Draws a gap, and returns the interval if the gap ends within so many bytes.
        let ends_within = |bytes, interval| (draw(interval, random) < bytes).then_some(interval);
        let taken_under = match self.ending.get() {
            CountdownEnd::Undrawn => ends_within(cost, interval),
            CountdownEnd::Sample => Some(drawn_with),
            // The countdown has gone below zero by the part of the block that lies beyond the pause.
            CountdownEnd::Pause => ends_within(self.countdown.get().wrapping_neg().min(cost), drawn_with),
        };
        let gap = draw(interval, random);
        self.countdown.set(gap.min(MAX_COUNTDOWN));
        self.ending.set(if gap < MAX_COUNTDOWN { CountdownEnd::Sample } else { CountdownEnd::Pause });
        taken_under
    }

    /// Lets `bytes` pass unseen, after which a gap is drawn afresh.
    pub fn forget(&self, bytes: u64) {
        self.countdown.set(bytes);
        self.ending.set(CountdownEnd::Undrawn);
    }
}

#[inline(always)]
fn draw(interval: Interval, random: &Random) -> u64 {
    if interval == Interval::EXACT { 0 } else { random.exponential(interval.bytes()) }
}

/// A generator of random numbers, by the SplitMix64 algorithm.
#[derive(Default)]
pub struct Random(Cell<u64>);

impl Random {
    /// Starts a sequence that is unrelated to that of any other seed or stream.
    pub fn seed(&self, seed: u64, stream: u64) {
        self.0.set(scramble(scramble(seed) ^ stream));
    }

    fn exponential(&self, mean: u64) -> u64 {
        self.0.set(self.0.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        exponential::quantile(scramble(self.0.get()), mean)
    }
}

/// SplitMix64's mixing function, which also serves as a hash.
pub fn scramble(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts a block down as the hooks do, and returns the interval under which it is taken.
    fn allocate(sampler: &Sampler, size: usize, interval: Interval, random: &Random) -> Option<Interval> {
        let (left, overran) = sampler.countdown.get().overflowing_sub(size as u64 + 1);
        sampler.countdown.set(left);
        if overran { sampler.overrun(size, interval, random) } else { None }
    }

    #[test]
    fn each_size_is_weighed_without_bias_while_the_interval_changes() {
        const BLOCKS: usize = 2_000_000;
        const SIZES: [usize; 5] = [24, 700, 9000, 300_000, 3_000_000];
        for intervals in [[0, 300, 65536], [1 << 20, 8 << 20, 2 << 20]] {
            let sampler = Sampler::default();
            let random = Random::default();
            let mut sums = [(0.0, 0.0); 5];
            random.seed(1, 0);
            for turn in 0..BLOCKS {
                let size = SIZES[turn % 5];
                let (blocks, variance) = &mut sums[turn % 5];
                let interval = Interval::from_bytes(intervals[turn / 1001 % 3]);
                if let Some(under) = allocate(&sampler, size, interval, &random) {
                    let chance = -(-(size as f64 + 1.0) / under.bytes() as f64).exp_m1();
                    *blocks += 1.0 / chance;
                    *variance += (1.0 - chance) / chance.powi(2);
                }
            }
            for (blocks, variance) in sums {
                assert!((blocks - (BLOCKS / 5) as f64).abs() <= 4.0 * f64::sqrt(variance) + 1.0, "{sums:?}");
            }
        }
    }

    #[test]
    fn a_gap_drawn_at_a_long_interval_gives_way_to_a_short_one() {
        let sampler = Sampler::default();
        let random = Random::default();
        allocate(&sampler, 1000, Interval::from_bytes(1 << 36), &random);
        let missed =
            (0..).take_while(|_| allocate(&sampler, 1023, Interval::EXACT, &random).is_none()).count();
        assert!(missed <= 1025, "{missed}");
    }
}
