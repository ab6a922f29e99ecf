//! The command that a summary names as the next one.

use super::Advice;
use super::recording::{LARGE_HEAP, LEAK_CHECK};
use crate::format::{Failure, Heap, NoScanReason};
use crate::profile::ProcessImage;
use crate::query::resident::MANY_UNJOINED;
use crate::query::{Measure, Metric};

const MIB: f64 = (1 << 20) as f64;
/// Below this, a gap between the heap and resident memory, or another kind of memory, is the ordinary cost of a process.
pub(super) const NOTABLE_BYTES: f64 = 16.0 * MIB;
/// Nobody needs to know who holds a smaller heap.
const SMALL_HEAP: f64 = MIB;
/// A loss that is below both this many bytes and this share of the heap is not why anyone profiles the program.
const TRIFLING_BYTES: f64 = 1024.0;
const TRIFLING_SHARE: f64 = 1e-4;
/// A program with a small heap and more temporary blocks than this has a problem of time, and not of space.
const MANY_TEMPORARIES: f64 = 1e6;
/// A shorter run has had no time to settle, so growth is to be expected of it.
const SETTLED_SECONDS: f64 = 2.0;
/// A program that ends by itself sooner than this is a batch job, which grows until its work is done.
const BATCH_SECONDS: f64 = 30.0;
/// Growth is mentioned if it comes to this share of the peak over the recording, and to this many bytes.
const NOTABLE_GROWTH_SHARE: f64 = 0.01;
const NOTABLE_GROWTH_BYTES: f64 = 0.25 * MIB;
const TREND_VIEW: &str = "report --metric trend";
/// The status with which a shell reports a command that has aborted.
const ABORT_STATUS: u8 = 128 + libc::SIGABRT as u8;

/// The bytes that scans have judged.
#[derive(Clone, Copy)]
pub struct JudgedBytes {
    /// This includes the blocks that lost ones hold.
    pub lost: f64,
    /// The part of `lost` for which no stack is known.
    pub lost_without_stack: f64,
    pub reachable: f64,
}

/// What to run after a recording.
pub enum NextStep {
    /// A command that shows the recording.
    View(String),
    /// A command that records the program again, because no view can say who allocates its lost blocks.
    RecordAgain(String),
    /// A command that scans a running process several times, because the recording cannot tell which site grows.
    AttachAgain(String),
}

impl<'a> Advice<'a> {
    /// The command that is likeliest to end the search, after `memrec record`.
    pub fn next_step(self, verdicts: JudgedBytes) -> NextStep {
        let view = self.view_of_trouble(verdicts).unwrap_or_else(|| self.view_of_usage(verdicts));
        if view == "leaks"
            && verdicts.lost_without_stack > verdicts.lost / 2.0
            && self.facts.intervals.overall > 0
            && let Some(command) = self.record_command(LEAK_CHECK)
        {
            return NextStep::RecordAgain(command);
        }
        if view == TREND_VIEW
            && self.has_turnover()
            && let Some(command) = self.attach_for_growth()
        {
            return NextStep::AttachAgain(command);
        }
        NextStep::View(self.command(view))
    }

    /// Whether so many blocks from before an attach were freed that a site which only replaces them may seem to
    /// grow the most.
    pub fn has_turnover(self) -> bool {
        let totals = &self.answer.totals;
        let least_bytes = NOTABLE_GROWTH_BYTES.max(totals.growth().bytes / 2.0);
        self.answer.seen().has_older_blocks() && totals.shed.bytes > least_bytes
    }

    /// The view that explains what has gone wrong, if anything has. The worst trouble comes first.
    fn view_of_trouble(self, verdicts: JudgedBytes) -> Option<&'static str> {
        let answer = self.answer;
        let heap = self.facts.peak_of(Heap::Malloc);
        let is_trifling = verdicts.lost < TRIFLING_BYTES && verdicts.lost < TRIFLING_SHARE * heap;
        let has_unexplained_resident = self.has_unexplained_resident() && !answer.seen().lacks_older_blocks();
        if self.has_run_out_of_memory() && verdicts.reachable >= verdicts.lost.max(SMALL_HEAP) {
            Some("holders")
        } else if verdicts.lost > 0.0 && !is_trifling {
            Some("leaks")
        } else if self.steady_growth().is_some() {
            Some(if answer.has_holders_growth() { "holders --metric growth" } else { TREND_VIEW })
        } else if answer.unjoined_thread_count() >= MANY_UNJOINED || has_unexplained_resident {
            Some("resident")
        } else {
            None
        }
    }

    /// The view that shows where most of the memory is.
    fn view_of_usage(self, verdicts: JudgedBytes) -> &'static str {
        let facts = self.facts;
        let seen = self.answer.seen();
        let heap = facts.peak_of(Heap::Malloc);
        let outweighs_heap =
            |kind| facts.peak_of(kind) > heap && (heap == 0.0 || facts.peak_of(kind) > NOTABLE_BYTES);
        if seen.heap_beyond_samples().is_some() {
            "holders"
        } else if outweighs_heap(Heap::Pool) {
            "report --heap pool"
        } else if outweighs_heap(Heap::AnonymousMap) && (heap == 0.0 || self.are_mappings_touched()) {
            "report --heap mmap"
        } else if heap == 0.0 && outweighs_heap(Heap::FileMap) {
            "report --heap file"
        } else if self.is_spread_over_processes() {
            "report --by process"
        } else if heap < NOTABLE_BYTES && self.answer.totals.temporary.blocks > MANY_TEMPORARIES {
            "report --metric temporary"
        } else if verdicts.reachable >= (heap / 2.0).max(SMALL_HEAP) {
            "holders"
        } else if verdicts.lost > 0.0 {
            "leaks"
        } else if seen.has_older_blocks() {
            // The peak consists mostly of blocks from before the attach, which have no stacks.
            "report --metric growth"
        } else {
            "report"
        }
    }

    fn has_run_out_of_memory(self) -> bool {
        let is_abort = |failure: &Failure| {
            matches!(
                failure,
                Failure::Signalled { signal: libc::SIGABRT, .. }
                    | Failure::Exited { status: ABORT_STATUS, .. }
            )
        };
        let has_aborted = self.facts.failures.iter().any(is_abort);
        self.killed_for_memory().is_some() || has_aborted && self.facts.peak_of(Heap::Malloc) >= LARGE_HEAP
    }

    /// The largest of the processes that the kernel has killed for lack of memory.
    pub fn killed_for_memory(self) -> Option<&'a ProcessImage> {
        let images = self.answer.profile.images.iter();
        let killed = images.filter(|image| image.no_scan == Some(NoScanReason::OutOfMemory));
        killed.max_by_key(|image| image.most_resident)
    }

    /// The heap's trend, if it is beyond its error and has made a fair share of the peak.
    pub fn steady_growth(self) -> Option<Measure> {
        let totals = &self.answer.totals;
        let seconds = self.facts.end.seconds() - self.facts.window.opened.seconds();
        let has_run_to_its_end =
            |image: &ProcessImage| image.ended.is_some() && image.no_scan.is_none() && image.scans.count <= 1;
        let is_batch = seconds < BATCH_SECONDS && self.answer.seen().processes().all(has_run_to_its_end);
        if seconds < SETTLED_SECONDS || is_batch {
            return None;
        }
        let trend = Metric::Trend.measure(totals, self.facts);
        let grown_bytes = trend.value * seconds / 60.0;
        let is_notable = grown_bytes >= (NOTABLE_GROWTH_SHARE * totals.peak.bytes).max(NOTABLE_GROWTH_BYTES);
        (trend.value > trend.error && is_notable).then_some(trend)
    }

    /// Whether at least three processes are each a quarter of the size of the largest, or more.
    fn is_spread_over_processes(self) -> bool {
        let sizes = || self.answer.seen().processes().map(|image| image.most_resident as f64);
        let largest = sizes().fold(0.0, f64::max);
        let peers = sizes().filter(|&size| size >= largest / 4.0).count();
        largest >= MIB && peers >= 3
    }
}

/// The view that is likeliest to answer after `memrec scan`. The arguments are the bytes of the heap, of its lost
/// part, and of anonymous resident memory.
pub fn view_after_scan(heap: f64, lost: f64, anonymous: f64) -> &'static str {
    if heap == 0.0 || anonymous > 2.0 * heap + NOTABLE_BYTES {
        "resident"
    } else if lost > heap / 10.0 || lost > 0.0 && heap < SMALL_HEAP {
        "leaks"
    } else {
        "holders"
    }
}
