//! Finds the chunks that look in use but are free: those in a thread's cache (tcache) or in a fast bin.
//!
//! Both keep their blocks in lists, which are linked through each block's first word. Since glibc 2.32 such a link is
//! *mangled*: it is XORed with its own address, shifted right by 12 bits.

use std::ops::Range;

use super::arenas::Malloc;
use super::chunks::{CHUNK_ALIGNMENT, HEADER_BYTES, MIN_CHUNK_BYTES};
use super::links::LinkReader;
use crate::address::Address;
use crate::census::libc_threads::LibcThreads;
use crate::census::words::{self, WORD_BYTES};
use crate::census::{Blocks, Census};
use crate::format::{Allocator, Doubt};
use crate::image::Image;

/// libc has fewer bytes of thread-locals than this.
const THREAD_LOCAL_BYTES: u64 = 256;
/// In a static program, libc's thread-locals follow the program's own, which are searched up to this size.
const MAX_THREAD_LOCAL_BYTES: u64 = 1 << 20;
/// A cache's first bins each have one size of chunk, from the smallest up. Any further bins have ranges of sizes.
const SMALL_BINS: usize = 64;
/// The usable size of the smallest chunk.
const MIN_BLOCK_BYTES: u64 = MIN_CHUNK_BYTES - WORD_BYTES;
const FAST_BIN_SIZES: Range<u64> = 0..256;
const MANGLING_SHIFT: u32 = 12;

/// A thread's cache is a block with a count for each bin, and then the first block of each.
#[derive(Clone, Copy)]
struct CacheLayout {
    bins: usize,
    count_bytes: usize,
}

/// The layouts before glibc 2.30, from 2.30 to 2.41, and from 2.42 on.
const LAYOUTS: [CacheLayout; 3] = [
    CacheLayout { bins: 64, count_bytes: 1 },
    CacheLayout { bins: 64, count_bytes: 2 },
    CacheLayout { bins: 76, count_bytes: 2 },
];

impl CacheLayout {
    fn bytes(self) -> u64 {
        (self.bins * (self.count_bytes + WORD_BYTES as usize)) as u64
    }

    /// The layout of a cache in a block of this usable size. The block may be larger than the cache, since malloc
    /// does not split a chunk if the rest would be too small for another.
    fn of_block(usable: u64) -> Option<Self> {
        LAYOUTS
            .into_iter()
            .find(|layout| (layout.bytes()..layout.bytes() + MIN_CHUNK_BYTES).contains(&usable))
    }
}

/// A list of free blocks.
struct FreeList {
    first: Address,
    /// How many bytes before each block the links point. A fast bin's point to chunks, and a cache's to blocks.
    header: u64,
    /// The usable sizes that the list's blocks may have.
    sizes: Range<u64>,
    /// How many blocks the list should have. A fast bin does not count them.
    length: Option<u64>,
}

/// Reads a block as a thread's cache, if it has the size of one, and returns the list of each bin. `capacity` is how
/// many blocks a bin can take.
fn lists_in(image: &Image, blocks: &Blocks, cache: usize, capacity: u64) -> Option<Vec<FreeList>> {
    let layout = CacheLayout::of_block(blocks.usable_size(cache))?;
    let bytes = image.bytes(blocks.start(cache).span(layout.bytes()))?;
    let (counts, firsts) = bytes.split_at(layout.bins * layout.count_bytes);
    let (firsts, _) = firsts.as_chunks();
    let mut lists = Vec::with_capacity(layout.bins);
    for (bin, (first, count)) in firsts.iter().zip(counts.chunks(layout.count_bytes)).enumerate() {
        let count = count.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        // The newest layout counts the room that is left in a bin, and the others count its blocks.
        let length = if layout.bins > SMALL_BINS { capacity.wrapping_sub(count) } else { count };
        let size = MIN_BLOCK_BYTES + CHUNK_ALIGNMENT * bin.min(SMALL_BINS) as u64;
        let sizes = if bin < SMALL_BINS { size..size + 1 } else { size..u64::MAX };
        lists.push(FreeList {
            first: Address(u64::from_le_bytes(*first)),
            header: 0,
            sizes,
            length: Some(length),
        });
    }
    Some(lists)
}

/// The blocks that some lists lead to.
#[derive(Default)]
struct FollowedLists {
    blocks: Vec<usize>,
    /// The first place where a list made no sense.
    breaks_at: Option<Address>,
    /// A list was not as long as its count says.
    is_miscounted: bool,
}

impl FollowedLists {
    /// Of two readings of the same lists, the one with the greater merit is believed.
    fn merit(&self) -> (bool, bool, usize) {
        (self.breaks_at.is_none(), !self.is_miscounted, self.blocks.len())
    }
}

struct ListFollower<'a> {
    links: LinkReader<'a>,
    blocks: &'a Blocks,
    /// Whether an address is in a broken part of the heap. The blocks there are unknown, but a list may pass through.
    is_unknown: &'a dyn Fn(Address) -> bool,
}

impl<'a> ListFollower<'a> {
    fn new(image: &'a Image, blocks: &'a Blocks, is_unknown: &'a dyn Fn(Address) -> bool) -> Self {
        Self { links: LinkReader::new(image, blocks, FAST_BIN_SIZES.end), blocks, is_unknown }
    }

    /// Follows the lists as mangled and, if that fails, as plain. Read in the wrong way, a list soon leaves the heap.
    fn follow(&mut self, lists: &[FreeList]) -> FollowedLists {
        let mangled = self.follow_as(lists, true);
        if mangled.breaks_at.is_none() {
            return mangled;
        }
        let plain = self.follow_as(lists, false);
        if plain.merit() > mangled.merit() { plain } else { mangled }
    }

    /// Reads the block at `start` as a cache, and follows its lists. The result includes the cache's own block.
    fn follow_cache(&mut self, image: &Image, start: Address, capacity: u64) -> Option<FollowedLists> {
        let cache = self.blocks.starting_at(start)?;
        let lists = lists_in(image, self.blocks, cache, capacity)?;
        let mut followed = self.follow(&lists);
        followed.blocks.push(cache);
        Some(followed)
    }

    fn follow_as(&mut self, lists: &[FreeList], is_mangled: bool) -> FollowedLists {
        let mut followed = FollowedLists::default();
        for list in lists {
            match self.follow_list(list, is_mangled, &mut followed.blocks) {
                Ok(length) => followed.is_miscounted |= list.length.is_some_and(|count| count != length),
                Err(address) => followed.breaks_at = followed.breaks_at.or(Some(address)),
            }
        }
        followed
    }

    /// Returns the list's length, or the address at which it breaks off.
    fn follow_list(
        &mut self,
        list: &FreeList,
        is_mangled: bool,
        found: &mut Vec<usize>,
    ) -> Result<u64, Address> {
        let mut length: u64 = 0;
        let mut link = list.first;
        let mut last_sound = list.first;
        // A block that is freed twice makes the list a cycle. Brent's method finds that: a milestone is set at each
        // power of two, and a cycle comes back to the latest one.
        let mut milestone = Address::NULL;
        while !link.is_null() {
            let start = link + list.header;
            if link == milestone {
                return Err(last_sound);
            }
            let block = self.blocks.starting_at(start);
            match block {
                Some(block) if list.sizes.contains(&self.blocks.usable_size(block)) => found.push(block),
                None if start.is_aligned(CHUNK_ALIGNMENT) && (self.is_unknown)(start) => {}
                _ => return Err(last_sound),
            }
            length += 1;
            if length.is_power_of_two() {
                milestone = link;
            }
            let word = self.links.first_word(start, block).ok_or(start)?;
            link = Address(if is_mangled { word ^ (start.0 >> MANGLING_SHIFT) } else { word });
            last_sound = start;
        }
        Ok(length)
    }
}

/// Removes the blocks in caches and fast bins from a census. `in_flight` are the words of the threads that
/// are inside malloc.
pub fn take_out(
    image: &Image,
    malloc: &Malloc,
    threads: &LibcThreads,
    in_flight: &[Address],
    is_recorded: &dyn Fn(Address) -> bool,
    census: &mut Census,
) {
    let blocks = &census.blocks;
    let is_unknown = |address: Address| census.is_broken_at(address);
    let mut follower = ListFollower::new(image, blocks, &is_unknown);
    let fast_bin =
        |&first: &Address| FreeList { first, header: HEADER_BYTES, sizes: FAST_BIN_SIZES, length: None };
    let fast_bins = Vec::from_iter(malloc.arenas.iter().flat_map(|arena| &arena.fast_bins).map(fast_bin));
    let in_fast_bins = follower.follow(&fast_bins);
    let mut breaks = Vec::from_iter(in_fast_bins.breaks_at);

    let mut in_caches = Vec::new();
    for thread_locals in threads.thread_locals.iter().cloned().chain(threads.left_by_fork(image)) {
        // One of a thread's thread-locals points to its cache. The cache is never a block that was recorded.
        let pointers = thread_local_words(image, &thread_locals).filter(|&start| !is_recorded(start));
        let readings = pointers
            .filter_map(|start| follower.follow_cache(image, start, malloc.parameters.cache_capacity));
        // A block of zeros passes for an empty cache, so the fullest is taken.
        let Some(best) = readings.max_by_key(FollowedLists::merit) else { continue };
        breaks.extend(best.breaks_at);
        in_caches.extend(best.blocks);
    }
    // An ending thread clears its pointer to its cache, and then frees the cache's blocks one by one.
    for &start in in_flight {
        if !is_recorded(start)
            && let Some(cache) = blocks.starting_at(start)
            && let Some(being_freed) = abandoned_cache(image, blocks, cache)
        {
            in_caches.extend(being_freed);
        }
    }

    in_caches.sort_unstable();
    in_caches.dedup();
    census.in_thread_caches = in_caches.iter().map(|&block| blocks.range(block)).collect();
    let mut free = [in_caches, in_fast_bins.blocks].concat();
    free.sort_unstable();
    free.dedup();
    census.blocks.remove(&free);
    if let Some(&Address(address)) = breaks.first() {
        census.doubts.push(Doubt::BrokenFreeList { allocator: Allocator::Glibc, address });
    }
}

/// Yields the first words of each of a thread's blocks of thread-locals, which are sure to include all of libc's.
fn thread_local_words(image: &Image, blocks: &[Address]) -> impl Iterator<Item = Address> {
    let static_bytes =
        image.modules.static_executable().and_then(|executable| executable.thread_local_bytes());
    let bytes = static_bytes.map_or(THREAD_LOCAL_BYTES, |bytes| bytes.min(MAX_THREAD_LOCAL_BYTES));
    blocks.iter().flat_map(move |&start| words::read(image, start, bytes)).map(Address)
}

/// If a block is a cache that is not empty, returns that block and all the blocks in the cache.
///
/// A fork leaves the caches of the parent's other threads behind. Nothing points to such a cache once its thread's
/// stack has been reused.
pub fn abandoned_cache(image: &Image, blocks: &Blocks, cache: usize) -> Option<Vec<usize>> {
    let lists = lists_in(image, blocks, cache, 0)?;
    let mut follower = ListFollower::new(image, blocks, &|_| false);
    let mut followed = follower.follow_as(&lists, true);
    if followed.breaks_at.is_some() {
        followed = follower.follow_as(&lists, false);
        // Any list of the program's has plain links too. But in the releases with plain links, the second word of
        // each cached block points back to its cache.
        let points_back =
            |&block: &usize| image.pointer(blocks.start(block) + WORD_BYTES) == Some(blocks.start(cache));
        if followed.breaks_at.is_some() || !followed.blocks.iter().all(points_back) {
            return None;
        }
    }
    if followed.blocks.is_empty() {
        return None;
    }
    Some([vec![cache], followed.blocks].concat())
}
