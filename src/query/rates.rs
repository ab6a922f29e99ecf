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

/// Bytes and calls.
pub type Flow = [f64; 2];

#[derive(Default)]
pub struct Rates {
    /// What each row had allocated at some times, the oldest first.
    looks: VecDeque<(Time, FxHashMap<String, Flow>)>,
    /// The file, and the samples that it held.
    source: (u128, u32, u64),
    advanced: Option<Instant>,
    idle: bool,
}

impl Rates {
    pub fn look(&mut self, answer: &Answer, allocated: FxHashMap<String, Flow>) {
        let facts = &answer.profile.facts;
        let source = (facts.header.recording, facts.header.sequence, answer.totals.allocated.samples);
        // Totals start afresh in another file, and drop with a discard.
        if self.looks.is_empty()
            || (source.0, source.1) != (self.source.0, self.source.1)
            || source.2 < self.source.2
        {
            self.looks = [(facts.window.opened, FxHashMap::default())].into();
        }
        self.source = source;
        if self.looks.back().is_some_and(|(time, _)| *time < facts.end) {
            self.looks.push_back((facts.end, allocated));
            self.advanced = Some(Instant::now());
        }
        while self.looks.get(1).is_some_and(|(time, _)| facts.end.seconds() - time.seconds() >= SPAN_SECONDS)
        {
            self.looks.pop_front();
        }
        let growing = facts.endings.iter().any(|(_, ending)| *ending == Ending::Growing);
        self.idle = growing && self.advanced.is_none_or(|advanced| advanced.elapsed() > IDLE);
    }

    /// A row's bytes and calls a second.
    pub fn of(&self, key: &str) -> Flow {
        match (self.looks.front(), self.looks.back()) {
            (Some((start, before)), Some((end, after))) if start < end && !self.idle => {
                let [before, after] = [before, after].map(|look| look.get(key).copied().unwrap_or_default());
                [0, 1].map(|unit| (after[unit] - before[unit]).max(0.0) / (end.seconds() - start.seconds()))
            }
            _ => Flow::default(),
        }
    }
}
