//! Notes that send the reader to a better view or tool than the present one.

use super::Advice;
use super::commands::shell_word;
use super::next::NOTABLE_BYTES;
use crate::format::{GapCause, Heap};
use crate::profile::{Point, detection_limit};
use crate::query::By;
use crate::units::{format_bytes, format_count};

/// An error above this share of its figure is worth a finer recording.
const LARGE_ERROR_SHARE: f64 = 0.25;
/// A heap that is more than this share of the resident memory explains it well enough.
const EXPLAINING_SHARE: f64 = 2.0 / 3.0;

impl Advice<'_> {
    /// Says how to get a better total, if its error is large.
    pub fn on_large_error(self) -> Option<String> {
        let total = self.answer.measure(&self.answer.totals);
        if total.value == 0.0 || total.error <= LARGE_ERROR_SHARE * total.value.abs() {
            return None;
        }
        Some(format!("the error is large; for exact figures, {}", self.way_to_exact_figures()))
    }

    /// Points to a better tool where the largest process is Python's interpreter.
    pub fn on_python(self) -> Option<String> {
        let largest = self.answer.seen().processes().max_by_key(|image| image.most_resident)?;
        let version = largest.process.comm.strip_prefix("python")?;
        let is_python = version.chars().all(|letter| letter.is_ascii_digit() || letter == '.');
        is_python.then(|| "the stacks are the interpreter's own; memray shows those of Python code".into())
    }

    /// Says how to leave Cargo and the compiler out, if they were recorded along with the user's programs.
    pub fn on_cargo(self) -> Option<String> {
        let images = &self.answer.profile.images;
        let has_cargo = images.iter().any(|image| image.process.comm == "cargo");
        if !has_cargo || self.facts.attached || self.facts.only_scans.is_some() {
            return None;
        }
        let architecture = self.facts.machine.architecture.to_uppercase();
        Some(format!(
            "cargo and the compiler count here too; to record only the tests, run cargo with \
             CARGO_TARGET_{architecture}_UNKNOWN_LINUX_GNU_RUNNER=\"memrec record -q --leak-check -o \
             $PWD/test-%p.data --\", and read them with -i test-*.data"
        ))
    }

    /// Says how to find who keeps the memory that grows. A report says only who allocates it.
    pub fn on_growth(self) -> Option<String> {
        let answer = self.answer;
        if answer.question.selection.heap != Heap::Malloc || answer.seen().lacks_older_blocks() {
            return None;
        }
        let steps = if answer.has_holders_growth() {
            format!("run `{}`", self.command("holders --metric growth"))
        } else {
            format!("{}, and then `memrec holders --metric growth`", self.way_to_repeated_scans())
        };
        if self.has_turnover() {
            return Some(format!(
                "a site may only be replacing blocks from before the attach, as a full cache does; to see which \
                 variable or field really grows, {steps}"
            ));
        }
        Some(format!("to see which variable or field keeps it, {steps}"))
    }

    /// Says how to find what grows, for a recording that is only a scan.
    pub fn on_single_scan(self) -> String {
        format!(
            "a scan shows one instant; to see which variable or field grows, {}, and then `memrec holders --metric \
             growth`",
            self.way_to_repeated_scans()
        )
    }

    /// Says how to tell which of several processes have lost blocks.
    pub fn on_losing_processes(self) -> Option<String> {
        let count = self.answer.seen().processes().count();
        if count < 2 || self.answer.question.by == By::Process {
            return None;
        }
        let view = self.command("leaks --by process");
        Some(format!("`{view}` says which of the {} processes lost it", format_count(count as f64)))
    }

    /// Says how to see past a function that allocates for many callers.
    pub fn on_wrapper(self, function: &str, callers: usize) -> String {
        let callers = format_count(callers as f64);
        let pattern = shell_word(&format!("^{}$", regex::escape(function)));
        format!(
            "{function} allocates for {callers} callers or more; to see those instead, add --fold {pattern}"
        )
    }

    /// Says which other kind of memory has blocks, for a view whose own kind has none.
    pub fn on_other_heap(self) -> Option<String> {
        let others = [
            (Heap::Pool, "pool blocks", "report --heap pool"),
            (Heap::AnonymousMap, "anonymous mappings", "report --heap mmap"),
            (Heap::FileMap, "mapped files", "report --heap file"),
        ];
        let (other, present, view) = others.into_iter().find(|&(heap, ..)| self.facts.peak_of(heap) > 0.0)?;
        let absent = match self.answer.question.selection.heap {
            // In a sampled recording, the lack of samples does not prove that there were no blocks.
            Heap::Malloc if self.facts.exact() || other == Heap::Pool => "malloc blocks",
            Heap::AnonymousMap if other == Heap::FileMap => "anonymous mappings",
            _ => return None,
        };
        Some(format!("there are no {absent}, only {present}; see `{}`", self.command(view)))
    }

    /// Says where the rest of the memory is, if the selected kind is far from what was resident.
    pub fn on_other_memory(self) -> Option<String> {
        let seen = self.answer.seen();
        let mapped_files = self.facts.peak_of(Heap::FileMap);
        match self.answer.question.selection.heap {
            Heap::Malloc if seen.heap_beyond_samples().is_none() => {
                self.on_gap_at_peak().or_else(|| self.on_gap_at_end()).or_else(|| self.on_mappings())
            }
            Heap::AnonymousMap if mapped_files > 0.0 => Some(format!(
                "these are anonymous mappings; mapped files came to {} more at most (--heap file)",
                format_bytes(mapped_files)
            )),
            Heap::FileMap if mapped_files > 0.0 && seen.processes().count() > 1 => {
                let note = "a file or shared segment counts once for each process that maps it, though it takes \
                            memory once";
                Some(note.into())
            }
            _ => None,
        }
    }

    fn on_gap_at_peak(self) -> Option<String> {
        let facts = self.facts;
        let heap = facts.peak_of(Heap::Malloc);
        let mapped = facts.peak_of(Heap::AnonymousMap);
        let resident = facts.peak_resident.anonymous;
        // A process that ended between two polls has no resident size to compare with.
        if resident == 0.0 || (heap - resident).abs() < self.least_notable_gap() {
            return None;
        }
        let resident_text = format_bytes(resident);
        let resident_view = self.command("resident");
        if heap > 2.0 * resident {
            return Some(format!(
                "only {resident_text} was seen resident: much of the heap was requested but never touched (see \
                 `{resident_view}`)"
            ));
        }
        if heap > EXPLAINING_SHARE * resident {
            return None;
        }
        let reason = if facts.gaps.iter().any(|gap| matches!(gap.cause, GapCause::UnseenAllocator { .. })) {
            "the rest may be with the allocator that was not seen".into()
        } else if mapped >= (resident - heap) / 2.0 {
            let mappings_view = self.command("report --heap mmap");
            let mapped = format_bytes(mapped);
            format!(
                "the program mapped {mapped} itself: see `{mappings_view}`, and `{resident_view}` for the rest"
            )
        } else if facts.attached && !facts.older_blocks_sampled || facts.discarded {
            format!(
                "the rest may have been allocated while nothing was recorded; `{resident_view}` says where it is"
            )
        } else {
            format!("`{resident_view}` says where the rest is")
        };
        let percent = 100.0 * heap / resident;
        Some(format!("the heap explains {percent:.0}% of the {resident_text} resident; {reason}"))
    }

    /// Notes memory that was freed, and has stayed resident.
    fn on_gap_at_end(self) -> Option<String> {
        let Point { total: heap, resident, .. } = self.answer.profile.curve.end();
        if !self.is_unexplained(heap, resident) {
            return None;
        }
        Some(format!(
            "at the end the heap is {}, but {} is resident; `{}` says where that is",
            format_bytes(heap),
            format_bytes(resident),
            self.command("resident")
        ))
    }

    fn on_mappings(self) -> Option<String> {
        let mapped = self.facts.peak_of(Heap::AnonymousMap);
        if mapped < NOTABLE_BYTES.max(self.facts.peak_of(Heap::Malloc)) || !self.are_mappings_touched() {
            return None;
        }
        let view = self.command("report --heap mmap");
        Some(format!("{} more was mapped without malloc: see `{view}`", format_bytes(mapped)))
    }

    /// Whether the program's own mappings may be in use. Those of a JIT compiler, for one, only reserve addresses.
    pub(super) fn are_mappings_touched(self) -> bool {
        self.facts.peak_of(Heap::AnonymousMap) <= 2.0 * self.facts.peak_resident.anonymous
    }

    /// Whether far more was resident than the heap and the program's own mappings explain: at the peak, or
    /// for longer at the end than a shutdown takes.
    pub(super) fn has_unexplained_resident(self) -> bool {
        let most_resident = self.facts.peak_resident.anonymous;
        if let Some(heap) = self.answer.seen().heap_beyond_samples() {
            return self.is_unexplained(heap.bytes as f64, most_resident);
        }
        let curve = &self.answer.profile.curve;
        let last_tenth = curve.points(10).last().map_or(0.0, |point| point.total);
        // The analysis of a long scan outlasts its process, and leaves the last tenth of the curve empty.
        let late_heap = last_tenth.max(curve.end().total);
        self.is_unexplained(self.facts.peak_of(Heap::Malloc), most_resident)
            || self.is_unexplained(late_heap, curve.end().resident)
    }

    fn is_unexplained(self, heap: f64, resident: f64) -> bool {
        let rest = resident - heap;
        let is_notable = rest >= heap.max(self.least_notable_gap());
        is_notable && self.facts.peak_of(Heap::AnonymousMap) < rest / 2.0
    }

    /// The least difference between the heap and resident memory that is neither ordinary nor due to sampling.
    fn least_notable_gap(self) -> f64 {
        NOTABLE_BYTES + detection_limit(self.facts.intervals.overall)
    }
}
