//! The heap's largest instant, and how much too high a sampled maximum may be.

use super::tally::Weight;
use crate::format::{BlockNumber, Time};

/// A change in the estimated heap.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    pub bytes: f64,
    /// Its standard deviation, with a sign drawn for each block.
    tilt: f64,
    variance: f64,
}

impl Change {
    /// What `bytes` of a block that was certain to be sampled add to the heap.
    #[inline]
    pub fn certain(bytes: u64) -> Self {
        Self { bytes: bytes as f64, tilt: 0.0, variance: 0.0 }
    }

    /// What `bytes` of a block add to the heap.
    #[inline]
    pub fn of(number: BlockNumber, bytes: u64, weight: Weight) -> Self {
        let deviation = bytes as f64 * weight.spread;
        // Neighbouring numbers must fall on independent sides, which takes more than one multiplication.
        let mixed = number.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let sign = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93) & 1 << 63;
        // A branch on a random bit would be mispredicted for every other block.
        let tilt = f64::from_bits(deviation.to_bits() | sign);
        Self { bytes: bytes as f64 * weight.blocks, tilt, variance: deviation * deviation }
    }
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
    level: Change,
    most: Change,
    halves: [Half; 2],
    /// Which of the recording's blocks, counted from 1, brought the heap to its largest.
    pub order: u64,
    pub time: Time,
}

impl Peak {
    #[inline]
    pub fn rise(&mut self, change: Change, order: u64, time: Time) {
        let level = &mut self.level;
        level.bytes += change.bytes;
        level.tilt += change.tilt;
        level.variance += change.variance;
        if level.bytes > self.most.bytes {
            (self.most, self.order, self.time) = (*level, order, time);
        }
        for (half, tilt) in self.halves.iter_mut().zip([level.tilt, -level.tilt]) {
            if level.bytes + tilt > half.most {
                *half = Half { most: level.bytes + tilt, other: level.bytes - tilt };
            }
        }
    }

    #[inline]
    pub fn fall(&mut self, change: Change) {
        self.level.bytes -= change.bytes;
        self.level.tilt -= change.tilt;
        self.level.variance -= change.variance;
    }

    pub fn bytes(&self) -> f64 {
        self.most.bytes
    }

    /// How much of the peak's excess belongs to blocks with this much of its variance.
    pub fn excess(&self, variance: f64) -> f64 {
        if variance == 0.0 {
            return 0.0;
        }
        let low = self.halves[0].other.midpoint(self.halves[1].other);
        (self.most.bytes - low).abs() * variance / self.most.variance.max(variance)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;
    use crate::profile::Tally;

    const INTERVAL: u64 = 4096;
    const SIZE: u64 = 256;
    const RUNS: usize = 100;

    /// How often the error bar covers the true peak of a heap that holds `held(step)` blocks in a queue.
    fn coverage(steps: u64, held: impl Fn(u64) -> u64) -> f64 {
        let (mut random, weight) =
            (TestRng::deterministic_rng(RngAlgorithm::XorShift), Weight::of(SIZE, INTERVAL));
        let truth = ((0..steps).map(&held).max().unwrap() * SIZE) as f64;
        let covers = |_: &usize| {
            let (mut peak, mut live, mut number) = (Peak::default(), std::collections::VecDeque::new(), 0);
            for step in 0..steps {
                while live.len() as u64 >= held(step) {
                    live.pop_front().flatten().into_iter().for_each(|change| peak.fall(change));
                }
                while (live.len() as u64) < held(step) {
                    let taken = f64::from(random.next_u32()) * weight.blocks < 2f64.powi(32);
                    number += u64::from(taken);
                    let change = taken.then(|| Change::of(BlockNumber(number), SIZE, weight));
                    change.into_iter().for_each(|change| peak.rise(change, number, Time(step)));
                    live.push_back(change);
                }
            }
            let mut tally = Tally::default();
            (tally.variance, tally.excess) = (peak.most.variance, peak.excess(peak.most.variance));
            (peak.bytes() - truth).abs() <= tally.error(INTERVAL)
        };
        (0..RUNS).filter(covers).count() as f64 / RUNS as f64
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
