//! Holds one round's events back, so that most of the samples that die within it can be left out.
//!
//! Such samples say little about the peak or about growth. One that was taken with the chance p is kept with
//! the chance q/p, where q is its chance at a longer interval. It is then a sample at that interval like any
//! other, and is written as one. How long a block lives does not depend on its being sampled, so every
//! estimate stays unbiased. Blocks that are live between rounds, as at a mark or a scan, keep their density.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rustc_hash::FxHashMap;

use super::workload::chance;
use crate::format::{BlockNumber, ProcessId, Time};
use crate::record::ingest::live::LiveSample;
use crate::wire::control::Interval;

/// An event that has not been written yet.
#[derive(Clone, Copy)]
pub enum HeldBack {
    Sample(ProcessId, LiveSample),
    Free(ProcessId, BlockNumber, Time),
}

/// The events of one round of draining.
#[derive(Default)]
pub struct Round {
    /// In order; `None` where a sample has been left out.
    events: Vec<Option<HeldBack>>,
    /// Where the samples are that can be thinned.
    places: FxHashMap<(ProcessId, BlockNumber), usize>,
}

impl Round {
    pub fn sample(&mut self, process: ProcessId, sample: LiveSample) {
        if sample.interval != Interval::EXACT {
            self.places.insert((process, sample.number), self.events.len());
        }
        self.events.push(Some(HeldBack::Sample(process, sample)));
    }

    /// Thins the block to `interval` if it was sampled in this round, and returns whether it was.
    pub fn free(&mut self, process: ProcessId, number: BlockNumber, time: Time, interval: Interval) -> bool {
        let place = self.places.remove(&(process, number));
        if let Some(event) = place.map(|place| &mut self.events[place])
            && let Some(HeldBack::Sample(_, sample)) = event
            && sample.interval < interval
        {
            let size = sample.size as f64;
            let lot = BuildHasherDefault::<DefaultHasher>::new().hash_one((process, number)) as f64
                / u64::MAX as f64;
            if lot * chance(size, sample.interval) >= chance(size, interval) {
                *event = None;
                return true;
            }
            sample.interval = interval;
        }
        self.events.push(Some(HeldBack::Free(process, number, time)));
        place.is_some()
    }

    /// Ends the round, and gives what is to be written.
    pub fn take(&mut self) -> impl Iterator<Item = HeldBack> {
        self.places.clear();
        self.events.drain(..).flatten()
    }
}
