//! Takes a replay from one rotated file to the next.

use rustc_hash::FxHashSet;

use super::Replay;
use crate::format::{Event, Note, ProcessId, Sample, Time};
use crate::profile::Typer;
use crate::profile::read_ahead::{Batch, BlockEvent};
use crate::profile::stacks::FileIds;

/// The processes and blocks that a file restates at its start, when some events before that file are missing.
///
/// Whatever the file leaves out has ended in the meantime. That must leave the heap before the new blocks are
/// added, or the peak would count both. So the restated blocks wait here until the list is complete.
#[derive(Default)]
pub(super) struct Handover {
    pub processes: FxHashSet<ProcessId>,
    pub blocks: Vec<CarriedBlock>,
}

/// A block from an earlier file, of which `held` bytes are left.
pub(super) struct CarriedBlock {
    pub process: ProcessId,
    pub sample: Sample,
    pub held: u64,
}

impl Handover {
    /// Whether an event shows that the file has restated all there is. Any batch of samples or frees does too.
    pub fn ends_at(event: &Event) -> bool {
        matches!(
            event,
            Event::Time(_) | Event::Landmark(_) | Event::Note(Note::ProcessEnd { .. } | Note::Shrink { .. })
        )
    }
}

impl Replay<'_> {
    /// Goes on to a later file. It is seamless if no event is missing between it and the last file that was read.
    pub(super) fn next_file(&mut self, opened: Time, is_seamless: bool, typer: &mut dyn Typer) {
        self.take_over(typer);
        self.ids = FileIds::new(&mut self.profile.stacks);
        self.advance(opened);
        self.has_read_earlier_file = true;
        if !is_seamless {
            self.handover = Some(Handover::default());
        }
    }

    /// Takes in a block that a file restates, of which `held` bytes are left.
    pub(super) fn carry(&mut self, process: ProcessId, sample: &Sample, held: u64, typer: &mut dyn Typer) {
        if self.profile.stacks.is_before_attach(self.ids.stack(sample.stack)) && is_size_class(sample.size) {
            self.profile.facts.older_blocks_have_size_classes = true;
        }
        match self.running.get(&process).and_then(|state| state.live.get(sample.number)) {
            Some(known) if known.held > held => self.shrink(process, sample.number, known.held - held),
            Some(_) => {}
            None => self.begin_carried(process, sample, held, typer),
        }
    }

    /// Completes the pending [`Handover`], if there is one: ends what it left out, and then adds what is new in it.
    pub(super) fn take_over(&mut self, typer: &mut dyn Typer) {
        let Some(Handover { processes, blocks }) = self.handover.take() else { return };
        let carried: FxHashSet<_> = blocks.iter().map(|block| (block.process, block.sample.number)).collect();
        let mut known: Vec<_> = self.running.keys().copied().collect();
        known.sort_unstable();
        for process in known {
            let live = self.running[&process].live.iter().map(|block| block.number);
            let gone = live.filter(|&number| !carried.contains(&(process, number)));
            let frees: Vec<_> = gone.map(BlockEvent::Free).collect();
            self.replay_batch(&Batch { process, ..Batch::default() }, &frees, typer);
            if !processes.contains(&process) {
                self.end_process(process);
            }
        }
        for CarriedBlock { process, sample, held } in blocks {
            self.carry(process, &sample, held, typer);
        }
    }
}

/// Whether a usable size comes from an allocator with size classes. Those of glibc are 8 more than a multiple of 16,
/// except for the large blocks that it maps.
fn is_size_class(usable_size: u64) -> bool {
    const SMALLEST_MAPPED: u64 = 100 << 10;
    usable_size.is_multiple_of(16) && usable_size < SMALLEST_MAPPED
}
