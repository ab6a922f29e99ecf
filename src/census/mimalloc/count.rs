//! Makes a census of one copy's pages, whichever way they were found.

use std::ops::Range;

use rangemap::RangeSet;

use super::page::{Agreement, BlockState, Page, SLICE_BYTES};
use crate::address::{Address, AddressRange};
use crate::census::in_flight::InFlight;
use crate::census::{AllocatorHeap, AllocatorInstance, Census, HeapContents};
use crate::format::Allocator;
use crate::image::Image;

/// A slice that has ever been part of a page has something other than zeros in this many of its first words.
const TELLING_WORDS: usize = 256;

/// Collects the pages of one copy of mimalloc into a census.
pub struct PageCounter<'a> {
    image: &'a Image,
    in_flight: &'a InFlight,
    /// All the memory that the copy has from the kernel.
    pub memory: RangeSet<Address>,
    /// The part of that memory in which the copy keeps its own records.
    pub metadata: RangeSet<Address>,
    /// The slices of the pages that have been counted.
    pages: RangeSet<Address>,
    /// Scratch space for [`Page::follow_lists`], as is `area`.
    states: Vec<BlockState>,
    area: Vec<u8>,
    pub census: Census,
}

impl<'a> PageCounter<'a> {
    pub fn new(image: &'a Image, in_flight: &'a InFlight) -> Self {
        Self {
            image,
            in_flight,
            memory: RangeSet::new(),
            metadata: RangeSet::new(),
            pages: RangeSet::new(),
            states: Vec::new(),
            area: Vec::new(),
            census: Census::of(Allocator::Mimalloc),
        }
    }

    /// Adds a page. Pages must be added in order of address.
    ///
    /// `delayed` is sorted, and has the blocks that other threads have freed to a list outside their page.
    pub fn add(&mut self, page: &Page, delayed: &[Address]) {
        let is_in_flight = self.in_flight.touches(page.record.clone());
        if !page.is_plausible() || self.pages.overlaps(&page.range) {
            if !is_in_flight {
                self.add_broken(page.range.clone());
            }
            return;
        }
        let is_single_block = page.reserved == 1 && page.used > 0;
        let contents = if is_single_block {
            HeapContents::Block
        } else {
            HeapContents::Slab { block_bytes: page.block_bytes }
        };
        let mut heap = AllocatorHeap::new(page.range.clone(), contents);
        // A page that is being set up or cleared has no blocks in use, and its lists may be anything.
        if page.used > 0 {
            let agreement = page.follow_lists(self.image, &mut self.states, &mut self.area);
            let is_sound =
                agreement == Agreement::Full || (agreement == Agreement::Transient && is_in_flight);
            if !is_sound {
                self.add_broken(page.range.clone());
                return;
            }
            self.mark_delayed(page, delayed);
            for (start, state) in page.first_block.steps(page.block_bytes).zip(&self.states) {
                match state {
                    BlockState::InUse => self.census.blocks.push(start.span(page.block_bytes)),
                    BlockState::Uncollected => heap.cached_bytes += page.block_bytes,
                    BlockState::Free => {}
                }
            }
        }
        self.pages.insert(page.range.clone());
        self.census.heaps.push(heap);
    }

    /// Corrects the states of the page's blocks that are among `delayed`.
    fn mark_delayed(&mut self, page: &Page, delayed: &[Address]) {
        let first = delayed.partition_point(|&block| block < page.range.start);
        let in_page = delayed[first..].iter().take_while(|&&block| block < page.range.end);
        for index in in_page.filter_map(|&block| page.index_of(block)) {
            if let Some(state) = self.states.get_mut(index) {
                *state = BlockState::Uncollected;
            }
        }
    }

    /// Notes that the blocks in a range cannot be listed, except in the pages that have been counted already.
    pub fn add_broken(&mut self, range: Range<Address>) {
        for part in Vec::from_iter(self.pages.gaps(&range)) {
            self.census.add_broken(Allocator::Mimalloc, part.clone());
            self.pages.insert(part);
        }
    }

    /// The parts of the copy's memory that are neither pages nor metadata, as far as those are known.
    pub fn unused(&self) -> Vec<Range<Address>> {
        let outside_pages = self.memory.iter().flat_map(|range| self.pages.gaps(range));
        outside_pages.flat_map(|range| Vec::from_iter(self.metadata.gaps(&range))).collect()
    }

    pub fn finish(mut self) -> Census {
        for range in self.unused() {
            let untouched = self.untouched(range.clone());
            self.census
                .heaps
                .extend(untouched.gaps(&range).map(|part| AllocatorHeap::new(part, HeapContents::Freed)));
            self.census
                .heaps
                .extend(untouched.into_iter().map(|part| AllocatorHeap::new(part, HeapContents::Reserve)));
        }
        let metadata = self.metadata.iter().flat_map(|range| self.pages.gaps(range));
        self.census.heaps.extend(metadata.map(|range| AllocatorHeap::new(range, HeapContents::Metadata)));
        self.census.heaps.sort_by_key(|heap| heap.range.start);
        self.census.broken.sort_by_key(|heap| heap.range.start);
        self.census
    }

    /// Finds the slices that are resident only because they share a huge page with others. No purge would return them.
    fn untouched(&self, range: Range<Address>) -> RangeSet<Address> {
        let has_huge_pages =
            |run: &Range<Address>| self.image.region_at(run.start).is_some_and(|region| region.huge > 0);
        let runs = self.image.resident.within(range).filter(has_huge_pages);
        let slices = runs.flat_map(|run| whole_slices(&run));
        let is_blank =
            |slice: &Address| self.image.words::<TELLING_WORDS>(*slice) == Some([0; TELLING_WORDS]);
        slices.filter(is_blank).map(|slice| slice.span(SLICE_BYTES)).collect()
    }
}

/// The census of a copy that fits no layout. All of its `memory` is marked as broken.
pub fn abstention(memory: RangeSet<Address>) -> Census {
    let census = Census::abstention(AllocatorInstance::of(Allocator::Mimalloc));
    Census { broken: memory.into_iter().map(AllocatorHeap::unknown).collect(), ..census }
}

/// The start of each slice that lies within a range.
pub fn whole_slices(range: &Range<Address>) -> impl Iterator<Item = Address> + use<> {
    let aligned = range.start.align_up(SLICE_BYTES)..range.end;
    aligned.start.steps(SLICE_BYTES).take((aligned.bytes() / SLICE_BYTES) as usize)
}
