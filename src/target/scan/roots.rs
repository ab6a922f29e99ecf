//! Which memory keeps blocks alive. When in doubt it all does: that can hide a leak, but never invent one.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::graph::Root;
use super::memory::Memory;
use super::threads::{Stopped, ThreadRoots};
use super::{Block, RangeSet, Target};
use crate::target::maps::Mapping;
use crate::wire::{CONTROL_NAME, QUEUE_NAME};

/// Finding the touched pages takes time in proportion to the address space, if little.
const MAX_MAPPED_BYTES: u64 = 4 << 40;
/// A larger inaccessible mapping is taken for a mere reservation.
const MAX_PROTECTED_BYTES: u64 = 256 << 20;
/// glibc's heaps for threads are this large and this aligned.
const ARENA_BYTES: u64 = 64 << 20;
/// More than glibc's `struct pthread`, which lies at the thread pointer.
const THREAD_BLOCK_BYTES: u64 = 4096;

pub struct Layout {
    /// Each with whether it is shared. Modules come first, so that a global is named where one holds a block.
    pub roots: Vec<(Range<u64>, bool)>,
    stacks: RangeSet,
    thread_locals: RangeSet,
    /// The data of the allocator's module, which has its state among its other variables.
    allocator_data: Range<u64>,
    pub is_glibc: bool,
}

impl Layout {
    /// `not_roots` is given only if every block is known: otherwise the heap itself is a root.
    pub fn new(
        target: &Target,
        stopped: &Stopped,
        mappings: &[Mapping],
        not_roots: Option<RangeSet>,
    ) -> Result<Self> {
        let allocator = mappings.iter().find(|mapping| mapping.range.contains(&target.allocator));
        let allocator_data = allocator.map_or(0..0, |code| data_of(code, mappings));
        let is_glibc = allocator.is_some_and(|code| code.is_file("libc.so") || code.is_file("libc-"));
        let mut layout = Self {
            roots: Vec::new(),
            stacks: RangeSet::default(),
            thread_locals: RangeSet::default(),
            allocator_data,
            is_glibc,
        };
        let mut mapped: Vec<_> =
            mappings.iter().enumerate().filter(|(_, mapping)| may_hold_pointers(mapping)).collect();
        let bytes: u64 = mapped.iter().map(|(_, mapping)| mapping.range.end - mapping.range.start).sum();
        ensure!(
            bytes <= MAX_MAPPED_BYTES,
            "it maps over 4 TiB, as a sanitizer's build does; scan a build without one"
        );

        let whole = not_roots.is_some();
        let mut excluded = not_roots.unwrap_or_default();
        for &(index, mapping) in &mapped {
            if whole && mapping.is_named("[heap]") {
                excluded.insert(mapping.range.clone());
            } else if whole && mapping.inode == 0 && mapping.writable {
                arenas(mapping, &stopped.memory).for_each(|arena| excluded.insert(arena));
            }
            let guarded = index
                .checked_sub(1)
                .is_some_and(|at| !mappings[at].readable && mappings[at].range.end == mapping.range.start);
            if let Some(live) = live_stack(mapping, guarded, stopped) {
                excluded.insert(mapping.range.start..live);
            }
        }
        for thread in &stopped.threads {
            let below = thread.thread_pointer.wrapping_add_signed(target.thread_state).saturating_sub(1024);
            layout.thread_locals.insert(below..thread.thread_pointer.saturating_add(THREAD_BLOCK_BYTES / 2));
            if let Some(mapping) = mappings.iter().find(|mapping| mapping.range.contains(&thread.stack)) {
                layout.stacks.insert(thread.stack..mapping.range.end);
            }
        }
        mapped.sort_by_key(|&(index, mapping)| mapping.inode == 0 && !follows_file(index, mappings));
        for (_, mapping) in mapped {
            layout
                .roots
                .extend(excluded.gaps(mapping.range.clone()).into_iter().map(|gap| (gap, mapping.shared)));
        }
        Ok(layout)
    }

    pub fn root_at(&self, address: u64) -> Root {
        if self.thread_locals.contains(address) {
            Root::ThreadLocal
        } else if self.stacks.contains(address) {
            Root::Stack
        } else {
            Root::Memory(address)
        }
    }

    /// Whether this is the allocator's pointer to a neighbour of the block. glibc's is to the next chunk,
    /// whose header overlaps the block's end; the others' may be just past it.
    pub fn is_allocators_own(&self, address: u64, value: u64, block: &Block) -> bool {
        let next_chunk = block.start + (block.size + 8).next_multiple_of(16).max(32) - 16;
        self.allocator_data.contains(&address)
            && if self.is_glibc { value == next_chunk } else { value != block.start }
    }
}

/// Read-only and inaccessible memory counts, since a program may protect what it has written.
fn may_hold_pointers(mapping: &Mapping) -> bool {
    let device =
        mapping.is_named("/dev/") && !mapping.is_named("/dev/zero") && !mapping.is_named("/dev/shm/");
    let constant = !mapping.writable && (mapping.shared || mapping.executable && mapping.inode != 0);
    let reserved = !mapping.readable
        && (mapping.inode != 0 || mapping.range.end - mapping.range.start > MAX_PROTECTED_BYTES);
    !reserved
        && !device
        && !constant
        && !mapping.is_named("[v")
        && !mapping.is_memfd(QUEUE_NAME)
        && !mapping.is_memfd(CONTROL_NAME)
}

fn follows_file(index: usize, mappings: &[Mapping]) -> bool {
    index
        .checked_sub(1)
        .is_some_and(|at| mappings[at].inode != 0 && mappings[at].range.end == mappings[index].range.start)
}

/// The initialized data of the module whose code this is.
fn data_of(code: &Mapping, mappings: &[Mapping]) -> Range<u64> {
    let data = mappings.iter().find(|mapping| mapping.inode == code.inode && mapping.writable);
    data.map_or(0..0, |data| data.range.clone())
}

/// glibc's heaps within a mapping. Alignment alone would take some threads' stacks for them.
fn arenas(mapping: &Mapping, memory: &Memory) -> impl Iterator<Item = Range<u64>> {
    let starts =
        (mapping.range.start.next_multiple_of(ARENA_BYTES)..mapping.range.end).step_by(ARENA_BYTES as usize);
    starts.filter_map(|start| {
        let [state, previous, size, protected] = memory.words(start)?;
        let linked =
            state > ARENA_BYTES && (1..256).contains(&(state % ARENA_BYTES)) && previous % ARENA_BYTES == 0;
        let sized = size > 0 && size <= protected && protected <= ARENA_BYTES && protected % 4096 == 0;
        (linked && sized).then(|| start..start + protected)
    })
}

/// Where the part of a thread's stack that is in use begins, if the mapping is certainly such a stack.
fn live_stack(mapping: &Mapping, guarded: bool, stopped: &Stopped) -> Option<u64> {
    let within = |address: &u64| mapping.range.contains(address);
    let is_here = |thread: &&ThreadRoots| within(&thread.stack) || within(&thread.thread_pointer);
    let is_main = mapping.is_named("[stack]");
    if !is_main && (!guarded || !mapping.writable || mapping.inode != 0) {
        return None;
    }
    match stopped.threads.iter().filter(is_here).collect::<Vec<_>>()[..] {
        [thread]
            if thread.on_own_stack
                && within(&thread.stack)
                && (is_main || within(&thread.thread_pointer)) =>
        {
            Some(thread.stack)
        }
        // glibc caches the stacks of ended threads, and needs only their control blocks, each of which
        // begins with a pointer to itself and has another two words on.
        [] if !is_main => {
            let top = mapping.range.end.checked_sub(THREAD_BLOCK_BYTES)?;
            let words: [u64; THREAD_BLOCK_BYTES as usize / 8] = stopped.memory.words(top)?;
            let is_block = |&at: &usize| words[at] == top + at as u64 * 8 && words[at + 2] == words[at];
            (0..words.len()).step_by(8).find(is_block).map(|at| words[at])
        }
        _ => None,
    }
}
