//! The census of jemalloc 5.1 to 5.4: its metadata, the tree of its extents, their blocks, and the caches.
//!
//! The metadata is found first, by its headers. It tells the release and the size classes, and a variable that
//! points into it leads to the tree. So no symbol is needed, under any prefix, and each copy has its own census.

mod caches;
mod extents;
mod layout;
mod metadata;
#[cfg(test)]
mod tests;
mod tree;

use std::ops::Range;

use rangemap::RangeSet;

use self::caches::Cache;
use self::extents::{Extent, Extents, Kind};
use self::layout::State;
use self::metadata::Metadata;
use super::in_flight::InFlight;
use super::libc_threads::Threads;
use super::{Census, Contents, Heap, AllocatorInstance, words};
use crate::address::{Address, AddressRange};
use crate::format::{Allocator, Doubt};
use crate::image::{Image, PageCache};

/// An arena's extent hooks are within so many bytes of the start of its metadata, and no extent's record is.
const HOOKS_BYTES: u64 = 2048;

/// One census for each copy in the image.
pub fn take(image: &Image, threads: &Threads) -> Vec<Census> {
    let metadata = Metadata::find(image);
    if metadata.blocks().is_empty() {
        return Vec::new();
    }
    let mut censuses = Vec::new();
    // For each block of the metadata, the census that has records in it.
    let mut owners = vec![None; metadata.blocks().len()];
    for (tree, links) in tree::find(image, &metadata) {
        let extents = Extents::list(image, &metadata, &tree);
        let records =
            extents.all.iter().map(|extent| extent.record).chain(tree.leaves.iter().map(|leaf| leaf.1));
        for block in records.filter_map(|record| metadata.index_at(record)) {
            owners[block] = Some(censuses.len());
        }
        let memory = PageCache::new(image);
        let mut search = caches::Search { image, metadata: &metadata, extents: &extents, memory };
        let caches = search.find(&tree, &links, threads);
        let mut census = Count::new(image, &metadata, &extents, &caches).finish();
        census.held.extend(search.orphans(&caches));
        census.instances[0].module = Some(tree.module.range.start);
        censuses.push(census);
    }
    let has_unknown_copy =
        censuses.is_empty() || metadata.blocks().iter().any(|block| block.layout.is_none());
    for (block, owner) in metadata.blocks().iter().zip(owners) {
        // An arena that has never had an extent may be any copy's.
        if let (Some(census), Some(_)) = (censuses.get_mut(owner.unwrap_or(0)), block.layout) {
            census.heaps.push(Heap::new(block.range.clone(), Contents::Metadata));
        }
    }
    // The program may have allocated an arena's hooks, and left the only pointer to them with jemalloc.
    let firsts = metadata.blocks().iter().filter(|block| block.is_first);
    let hooks = firsts.flat_map(|block| words::nonzero(image, block.range.start.span(HOOKS_BYTES)));
    let hooks = Vec::from_iter(hooks.map(|(_, word)| Address(word)).filter(|&word| !metadata.contains(word)));
    for census in &mut censuses {
        census.held.extend(&hooks);
        census.heaps.sort_by_key(|heap| heap.range.start);
    }
    if has_unknown_copy {
        censuses.push(Census::abstention(AllocatorInstance { allocator: Some(Allocator::Jemalloc), module: None }));
    }
    censuses
}

/// Goes through one copy's extents in order of address.
struct Count<'a> {
    extents: &'a Extents,
    hands: InFlight,
    /// What the caches have that is still to come, each with its bin's class. The lowest address is last.
    cached: Vec<(Address, u32)>,
    /// An address in each block that has a cache's stacks, in order.
    stacks: Vec<Address>,
    /// The first thing in a cache that is no block in use of its bin's class, or is there twice.
    stray: Option<Address>,
    census: Census,
}

impl<'a> Count<'a> {
    fn new(image: &Image, metadata: &Metadata, extents: &'a Extents, caches: &[Cache]) -> Self {
        let starts = Vec::from_iter(caches.iter().map(|cache| cache.start));
        let hands = InFlight::of(image, |lock| metadata.contains(lock), &starts);
        let mut census = Census::of(Allocator::Jemalloc);
        let mut memory = PageCache::new(image);
        let mut blocks_in = |slots: &Range<Address>| {
            let places = slots.start.steps(8).take(slots.bytes() as usize / 8);
            Vec::from_iter(places.filter_map(|place| memory.word(place)).map(Address))
        };
        let mut cached = Vec::new();
        for bin in caches.iter().flat_map(|cache| &cache.bins) {
            // While a bin is filled, blocks are in its stack that it does not count yet. While it is flushed, it
            // counts blocks that another thread may have been handed since.
            if hands.touches(bin.place.clone()) || hands.touches(bin.stack.start..bin.stack.end + 1) {
                census.held.extend(blocks_in(&bin.stack));
            } else {
                cached.extend(bin.used.iter().flat_map(&mut blocks_in).map(|block| (block, bin.class)));
            }
        }
        cached.sort_unstable_by(|one, other| other.cmp(one));
        let mut stacks = Vec::from_iter(caches.iter().map(|cache| cache.stacks));
        stacks.sort_unstable();
        Self { extents, hands, cached, stacks, stray: None, census }
    }

    fn finish(mut self) -> Census {
        let extents = self.extents;
        for extent in &extents.all {
            self.add(extent);
        }
        self.add_rest_of_huge_pages();
        let allocator = Allocator::Jemalloc;
        if let Some(Address(address)) = self.stray.or(self.cached.last().map(|&(block, _)| block)) {
            self.census.doubts.push(Doubt::BrokenFreeList { allocator, address });
        }
        if extents.strays > 0 {
            self.census.doubts.push(Doubt::MemoryNotFound { allocator });
        }
        self.census
    }

    fn add(&mut self, extent: &Extent) {
        let extents = self.extents;
        let (class, contents) = match extent.kind {
            Kind::Slab { class, .. } => (class, Contents::Slab { block_bytes: extents.class_bytes(class) }),
            Kind::Large { class, .. } => (class, Contents::Block),
            Kind::Free(State::Retained) => (0, Contents::Reserve),
            Kind::Free(State::Active | State::Decaying) => (0, Contents::Freed),
        };
        let is_in_hand = self.hands.touches(extents.record_range(extent));
        if !extent.adds_up && !is_in_hand {
            self.cached.truncate(self.cached.partition_point(|&(block, _)| block >= extent.range.end));
            return self.census.add_broken(Allocator::Jemalloc, extent.range.clone());
        }
        let mut heap = Heap::of_arena(extent.range.clone(), contents, extent.arena.into());
        extents.each_block(extent, |block| {
            if self.take_cached(block.start, class) {
                heap.cached_bytes += block.bytes();
            } else if self.has_stacks(&block) {
                self.census.internal_blocks.push(block.start);
                if contents == Contents::Block {
                    heap.contents = Contents::Metadata;
                }
            } else {
                if is_in_hand {
                    self.census.held.push(block.start);
                }
                self.census.blocks.push(block);
            }
        });
        self.census.heaps.push(heap);
    }

    /// Whether a cache has the block. What the caches have below it is no block in use.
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

    fn has_stacks(&self, block: &Range<Address>) -> bool {
        let next = self.stacks.get(self.stacks.partition_point(|&stacks| stacks < block.start));
        next.is_some_and(|stacks| block.contains(stacks))
    }

    /// With the option `hpa`, the free parts of a huge page are in no extent.
    fn add_rest_of_huge_pages(&mut self) {
        let extents = self.extents.all.iter().filter(|extent| extent.is_in_huge_page);
        let huge_page =
            |extent: &Extent| extent.range.start.align_down(metadata::ALIGNMENT).span(metadata::ALIGNMENT);
        let mut rest = RangeSet::from_iter(extents.map(huge_page));
        if !rest.is_empty() {
            self.extents.all.iter().for_each(|extent| rest.remove(extent.range.clone()));
            self.census.heaps.extend(rest.into_iter().map(|range| Heap::new(range, Contents::Reserve)));
        }
    }
}
