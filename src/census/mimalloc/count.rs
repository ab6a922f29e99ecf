//! Makes a census of one copy's pages, whichever way they were found.

use std::ops::Range;

use rangemap::RangeSet;

use super::page::{Agreement, Page, SLICE_BYTES, Use};
use crate::address::{Address, AddressRange};
use crate::census::in_flight::InFlight;
use crate::census::{Census, Contents, Heap, AllocatorInstance};
use crate::format::Allocator;
use crate::image::Image;

/// A slice that has ever been part of a page has something in so many of its first words.
const TELLING_WORDS: usize = 256;

pub struct Count<'a> {
    image: &'a Image,
    hands: &'a InFlight,
    /// What the copy has from the kernel.
    pub memory: RangeSet<Address>,
    pub metadata: RangeSet<Address>,
    /// The slices of the pages that have been counted.
    pages: RangeSet<Address>,
    uses: Vec<Use>,
    area: Vec<u8>,
    pub census: Census,
}

impl<'a> Count<'a> {
    pub fn new(image: &'a Image, hands: &'a InFlight) -> Self {
        Self {
            image,
            hands,
            memory: RangeSet::new(),
            metadata: RangeSet::new(),
            pages: RangeSet::new(),
            uses: Vec::new(),
            area: Vec::new(),
            census: Census::of(Allocator::Mimalloc),
        }
    }

    /// Pages are added in order of address. `uncollected` is in order too, and has the blocks that other threads
    /// have freed to a list that is not their page's.
    pub fn add(&mut self, page: &Page, uncollected: &[Address]) {
        let is_in_hand = self.hands.touches(page.record.clone());
        if !page.is_plausible() || self.pages.overlaps(&page.range) {
            if !is_in_hand {
                self.add_broken(page.range.clone());
            }
            return;
        }
        let contents = if page.reserved == 1 {
            Contents::Block
        } else {
            Contents::Slab { block_bytes: page.block_bytes }
        };
        let mut heap = Heap::new(page.range.clone(), contents);
        // A page that is being set up or cleared has no blocks in use, and its lists may be anything.
        if page.used > 0 {
            let agreement = page.follow_lists(self.image, &mut self.uses, &mut self.area);
            if agreement > if is_in_hand { Agreement::Passing } else { Agreement::Full } {
                return self.add_broken(page.range.clone());
            }
            let first = uncollected.partition_point(|&block| block < page.range.start);
            let within = uncollected[first..].iter().take_while(|&&block| block < page.range.end);
            for index in within.filter_map(|&block| page.index_of(block)) {
                if let Some(block_use) = self.uses.get_mut(index) {
                    *block_use = Use::Uncollected;
                }
            }
            for (start, block_use) in page.first_block.steps(page.block_bytes).zip(&self.uses) {
                match block_use {
                    Use::Taken => self.census.blocks.push(start.span(page.block_bytes)),
                    Use::Uncollected => heap.cached_bytes += page.block_bytes,
                    Use::Free => {}
                }
            }
        } else {
            heap.contents = Contents::Slab { block_bytes: page.block_bytes };
        }
        self.pages.insert(page.range.clone());
        self.census.heaps.push(heap);
    }

    /// The blocks in this range cannot be told.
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
            self.census.heaps.extend(untouched.gaps(&range).map(|part| Heap::new(part, Contents::Freed)));
            self.census.heaps.extend(untouched.into_iter().map(|part| Heap::new(part, Contents::Reserve)));
        }
        let metadata = self.metadata.iter().flat_map(|range| self.pages.gaps(range));
        self.census.heaps.extend(metadata.map(|range| Heap::new(range, Contents::Metadata)));
        self.census.heaps.sort_by_key(|heap| heap.range.start);
        self.census.broken.sort_by_key(|heap| heap.range.start);
        self.census
    }

    /// The slices that are resident only since they share a huge page with others. No purge would return them.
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

/// Stands for a copy that fits no layout, and has this memory.
pub fn abstention(memory: RangeSet<Address>) -> Census {
    let census = Census::abstention(AllocatorInstance { allocator: Some(Allocator::Mimalloc), module: None });
    Census { broken: memory.into_iter().map(Heap::unknown).collect(), ..census }
}

/// The start of each slice that lies within a range.
pub fn whole_slices(range: &Range<Address>) -> impl Iterator<Item = Address> + use<> {
    let aligned = range.start.align_up(SLICE_BYTES)..range.end;
    aligned.start.steps(SLICE_BYTES).take((aligned.bytes() / SLICE_BYTES) as usize)
}
