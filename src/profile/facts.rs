//! What a replay learns beside its figures: about processes, sampling, and what is missing.

use std::collections::BTreeSet;
use std::path::PathBuf;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::peak::Peak;
use super::scans::{Scan, Scans};
use super::selection::Window;
use crate::format::{Ending, Failure, Gap, Header, Heap, Machine, NoScanReason, Process, ScanSource, Time};

/// One process image that passed the filters.
#[derive(Debug, Default)]
pub struct ProcessImage {
    pub process: Process,
    pub host: String,
    /// What the process has rewritten its command line to.
    pub title: Option<String>,
    pub thread_names: FxHashMap<u32, String>,
    pub ended: Option<Time>,
    /// The process called exec, which leaves nothing of its heap to leak.
    pub replaced: bool,
    /// The last scan up to `--at`.
    pub scan: Option<Scan>,
    pub scans: Scans,
    pub no_scan: Option<NoScanReason>,
    /// The most anonymous bytes that the process had resident.
    pub most_resident: u64,
    /// The process's own peak, which is followed only when the replay splits by process.
    pub(super) peak: Peak,
}

impl ProcessImage {
    /// When its own heap was largest, if the replay was split by process.
    pub fn peak_time(&self) -> Time {
        self.peak.time
    }

    /// When it was held for its last scan, or else when it ended.
    pub(super) fn stopped_running(&self) -> Option<Time> {
        match self.scan {
            Some(scan) if scan.is_final() && self.no_scan.is_none() => Some(scan.time),
            _ => self.ended,
        }
    }
}

/// The largest mean sampling interval that bears on each kind of figure.
#[derive(Clone, Copy, Debug, Default)]
pub struct LargestIntervals {
    /// The largest interval of all.
    pub overall: u64,
    /// The largest for blocks that were allocated within the window.
    pub window: u64,
    /// The largest for blocks that were allocated within the window and before `--at`.
    pub live: u64,
    /// The largest for blocks that were allocated before the window's end.
    pub growth: u64,
}

impl LargestIntervals {
    /// Notes that an interval was in force from the tick `first` to the tick `last`.
    #[inline]
    pub(super) fn observe(&mut self, window: &Window, first: Time, last: Time, interval: u64) {
        self.overall = self.overall.max(interval);
        if window.to.is_some_and(|to| first >= to) {
            return;
        }
        self.growth = self.growth.max(interval);
        if last < window.from {
            return;
        }
        self.window = self.window.max(interval);
        if window.at.is_none_or(|at| first < at) {
            self.live = self.live.max(interval);
        }
    }

    /// Notes the interval at which the blocks from before an attach were sampled. They bear on what is live, and not on what was allocated.
    pub(super) fn observe_older_blocks(&mut self, interval: u64) {
        for largest in [&mut self.overall, &mut self.live, &mut self.growth] {
            *largest = interval.max(*largest);
        }
    }

    /// Like [`Self::observe`], for an interval that applied only to short-lived blocks. No such block is live at
    /// the recording's start or end. So the interval bears on live bytes and on growth only if those are
    /// measured at some other time.
    pub(super) fn observe_thinning(&mut self, window: &Window, first: Time, last: Time, interval: u64) {
        let before = *self;
        self.observe(window, first, last, interval);
        if window.at.is_none() {
            self.live = before.live;
        }
        if window.to.is_none() && window.from <= window.opened {
            self.growth = before.growth;
        }
    }
}

/// Resident bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resident {
    pub anonymous: f64,
    pub file: f64,
}

/// Facts about all the recordings of a replay. Counts and sizes are summed over the recordings. What cannot be
/// summed, such as the header or the marks, is that of the first.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub header: Header,
    pub machine: Machine,
    pub recordings: usize,
    pub window: Window,
    pub end: Time,
    pub peak_time: Time,
    pub marks: Vec<(String, Time)>,
    /// How many processes there were, whether or not they passed the filters.
    pub processes: usize,
    /// The names of a few of those processes.
    pub comms: BTreeSet<String>,
    pub intervals: LargestIntervals,
    pub peak_resident: Resident,
    pub(super) heap_peaks: [f64; 4],
    /// The profile that was being sampled at the end.
    pub sampling: Option<u32>,
    pub ever_sampling: bool,
    /// A selected process ran within the window while a selected profile was being sampled.
    pub sampled_in_window: bool,
    /// A selected process ran while no selected profile was being sampled, and was sampled later.
    pub sampled_late: bool,
    /// Some profile was discarded.
    pub discarded: bool,
    pub attached: bool,
    /// What was scanned, if `memrec scan` made the recording.
    pub only_scans: Option<ScanSource>,
    /// It was recorded with `--scan peak`.
    pub scans_peaks: bool,
    /// After an attach, a census drew a sample of the blocks from before, so that their frees were seen.
    pub older_blocks_sampled: bool,
    /// Some of those blocks have sizes that glibc would not give them.
    pub older_blocks_have_size_classes: bool,
    /// A recording's first file is not among those that were read, and the window reaches back into it.
    pub begins_late: bool,
    /// A process that would have been selected ended before the first file that was read.
    pub ended_unread: bool,
    /// Blocks came from a file that was not read.
    pub carried: bool,
    /// Some samples have no stack, because the agent's stack table was full.
    pub overflowed: bool,
    /// The files that were not finished.
    pub endings: Vec<(PathBuf, Ending)>,
    /// The files whose predecessor is missing, though an earlier one is there.
    pub after_missing: Vec<PathBuf>,
    /// Something that a later memrec wrote was skipped, and the figures may depend on it.
    pub skipped_essential: bool,
    /// Something that a later memrec wrote was skipped, and it only adds detail.
    pub skipped_optional: bool,
    /// The gaps that could bear on the selected processes and kind of memory.
    pub gaps: IndexSet<Gap>,
    /// The commands that did not succeed.
    pub failures: Vec<Failure>,
}

impl Facts {
    /// The most that a kind of memory held, whichever kind was selected.
    pub fn peak_of(&self, heap: Heap) -> f64 {
        self.heap_peaks[heap as usize]
    }

    /// Whether every allocation that counts was recorded.
    pub fn exact(&self) -> bool {
        self.intervals.overall == 0
    }
}
