//! One pass over one recording: blocks begin and end, and the heap rises and falls.

mod notes;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::curve::Curve;
use super::facts::Resident;
use super::inputs::Recording;
use super::ledger::{Block, Cause, End, Facet, Split};
use super::levels::Levels;
use super::running::Running;
use super::selection::Window;
use super::stacks::FileIds;
use super::{Plan, Profile, Typer};
use crate::format::{BlockNumber, Event, Importance, Landmark, Origin, ProcessId, Sample, StackNode, Time};
use notes::{Handover, Sampler};

pub(super) struct Replay<'a> {
    plan: &'a Plan,
    /// Holds what earlier recordings came to, as well.
    profile: Profile,
    window: Window,
    /// Sorted.
    discarded: Vec<u32>,
    ids: FileIds,
    now: Time,
    /// The order of the latest block.
    order: u64,
    levels: Levels<'a>,
    resident: Resident,
    peak_resident: Resident,
    sampler: Sampler,
    running: FxHashMap<ProcessId, Running>,
    /// The latest image of each pid.
    images: FxHashMap<u32, u32>,
    /// The process that ended last. Growth is measured at its end unless another outlives it, so it is
    /// settled only once that is known.
    last_ended: Option<(Running, End)>,
    handover: Option<Handover>,
}

impl<'a> Replay<'a> {
    pub fn new(plan: &'a Plan, mut profile: Profile, recording: &Recording) -> Result<Self> {
        let (window, discarded) = (plan.selection.window(recording)?, recording.discarded_profiles());
        let facts = &mut profile.facts;
        if facts.recordings == 0 {
            (facts.header, facts.window) = (recording.header().clone(), window);
            facts.machine = recording.files[0].reader.machine.clone();
            facts.marks = recording.marks().cloned().collect();
        }
        facts.recordings += 1;
        facts.attached |= recording.header().attached;
        facts.discarded |= !discarded.is_empty();
        profile.host.clone_from(&recording.header().host);
        Ok(Self {
            plan,
            profile,
            window,
            discarded,
            ids: FileIds::default(),
            now: window.opened,
            order: 0,
            levels: Levels { plan, peaks: Default::default(), curve: Curve::new(&window) },
            resident: Resident::default(),
            peak_resident: Resident::default(),
            sampler: Sampler::default(),
            running: FxHashMap::default(),
            images: FxHashMap::default(),
            last_ended: None,
            handover: None,
        })
    }

    /// Goes on to a later file; `seamless` if no event lies between it and the last one read.
    pub fn next_file(&mut self, opened: Time, seamless: bool, typer: &mut dyn Typer) {
        self.take_over(typer);
        self.ids = FileIds::default();
        self.advance(opened);
        self.handover = (!seamless).then(Handover::default);
    }

    /// Small enough to be inlined into the decoder, which then builds no `Event` for the frequent two.
    #[inline(always)]
    pub fn event(&mut self, event: Event, typer: &mut dyn Typer) {
        match event {
            Event::Sample(process, sample) if self.handover.is_none() => {
                self.begin_block(process, &sample, None, typer)
            }
            Event::Free(process, number) if self.handover.is_none() => self.free(process, number),
            event => self.any_event(event, typer),
        }
    }

    #[inline(never)]
    fn any_event(&mut self, event: Event, typer: &mut dyn Typer) {
        if self.handover.is_some() && Handover::ends_at(&event) {
            self.take_over(typer);
        }
        match event {
            Event::Sample(process, sample) => self.begin_block(process, &sample, None, typer),
            Event::Free(process, number) => self.free(process, number),
            Event::Time(time) | Event::Landmark(Landmark::End { time, .. } | Landmark::Mark { time, .. }) => {
                self.advance(time);
            }
            Event::Stack(StackNode { caller: Some(caller), .. }) if self.plan.without_stacks => {
                self.ids.alias_stack(caller)
            }
            Event::Stack(node) => self.ids.define_stack(&mut self.profile.stacks, node),
            Event::Module(module) => self.ids.define_module(&mut self.profile.stacks, module),
            Event::Label(label) => self.ids.define_label(&mut self.profile.stacks, label),
            Event::Process(process) => self.begin_process(process),
            Event::Note(note) => self.note(note, typer),
            Event::Landmark(Landmark::Discard { .. }) => {}
            Event::Skipped(Importance::Essential) => self.profile.facts.skipped_essential = true,
            Event::Skipped(Importance::Optional) => self.profile.facts.skipped_optional = true,
        }
    }

    fn advance(&mut self, time: Time) {
        if time > self.now {
            self.profile.facts.intervals.observe(&self.window, self.now, time, self.sampler.in_force);
            self.now = time;
            self.levels.curve.advance(time);
        }
    }

    /// `carried` is what is left of a block from an earlier file.
    #[inline(never)]
    fn begin_block(
        &mut self,
        process: ProcessId,
        sample: &Sample,
        carried: Option<u64>,
        typer: &mut dyn Typer,
    ) {
        let Sample { number, time, size, origin, .. } = *sample;
        let Some(running) = self.running.get_mut(&process) else { return };
        if self.discarded.binary_search(&origin.profile).is_ok() {
            return;
        }
        let Profile { ledger, stacks, images, facts, .. } = &mut self.profile;
        let selected = origin.heap == self.plan.selection.heap;
        let bucket = (selected && self.plan.selection.keeps_origin(&origin)).then(|| {
            if origin.interval != 0 {
                facts.intervals.observe(&self.window, time, time, origin.interval);
            }
            facts.carried |= carried.is_some();
            let stack = self.ids.stack(sample.stack);
            let facet = match self.plan.split {
                Split::None => Facet::None,
                Split::Type => Facet::Type(typer.type_of(stacks, stack, size)),
                Split::Thread => Facet::Thread { image: running.image, tid: origin.tid },
                Split::Process => Facet::Process(running.image),
                Split::Size => Facet::Size(size.max(8).next_power_of_two().ilog2()),
                Split::Lifetime => Facet::NeverFreed,
            };
            ledger.bucket(stack, facet)
        });

        self.order += 1;
        let (held, carried) = (carried.unwrap_or(size), carried.is_some());
        let Origin { interval, heap, .. } = origin;
        let block = Block { number, size, held, interval, time, order: self.order, bucket, heap, carried };
        self.levels.rise(&mut images[running.image as usize], &block, self.now);
        running.live.insert(block);
    }

    #[inline(never)]
    fn free(&mut self, process: ProcessId, number: BlockNumber) {
        let Some(running) = self.running.get_mut(&process) else { return };
        let image = &mut self.profile.images[running.image as usize];
        let end = End { cause: Cause::Freed, time: self.now, order: self.order, part: None };
        running.live.remove(number, |block| {
            self.levels.fall(image, block, block.held);
            self.profile.ledger.settle(block, &end, &self.window, [self.levels.peak(), &image.peak]);
        });
    }

    fn shrink(&mut self, process: ProcessId, number: BlockNumber, bytes: u64) {
        let Some(running) = self.running.get_mut(&process) else { return };
        let Some(block) = running.live.get_mut(number) else { return };
        let (image, bytes) = (&mut self.profile.images[running.image as usize], bytes.min(block.held));
        let end = End { cause: Cause::Freed, time: self.now, order: self.order, part: Some(bytes) };
        block.held -= bytes;
        self.levels.fall(image, block, bytes);
        self.profile.ledger.settle(block, &end, &self.window, [self.levels.peak(), &image.peak]);
    }

    pub fn finish(mut self, typer: &mut dyn Typer) -> Profile {
        self.take_over(typer);
        let profile = std::mem::take(&mut self.profile);
        self.close(profile)
    }

    /// The profile as it would be if the recording ended here.
    pub fn so_far(&self) -> Profile {
        self.close(self.profile.clone())
    }

    fn close(&self, mut profile: Profile) -> Profile {
        let peak = self.levels.peak();
        if let Some((running, end)) = &self.last_ended {
            let cause = if self.running.is_empty() { Cause::RecordingEnded } else { end.cause };
            running.settle(&mut profile, &End { cause, ..*end }, &self.window, peak);
        }
        let end = End { cause: Cause::RecordingEnded, time: Time(u64::MAX), order: self.order, part: None };
        let mut running: Vec<_> = self.running.values().collect();
        running.sort_unstable_by_key(|running| running.image);
        for running in running {
            running.settle(&mut profile, &end, &self.window, peak);
        }
        profile.ledger.close(peak, &profile.images);
        profile.curve.stack(self.levels.curve.clone());

        let facts = &mut profile.facts;
        if facts.recordings == 1 {
            facts.peak_time = peak.time;
        }
        facts.end = facts.end.max(self.now);
        facts.peak_resident.anonymous += self.peak_resident.anonymous;
        facts.peak_resident.file += self.peak_resident.file;
        facts.heap_peaks =
            std::array::from_fn(|heap| facts.heap_peaks[heap] + self.levels.peaks[heap].bytes());
        facts.overflowed =
            profile.ledger.buckets.iter().any(|bucket| profile.stacks.is_overflow(bucket.stack));
        profile
    }
}
