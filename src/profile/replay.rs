//! One pass over one recording: blocks begin and end, and the heap rises and falls.

mod blocks;
mod closing;
mod coverage;
mod notes;
mod rotation;
mod scans;

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::block::{End, LiveBlock};
use super::curve::Curve;
use super::facts::Resident;
use super::inputs::Recording;
use super::levels::Levels;
use super::limits::{self, Load};
use super::read_ahead::{self, Item, Parcel};
use super::running::Running;
use super::selection::Window;
use super::stacks::{FileIds, Stacks};
use super::steps::{Listener, Step, StepKind};
use super::time_bins::TimeBins;
use super::{Plan, Profile, Typer};
use crate::format::{Cursor, Ending, Event, Importance, Landmark, ProcessId, Reader, StackNode, Time};
use blocks::Transition;
pub(super) use closing::Loan;
use coverage::Sampler;
use rotation::Handover;

pub(super) struct Replay<'a> {
    plan: &'a Plan,
    /// Holds what earlier recordings came to, as well.
    profile: Profile,
    host: String,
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
    /// Every process that has been selected, whether or not it has ended.
    selected: FxHashSet<ProcessId>,
    /// The latest image of each pid.
    images: FxHashMap<u32, u32>,
    /// The process that ended last. Growth is measured at its end unless another outlives it, so it is
    /// settled only once that is known.
    last_ended: Option<(Running, End)>,
    /// Earlier processes whose scans have yet to be read to their end.
    awaiting_scans: Vec<(Running, End)>,
    handover: Option<Handover>,
    listener: Option<Listener<'a>>,
    /// The listener has heard enough.
    stopped: bool,
    /// The file that is being read follows on from one that was.
    follows_on: bool,
    /// Nothing was sampled, so the blocks of scans count as the live ones.
    has_only_scans: bool,
    /// How many buckets have been counted in the load.
    weighed_buckets: usize,
    /// A buffer that every batch reuses.
    transitions: Vec<Transition>,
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
        facts.begins_late |= recording.header().sequence > 0 && window.from < window.opened;
        facts.discarded |= !discarded.is_empty();
        if plan.extras.chains {
            profile.chains.get_or_insert_default();
        }
        let mut time_bins = profile.time_bins.take().or(plan.extras.time_bins.map(TimeBins::new));
        time_bins.iter_mut().for_each(|bins| bins.begin_recording(&window));
        Ok(Self {
            plan,
            ids: FileIds::new(&mut profile.stacks),
            weighed_buckets: profile.ledger.buckets.len(),
            profile,
            host: recording.header().host.clone(),
            window,
            discarded,
            now: window.opened,
            order: 0,
            levels: Levels { plan, peaks: Default::default(), curve: Curve::new(&window), time_bins },
            resident: Resident::default(),
            peak_resident: Resident::default(),
            sampler: Sampler::default(),
            running: FxHashMap::default(),
            selected: FxHashSet::default(),
            images: FxHashMap::default(),
            last_ended: None,
            awaiting_scans: Vec::new(),
            handover: None,
            listener: None,
            stopped: false,
            follows_on: false,
            has_only_scans: false,
            transitions: Vec::new(),
        })
    }

    pub fn listen(&mut self, listener: Listener<'a>) {
        self.listener = Some(listener);
    }

    /// Keeps the ids that an earlier replay gave its stacks. It must come before any event.
    pub fn inherit_stacks(&mut self, stacks: Stacks) {
        self.profile.stacks = stacks;
        self.ids = FileIds::new(&mut self.profile.stacks);
    }

    /// Replays all files of a recording.
    pub fn read_recording(
        &mut self,
        recording: &Recording,
        typer: &mut dyn Typer,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let mut previous: Option<(u32, Ending)> = None;
        for file in &recording.files {
            let (reader, path) = (&file.reader, &file.path);
            if let Some((sequence, ending)) = previous {
                let adjacent = reader.header.sequence == sequence + 1;
                self.next_file(reader.header.opened, adjacent && ending == Ending::Finished, typer);
                self.profile.facts.after_missing.extend((!adjacent).then(|| path.clone()));
            }
            let ending = self.read_file(reader, &mut reader.cursor(), typer, progress);
            let ending = ending.with_context(|| path.display().to_string())?;
            self.profile.facts.endings.extend((ending != Ending::Finished).then(|| (path.clone(), ending)));
            previous = Some((reader.header.sequence, ending));
        }
        Ok(())
    }

    /// Replays a file from the cursor on, and tells `progress` the length of each chunk.
    pub fn read_file(
        &mut self,
        reader: &Reader,
        cursor: &mut Cursor,
        typer: &mut dyn Typer,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Ending> {
        if self.stopped {
            return Ok(Ending::Finished);
        }
        self.weigh().check()?;
        let outcome = read_ahead::read(reader, cursor, |parcel| {
            let finished_chunk = parcel.finished_chunk;
            self.replay_parcel(parcel, typer);
            let Some(length) = finished_chunk else { return ControlFlow::Continue(()) };
            progress(length);
            if self.stopped {
                return ControlFlow::Break(Ok(Ending::Finished));
            }
            match self.weigh().check() {
                Ok(()) => ControlFlow::Continue(()),
                Err(too_large) => ControlFlow::Break(Err(too_large)),
            }
        });
        match outcome {
            ControlFlow::Continue(ending) => Ok(ending),
            ControlFlow::Break(result) => result,
        }
    }

    /// Brings the account of what the replay holds up to date.
    fn weigh(&mut self) -> Load {
        let Profile { ledger, stacks, images, load, .. } = &mut self.profile;
        for bucket in &ledger.buckets[self.weighed_buckets..] {
            load.frames += stacks.depth(bucket.stack);
            load.deepest_stack = load.deepest_stack.max(stacks.depth(bucket.stack));
        }
        self.weighed_buckets = ledger.buckets.len();
        Load {
            live_blocks: self.running.values().map(|running| running.live.len()).sum(),
            stack_nodes: stacks.len().max(self.ids.len()),
            return_addresses: stacks.distinct_frames().len(),
            buckets: ledger.buckets.len(),
            processes: images.len(),
            ..*load
        }
    }

    fn replay_parcel(&mut self, parcel: Parcel, typer: &mut dyn Typer) {
        for item in parcel.items {
            match item {
                Item::Batch(batch, range) => {
                    self.take_over(typer);
                    self.replay_batch(&batch, &parcel.block_events[range], typer);
                }
                Item::Event(event) => self.replay_event(event, typer),
            }
        }
    }

    fn replay_event(&mut self, event: Event, typer: &mut dyn Typer) {
        if self.handover.is_some() && Handover::ends_at(&event) {
            self.take_over(typer);
        }
        match event {
            Event::Sample(..) | Event::Free(..) => unreachable!("samples and frees come in batches"),
            Event::Time(time) => self.advance(time),
            Event::Landmark(landmark) => {
                if let Landmark::End { time, .. } | Landmark::Mark { time, .. } = landmark {
                    self.advance(time);
                }
                self.tell(None, None, StepKind::Landmark(&landmark));
            }
            Event::Stack(StackNode { caller: Some(caller), .. }) if self.plan.without_stacks => {
                self.ids.alias_stack(caller)
            }
            Event::Stack(node) => self.ids.define_stack(&mut self.profile.stacks, node),
            Event::Module(module) => {
                self.profile.load.text_bytes += module.path.len();
                self.ids.define_module(&mut self.profile.stacks, module)
            }
            Event::Label(label) => {
                self.profile.load.text_bytes += limits::text_bytes([&label]);
                self.ids.define_label(&mut self.profile.stacks, label)
            }
            Event::Process(process) => self.begin_process(process),
            Event::Note(note) => self.note(note, typer),
            Event::Skipped(Importance::Essential) => self.profile.facts.skipped_essential = true,
            Event::Skipped(Importance::Optional) => self.profile.facts.skipped_optional = true,
        }
    }

    fn advance(&mut self, time: Time) {
        if time > self.now {
            self.observe_sampler(time);
            self.now = time;
            if !self.running.is_empty() {
                self.levels.curve.note_end();
            }
            self.levels.advance(time);
        }
    }

    /// Tells the listener of a step, unless its process or its block was filtered out.
    #[inline(never)]
    fn tell(&mut self, process: Option<ProcessId>, block: Option<LiveBlock>, kind: StepKind) {
        let image = process.and_then(|process| Some(self.awaited(process)?.image));
        let Some(listener) = &mut self.listener else { return };
        let Profile { ledger, stacks, images, .. } = &self.profile;
        let pid = image.map(|image| images[image as usize].process.pid);
        let with_stack = block.and_then(|block| Some((block, ledger.buckets[block.bucket? as usize].stack)));
        if pid.is_some() != process.is_some() || with_stack.is_some() != block.is_some() {
            return;
        }
        let began = block.map_or(self.now, |block| block.time);
        let time = if let StepKind::Began(_) = kind { began } else { self.now };
        let step = Step { time, within_window: self.window.contains(began), pid, block: with_stack, kind };
        if listener(stacks, step).is_break() {
            (self.listener, self.stopped) = (None, true);
        }
    }
}
