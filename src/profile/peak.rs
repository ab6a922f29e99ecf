//! The heap's largest instant, and how much too high a sampled maximum may be.

use super::tally::Weight;
use crate::format::{BlockNumber, Time};

/// A change in the estimated heap, or the sum of all changes so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeapChange {
    pub bytes: f64,
    /// The standard deviation of `bytes`, with a sign that is drawn at random for each block. See [`Peak`].
    tilt: f64,
    variance: f64,
}

impl HeapChange {
    /// What `bytes` of a block that was certain to be sampled add to the heap.
    #[inline]
    pub fn certain(bytes: u64) -> Self {
        Self { bytes: bytes as f64, tilt: 0.0, variance: 0.0 }
    }

    /// What `bytes` of a block add to the heap.
    #[inline]
    pub fn of(number: BlockNumber, bytes: u64, weight: Weight) -> Self {
        let deviation = bytes as f64 * weight.spread;
        // Setting the sign bit avoids a branch, which would be mispredicted for every other block.
        let tilt = f64::from_bits(deviation.to_bits() | random_sign_bit(number));
        Self { bytes: bytes as f64 * weight.blocks, tilt, variance: deviation * deviation }
    }
}

/// Hashes a block's number to either 0 or the sign bit of an `f64`. Neighbouring numbers must get independent
/// signs, which takes two multiplications.
#[inline]
fn random_sign_bit(number: BlockNumber) -> u64 {
    const SIGN_BIT: u64 = 1 << 63;
    let mixed = number.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93) & SIGN_BIT
}

/// The maximum of one half of the samples, and what the other half measured at that instant.
#[derive(Clone, Copy, Debug, Default)]
struct Half {
    most: f64,
    other: f64,
}

/// Follows a heap's size.
///
/// The maximum of a noisy curve is too high. `bytes + tilt` and `bytes - tilt` are two uncorrelated
/// estimates of the same curve: each has half of the rare samples at twice the weight, and all the
/// certain ones. Measuring each where the other is largest gives a figure that errs low.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    /// The heap now.
    level: HeapChange,
    /// The heap at its largest.
    most: HeapChange,
    halves: [Half; 2],
    /// Which of the recording's blocks, counted from 1, brought the heap to its largest.
    pub order: u64,
    pub time: Time,
}

impl Peak {
    #[inline]
    pub fn rise(&mut self, change: HeapChange, order: u64, time: Time) {
        let level = &mut self.level;
        level.bytes += change.bytes;
        level.tilt += change.tilt;
        level.variance += change.variance;
        if level.bytes > self.most.bytes {
            self.most = *level;
            self.order = order;
            self.time = time;
        }
        for (half, tilt) in self.halves.iter_mut().zip([level.tilt, -level.tilt]) {
            if level.bytes + tilt > half.most {
                *half = Half { most: level.bytes + tilt, other: level.bytes - tilt };
            }
        }
    }

    #[inline]
    pub fn fall(&mut self, change: HeapChange) {
        self.level.bytes -= change.bytes;
        self.level.tilt -= change.tilt;
        self.level.variance -= change.variance;
    }

    pub fn bytes(&self) -> f64 {
        self.most.bytes
    }

    /// How many bytes too high the peak may be for some blocks, which contribute `variance` to its variance.
    pub fn excess(&self, variance: f64) -> f64 {
        if variance == 0.0 {
            return 0.0;
        }
        let low_estimate = self.halves[0].other.midpoint(self.halves[1].other);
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
}
