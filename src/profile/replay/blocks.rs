//! Replays the beginnings and ends of blocks, which are nearly all of a recording.
//!
//! A batch is replayed in several short loops. The first updates the table of live blocks and lists the
//! transitions, and the others count those. In one long loop, each event would wait for the cache misses
//! of the event before it.

use std::mem;

use super::Replay;
use crate::format::{BlockNumber, ProcessId, Sample, StackId};
use crate::profile::block::{BlockEnd, EndCause, LiveBlock};
use crate::profile::ledger::Facet;
use crate::profile::read_ahead::{Batch, BlockEvent};
use crate::profile::steps::StepKind;
use crate::profile::{Profile, Typer};

/// The transitions of this many events fit in the processor's fastest cache.
const EVENTS_PER_ROUND: usize = 128;

/// A block that has just begun, or has just been freed.
#[derive(Clone, Copy)]
pub(super) struct Transition {
    block: LiveBlock,
    is_free: bool,
}

impl Replay<'_> {
    pub(super) fn replay_batch(&mut self, batch: &Batch, events: &[BlockEvent], typer: &mut dyn Typer) {
        for round in events.chunks(EVENTS_PER_ROUND) {
            self.replay_round(batch, round, None, typer);
        }
    }

    /// Begins a block from an earlier file, of which `held` bytes are left.
    pub(super) fn begin_carried(
        &mut self,
        process: ProcessId,
        sample: &Sample,
        held: u64,
        typer: &mut dyn Typer,
    ) {
        self.replay_round(&Batch::of(process, sample), &[sample.into()], Some(held), typer);
    }

    /// Ends `bytes` of a mapping whose rest lives on.
    pub(super) fn shrink(&mut self, process: ProcessId, number: BlockNumber, bytes: u64) {
        let Some(state) = self.running.get_mut(&process) else { return };
        let Some(mut block) = state.live.get(number) else { return };
        let bytes = bytes.min(block.held);
        block.held -= bytes;
        state.live.update(&block);
        let image = &mut self.profile.images[state.image as usize];
        let end = BlockEnd { cause: EndCause::Freed, time: self.now, order: self.order, part: Some(bytes) };
        self.levels.fall(image, &block, end.part);
        self.profile.ledger.settle(&block, &end, &self.window, self.levels.peak(), &image.peak);
    }

    /// `carried_bytes` is set if the one event is a block from an earlier file, and says how much of it is left.
    fn replay_round(
        &mut self,
        batch: &Batch,
        events: &[BlockEvent],
        carried_bytes: Option<u64>,
        typer: &mut dyn Typer,
    ) {
        let Some(state) = self.running.get(&batch.process) else { return };
        for event in events {
            state.live.prefetch(event.number());
        }
        let image = state.image;
        let order_before = self.order;
        let mut transitions = mem::take(&mut self.transitions);
        transitions.clear();
        self.update_live_blocks(batch, events, carried_bytes, typer, &mut transitions);
        self.count(image, order_before, &transitions);
        self.find_chains(&transitions);
        if self.listener.is_some() {
            for &Transition { block, is_free } in &transitions {
                let kind = if is_free { StepKind::Freed } else { StepKind::Began(batch.origin) };
                self.tell(Some(batch.process), Some(block), kind);
            }
        }
        self.transitions = transitions;
    }

    /// Adds the sampled blocks to their process's table, takes the freed ones out, and lists both in `transitions`.
    #[inline(never)]
    fn update_live_blocks(
        &mut self,
        batch: &Batch,
        events: &[BlockEvent],
        carried_bytes: Option<u64>,
        typer: &mut dyn Typer,
        transitions: &mut Vec<Transition>,
    ) {
        let &Batch { process, time, origin } = batch;
        let Some(state) = self.running.get_mut(&process) else { return };
        let Profile { ledger, stacks, .. } = &mut self.profile;
        let is_discarded = self.discarded.binary_search(&origin.profile).is_ok();
        let is_selected =
            origin.heap == self.plan.selection.heap && self.plan.selection.keeps_origin(&origin);
        let split = self.plan.split;
        let image = state.image;
        let tid = origin.tid;
        let carried = carried_bytes.is_some();
        // The latest selected sample's stack and bucket. The next sample often has the same.
        let mut latest_stack: Option<StackId> = None;
        let mut bucket = None;

        for &event in events {
            match event {
                BlockEvent::Sample { .. } if is_discarded => {}
                BlockEvent::Sample { number, stack, size } => {
                    if is_selected && (latest_stack != Some(stack) || split.depends_on_size()) {
                        latest_stack = Some(stack);
                        let stack = self.ids.stack(stack);
                        let block_type = || typer.type_of(stacks, stack, size);
                        let facet = Facet::of_new_block(split, image, tid, size, block_type);
                        bucket = Some(ledger.bucket(stack, facet));
                    }
                    self.order += 1;
                    let block = LiveBlock {
                        number,
                        size,
                        held: carried_bytes.unwrap_or(size),
                        interval: origin.interval,
                        time,
                        order: self.order,
                        bucket,
                        heap: origin.heap,
                        carried,
                    };
                    state.live.insert(&block);
                    transitions.push(Transition { block, is_free: false });
                }
                BlockEvent::Free(number) => {
                    if let Some(block) = state.live.remove(number) {
                        transitions.push(Transition { block, is_free: true });
                    }
                }
            }
        }

        if let Some(scan) = &mut state.open_scan {
            for transition in transitions.iter().filter(|transition| transition.is_free) {
                scan.note_free(&transition.block);
            }
        }
        if let Some(stack) = latest_stack {
            self.note_selected_samples(batch, stack, carried);
        }
    }

    /// Notes what the facts say about a batch's samples. `stack` matters only for a carried block.
    fn note_selected_samples(&mut self, batch: &Batch, stack: StackId, carried: bool) {
        let Profile { stacks, facts, .. } = &mut self.profile;
        let interval = batch.origin.interval;
        let was_thinned = interval == self.sampler.thinning;
        facts.carried |= carried;
        if carried && stacks.is_before_attach(self.ids.stack(stack)) {
            facts.older_blocks_sampled = true;
            facts.intervals.observe_older_blocks(interval);
        } else if interval != 0 && !was_thinned {
            facts.intervals.observe(&self.window, batch.time, batch.time, interval);
        }
    }

    /// Moves the heap's levels, and counts the blocks that were freed. `order` is that of the latest block
    /// before these.
    #[inline(never)]
    fn count(&mut self, image: u32, mut order: u64, transitions: &[Transition]) {
        let image = &mut self.profile.images[image as usize];
        for Transition { block, is_free } in transitions {
            if *is_free {
                let end = BlockEnd { cause: EndCause::Freed, time: self.now, order, part: None };
                self.levels.fall(image, block, None);
                self.profile.ledger.settle(block, &end, &self.window, self.levels.peak(), &image.peak);
            } else {
                order = block.order;
                self.levels.rise(image, block, self.now);
            }
        }
    }

    fn find_chains(&mut self, transitions: &[Transition]) {
        let Some(chains) = &mut self.profile.chains else { return };
        for Transition { block, is_free } in transitions {
            if !self.window.contains(block.time) {
                continue;
            }
            if *is_free { chains.freed(block) } else { chains.allocated(block) }
        }
    }
}
