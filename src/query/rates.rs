//! How fast rows allocate, from successive looks at a growing file.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Answer;
use crate::format::{Ending, Time};

/// Rates are averages over at least this many seconds, as the file is written only about once a second.
const SPAN_SECONDS: f64 = 3.0;
/// A growing file whose clock has stood still for this long belongs to an idle program.
const IDLE: Duration = Duration::from_millis(2500);

/// An amount of allocation, or a rate of it.
#[derive(Clone, Copy, Default)]
pub struct AllocationFlow {
    pub bytes: f64,
    pub calls: f64,
}

#[derive(Default)]
pub struct Rates {
    /// What each row had allocated at some times, the oldest first.
    looks: VecDeque<(Time, FxHashMap<String, AllocationFlow>)>,
    /// The recording that the last look was at, and the number of its file.
    file: (u128, u32),
    /// How many samples that file held.
    samples: u64,
    /// When the file's clock was last seen to move.
    advanced: Option<Instant>,
    is_idle: bool,
}

impl Rates {
    /// Takes in what each row, by its key, has allocated by the end of an answer.
    pub fn look(&mut self, answer: &Answer, allocated: FxHashMap<String, AllocationFlow>) {
        let facts = &answer.profile.facts;
        let file = (facts.header.recording, facts.header.sequence);
        let samples = answer.totals.allocated.samples;
        // Totals start afresh in another file, and drop with a discard.
        if self.looks.is_empty() || file != self.file || samples < self.samples {
            self.looks = [(facts.window.opened, FxHashMap::default())].into();
        }
        self.file = file;
        self.samples = samples;
        if self.looks.back().is_some_and(|(time, _)| *time < facts.end) {
            self.looks.push_back((facts.end, allocated));
            self.advanced = Some(Instant::now());
        }
        let is_old_enough = |time: &Time| facts.end.seconds() - time.seconds() >= SPAN_SECONDS;
        while self.looks.get(1).is_some_and(|(time, _)| is_old_enough(time)) {
            self.looks.pop_front();
        }
        let is_growing = facts.endings.iter().any(|(_, ending)| *ending == Ending::Growing);
        self.is_idle = is_growing && self.advanced.is_none_or(|advanced| advanced.elapsed() > IDLE);
    }
    /// A row's bytes and calls a second.
    pub fn of(&self, key: &str) -> AllocationFlow {
        let (Some((start, before)), Some((end, after))) = (self.looks.front(), self.looks.back()) else {
            return AllocationFlow::default();
        };
        if start >= end || self.is_idle {
            return AllocationFlow::default();
        }
        let before = before.get(key).copied().unwrap_or_default();
        let after = after.get(key).copied().unwrap_or_default();
        let seconds = end.seconds() - start.seconds();
        AllocationFlow {
            bytes: (after.bytes - before.bytes).max(0.0) / seconds,
            calls: (after.calls - before.calls).max(0.0) / seconds,
        }
    }
}
