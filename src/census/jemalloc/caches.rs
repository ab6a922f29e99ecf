//! The caches of free blocks: one among each thread's thread-locals, and those that `tcache.create` makes.
//!
//! A cache has a bin for each class, and each bin a stack of pointers. The stacks are one block, which jemalloc has
//! allocated for itself. To its slab, a block in a cache is as much in use as any other.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashSet;

use super::extents::{ExtentKind, Extents};
use super::layout::Release;
use super::metadata::Metadata;
use super::tree::{ExtentTree, MetadataPointer};
use crate::address::{Address, AddressRange};
use crate::census::libc_threads::LibcThreads;
use crate::census::words::{self, WORD_BYTES};
use crate::image::{Image, PageCache};

const BIN_BYTES: u64 = 24;
/// The offset of a bin's last word. That word has the stack's end before 5.3, and its bounds since.
const LAST_BIN_WORD: u64 = 16;
/// Before 5.3, the offset of the bins in a cache.
const OLD_BINS_OFFSET: u64 = 16;
/// No bin's stack is as large as this.
const MAX_STACK_BYTES: u64 = 1 << 16;
/// Since 5.3 the stacks begin with this word, and end with one of the next two.
const FIRST_MARK: u64 = 0x7a7a_7a7a_7a7a_7a7a;
const LAST_MARKS: [u64; 2] = [0xa7a7_a7a7_a7a7_a7a7, FIRST_MARK + 1];
/// Since 5.3 a cache has a second part, its `tcache_slow_t`, which lies within this distance of the first.
const NEAR_BYTES: u64 = 4096;
/// A cache's fields other than its bins take fewer words than this.
const OTHER_WORDS: usize = 64;
/// The pointer to a cache's arena is among this many of those other words.
const ARENA_WORDS: usize = 12;
/// What the loader keeps beside a thread's pointer for the thread-locals of modules that come later.
const SPARE_THREAD_LOCAL_BYTES: u64 = 4096;
/// The length of the table of the caches that `tcache.create` makes.
const MAX_EXPLICIT_CACHES: u64 = 4094;
/// What that table has in place of a cache that has been flushed.
const FLUSHED_CACHE: u64 = 1;
/// Only blocks up to this size are searched for stacks that have lost their cache.
const MAX_ORPHAN_BYTES: u64 = 1 << 20;

/// The part of a cache for one size class.
pub struct CacheBin {
    pub class: u32,
    /// The addresses of the bin's own fields.
    pub place: Range<Address>,
    /// The bin's stack of pointers. The slots that are not in use still point to blocks that have since been
    /// handed out.
    pub stack: Range<Address>,
    /// The slots that are in use. The second range is of blocks that wait to be checked for a use after free.
    pub used: [Range<Address>; 2],
}

pub struct BlockCache {
    /// The cache's lowest address.
    pub start: Address,
    /// An address in the block that has its stacks.
    pub stacks: Address,
    pub bins: Vec<CacheBin>,
}

/// The search for the caches of one copy of jemalloc.
pub struct CacheSearch<'a> {
    pub image: &'a Image,
    pub metadata: &'a Metadata,
    pub extents: &'a Extents,
    pub memory: PageCache<'a>,
}

impl CacheSearch<'_> {
    /// The caches of the copy of jemalloc that has this tree, in order of address.
    pub fn find(
        &mut self,
        tree: &ExtentTree,
        pointers: &[MetadataPointer],
        threads: &LibcThreads,
    ) -> Vec<BlockCache> {
        let mut caches = Vec::new();
        for range in self.thread_locals(tree, threads) {
            for (place, word) in words::nonzero(self.image, range) {
                let value = Address(word);
                match self.extents.shape.layout.release {
                    // The word may be the last of the first bin, which points into the block of the stacks.
                    Release::Before5_3 if self.extents.in_use_at(value).is_some() => {
                        caches.extend(self.read_old_cache(place - LAST_BIN_WORD));
                    }
                    Release::Before5_3 => {}
                    Release::Since5_3 => caches.extend(self.read_new_cache(place, value)),
                }
            }
        }
        for &(_, table) in pointers {
            self.add_explicit(table, &mut caches);
        }
        caches.retain(|cache| self.is_of_this_copy(cache));
        caches.sort_by_key(|cache| cache.start);
        caches.dedup_by_key(|cache| cache.start);
        caches
    }

    /// Finds the blocks that have the marks of a cache's stacks, but belong to none of `caches`. A fork leaves such
    /// blocks behind for the parent's other threads.
    pub fn orphans(&self, caches: &[BlockCache]) -> Vec<Address> {
        let known = FxHashSet::from_iter(caches.iter().map(|cache| cache.stacks));
        let candidates = self.extents.all.iter().filter(|extent| {
            matches!(extent.kind, ExtentKind::Large { offset: 0, .. })
                && extent.arena == 0
                && extent.range.bytes() <= MAX_ORPHAN_BYTES
                && !known.contains(&extent.range.start)
        });
        let has_marks = |range: &Range<Address>| {
            self.image.written.bytes_within(range.start.span(WORD_BYTES)) > 0
                && self.image.word(range.start) == Some(FIRST_MARK)
                && words::nonzero(self.image, range.clone()).any(|(_, word)| LAST_MARKS.contains(&word))
        };
        candidates
            .map(|extent| &extent.range)
            .filter(|range| has_marks(range))
            .map(|range| range.start)
            .collect()
    }

    /// Where jemalloc's thread-locals may be: beside each thread's pointer, or in a block that the loader lists.
    fn thread_locals(&self, tree: &ExtentTree, threads: &LibcThreads) -> RangeSet<Address> {
        let sizes = self.image.modules.iter().filter_map(|module| module.thread_local_bytes());
        let max_distance = sizes.fold(SPARE_THREAD_LOCAL_BYTES, u64::saturating_add);
        let running = self.image.threads.iter().map(|thread| thread.thread_pointer);
        let pointers = running.chain(threads.ended.iter().map(|ended| ended.thread_pointer));
        let beside = pointers
            .map(|pointer| Address(pointer.0.saturating_sub(max_distance))..pointer.span(max_distance).end);
        let own_bytes = tree.module.thread_local_bytes().unwrap_or(0);
        let listed = threads.thread_locals.iter().flatten().map(|start| start.span(own_bytes));
        let aligned = beside
            .chain(listed)
            .map(|range| range.start.align_down(WORD_BYTES)..range.end.align_down(WORD_BYTES));
        aligned.filter(|range| !range.is_empty()).collect()
    }

    /// Adds the caches that `tcache.create` has made, if `table` is their table. Each entry of that is a cache,
    /// [`FLUSHED_CACHE`], or a link to another unused entry.
    fn add_explicit(&mut self, table: Address, caches: &mut Vec<BlockCache>) {
        let range = table.span(WORD_BYTES * MAX_EXPLICIT_CACHES);
        for (_, word) in words::nonzero(self.image, range.clone()) {
            if word == FLUSHED_CACHE || range.contains(&Address(word)) {
                continue;
            }
            let Some(cache) = self.read_explicit_cache(Address(word)) else { return };
            caches.push(cache);
        }
    }

    /// Reads the cache that an entry of that table points to. Such a cache lies in a block that is in use.
    fn read_explicit_cache(&mut self, start: Address) -> Option<BlockCache> {
        self.extents.in_use_at(start)?;
        match self.extents.shape.layout.release {
            Release::Before5_3 => self.read_old_cache(start + OLD_BINS_OFFSET),
            Release::Since5_3 => {
                let second_part = self.memory.word(start)?;
                self.read_new_cache(start, Address(second_part))
            }
        }
    }

    /// Whether a cache's stacks, or else its first cached block, lie in this copy's extents. The block is needed for
    /// the option `metadata_thp`, which puts the stacks in the metadata.
    fn is_of_this_copy(&mut self, cache: &BlockCache) -> bool {
        let first_slot = cache.bins.iter().map(|bin| &bin.used[0]).find(|slots| !slots.is_empty());
        let first_block = first_slot.and_then(|slots| self.memory.word(slots.start)).map(Address);
        [cache.stacks].into_iter().chain(first_block).any(|address| self.extents.in_use_at(address).is_some())
    }

    fn read_other_words(&mut self, start: Address) -> Vec<Address> {
        start
            .steps(WORD_BYTES)
            .take(OTHER_WORDS)
            .map_while(|place| self.memory.word(place))
            .map(Address)
            .collect()
    }

    /// Whether a cache is still in use. One that has been given up has no arena, and the block of its stacks may
    /// belong to the program by now.
    fn has_arena(&self, other_words: &[Address]) -> bool {
        other_words.iter().take(ARENA_WORDS).any(|&word| self.metadata.contains(word))
    }

    /// Reads a cache of 5.3 or later. At `start` it has a pointer to its second part, and then its bins. The second
    /// part ends with the address of the stacks and a pointer back to `start`.
    fn read_new_cache(&mut self, start: Address, second_part: Address) -> Option<BlockCache> {
        if start.0.abs_diff(second_part.0) > NEAR_BYTES {
            return None;
        }
        let other_words = self.read_other_words(second_part);
        let &[stacks, _] = other_words.array_windows().find(|&&[_, back]| back == start)?;
        if !self.has_arena(&other_words) || self.memory.word(stacks)? != FIRST_MARK {
            return None;
        }
        let mut bins = Vec::new();
        let mut next_stack = stacks + WORD_BYTES;
        for (class, place) in
            (0..self.extents.shape.layout.class_count()).zip((start + WORD_BYTES).steps(BIN_BYTES))
        {
            if LAST_MARKS.contains(&self.memory.word(next_stack)?) {
                let start = start.min(second_part);
                return Some(BlockCache { start, stacks, bins });
            }
            // A stack grows down from its end to `head`. The bin keeps only the low 16 bits of its two bounds.
            let head = Address(self.memory.word(place)?);
            let bounds = self.memory.word(place + LAST_BIN_WORD)?;
            let low_bits_of_full = (bounds >> 16) as u16;
            let low_bits_of_end = (bounds >> 32) as u16;
            let end = head + u64::from(low_bits_of_end.wrapping_sub(head.0 as u16));
            let full = head - u64::from((head.0 as u16).wrapping_sub(low_bits_of_full));
            let stack = next_stack..end;
            // A bin that is turned off has no stack there.
            if (next_stack..=end).contains(&head) && stack.bytes() < MAX_STACK_BYTES {
                bins.push(CacheBin {
                    class,
                    place: place.span(BIN_BYTES),
                    used: [head..end, next_stack..full],
                    stack,
                });
                next_stack = end;
            }
        }
        None
    }

    /// Reads a cache of 5.1 or 5.2 whose bins begin at `start`. The bins for small classes come first, then some
    /// other fields, and then the bins for large classes.
    fn read_old_cache(&mut self, start: Address) -> Option<BlockCache> {
        let shape = self.extents.shape;
        let first_end = Address(self.memory.word(start + LAST_BIN_WORD)?);
        let block = self.extents.in_use_at(first_end)?.range.clone();
        // The first two stacks are of one size, so the distance between their ends tells where the first begins.
        let second_end = Address(self.memory.word(start + BIN_BYTES + LAST_BIN_WORD)?);
        let mut next_stack = first_end - (second_end - first_end);
        let mut bins = Vec::new();
        let small_classes = shape.layout.classes_below(shape.smallest_large_bytes());
        for (class, place) in (0..small_classes).zip(start.steps(BIN_BYTES)) {
            bins.push(self.read_old_bin(class, place, &mut next_stack, &block)?);
        }
        let other_fields = start + u64::from(small_classes) * BIN_BYTES;
        let other_words = self.read_other_words(other_fields);
        if !self.has_arena(&other_words) {
            return None;
        }
        // The size of the other fields depends on the build, so the large bins begin wherever the next stack fits.
        let mut places = other_fields.steps(WORD_BYTES).take(OTHER_WORDS);
        let first_large = places.find(|&place| {
            self.read_old_bin(small_classes, place, &mut next_stack.clone(), &block).is_some()
        });
        let places = first_large.into_iter().flat_map(|first| first.steps(BIN_BYTES));
        let large = (small_classes..shape.layout.class_count()).zip(places);
        bins.extend(
            large.map_while(|(class, place)| self.read_old_bin(class, place, &mut next_stack, &block)),
        );
        Some(BlockCache { start, stacks: first_end, bins })
    }

    /// Reads a bin of 5.1 or 5.2, if its stack begins at `next_stack` and lies in `block`, and advances `next_stack`.
    /// Such a bin has its count in the upper half of its first word, and its stack's end in its last word.
    fn read_old_bin(
        &mut self,
        class: u32,
        place: Address,
        next_stack: &mut Address,
        block: &Range<Address>,
    ) -> Option<CacheBin> {
        let used_bytes = WORD_BYTES * (self.memory.word(place)? >> 32);
        let stack = *next_stack..Address(self.memory.word(place + LAST_BIN_WORD)?);
        let is_stack = (used_bytes.max(WORD_BYTES)..MAX_STACK_BYTES).contains(&stack.bytes())
            && stack.overlap(block) == stack;
        if !is_stack {
            return None;
        }
        *next_stack = stack.end;
        let used = [stack.end - used_bytes..stack.end, Range::default()];
        Some(CacheBin { class, place: place.span(BIN_BYTES), stack, used })
    }
}
