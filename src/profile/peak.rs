//! The heap's largest instant, and how much too high a sampled maximum may be.

use super::tally::Weight;
use crate::format::{BlockNumber, Time};

/// In this many independent ways the samples are split in two. One split alone says little about the excess.
const SPLITS: usize = 8;

/// What one block adds to the estimated heap.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeapChange {
    pub bytes: f64,
    /// The standard deviation of `bytes`. It is 0 for a block that was certain to be sampled.
    deviation: f64,
    /// Random bits that say which half the block is in, one for each split. See [`Peak`].
    sides: u8,
}

impl HeapChange {
    /// What `bytes` of a block that was certain to be sampled add to the heap.
    #[inline]
    pub fn certain(bytes: u64) -> Self {
        Self { bytes: bytes as f64, deviation: 0.0, sides: 0 }
    }

    /// What `bytes` of a block add to the heap.
    #[inline]
    pub fn of(number: BlockNumber, bytes: u64, weight: Weight) -> Self {
        let bytes = bytes as f64;
        Self { bytes: bytes * weight.blocks, deviation: bytes * weight.spread, sides: random_bits(number) }
    }

    /// The deviation, with the sign of the block's side in a split.
    #[inline]
    fn tilt(&self, split: usize) -> f64 {
        // Setting the sign bit avoids a branch, which would be mispredicted for every other block.
        let sign_bit = u64::from(self.sides >> split) << 63;
        f64::from_bits(self.deviation.to_bits() | sign_bit)
    }
}

/// Hashes a block's number. Neighbouring numbers must get independent bits, which takes two multiplications.
#[inline]
fn random_bits(number: BlockNumber) -> u8 {
    let mixed = number.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 56) as u8
}

/// The heap's estimated size at one instant.
#[derive(Clone, Copy, Debug, Default)]
struct Level {
    bytes: f64,
    variance: f64,
}

/// The maximum of one half of the samples, and what the other half measured at that instant.
#[derive(Clone, Copy, Debug, Default)]
struct Half {
    most: f64,
    other: f64,
}

/// One way to divide the samples in two.
#[derive(Clone, Copy, Debug, Default)]
struct Split {
    /// The sum of the live blocks' tilts.
    tilt: f64,
    halves: [Half; 2],
}

impl Split {
    /// Follows each half's maximum, now that the heap has `bytes`.
    #[inline]
    fn note(&mut self, bytes: f64) {
        for (half, tilt) in self.halves.iter_mut().zip([self.tilt, -self.tilt]) {
            if bytes + tilt > half.most {
                *half = Half { most: bytes + tilt, other: bytes - tilt };
            }
        }
    }
}

/// Follows a heap's size.
///
/// The maximum of a noisy curve is too high. In each split, `bytes + tilt` and `bytes - tilt` are two uncorrelated
/// estimates of the same curve: each has half of the rare samples at twice the weight, and all the
/// certain ones. Measuring each where the other is largest gives a figure that errs low.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    /// The heap now.
    level: Level,
    /// The heap at its largest.
    most: Level,
    /// Whether any block so far was left to chance. Until then, every half is the whole heap.
    is_sampled: bool,
    splits: [Split; SPLITS],
    /// Which of the recording's blocks, counted from 1, brought the heap to its largest.
    pub order: u64,
    pub time: Time,
}

impl Peak {
    #[inline]
    pub fn rise(&mut self, change: HeapChange, order: u64, time: Time) {
        if change.deviation != 0.0 && !self.is_sampled {
            self.begin_splitting();
        }
        self.level.bytes += change.bytes;
        if self.is_sampled {
            self.level.variance += change.deviation * change.deviation;
            for (index, split) in self.splits.iter_mut().enumerate() {
                split.tilt += change.tilt(index);
                split.note(self.level.bytes);
            }
        }
        if self.level.bytes > self.most.bytes {
            self.most = self.level;
            self.order = order;
            self.time = time;
        }
    }

    #[inline]
    pub fn fall(&mut self, change: HeapChange) {
        self.level.bytes -= change.bytes;
        if self.is_sampled {
            self.level.variance -= change.deviation * change.deviation;
            for (index, split) in self.splits.iter_mut().enumerate() {
                split.tilt -= change.tilt(index);
            }
        }
    }

    #[cold]
    fn begin_splitting(&mut self) {
        self.is_sampled = true;
        for split in &mut self.splits {
            split.note(self.most.bytes);
        }
    }

    pub fn bytes(&self) -> f64 {
        self.most.bytes
    }

    /// How many bytes too high the peak may be for some blocks, which contribute `variance` to its variance.
    pub fn excess(&self, variance: f64) -> f64 {
        if variance == 0.0 {
            return 0.0;
        }
        let halves = self.splits.iter().flat_map(|split| split.halves);
        let low_estimate = halves.map(|half| half.other).sum::<f64>() / (2 * SPLITS) as f64;
        let total_excess = (self.most.bytes - low_estimate).abs();
        total_excess * variance / self.most.variance.max(variance)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;
    use crate::profile::Tally;

    const INTERVAL: u64 = 4096;
    const SIZE: u64 = 256;
    const RUNS: usize = 100;

    /// Samples a heap that holds `held(step)` blocks in a queue, and follows its peak.
    fn simulate(steps: u64, held: impl Fn(u64) -> u64, random: &mut TestRng) -> Peak {
        let weight = Weight::of(SIZE, INTERVAL);
        let mut peak = Peak::default();
        // A block that was not sampled is `None`.
        let mut live: VecDeque<Option<HeapChange>> = VecDeque::new();
        let mut samples = 0;
        for step in 0..steps {
            while live.len() as u64 >= held(step) {
                if let Some(Some(change)) = live.pop_front() {
                    peak.fall(change);
                }
            }
            while (live.len() as u64) < held(step) {
                let is_sampled = f64::from(random.next_u32()) * weight.blocks < 2f64.powi(32);
                if is_sampled {
                    samples += 1;
                    let change = HeapChange::of(BlockNumber(samples), SIZE, weight);
                    peak.rise(change, samples, Time(step));
                    live.push_back(Some(change));
                } else {
                    live.push_back(None);
                }
            }
        }
        peak
    }

    /// In what share of the runs the error bar covers the true peak.
    fn coverage(steps: u64, held: impl Fn(u64) -> u64) -> f64 {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
        let truth = ((0..steps).map(&held).max().unwrap() * SIZE) as f64;
        let mut covered = 0;
        for _ in 0..RUNS {
            let peak = simulate(steps, &held, &mut random);
            let mut tally = Tally::default();
            tally.variance = peak.most.variance;
            tally.excess = peak.excess(peak.most.variance);
            if (peak.bytes() - truth).abs() <= tally.error(INTERVAL) {
                covered += 1;
            }
        }
        f64::from(covered) / RUNS as f64
    }

    #[test]
    fn the_error_covers_a_flat_heap_that_turns_over() {
        let coverage = coverage(100_000, |_| 1000);
        assert!(coverage >= 0.95, "{coverage}");
    }

    #[test]
    fn the_error_covers_a_brief_spike() {
        let coverage = coverage(10_000, |step| if step == 5000 { 4000 } else { 1000 });
        assert!(coverage >= 0.95, "{coverage}");
    }

    #[test]
    fn the_excess_of_a_heap_that_turns_over_is_much_the_same_in_every_run() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
        let mut excesses: Vec<f64> = (0..RUNS)
            .map(|_| simulate(100_000, |_| 1000, &mut random))
            .map(|peak| peak.excess(peak.most.variance) / peak.most.variance.sqrt())
            .collect();
        excesses.sort_by(f64::total_cmp);
        let (median, high) = (excesses[RUNS / 2], excesses[RUNS * 95 / 100]);
        assert!(high - median < 0.8, "{median} and {high} standard deviations");
    }

    #[test]
    fn a_peak_in_the_exact_start_counts_for_every_half() {
        let mut peak = Peak::default();
        peak.rise(HeapChange::certain(1 << 30), 1, Time(1));
        peak.fall(HeapChange::certain(1 << 30));
        peak.rise(HeapChange::of(BlockNumber(2), SIZE, Weight::of(SIZE, INTERVAL)), 2, Time(2));
        assert_eq!(peak.excess(1.0), 0.0);
    }
}
