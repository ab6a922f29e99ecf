//! Makes the census of one copy of jemalloc from its extents and its caches.

use std::ops::Range;

use rangemap::RangeSet;

use super::caches::BlockCache;
use super::extents::{ExtentKind, ExtentRecord, Extents};
use super::layout::ExtentState;
use super::metadata::{self, Metadata};
use crate::address::{Address, AddressRange};
use crate::census::in_flight::InFlight;
use crate::census::words::WORD_BYTES;
use crate::census::{AllocatorHeap, Census, HeapContents};
use crate::format::{Allocator, Doubt};
use crate::image::{Image, PageCache};

/// Goes through one copy's extents in order of address.
pub struct ExtentCounter<'a> {
    extents: &'a Extents,
    in_flight: InFlight,
    /// The cached blocks that have not been reached yet, each with the class of its bin. The lowest address is last.
    cached: Vec<(Address, u32)>,
    /// An address in each block that has a cache's stacks, in order.
    stacks: Vec<Address>,
    /// The first cached pointer that is wrong: it is not an allocated block of its bin's class, or it is there twice.
    stray: Option<Address>,
    census: Census,
}

impl<'a> ExtentCounter<'a> {
    pub fn new(image: &Image, metadata: &Metadata, extents: &'a Extents, caches: &[BlockCache]) -> Self {
        let starts = Vec::from_iter(caches.iter().map(|cache| cache.start));
        let in_flight = InFlight::of(image, |lock| metadata.contains(lock), &starts);
        let mut census = Census::of(Allocator::Jemalloc);
        let mut memory = PageCache::new(image);
        let mut blocks_in = |slots: &Range<Address>| {
            let places = slots.start.steps(WORD_BYTES).take((slots.bytes() / WORD_BYTES) as usize);
            Vec::from_iter(places.filter_map(|place| memory.word(place)).map(Address))
        };
        let mut cached = Vec::new();
        for bin in caches.iter().flat_map(|cache| &cache.bins) {
            // A bin that a thread is changing cannot be trusted. While it is being filled, its stack has blocks that
            // it does not count yet. While it is being flushed, it counts blocks that another thread may have by now.
            if in_flight.touches(bin.place.clone()) || in_flight.touches(bin.stack.start..bin.stack.end + 1) {
                census.held.extend(blocks_in(&bin.stack));
            } else {
                cached.extend(bin.used.iter().flat_map(&mut blocks_in).map(|block| (block, bin.class)));
            }
        }
        cached.sort_unstable_by(|one, other| other.cmp(one));
        let mut stacks = Vec::from_iter(caches.iter().map(|cache| cache.stacks));
        stacks.sort_unstable();
        Self { extents, in_flight, cached, stacks, stray: None, census }
    }

    pub fn finish(mut self) -> Census {
        let extents = self.extents;
        for extent in &extents.all {
            self.add(extent);
        }
        self.add_rest_of_huge_pages();
        let allocator = Allocator::Jemalloc;
        if let Some(Address(address)) = self.stray.or(self.cached.last().map(|&(block, _)| block)) {
            self.census.doubts.push(Doubt::BrokenFreeList { allocator, address });
        }
        if extents.stray_entries > 0 {
            self.census.doubts.push(Doubt::MemoryNotFound { allocator });
        }
        self.census
    }

    fn add(&mut self, extent: &ExtentRecord) {
        let extents = self.extents;
        let (class, contents) = match extent.kind {
            ExtentKind::Slab { class, .. } => {
                (class, HeapContents::Slab { block_bytes: extents.class_bytes(class) })
            }
            ExtentKind::Large { class, .. } => (class, HeapContents::Block),
            ExtentKind::Free(ExtentState::Retained) => (0, HeapContents::Reserve),
            ExtentKind::Free(ExtentState::Active | ExtentState::Decaying) => (0, HeapContents::Freed),
        };
        let is_in_flight = self.in_flight.touches(extents.record_range(extent));
        if !extent.adds_up && !is_in_flight {
            let cached_above = self.cached.partition_point(|&(block, _)| block >= extent.range.end);
            self.cached.truncate(cached_above);
            self.census.add_broken(Allocator::Jemalloc, extent.range.clone());
            return;
        }
        let mut heap = AllocatorHeap::of_arena(extent.range.clone(), contents, extent.arena.into());
        extents.each_block(extent, |block| {
            if self.take_cached(block.start, class) {
                heap.cached_bytes += block.bytes();
            } else if self.has_stacks(&block) {
                self.census.internal_blocks.push(block.start);
                if contents == HeapContents::Block {
                    heap.contents = HeapContents::Metadata;
                }
            } else {
                if is_in_flight {
                    self.census.held.push(block.start);
                }
                self.census.blocks.push(block);
            }
        });
        self.census.heaps.push(heap);
    }

    /// Returns whether a cache has this block, and removes it from `cached`. Any lower address that is still there
    /// has matched no block, and so is a stray.
    fn take_cached(&mut self, block: Address, class: u8) -> bool {
        while let Some((cached, bin_class)) = self.cached.pop_if(|(cached, _)| *cached <= block) {
            if cached != block || bin_class != u32::from(class) {
                self.stray.get_or_insert(cached);
            }
            if cached == block {
                return true;
            }
        }
        false
    }

    /// Whether a block is one that jemalloc has allocated for a cache's stacks.
    fn has_stacks(&self, block: &Range<Address>) -> bool {
        let next = self.stacks.get(self.stacks.partition_point(|&stacks| stacks < block.start));
        next.is_some_and(|stacks| block.contains(stacks))
    }

    /// With the option `hpa`, the free parts of a huge page are in no extent.
    fn add_rest_of_huge_pages(&mut self) {
        let extents = self.extents.all.iter().filter(|extent| extent.is_in_huge_page);
        let huge_page = |extent: &ExtentRecord| {
            extent.range.start.align_down(metadata::ALIGNMENT).span(metadata::ALIGNMENT)
        };
        let mut rest = RangeSet::from_iter(extents.map(huge_page));
        if !rest.is_empty() {
            for extent in &self.extents.all {
                rest.remove(extent.range.clone());
            }
            self.census
                .heaps
                .extend(rest.into_iter().map(|range| AllocatorHeap::new(range, HeapContents::Reserve)));
        }
    }
}
