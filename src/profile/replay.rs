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

use super::block::{BlockEnd, LiveBlock};
use super::curve::Curve;
use super::facts::Resident;
use super::inputs::Recording;
use super::levels::HeapLevels;
use super::limits::{self, Load};
use super::process_state::ReplayedProcess;
use super::read_ahead::{self, Parcel, ParcelItem};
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

/// The state of a replay between two events. Its methods are spread over the files of `replay/`.
pub(super) struct Replay<'a> {
    plan: &'a Plan,
    /// The result so far, which includes that of earlier recordings.
    profile: Profile,
    host: String,
    window: Window,
    /// The numbers of the profiles that were discarded, in ascending order.
    discarded: Vec<u32>,
    ids: FileIds,
    now: Time,
    /// The [`LiveBlock::order`] of the latest block.
    order: u64,
    levels: HeapLevels<'a>,
    /// The sum over the selected processes.
    resident: Resident,
    peak_resident: Resident,
    sampler: Sampler,
    /// The selected processes that have begun and not ended.
    running: FxHashMap<ProcessId, ReplayedProcess>,
    /// Every process that has been selected, whether or not it has ended.
    selected: FxHashSet<ProcessId>,
    /// The latest image of each pid, as an index into [`Profile::images`].
    image_of_pid: FxHashMap<u32, u32>,
    /// The process that ended last. Growth is measured at its end unless another process outlives it, so its
    /// blocks are counted only once that is known.
    last_ended: Option<(ReplayedProcess, BlockEnd)>,
    /// The processes that ended earlier, and whose scans have not been read to their end yet.
    awaiting_scans: Vec<(ReplayedProcess, BlockEnd)>,
    handover: Option<Handover>,
    listener: Option<Listener<'a>>,
    /// The listener has asked to end the replay.
    stopped: bool,
    /// An earlier file of this recording has been read.
    has_read_earlier_file: bool,
    /// Nothing was sampled, so the blocks of scans count as the live ones.
    has_only_scans: bool,
    /// How many buckets have had their stacks counted in the profile's [`Load`].
    measured_buckets: usize,
    /// A buffer that every batch reuses.
    transitions: Vec<Transition>,
}

impl<'a> Replay<'a> {
    pub fn new(plan: &'a Plan, mut profile: Profile, recording: &Recording) -> Result<Self> {
        let window = plan.selection.window(recording)?;
        let discarded = recording.discarded_profiles();
        let facts = &mut profile.facts;
        if facts.recordings == 0 {
            facts.header = recording.header().clone();
            facts.window = window;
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
        if let Some(bins) = &mut time_bins {
            bins.begin_recording(&window);
        }
        Ok(Self {
            plan,
            ids: FileIds::new(&mut profile.stacks),
            measured_buckets: profile.ledger.buckets.len(),
            profile,
            host: recording.header().host.clone(),
            window,
            discarded,
            now: window.opened,
            order: 0,
            levels: HeapLevels { plan, peaks: Default::default(), curve: Curve::new(&window), time_bins },
            resident: Resident::default(),
            peak_resident: Resident::default(),
            sampler: Sampler::default(),
            running: FxHashMap::default(),
            selected: FxHashSet::default(),
            image_of_pid: FxHashMap::default(),
            last_ended: None,
            awaiting_scans: Vec::new(),
            handover: None,
            listener: None,
            stopped: false,
            has_read_earlier_file: false,
            has_only_scans: false,
            transitions: Vec::new(),
        })
    }

    pub fn listen(&mut self, listener: Listener<'a>) {
        self.listener = Some(listener);
    }

    /// Keeps the ids that an earlier replay gave its stacks. Call this before any event is replayed.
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
            let reader = &file.reader;
            if let Some((previous_sequence, previous_ending)) = previous {
                let is_adjacent = reader.header.sequence == previous_sequence + 1;
                let is_seamless = is_adjacent && previous_ending == Ending::Finished;
                self.next_file(reader.header.opened, is_seamless, typer);
                if !is_adjacent {
                    self.profile.facts.after_missing.push(file.path.clone());
                }
            }
            let ending = self
                .read_file(reader, &mut reader.cursor(), typer, progress)
                .with_context(|| file.path.display().to_string())?;
            if ending != Ending::Finished {
                self.profile.facts.endings.push((file.path.clone(), ending));
            }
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
        self.measure_load().check()?;
        let outcome = read_ahead::read(reader, cursor, |parcel| {
            let finished_chunk = parcel.finished_chunk;
            self.replay_parcel(parcel, typer);
            let Some(length) = finished_chunk else { return ControlFlow::Continue(()) };
            progress(length);
            if self.stopped {
                return ControlFlow::Break(Ok(Ending::Finished));
            }
            match self.measure_load().check() {
                Ok(()) => ControlFlow::Continue(()),
                Err(too_large) => ControlFlow::Break(Err(too_large)),
            }
        });
        match outcome {
            ControlFlow::Continue(ending) => Ok(ending),
            ControlFlow::Break(result) => result,
        }
    }

    /// Works out how much the replay holds now.
    fn measure_load(&mut self) -> Load {
        let Profile { ledger, stacks, images, load, .. } = &mut self.profile;
        for bucket in &ledger.buckets[self.measured_buckets..] {
            let depth = stacks.depth(bucket.stack);
            load.frames += depth;
            load.deepest_stack = load.deepest_stack.max(depth);
        }
        self.measured_buckets = ledger.buckets.len();
        Load {
            live_blocks: self.running.values().map(|state| state.live.len()).sum(),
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
                ParcelItem::Batch(batch, range) => {
                    self.take_over(typer);
                    self.replay_batch(&batch, &parcel.block_events[range], typer);
                }
                ParcelItem::Event(event) => self.replay_event(event, typer),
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
            Event::Note(note) => self.replay_note(note, typer),
            Event::Skipped(Importance::Essential) => self.profile.facts.skipped_essential = true,
            Event::Skipped(Importance::Optional) => self.profile.facts.skipped_optional = true,
        }
    }

    /// Moves the time on. A time in the past is ignored.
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
    fn tell(&mut self, process: Option<ProcessId>, block: Option<LiveBlock>, kind: StepKind) {
        let mut pid = None;
        if let Some(process) = process {
            let Some(image) = self.state_of(process).map(|state| state.image) else { return };
            pid = Some(self.profile.images[image as usize].process.pid);
        }
        let mut block_and_stack = None;
        if let Some(block) = block {
            let Some(bucket) = block.bucket else { return };
            block_and_stack = Some((block, self.profile.ledger.buckets[bucket as usize].stack));
        }
        let began = block.map_or(self.now, |block| block.time);
        let time = if let StepKind::Began(_) = kind { began } else { self.now };
        let step =
            Step { time, within_window: self.window.contains(began), pid, block: block_and_stack, kind };
        if let Some(listener) = &mut self.listener
            && listener(&self.profile.stacks, step).is_break()
        {
            self.listener = None;
            self.stopped = true;
        }
    }
}
