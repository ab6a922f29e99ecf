//! Replays the records of a scan.

use std::rc::Rc;

use super::Replay;
use crate::format::{
    BlockNumber, Findings, Group, Heap, Holder, Note, Occasion, ProcessId, ScanStrength, Verdict, VerdictRun,
};
use crate::profile::block::LiveBlock;
use crate::profile::ledger::{Basis, Facet, Leftovers, Split};
use crate::profile::process_state::{LatestVerdicts, OpenScan, ReplayedProcess};
use crate::profile::scans::{Scan, ScanReport};
use crate::profile::selection::Window;
use crate::profile::{Profile, Tally, Typer};

impl Replay<'_> {
    /// The state of a selected process that is running, or that has ended before its scan's results came.
    pub(super) fn state_of(&mut self, process: ProcessId) -> Option<&mut ReplayedProcess> {
        if let Some(state) = self.running.get_mut(&process) {
            return Some(state);
        }
        let images = &self.profile.images;
        let mut ended = self.last_ended.iter_mut().chain(&mut self.awaiting_scans).map(|(state, _)| state);
        ended.find(|state| state.open_scan.is_some() && images[state.image as usize].process.id == process)
    }

    /// The state to which a process's scan applies. A scan says nothing of mappings and pools, so there is
    /// none if one of those is selected.
    fn state_for_scan(&mut self, process: ProcessId) -> Option<&mut ReplayedProcess> {
        if self.plan.selection.heap == Heap::Malloc { self.state_of(process) } else { None }
    }

    pub(super) fn begin_scan(&mut self, process: ProcessId) {
        let scan = OpenScan::new(self.now, &self.window);
        if let Some(state) = self.state_for_scan(process) {
            state.open_scan = Some(scan);
        }
    }

    pub(super) fn end_scan(&mut self, process: ProcessId) {
        if let Some(state) = self.state_for_scan(process) {
            state.open_scan = None;
        }
        self.settle_scanned();
    }

    /// Counts the blocks of the ended processes whose verdicts are all in.
    pub(super) fn settle_scanned(&mut self) {
        for (state, end) in self.awaiting_scans.extract_if(.., |(state, _)| state.open_scan.is_none()) {
            state.settle(&mut self.profile, &end, &self.window, self.levels.peak(), self.plan.extras);
        }
    }

    /// Takes in a scan's results, which replace those of the process's earlier scans.
    ///
    /// Format 1 has no `findings`, and does not say when a scan began or ended.
    pub(super) fn take_scan(
        &mut self,
        process: ProcessId,
        strength: ScanStrength,
        occasion: Occasion,
        findings: Option<Box<Findings>>,
        typer: &mut dyn Typer,
    ) {
        let now = self.now;
        let window = self.window;
        let Some(state) = self.state_for_scan(process) else { return };
        let time = state.open_scan.as_ref().map_or(now, |open| open.began);
        if window.at.is_some_and(|at| time > at) {
            // The scan is too late, and an open scan that says so makes the replay ignore its verdicts.
            state.open_scan = Some(OpenScan::new(time, &window));
            return;
        }
        let image = state.image;
        let no_census = findings.as_ref().and_then(|findings| findings.no_census);
        let scan = Scan { strength, occasion, no_census, time };
        self.profile.images[image as usize].scan = Some(scan);

        let mut verdicts = LatestVerdicts::OfSamples(Default::default());
        if let Some(findings) = findings {
            let report = self.keep_report(image, scan, *findings);
            if strength != ScanStrength::Partial {
                let groups = self.assign_groups_to_buckets(&report.findings.unrecorded, image, typer);
                verdicts = LatestVerdicts::Counted { report, leftovers: Leftovers::default(), groups };
            }
        }
        if let Some(state) = self.state_for_scan(process) {
            state.verdicts = verdicts;
            count_groups(state, &window);
        }
    }

    /// Translates the ids in a scan's findings from the file's to the profile's, and adds the scan to its image.
    fn keep_report(&mut self, image: u32, scan: Scan, mut findings: Findings) -> Rc<ScanReport> {
        findings.each_module(|module| *module = self.ids.module(*module));
        findings.replace_stacks(|stack| Some(self.ids.stack(stack)));
        let scans = &mut self.profile.images[image as usize].scans;
        // Only a few scans of each process are kept, so the first stands for all of them in the load.
        if scans.last().is_none() {
            self.profile.load.scan_items += findings.holders.len() + findings.unrecorded.len();
        }
        let report = Rc::new(ScanReport { scan, findings });
        scans.add(&report, &self.window);
        report
    }

    /// Returns the bucket of each group of unrecorded blocks, or `None` for a group that is filtered out.
    fn assign_groups_to_buckets(
        &mut self,
        groups: &[Group],
        image: u32,
        typer: &mut dyn Typer,
    ) -> Vec<Option<u32>> {
        let mut buckets = Vec::new();
        for group in groups {
            let bucket = self.bucket_of(group, image, typer);
            if let Some(bucket) = bucket
                && self.has_only_scans
            {
                self.count_as_live(group, bucket, image);
            }
            buckets.push(bucket);
        }
        buckets
    }

    /// Adds a group to the heap. In a recording without samples, a scan's blocks are all that there is.
    fn count_as_live(&mut self, group: &Group, bucket: u32, image: u32) {
        self.profile.ledger.count_scanned(bucket, &Tally::counted(group.count, group.shape));
        let bytes = group.count.bytes;
        let as_one_block = LiveBlock {
            size: bytes,
            held: bytes,
            time: self.now,
            bucket: Some(bucket),
            ..LiveBlock::default()
        };
        self.levels.rise(&mut self.profile.images[image as usize], &as_one_block, self.now);
    }

    /// Blocks that were not recorded have no time, thread or profile, so a filter on those leaves them out.
    fn bucket_of(&mut self, group: &Group, image: u32, typer: &mut dyn Typer) -> Option<u32> {
        const NO_THREAD: u32 = 0;
        let is_wanted = self.plan.extras.leftovers || self.has_only_scans;
        if !is_wanted || self.plan.selection.picks_among_blocks() {
            return None;
        }
        let Profile { ledger, stacks, .. } = &mut self.profile;
        let stack = group.stack.unwrap_or_else(|| stacks.without_frames());
        let size = group.shape.largest;
        let block_type = || match group.stack {
            Some(stack) => typer.type_of(stacks, stack, size),
            None => typer.type_of_shape(group.shape),
        };
        let facet = match self.plan.split {
            Split::None if group.stack.is_none() => Facet::Unsampled(ledger.shapes.intern(group.shape)),
            split => Facet::of_new_block(split, image, NO_THREAD, size, block_type),
        };
        Some(ledger.bucket(stack, facet))
    }

    pub(super) fn take_verdicts(&mut self, process: ProcessId, runs: &[VerdictRun]) {
        let has_listener = self.listener.is_some();
        if !self.plan.extras.leftovers && !has_listener {
            return;
        }
        let mut run_end = 0u64;
        for &VerdictRun { gap, length, verdict } in runs {
            let run_start = run_end.saturating_add(gap);
            run_end = run_start.saturating_add(length.into());
            for number in (run_start..run_end).map(BlockNumber) {
                if has_listener {
                    self.tell_note(&Note::Verdict { process, number, verdict });
                }
                self.take_verdict(process, number, verdict);
            }
        }
    }

    pub(super) fn take_verdict(&mut self, process: ProcessId, number: BlockNumber, mut verdict: Verdict) {
        if let Verdict::Reachable(Holder::Global(at)) = &mut verdict {
            *at = self.ids.address(*at);
        }
        let window = self.window;
        let omits_unrecorded = self.plan.selection.picks_among_blocks();
        let Some(state) = self.state_for_scan(process) else { return };
        let Some(block) = state.scanned_block(number) else { return };
        // In a damaged file, a verdict may refer to a cycle, group or node that the scan does not have.
        let is_valid = match &state.verdicts {
            LatestVerdicts::Counted { report, .. } => report.findings.has_parts_of(verdict),
            _ => !matches!(verdict, Verdict::Lost { cycle: Some(_) } | Verdict::Reachable(Holder::Node(_))),
        };
        if !is_valid || state.open_scan.as_ref().is_some_and(|open| open.is_too_late) {
            return;
        }
        let fate = state.fate(verdict, &window);
        match &mut state.verdicts {
            LatestVerdicts::Unscanned => {}
            LatestVerdicts::OfSamples(verdicts) => {
                verdicts.insert(number, verdict);
            }
            LatestVerdicts::Counted { leftovers, .. } => {
                if let Some(bucket) = block.bucket
                    && window.contains(block.time)
                {
                    // Where the unrecorded blocks are counted too, a sample stands only for itself.
                    let interval = if omits_unrecorded { block.interval } else { 0 };
                    let leftover = leftovers.entry((bucket, fate, Basis::Recorded)).or_default();
                    leftover.add_block(block.size, block.held, interval);
                }
            }
        }
    }
}

/// Starts the leftovers of a process's latest scan with its groups of unrecorded blocks.
fn count_groups(state: &mut ReplayedProcess, window: &Window) {
    let LatestVerdicts::Counted { report, groups, .. } = &state.verdicts else { return };
    let mut counted = Leftovers::default();
    for (group, bucket) in report.findings.unrecorded.iter().zip(groups) {
        if let Some(bucket) = *bucket {
            let key = (bucket, state.fate(group.verdict, window), Basis::Census);
            counted.entry(key).or_default().add(&Tally::counted(group.count, group.shape));
        }
    }
    if let LatestVerdicts::Counted { leftovers, .. } = &mut state.verdicts {
        *leftovers = counted;
    }
}
