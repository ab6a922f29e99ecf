//! Holds one round's events back, so that most of the samples that die within it can be left out.
//!
//! Such samples say little about the peak or about growth. One that was taken with the chance p is kept with
//! the chance q/p, where q is its chance at a longer interval. It is then a sample at that interval like any
//! other, and is written as one. How long a block lives does not depend on its being sampled, so every
//! estimate stays unbiased. Blocks that are live between rounds, as at a mark or a scan, keep their density.

use rustc_hash::FxHashMap;

use super::live::LiveSample;
use super::lot::lot;
use crate::format::{BlockNumber, ProcessId, Time};
use crate::record::auto_sampling::chance;
use crate::wire::control::Interval;

/// An event that has not been written yet.
#[derive(Clone, Copy)]
pub enum HeldBackEvent {
    Sample(ProcessId, LiveSample),
    Free(ProcessId, BlockNumber, Time),
}

/// The events of one round of draining.
#[derive(Default)]
pub struct HeldBackEvents {
    /// The events in order, with `None` where a sample has been left out.
    events: Vec<Option<HeldBackEvent>>,
    /// The index in `events` of each sample that may be thinned. Exact samples never are.
    places: FxHashMap<(ProcessId, BlockNumber), usize>,
}

impl HeldBackEvents {
    pub fn sample(&mut self, process: ProcessId, sample: LiveSample) {
        if sample.interval != Interval::EXACT {
            self.places.insert((process, sample.number), self.events.len());
        }
        self.events.push(Some(HeldBackEvent::Sample(process, sample)));
    }

    /// Takes the free of a block, and returns whether the block is short-lived, that is, sampled in this
    /// round. Such a block is thinned to `interval`: either both its events are left out, or it becomes a
    /// sample at that interval.
    pub fn free(&mut self, process: ProcessId, number: BlockNumber, time: Time, interval: Interval) -> bool {
        let place = self.places.remove(&(process, number));
        if let Some(place) = place
            && let Some(HeldBackEvent::Sample(_, sample)) = &mut self.events[place]
            && sample.interval < interval
        {
            let size = sample.size as f64;
            let is_kept = lot((process, number)) * chance(size, sample.interval) < chance(size, interval);
            if !is_kept {
                self.events[place] = None;
                return true;
            }
            sample.interval = interval;
        }
        self.events.push(Some(HeldBackEvent::Free(process, number, time)));
        place.is_some()
    }

    /// Ends the round, and returns the events to write.
    pub fn take(&mut self) -> impl Iterator<Item = HeldBackEvent> {
        self.places.clear();
        self.events.drain(..).flatten()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;

    #[test]
    fn thinning_keeps_the_survivors_and_leaves_the_estimates_of_the_rest_unbiased() {
        const BLOCKS: u64 = 400_000;
        const SIZES: [u64; 4] = [16, 900, 30_000, 4_000_000];
        let sampled = Interval::from_bytes(1 << 10);
        let thinned = Interval::from_bytes(64 << 10);
        let process = ProcessId(0);
        let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
        let mut round = HeldBackEvents::default();
        let mut number = BlockNumber(0);
        let mut survivors = 0;
        for (turn, size) in (0..BLOCKS).zip(SIZES.into_iter().cycle()) {
            if f64::from(random.next_u32()) < chance(size as f64, sampled) * 2f64.powi(32) {
                number.0 += 1;
                let sample = LiveSample { number, size, interval: sampled, ..LiveSample::default() };
                round.sample(process, sample);
                if turn % 11 == 0 {
                    survivors += 1;
                } else {
                    assert!(round.free(process, number, Time(0), thinned));
                }
            }
        }

        let mut samples = Vec::new();
        let mut frees = 0;
        for event in round.take() {
            match event {
                HeldBackEvent::Sample(_, sample) => samples.push(sample),
                HeldBackEvent::Free(..) => frees += 1,
            }
        }
        assert_eq!(samples.iter().filter(|sample| sample.interval == sampled).count(), survivors);
        assert_eq!(samples.len() - frees, survivors);
        assert!((frees as u64) < number.0 * 6 / 10);

        let truth = (BLOCKS / SIZES.len() as u64) as f64;
        for size in SIZES {
            let mut estimate = 0.0;
            let mut variance = 0.0;
            for sample in samples.iter().filter(|sample| sample.size == size) {
                let chance = chance(size as f64, sample.interval);
                estimate += 1.0 / chance;
                variance += (1.0 - chance) / (chance * chance);
            }
            assert!((estimate - truth).abs() <= 3.0 * f64::sqrt(variance) + 0.01, "{size}: {estimate}");
        }
    }
}
