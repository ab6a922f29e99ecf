//! The one account of what a recording saw of the selected processes, in the selected span of time.
//!
//! Gates, the summary, footnotes and `complete` all ask here, so that none of them overlooks something that went
//! unseen. The replay has already left out the gaps of other processes.

mod counted;
pub mod wording;

use indexmap::IndexSet;

use super::advice::Advice;
use super::{Answer, Metric};
use crate::format::{Ending, Gap, ScanStrength, Verdict};
use crate::profile::{Facts, ProcessImage};
use crate::units::{format_bytes, format_seconds};

#[derive(Clone, Copy)]
pub struct Seen<'a> {
    facts: &'a Facts,
    images: &'a [ProcessImage],
    /// Whether stacks decide which blocks count, as under `--focus`.
    filters_by_stack: bool,
    advice: Advice<'a>,
}

impl Answer<'_> {
    pub fn seen(&self) -> Seen<'_> {
        let question = self.question;
        let profile = &self.profile;
        let filters_by_stack = !question.patterns.focus.is_empty();
        Seen { facts: &profile.facts, images: &profile.images, filters_by_stack, advice: self.advice() }
    }

    /// Why the recording is not complete.
    pub fn faults(&self) -> Vec<String> {
        self.seen().faults()
    }
}

impl<'a> Seen<'a> {
    /// Why the recording is not complete, as sentences.
    pub fn faults(self) -> Vec<String> {
        let growing = self.facts.endings.iter().filter(|(_, ending)| *ending == Ending::Growing);
        let growing = growing.map(|(path, ending)| format!("{} {ending}", path.display()));
        growing.chain(self.lost_events()).chain(self.lost_stacks()).collect()
    }

    /// Whether the recording was finished, dropped nothing and saw every allocator.
    pub fn is_complete(self) -> bool {
        self.faults().is_empty()
    }

    /// Why blocks may be missing from the totals so far. Processes with the same fault share a sentence.
    pub fn lost_events(self) -> IndexSet<String> {
        self.lost_events_among(|_| true)
    }

    /// Like [`Self::lost_events`], but of the gaps it gives only those for which `counts` holds.
    fn lost_events_among(self, counts: impl Fn(&Gap) -> bool) -> IndexSet<String> {
        let facts = self.facts;
        let broken = facts.endings.iter().filter(|(_, ending)| *ending != Ending::Growing);
        let broken = broken.map(|(path, ending)| format!("{} {ending}", path.display()));
        let missing = facts.after_missing.iter().map(|path| {
            let consequence =
                "its allocations are not counted, and blocks freed in it count as freed at its end";
            format!("a file is missing before {}: {consequence}", path.display())
        });
        let skipped = facts.skipped_essential.then(|| {
            "records that only a later memrec can read were skipped, and figures may depend on them; upgrade memrec"
                .to_string()
        });
        let gaps = facts.gaps.iter().filter(|gap| !gap.cause.only_hides_leaks() && counts(gap));
        broken.chain(missing).chain(skipped).chain(gaps.map(wording::gap)).collect()
    }

    /// Why a leak could hide even from a scan that knew every block.
    pub fn hiding_place(self) -> Option<String> {
        self.facts.gaps.iter().find(|gap| gap.cause.only_hides_leaks()).map(wording::gap)
    }

    /// Why some blocks that are counted have no stacks.
    fn lost_stacks(self) -> Option<String> {
        self.facts.overflowed.then(|| {
            "the stack table filled up, so some blocks are under [stack table full]; \
             `record --switch-output` starts a fresh table with each file"
                .into()
        })
    }

    /// Whether every allocation that the selected processes ever made is in the recording.
    pub fn has_every_allocation(self) -> bool {
        let facts = self.facts;
        let from_the_start = !(facts.attached || facts.sampled_late || facts.ended_unread);
        let to_the_end = facts.sampling.is_some() && !facts.discarded;
        facts.exact() && from_the_start && to_the_end && self.lost_events().is_empty()
    }

    /// Why any total may be larger than was measured.
    fn blind_spot(self, counts: impl Fn(&Gap) -> bool) -> Option<String> {
        let mut fault = self.lost_events_among(counts).into_iter().next();
        if self.filters_by_stack {
            fault = fault.or_else(|| self.lost_stacks());
        }
        Some(format!("the recording is incomplete: {}", fault?))
    }

    /// Why a metric's total may be larger than was measured, beyond its sampling error.
    pub fn blind_spot_of(self, metric: Metric) -> Option<String> {
        if self.facts.only_scans.is_some() && !matches!(metric, Metric::Peak | Metric::Live) {
            return Some("the recording is only a scan, which shows one instant".into());
        }
        self.blind_spot(|_| true).or_else(|| match metric {
            Metric::Peak => self.older_blocks().or_else(|| self.earlier_files()),
            Metric::Live => self.older_blocks().or_else(|| self.earlier_processes()),
            Metric::Allocated | Metric::Calls | Metric::Temporary => self.earlier_files(),
            Metric::Growth | Metric::Trend => None,
        })
    }

    /// Why more may have been left unfreed than the recording's blocks and scans can tell.
    pub fn blind_spot_of_leaks(self) -> Option<String> {
        let counts_all_blocks = self.scans().all(|strength| strength == Some(ScanStrength::Census));
        let older_blocks = if counts_all_blocks { None } else { self.older_blocks() };
        let doubt = self.doubts_of_scans().next();
        let blind_spot = self.blind_spot(|gap| self.filters_by_stack || !self.is_made_up_for(gap));
        blind_spot.or(doubt).or(older_blocks).or_else(|| self.earlier_processes())
    }

    /// What kept the processes' last scans from being sure, as sentences.
    pub fn doubts_of_scans(self) -> impl Iterator<Item = String> {
        self.processes().flat_map(|image| {
            let doubts = image.scans.last().into_iter().flat_map(|report| &report.findings.doubts);
            doubts.map(|doubt| format!("in {}, {doubt}", image.name_and_pid()))
        })
    }

    /// The unreachable bytes that forked processes may have inherited from their parents, and a sentence on why
    /// those have no verdict.
    pub fn undecided_in_forks(self) -> Option<(f64, String)> {
        let undecided_bytes = |image: &ProcessImage| {
            // In a scan without doubts, only a fork leaves a block undecided.
            let findings = &image.scans.last()?.findings;
            let groups = findings.unrecorded.iter().filter(|group| group.verdict == Verdict::Undecided);
            let bytes: u64 = groups.map(|group| group.count.bytes).sum();
            (bytes > 0 && findings.doubts.is_empty()).then_some(bytes as f64)
        };
        let image = self.processes().find(|image| undecided_bytes(image).is_some())?;
        let bytes = self.processes().filter_map(undecided_bytes).sum();
        let reason = format!(
            "{} cannot reach {} that was not sampled, and that may be from before its fork; to tell, {}",
            image.name_and_pid(),
            format_bytes(undecided_bytes(image)?),
            self.advice.way_to_every_leak()
        );
        Some((bytes, reason))
    }

    /// Why a metric's total is only an upper bound.
    pub fn overstatement_of(self, metric: Metric) -> Option<String> {
        let since = match metric {
            Metric::Growth | Metric::Trend if self.lacks_older_blocks() => "the attach",
            Metric::Growth | Metric::Trend if self.facts.sampled_late => "sampling was started",
            _ => return None,
        };
        Some(format!(
            "{metric} is an upper bound: frees of blocks from before {since} are not seen, so a cache that \
             only turns over seems to grow"
        ))
    }

    /// Whether the process was already running, and nothing is known of the blocks that it had by then.
    pub fn lacks_older_blocks(self) -> bool {
        self.facts.attached && !self.has_older_blocks()
    }

    /// Whether the figures include what a census found when the process was entered. Those blocks have no stacks.
    pub fn has_older_blocks(self) -> bool {
        self.facts.older_blocks_sampled && self.facts.recordings == 1 && !self.filters_by_stack
    }

    /// Says that the blocks from before an attach are unknown, if they are.
    pub fn older_blocks(self) -> Option<String> {
        let sentence = "the process was already running, so the blocks that it had by then are unknown";
        self.lacks_older_blocks().then(|| sentence.into())
    }

    /// Says that the start of the recording is in files that were not read, if it is.
    fn earlier_files(self) -> Option<String> {
        let opened = format_seconds(self.facts.window.opened.seconds());
        self.facts.begins_late.then(|| {
            format!("what happened in the first {opened} is in earlier files; name them too with -i")
        })
    }

    /// Says that some processes are only in files that were not read, if they are.
    pub fn earlier_processes(self) -> Option<String> {
        let sentence =
            "processes that ended before this file began are left out; name the earlier files too with -i";
        self.facts.ended_unread.then(|| sentence.into())
    }

    /// The selected processes that could have leaked. One that called exec left nothing behind.
    pub fn processes(self) -> impl Iterator<Item = &'a ProcessImage> {
        self.images.iter().filter(|image| !image.replaced)
    }

    /// For each of [`Self::processes`], the strength of its scan, if it has one.
    pub fn scans(self) -> impl Iterator<Item = Option<ScanStrength>> {
        self.processes().map(|image| image.scan.map(|scan| scan.strength))
    }

    /// Whether each of [`Self::processes`] has a verdict for all its blocks, sampled or not.
    pub fn has_all_verdicts(self) -> bool {
        self.scans().all(|strength| matches!(strength, Some(ScanStrength::Whole | ScanStrength::Census)))
    }

    /// Says that the largest process was not scanned, why, and how to get a scan.
    pub fn why_largest_has_no_scan(self) -> Option<String> {
        let largest = self.processes().max_by_key(|image| image.most_resident)?;
        Some(format!("{} was not scanned: {}", largest.process.comm, self.why_no_scan(largest)))
    }

    /// Why a process has no scan, and how to get one.
    pub fn why_no_scan(self, image: &ProcessImage) -> String {
        let parts = [wording::no_scan(image, self.facts), self.advice.way_to_scan(image)];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        parts.join("; ")
    }
}
