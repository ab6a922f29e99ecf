//! Replays the records of a scan.

use std::rc::Rc;

use super::Replay;
use crate::format::{
    BlockNumber, Findings, Group, Heap, Holder, Note, Occasion, ProcessId, ScanStrength, Verdict, VerdictRun,
};
use crate::profile::block::LiveBlock;
use crate::profile::ledger::{Basis, Facet, Leftovers, Split};
use crate::profile::running::{OpenScan, Running, Verdicts};
use crate::profile::scans::{Scan, ScanReport};
use crate::profile::selection::Window;
use crate::profile::{Profile, Tally, Typer};

impl Replay<'_> {
    /// A selected process that runs, or that has ended while its scan's results have yet to come.
    pub(super) fn awaited(&mut self, process: ProcessId) -> Option<&mut Running> {
        let images = &self.profile.images;
        let ended = self.last_ended.iter_mut().chain(&mut self.awaiting_scans).map(|(running, _)| running);
        let mut ended =
            ended.filter(|it| it.open_scan.is_some() && images[it.image as usize].process.id == process);
        self.running.get_mut(&process).or_else(|| ended.next())
    }

    /// A scan says nothing of mappings and pools.
    fn scanned(&mut self, process: ProcessId) -> Option<&mut Running> {
        (self.plan.selection.heap == Heap::Malloc).then(|| self.awaited(process))?
    }

    pub(super) fn begin_scan(&mut self, process: ProcessId) {
        let (began, is_too_late) = (self.now, self.window.at.is_some_and(|at| self.now > at));
        if let Some(running) = self.scanned(process) {
            running.open_scan = Some(OpenScan { began, freed: Default::default(), is_too_late });
        }
    }

    pub(super) fn end_scan(&mut self, process: ProcessId) {
        self.scanned(process).map(|running| running.open_scan.take());
        self.settle_scanned();
    }

    /// Counts the blocks of the ended processes whose verdicts are all in.
    pub(super) fn settle_scanned(&mut self) {
        let (window, peak, extras) = (&self.window, self.levels.peak(), self.plan.extras);
        for (running, end) in self.awaiting_scans.extract_if(.., |(running, _)| running.open_scan.is_none()) {
            running.settle(&mut self.profile, &end, window, peak, extras);
        }
    }

    /// Format 1 has no `findings`, and does not say when a scan began or ended.
    pub(super) fn take_scan(
        &mut self,
        process: ProcessId,
        (strength, occasion): (ScanStrength, Occasion),
        findings: Option<Box<Findings>>,
        typer: &mut dyn Typer,
    ) {
        let (now, window) = (self.now, self.window);
        let Some(running) = self.scanned(process) else { return };
        let time = running.open_scan.as_ref().map_or(now, |open| open.began);
        if window.at.is_some_and(|at| time > at) {
            running.open_scan = Some(OpenScan { began: time, freed: Default::default(), is_too_late: true });
            return;
        }
        let (image, mut verdicts) = (running.image, Verdicts::OfSamples(Default::default()));
        let scan =
            Scan { strength, occasion, no_census: findings.as_ref().and_then(|it| it.no_census), time };
        self.profile.images[image as usize].scan = Some(scan);
        if let Some(mut findings) = findings {
            findings.each_module(|module| *module = self.ids.module(*module));
            findings.replace_stacks(|stack| Some(self.ids.stack(stack)));
            let is_first = self.profile.images[image as usize].scans.last().is_none();
            self.profile.load.scan_items +=
                if is_first { findings.holders.len() + findings.unrecorded.len() } else { 0 };
            let report = Rc::new(ScanReport { scan, findings: *findings });
            self.profile.images[image as usize].scans.add(&report, &window);
            if strength != ScanStrength::Partial {
                let all = &report.findings.unrecorded;
                let groups = Vec::from_iter(all.iter().map(|group| self.bucket_of(group, image, typer)));
                if self.has_only_scans {
                    all.iter()
                        .zip(&groups)
                        .for_each(|(group, &bucket)| self.count_as_live(group, bucket, image));
                }
                verdicts = Verdicts::Counted { report, leftovers: Leftovers::default(), groups };
            }
        }
        if let Some(running) = self.scanned(process) {
            running.verdicts = verdicts;
            count_groups(running, &window);
        }
    }

    /// Where nothing was sampled, a scan's blocks are the heap.
    fn count_as_live(&mut self, group: &Group, bucket: Option<u32>, image: u32) {
        let Some(number) = bucket else { return };
        self.profile.ledger.count_scanned(number, &Tally::counted(group.count, group.shape));
        let bytes = group.count.bytes;
        let all = LiveBlock { size: bytes, held: bytes, time: self.now, bucket, ..LiveBlock::default() };
        self.levels.rise(&mut self.profile.images[image as usize], &all, self.now);
    }

    /// Blocks that were not recorded have no time, thread or profile, so a filter on those leaves them out.
    fn bucket_of(&mut self, group: &Group, image: u32, typer: &mut dyn Typer) -> Option<u32> {
        let is_wanted = self.plan.extras.leftovers || self.has_only_scans;
        if !is_wanted || self.plan.selection.picks_among_blocks() {
            return None;
        }
        let Profile { ledger, stacks, .. } = &mut self.profile;
        let (stack, size) = (group.stack.unwrap_or_else(|| stacks.without_frames()), group.shape.largest);
        let block_type = || match group.stack {
            Some(stack) => typer.type_of(stacks, stack, size),
            None => typer.type_of_shape(group.shape),
        };
        let facet = match self.plan.split {
            Split::None if group.stack.is_none() => Facet::Unsampled(ledger.shapes.intern(group.shape)),
            split => Facet::of_new_block(split, image, 0, size, block_type),
        };
        Some(ledger.bucket(stack, facet))
    }

    pub(super) fn take_verdicts(&mut self, process: ProcessId, runs: &[VerdictRun]) {
        let is_heard = self.listener.is_some();
        if !self.plan.extras.leftovers && !is_heard {
            return;
        }
        let mut next = 0u64;
        for &VerdictRun { gap, length, verdict } in runs {
            let first = next.saturating_add(gap);
            next = first.saturating_add(length.into());
            for number in (first..next).map(BlockNumber) {
                if is_heard {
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
        let (window, is_estimate) = (self.window, self.plan.selection.picks_among_blocks());
        let Some(running) = self.scanned(process) else { return };
        let Some(block) = running.scanned_block(number) else { return };
        let is_sound = match &running.verdicts {
            Verdicts::Counted { report, .. } => report.findings.has_parts_of(verdict),
            _ => !matches!(verdict, Verdict::Lost { cycle: Some(_) } | Verdict::Reachable(Holder::Node(_))),
        };
        if !is_sound || running.open_scan.as_ref().is_some_and(|open| open.is_too_late) {
            return;
        }
        let fate = running.fate(verdict, &window);
        match &mut running.verdicts {
            Verdicts::Unscanned => {}
            Verdicts::OfSamples(verdicts) => drop(verdicts.insert(number, verdict)),
            Verdicts::Counted { leftovers, .. } => {
                if let Some(bucket) = block.bucket.filter(|_| window.contains(block.time)) {
                    // Unless the unrecorded blocks are left out, a sample stands for itself alone.
                    let interval = if is_estimate { block.interval } else { 0 };
                    leftovers
                        .entry((bucket, fate, Basis::Recorded))
                        .or_default()
                        .add_block(block.size, block.held, interval);
                }
            }
        }
    }
}

fn count_groups(running: &mut Running, window: &Window) {
    let Verdicts::Counted { report, groups, .. } = &running.verdicts else { return };
    let mut counted = Leftovers::default();
    for (group, bucket) in report.findings.unrecorded.iter().zip(groups) {
        if let Some(bucket) = *bucket {
            let key = (bucket, running.fate(group.verdict, window), Basis::Census);
            counted.entry(key).or_default().add(&Tally::counted(group.count, group.shape));
        }
    }
    if let Verdicts::Counted { leftovers, .. } = &mut running.verdicts {
        *leftovers = counted;
    }
}
