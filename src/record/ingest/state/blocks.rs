//! Keeps a process's live blocks and mappings up to date, and writes each change to the recording.

use std::ops::Range;

use super::ProcessState;
use crate::address::Address;
use crate::format::{BlockNumber, Heap, Note};
use crate::process::status;
use crate::record::ingest::live::{LiveSample, Unmapped};
use crate::record::ingest::older::OlderBlocks;
use crate::record::ingest::recording::OpenRecording;
use crate::record::ingest::stack_tree::StackKey;
use crate::wire::message::{Allocation, NodeRef, Source};

impl ProcessState {
    /// Records a sample. If a live block had the same address, its free went unseen, and its number is
    /// returned.
    #[inline(always)]
    pub(super) fn allocate(
        &mut self,
        allocation: Allocation,
        recording: &mut OpenRecording,
    ) -> Option<BlockNumber> {
        let Allocation { source, address, size, stack, tid, interval, profile } = allocation;
        if source == Source::Malloc {
            self.ignored.forget(span(address, size));
        }
        let profile = recording.profiles().kept(profile)?;
        let heap = self.heap_of(source, tid);
        let is_mapping = matches!(heap, Heap::AnonymousMap | Heap::FileMap);
        if is_mapping {
            // A new mapping replaces whatever was in its range.
            self.unmap(span(address, size), self.process.next_block, tid, recording);
            if self.is_called_by_allocator(stack, recording) {
                self.not_roots.insert(span(address, size.next_multiple_of(status::page_bytes())));
                return None;
            }
        }

        let number = self.take_block_number();
        let time = recording.time();
        let stack = self.code.stack(stack);
        let sample = LiveSample { number, size, time, stack, tid, profile, interval, heap };
        recording.sample(self.process.id, &sample);
        if is_mapping {
            if size > 0 {
                self.live.map(address, sample);
            }
            return None;
        }
        let displaced = self.live.insert(address, sample);
        if recording.profiles().is_steered() {
            recording.activity_mut().count_sample(size, interval, self.live.estimated_bytes());
        }
        displaced
    }

    #[inline(always)]
    fn heap_of(&self, source: Source, tid: u32) -> Heap {
        match source {
            Source::Malloc => Heap::Malloc,
            Source::Pool => Heap::Pool,
            Source::FileMap => Heap::FileMap,
            Source::MovedMap if self.last_unmapped == (tid, Heap::FileMap) => Heap::FileMap,
            Source::AnonymousMap | Source::MovedMap => Heap::AnonymousMap,
        }
    }

    #[inline(always)]
    fn take_block_number(&mut self) -> BlockNumber {
        let number = self.process.next_block;
        self.process.next_block.0 += 1;
        number
    }

    /// Whether a stack's innermost frame is in a linked-in allocator. The agent cannot tell such an
    /// allocator's mappings from the program's.
    fn is_called_by_allocator(&self, stack: NodeRef, recording: &OpenRecording) -> bool {
        let caller = recording.stacks().innermost_frame(self.code.stack(stack));
        caller.is_some_and(|(module, address)| recording.modules().is_allocator_code(module, address))
    }

    /// Forgets the block at an address. Returns its number if it was a sample, for the caller to write the
    /// free.
    #[inline(always)]
    pub(super) fn free(&mut self, address: u64) -> Option<BlockNumber> {
        self.ignored.forget(span(address, 1));
        self.live.remove(Heap::Malloc, address)
    }

    /// Cuts a range out of the mappings whose numbers are below `before`.
    pub(super) fn unmap(
        &mut self,
        range: Range<u64>,
        before: BlockNumber,
        tid: u32,
        recording: &mut OpenRecording,
    ) {
        let process = self.process.id;
        if !range.is_empty() {
            self.not_roots.remove(range.clone());
        }
        self.live.unmap(range, before, |sample, unmapped| {
            self.last_unmapped = (tid, sample.heap);
            let number = sample.number;
            match unmapped {
                Unmapped::Whole => recording.free(process, number),
                Unmapped::Part { bytes } => recording.note(&Note::Shrink { process, number, bytes }),
            }
        });
    }

    /// Notes that the allocator of the module at `address` reports its own blocks.
    ///
    /// An allocator may map memory before it is first called, as jemalloc's constructor does. Whatever the
    /// module has mapped so far is therefore taken to be the allocator's. Otherwise its lists would keep
    /// every block alive.
    pub(super) fn note_wrapped_allocator(&mut self, address: u64, recording: &mut OpenRecording) {
        let Some(module) = self.code.module_at(address).map(|loaded| loaded.key) else { return };
        recording.modules_mut().note_wrapped_allocator(module);
        if self.lineage.is_forked || !self.wrapped_modules.insert(module) {
            return;
        }
        for (range, sample) in self.live.mappings() {
            let is_from_module = recording.stacks().innermost_module(sample.stack) == Some(module);
            if is_from_module && sample.heap == Heap::AnonymousMap && !range.is_empty() {
                self.not_roots.insert(range);
            }
        }
    }

    /// Takes in a sample of the blocks that the process had before the recorder attached to it.
    pub fn adopt(&mut self, older: &OlderBlocks, recording: &mut OpenRecording) {
        for &(address, size) in &older.blocks {
            let sample = LiveSample {
                number: self.take_block_number(),
                size,
                stack: StackKey::BEFORE_ATTACH,
                interval: older.interval,
                heap: Heap::Malloc,
                ..LiveSample::default()
            };
            recording.carry(self.process.id, &sample, size);
            self.live.insert(address, sample);
        }
        recording.encoder().skip_to(self.process.id, self.process.next_block);
    }

    /// Ends the blocks that a census has found to be free. Each is given with its address.
    pub fn note_freed(&mut self, blocks: &[(Address, BlockNumber)], recording: &mut OpenRecording) {
        for &(Address(address), number) in blocks {
            // The address may have gone to another block since the census.
            if self.live.number_at(address) == Some(number) {
                self.free(address);
                recording.free(self.process.id, number);
            }
        }
    }
}

/// The range of `length` bytes from `start`, cut off at the end of the address space.
pub(super) fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}
