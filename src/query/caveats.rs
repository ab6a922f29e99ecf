//! Whatever would make a figure mislead, as sentences for the user.

use super::seen::wording;
use super::{Answer, Metric};
use crate::format::{Heap, ScanSource, Time};
use crate::units::{format_bytes, format_seconds};

impl Answer<'_> {
    /// What a reader should know of the figures, beside the faults of the recording.
    pub fn caveats(&self) -> Vec<String> {
        let facts = &self.profile.facts;
        let seen = self.seen();
        let mut notes = Vec::from_iter(self.emptiness());
        // A run that failed early would otherwise pass for an improvement. A summary, which is the only view that
        // asks for totals alone, has the failure in its headline already.
        if !self.question.totals_only {
            notes.extend(facts.failures.iter().map(wording::failure));
        }
        if facts.skipped_optional {
            notes.push(
                "details that only a later memrec can read were skipped; no figure depends on them".into(),
            );
        }
        notes.extend(self.missing_binaries());
        notes.extend(seen.overstatement_of(self.metric).or_else(|| seen.older_blocks()));
        if seen.has_older_blocks() {
            notes.push(
                "the process was already running; what it had by then is under [before the attach], without \
                 stacks, and so are the frees of those blocks"
                    .into(),
            );
        }
        if matches!(self.metric, Metric::Growth | Metric::Trend) && self.advice().has_turnover() {
            notes.push(
                "the total may be too low: older blocks count at the allocator's rounded size, and those that \
                 replace them at the size asked for"
                    .into(),
            );
        }
        notes.extend(seen.earlier_processes());
        if facts.carried && facts.window.opened > Time(0) {
            let opened = format_seconds(facts.window.opened.seconds());
            notes.push(format!(
                "this file begins {opened} into the recording; blocks from before count as live, \
                 but not as allocated, unless -i names the earlier files too"
            ));
        }
        if facts.recordings > 1 {
            notes.push(format!(
                "{} recordings are added up, each on its own clock; the peak is the sum of their own peaks",
                facts.recordings
            ));
        }
        notes.extend(self.time_outside_recording());
        notes
    }

    /// Names a time in `--at` or `--time` that the recording does not cover.
    fn time_outside_recording(&self) -> Option<String> {
        let facts = &self.profile.facts;
        let window = &facts.window;
        let from = self.question.selection.span.from.is_some().then_some(window.from);
        let is_outside = |time: &Time| *time < window.opened || time.0 > facts.end.0.saturating_add(1);
        let time = [window.at, window.to, from].into_iter().flatten().find(is_outside)?;
        let [time, start, end] = [time, window.opened, facts.end].map(|time| format_seconds(time.seconds()));
        Some(format!("{time} is outside the recording, which runs from {start} to {end}"))
    }

    /// Says which figures of resident memory a core file cannot give, if they come from one.
    pub fn resident_from_core(&self) -> Option<String> {
        let sentence = "a core file does not say what was resident, so every part is an estimate: a page counts if \
                        it is not all zeros, even if it was swapped out, and code and mapped files do not count";
        let is_core = matches!(self.profile.facts.only_scans, Some(ScanSource::Core { .. }));
        is_core.then(|| sentence.into())
    }

    /// Names the binaries that a core file was scanned without.
    pub fn missing_binaries(&self) -> Option<String> {
        let Some(ScanSource::Core { missing, .. }) = &self.profile.facts.only_scans else { return None };
        let files = match &missing[..] {
            [] => return None,
            [only] => only.to_string(),
            [first, others @ ..] => format!("{first} and {} more", others.len()),
        };
        Some(format!(
            "the scan lacked the files of {files}, which are missing, rebuilt or without a build id, so names and \
             types are missing too; scan the core again with --symfs FOLDER"
        ))
    }

    /// Why nothing at all is counted, if that is so.
    pub fn emptiness(&self) -> Option<String> {
        let facts = &self.profile.facts;
        let totals = &self.totals;
        let tallies = [&totals.allocated, &totals.freed, &totals.live, &totals.shed, &totals.gained];
        if tallies.iter().any(|tally| !tally.is_empty()) {
            return None;
        }
        if facts.processes > 0 && self.profile.images.is_empty() {
            let names = Vec::from_iter(facts.comms.iter().map(String::as_str)).join(", ");
            return Some(format!(
                "no process matches; `report --by process` lists them all (among them: {names})"
            ));
        }
        if facts.peak_of(self.question.selection.heap) > 0.0 {
            return Some("no allocation passes the filters; try without them".into());
        }
        if facts.only_scans.is_some() {
            return Some(format!(
                "this recording is only a scan, and it has found no such blocks; for mappings and the rest of the \
                 memory, see `{}`",
                self.advice().command("resident")
            ));
        }
        if let Some(note) = self.advice().on_other_heap() {
            return Some(note);
        }
        let reason = self.why_nothing_was_sampled();
        let heaps = [Heap::Malloc, Heap::Pool, Heap::AnonymousMap, Heap::FileMap];
        let is_empty = heaps.into_iter().all(|heap| facts.peak_of(heap) == 0.0);
        Some(if is_empty { format!("the recording is empty: {reason}") } else { reason })
    }

    fn why_nothing_was_sampled(&self) -> String {
        let facts = &self.profile.facts;
        let heap = self.question.selection.heap;
        if facts.processes == 0 {
            "no process could be entered".into()
        } else if !facts.ever_sampling {
            "sampling was never started; see `record --delay` and `ctl start`".into()
        } else if facts.discarded {
            "what was sampled has been discarded".into()
        } else if heap == Heap::Pool {
            "the program reported no pool block with memrec_alloc (see `memrec header`)".into()
        } else if !facts.exact() {
            let interval = format_bytes(facts.intervals.overall as f64);
            let remedy = self.advice().way_to_exact_figures();
            format!("too little was allocated to be sampled once in {interval}; {remedy}")
        } else if heap == Heap::Malloc {
            "the program did not call malloc while it was sampled".into()
        } else {
            "the program made no such mapping while it was sampled".into()
        }
    }
}
