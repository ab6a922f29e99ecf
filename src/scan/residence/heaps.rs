//! Splits each allocator's resident memory into its blocks and the rest.

use std::cmp::Reverse;
use std::ops::Range;

use super::pins::Pins;
use crate::address::{Address, AddressRange};
use crate::census::{AllocatorHeap, HeapContents};
use crate::format::{Allocator, AllocatorUse, ArenaUse, ClassUse, Pin};
use crate::image::Image;
use crate::scan::graph::Graph;

/// glibc keeps a word before each of its blocks.
const CHUNK_HEADER_BYTES: u64 = 8;
/// glibc keeps this much at the start of a free chunk, and so cannot give back the page that it is on.
const FREE_CHUNK_HEADER_BYTES: u64 = 48;

/// The account of the allocators' memory, to which their heaps are added one by one.
pub struct Heaps<'a> {
    graph: &'a Graph,
    image: &'a Image,
    /// This has one entry for each allocator instance of the census.
    allocators: Vec<AllocatorUse>,
    pins: Pins<'a>,
}

/// The resident bytes of the blocks in a heap.
#[derive(Default)]
struct Taken {
    /// The bytes that the program asked for.
    asked: u64,
    /// The bytes of the blocks together with their headers and their rounding.
    whole: u64,
}

impl<'a> Heaps<'a> {
    pub fn new(graph: &'a Graph, image: &'a Image) -> Self {
        let instances = graph.heap.census.instances.iter();
        let allocators = instances
            .map(|instance| AllocatorUse { allocator: instance.allocator, ..AllocatorUse::default() });
        Self { graph, image, allocators: allocators.collect(), pins: Pins::new(graph, image) }
    }

    pub fn add(&mut self, heap: &AllocatorHeap) {
        let resident = self.resident(heap.range.clone());
        let is_glibcs = self.allocators[heap.instance].allocator == Some(Allocator::Glibc);
        let taken = match heap.contents {
            HeapContents::Mixed | HeapContents::Slab { .. } | HeapContents::Block => {
                self.taken(heap, resident, is_glibcs)
            }
            HeapContents::Freed | HeapContents::Reserve | HeapContents::Metadata | HeapContents::Unknown => {
                Taken::default()
            }
        };
        let cached = heap.cached_bytes.min(resident - taken.whole);
        let rest = resident - taken.whole - cached;
        let blocks = self.graph.blocks().beginning_in(heap.range.clone());
        let can_be_trimmed = is_glibcs && heap.contents == HeapContents::Mixed;
        let trimmed = if can_be_trimmed { Some(self.trimmed(heap).min(rest)) } else { None };

        let allocator = &mut self.allocators[heap.instance];
        let free_before = allocator.free();
        allocator.blocks += taken.asked;
        allocator.rounding += taken.whole - taken.asked;
        allocator.cached += cached;
        // This becomes `None` for a heap that says nothing of what the allocator could give back.
        let mut returnable = Some(0);
        match heap.contents {
            HeapContents::Mixed => {
                returnable = trimmed;
                allocator.stranded += rest - trimmed.unwrap_or(0);
                self.pins.add_pages(blocks, &heap.range, header_bytes(is_glibcs));
            }
            HeapContents::Slab { block_bytes } => {
                allocator.stranded += rest;
                let slab = ClassUse { block_bytes, blocks: blocks.len() as u64, free: rest };
                add_to_class(&mut allocator.classes, slab);
                self.pins.add_slab(blocks, taken.whole, rest);
            }
            HeapContents::Block => {
                returnable = None;
                allocator.rounding += rest;
            }
            HeapContents::Freed => returnable = Some(rest),
            HeapContents::Reserve => allocator.reserve += rest,
            HeapContents::Metadata => allocator.metadata += rest,
            HeapContents::Unknown => {
                returnable = None;
                allocator.unsplit += rest;
            }
        }
        if let Some(bytes) = returnable {
            *allocator.returnable.get_or_insert(0) += bytes;
        }
        if let Some(index) = heap.arena {
            let free = allocator.free() - free_before;
            if allocator.arenas.len() <= index {
                allocator.arenas.resize(index + 1, ArenaUse::default());
            }
            allocator.arenas[index].resident += resident;
            allocator.arenas[index].free += free;
        }
    }

    pub fn finish(mut self) -> (Vec<AllocatorUse>, Vec<Pin>) {
        for allocator in &mut self.allocators {
            allocator.classes.sort_by_key(|class| Reverse(class.free));
            // jemalloc's arenas are numbered with gaps.
            if allocator.allocator != Some(Allocator::Glibc) {
                allocator.arenas.retain(|arena| arena.resident > 0);
            }
        }
        (self.allocators, self.pins.finish())
    }

    fn resident(&self, range: Range<Address>) -> u64 {
        self.image.resident.bytes_within(range)
    }

    /// Sums the resident bytes of the blocks in a heap, which has `heap_resident` bytes in all.
    fn taken(&self, heap: &AllocatorHeap, heap_resident: u64, is_glibcs: bool) -> Taken {
        let is_all_resident = heap_resident == heap.range.bytes();
        let resident =
            |range: Range<Address>| if is_all_resident { range.bytes() } else { self.resident(range) };
        let mut taken = Taken::default();
        let mut free_from = heap.range.start;
        for block in self.graph.blocks().beginning_in(heap.range.clone()) {
            let Range { start, end } = self.graph.blocks().range(block);
            let chunk = (start - header_bytes(is_glibcs)).max(free_from)..end.min(heap.range.end);
            taken.asked += resident(start.span(self.graph.size(block)).overlap(&chunk));
            free_from = chunk.end;
            taken.whole += resident(chunk);
        }
        taken
    }

    /// Returns what `malloc_trim` would give back of one of glibc's heaps. That function merges the chunks in
    /// fast bins with their neighbours, leaves the chunks in the threads' caches alone, and shrinks only the main
    /// arena's top.
    fn trimmed(&self, heap: &AllocatorHeap) -> u64 {
        let blocks = self.graph.blocks();
        let mut bytes = 0;
        let mut free_from = heap.range.start;
        for block in blocks.beginning_in(heap.range.clone()).map(|block| blocks.range(block)) {
            bytes += self.trimmed_between(free_from..block.start - CHUNK_HEADER_BYTES);
            free_from = block.end;
        }
        if heap.arena == Some(0) {
            bytes += self.trimmed_between(free_from..heap.range.end);
        }
        bytes
    }

    /// Returns what `malloc_trim` would give back of the memory between two blocks.
    fn trimmed_between(&self, free: Range<Address>) -> u64 {
        let page = self.image.page_bytes();
        if free.bytes() < page {
            return 0;
        }
        let whole_pages = |chunk: Range<Address>| {
            self.resident((chunk.start + FREE_CHUNK_HEADER_BYTES).align_up(page)..chunk.end.align_down(page))
        };
        let cached = &self.graph.heap.census.in_thread_caches;
        let first = cached.partition_point(|block| block.start < free.start);
        let mut bytes = 0;
        let mut free_from = free.start;
        for block in cached[first..].iter().take_while(|block| block.start < free.end) {
            bytes += whole_pages(free_from..block.start - CHUNK_HEADER_BYTES);
            free_from = block.end;
        }
        bytes + whole_pages(free_from..free.end)
    }
}

fn header_bytes(is_glibcs: bool) -> u64 {
    if is_glibcs { CHUNK_HEADER_BYTES } else { 0 }
}

/// Adds a slab to the figures of its size class. `classes` is kept in order of size.
fn add_to_class(classes: &mut Vec<ClassUse>, slab: ClassUse) {
    match classes.binary_search_by_key(&slab.block_bytes, |class| class.block_bytes) {
        Ok(index) => {
            classes[index].blocks += slab.blocks;
            classes[index].free += slab.free;
        }
        Err(index) => classes.insert(index, slab),
    }
}
