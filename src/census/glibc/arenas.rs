//! Finds malloc's own variables: the ring of arenas, their heaps, and its parameters.
//!
//! ```text
//! arena   lock: u32 | flags: u32 | (before 2.43: a word and 10 fast bins) | top | last remainder
//!         | 127 bins of two words | bin map: 16 bytes | next | next free | threads | system bytes | ...
//! heap    arena | previous heap | size | protected size | (since 2.35: page size, padding)
//! ```

use std::ops::Range;

use super::chunks::{CHUNK_ALIGNMENT, HEADER_BYTES, chunk_bytes};
use crate::address::{Address, AddressRange};
use crate::census::words::{self, WORD_BYTES};
use crate::format::NoCensus;
use crate::image::{Backing, Image};

/// The offset of an arena's `top`, with fast bins before it and without.
const TOP_AFTER_FAST_BINS: u64 = 96;
const TOP_WITHOUT_FAST_BINS: u64 = 8;
/// Which words of an arena are its fast bins.
const FAST_BIN_WORDS: Range<usize> = 2..12;
/// The offsets of an arena's later fields, and of its end, counted from its `top`.
const LAST_BIN_OFFSET: u64 = 16 + 126 * 16;
const NEXT_OFFSET: u64 = LAST_BIN_OFFSET + 32;
const SYSTEM_BYTES_OFFSET: u64 = NEXT_OFFSET + 24;
const END_OFFSET: u64 = NEXT_OFFSET + 40;
/// The bit in an arena's flags that says that its memory is in several pieces.
const NONCONTIGUOUS: u64 = 2;
/// glibc makes up to eight arenas for each core, unless the user asks for more.
const MAX_ARENAS: usize = 1 << 16;
/// A heap is aligned to its largest size, which is 64 MiB unless it is made of huge pages.
const HEAP_ALIGNMENTS: [u64; 4] = [64 << 20, 8 << 20, 128 << 20, 4 << 30];
/// A static program with more initialized variables than this is searched no further.
const MAX_VARIABLE_BYTES: u64 = 256 << 20;

/// What has been read from a `struct malloc_state`.
pub struct Arena {
    /// The addresses of that structure.
    pub state: Range<Address>,
    pub is_locked: bool,
    pub is_contiguous: bool,
    /// The free chunk at its end, or an empty range while it has no memory.
    pub top: Range<Address>,
    /// The first chunk in each fast bin that has any.
    pub fast_bins: Vec<Address>,
    /// The size of all the memory that it has from the kernel.
    pub system_bytes: u64,
    next: Address,
}

/// Memory that an arena other than the main one has mapped.
pub struct ThreadHeap {
    /// An index into [`Malloc::arenas`].
    pub arena: usize,
    pub range: Range<Address>,
    pub first_chunk: Address,
}

/// What malloc keeps for all arenas together, in its `struct malloc_par`.
pub struct MallocParameters {
    /// Where the main arena's first memory begins.
    pub first_break: Address,
    /// The bytes of all chunks that have a mapping to themselves.
    pub mapped_bytes: u64,
    /// The number of those chunks. It is given only from glibc 2.43 on, where `mapped_bytes` drifts upward: each
    /// `mremap` adds a header's size to it for good.
    pub mapped_chunks: Option<u32>,
    /// How many chunks a thread's cache may have of each size.
    pub cache_capacity: u64,
}

/// The state of glibc's malloc in one process.
pub struct Malloc {
    /// The main arena comes first. A process that has never allocated has no arena.
    pub arenas: Vec<Arena>,
    /// The heaps of all the other arenas, in order of address.
    pub thread_heaps: Vec<ThreadHeap>,
    /// The arenas whose heaps do not add up to what they have from the kernel.
    pub broken_arenas: Vec<usize>,
    pub parameters: MallocParameters,
}

impl Malloc {
    pub fn find(image: &Image) -> Result<Self, NoCensus> {
        // With `dlmopen` a process has a second libc, whose malloc is not the one that is hooked.
        let variables = match image.modules.libcs()[..] {
            [] => return Err(NoCensus::OtherAllocator),
            [libc] => libc.variables(),
            _ => return Err(NoCensus::UnknownLayout),
        };
        // The main arena and the parameters have initial values, so they lie in the part that comes from the file.
        let from_file = image.regions.iter().filter(|region| region.backing == Backing::PrivateFile);
        let parts = from_file.map(|region| region.range.overlap(&variables)).filter(|part| !part.is_empty());
        let variables = parts.reduce(|all, next| all.start..next.end).ok_or(NoCensus::UnknownLayout)?;
        let start = variables.start.align_up(WORD_BYTES);
        let words = words::read(image, start, variables.bytes().min(MAX_VARIABLE_BYTES));

        let arenas = find_arenas(image, start, &words);
        let parameters = find_parameters(image, &words, arenas.first()).ok_or(NoCensus::UnknownLayout)?;
        let mut malloc = Self { arenas, thread_heaps: Vec::new(), broken_arenas: Vec::new(), parameters };
        for (index, arena) in malloc.arenas.iter().enumerate().skip(1) {
            match heaps_of(image, index, arena) {
                Some(heaps) => malloc.thread_heaps.extend(heaps),
                None => malloc.broken_arenas.push(index),
            }
        }
        malloc.thread_heaps.sort_unstable_by_key(|heap| heap.range.start);
        Ok(malloc)
    }

    /// The main arena's variables. Those of the others are in their heaps.
    pub fn main_state(&self) -> Option<Range<Address>> {
        self.arenas.first().map(|main| main.state.clone())
    }

    /// The main arena, if it has any memory.
    pub fn main_arena(&self) -> Option<&Arena> {
        self.arenas.first().filter(|main| main.system_bytes > 0)
    }

    /// The memory of all arenas, or `None` if only a walk of the chunks could find it.
    pub fn arena_ranges(&self) -> Option<Vec<Range<Address>>> {
        if !self.broken_arenas.is_empty() || self.main_arena().is_some_and(|main| !main.is_contiguous) {
            return None;
        }
        let main = self.main_arena().map(|main| self.parameters.first_break.span(main.system_bytes));
        let heaps = self.thread_heaps.iter().map(|heap| heap.range.clone());
        Some(main.into_iter().chain(heaps).filter(|range| !range.is_empty()).collect())
    }
}

/// Finds the main arena among libc's variables, which are the `words` from `start` on, and returns all arenas.
///
/// The main arena is recognized by its last bin, which is never used. Both words of an empty bin point to the place
/// where a chunk's header would be if the bin were a block.
fn find_arenas(image: &Image, start: Address, words: &[u64]) -> Vec<Arena> {
    let address_of = |index: usize| start + index as u64 * WORD_BYTES;
    let is_empty_bin = |index: usize| {
        let chunk = address_of(index) - HEADER_BYTES;
        words.get(index..index + 2) == Some(&[chunk.0; 2])
    };
    for index in (0..words.len()).rev() {
        let may_be_last_bin = is_empty_bin(index) && !is_empty_bin(index + 2);
        if !may_be_last_bin {
            continue;
        }
        let top_field = address_of(index) - LAST_BIN_OFFSET;
        for top_offset in [TOP_AFTER_FAST_BINS, TOP_WITHOUT_FAST_BINS] {
            if let Some(arenas) = read_arena_ring(image, top_field - top_offset, top_offset) {
                return arenas;
            }
        }
    }
    Vec::new()
}

/// Returns all arenas, if following their `next` pointers from `main` leads back to it.
fn read_arena_ring(image: &Image, main: Address, top_offset: u64) -> Option<Vec<Arena>> {
    let mut arenas = Vec::new();
    let mut address = main;
    while arenas.len() < MAX_ARENAS {
        let arena = read_arena(image, address, top_offset)?;
        address = arena.next;
        arenas.push(arena);
        if address == main {
            return Some(arenas);
        }
    }
    None
}

fn read_arena(image: &Image, address: Address, top_offset: u64) -> Option<Arena> {
    let state = address.span(top_offset + END_OFFSET);
    let words = words::read(image, address, state.bytes());
    let field = |offset: u64| words.get(((top_offset + offset) / WORD_BYTES) as usize).copied();
    let last_bin = address + top_offset + LAST_BIN_OFFSET;
    if Address(field(LAST_BIN_OFFSET)?) != last_bin - HEADER_BYTES {
        return None;
    }
    let top = Address(field(0)?);
    let system_bytes = field(SYSTEM_BYTES_OFFSET)?;
    let top_bytes = if system_bytes == 0 { 0 } else { image.word(top + WORD_BYTES).map_or(0, chunk_bytes) };
    let fast_bins = if top_offset == TOP_AFTER_FAST_BINS { &words[FAST_BIN_WORDS] } else { &[] };
    let lock = words[0] as u32;
    let flags = words[0] >> 32;
    Some(Arena {
        state,
        is_locked: lock != 0,
        is_contiguous: flags & NONCONTIGUOUS == 0,
        top: top.span(top_bytes),
        fast_bins: fast_bins.iter().copied().map(Address).filter(|chunk| !chunk.is_null()).collect(),
        system_bytes,
        next: Address(field(NEXT_OFFSET)?),
    })
}

/// Finds malloc's parameters among libc's variables. Exactly one run of nine words must fit this pattern:
///
/// ```text
/// three words that count mapped chunks | mapped bytes | most mapped bytes | first break
/// | cache bins | largest cached size | cache capacity
/// ```
fn find_parameters(image: &Image, words: &[u64], main: Option<&Arena>) -> Option<MallocParameters> {
    let mut candidates = words.array_windows().filter_map(|run| read_parameters(image, run, main));
    let first = candidates.next()?;
    if candidates.next().is_none() { Some(first) } else { None }
}

/// Reads nine words as malloc's parameters, if they are plausible as those.
fn read_parameters(image: &Image, words: &[u64; 9], main: Option<&Arena>) -> Option<MallocParameters> {
    const MAX_CACHE_BINS: u64 = 128;
    const MAX_CACHED_BYTES: u64 = 8 << 20;
    const USUAL_CACHE_BINS: u64 = 64;
    /// Unless the user has lowered it, the largest cached size is above this.
    const USUAL_CACHED_BYTES: u64 = 1024;

    let &[counts, _, _, mapped_bytes, most_mapped, first_break, bins, largest_cached, cache_capacity] = words;
    // glibc 2.43, in which the total begins to drift, is also the first release without fast bins.
    let total_drifts = main.is_some_and(|main| main.state.bytes() == TOP_WITHOUT_FAST_BINS + END_OFFSET);
    let total_unit = if total_drifts { HEADER_BYTES } else { image.page_bytes() };
    let are_totals = mapped_bytes <= most_mapped && (mapped_bytes | most_mapped).is_multiple_of(total_unit);
    let are_cache_limits = (1..=MAX_CACHE_BINS).contains(&bins)
        && ((bins - 1) * CHUNK_ALIGNMENT..=MAX_CACHED_BYTES).contains(&largest_cached)
        && cache_capacity <= u64::from(u16::MAX);
    if !are_totals || !are_cache_limits {
        return None;
    }
    let first_break = Address(first_break);
    let fits_main_arena = match main {
        Some(main) if main.system_bytes > 0 => is_first_break(image, main, first_break),
        // With no break to go by, only the usual limits tell the parameters from other words that are mostly zeros.
        _ => first_break.is_null() && bins == USUAL_CACHE_BINS && largest_cached > USUAL_CACHED_BYTES,
    };
    if !fits_main_arena {
        return None;
    }
    let mapped_chunks = if total_drifts { Some((counts >> 32) as u32) } else { None };
    Some(MallocParameters { first_break, mapped_bytes, mapped_chunks, cache_capacity })
}

/// Whether the main arena's memory may begin at `address`.
fn is_first_break(image: &Image, main: &Arena, address: Address) -> bool {
    if !main.is_contiguous {
        return image.region_at(address).is_some_and(|region| region.is_anonymous());
    }
    // The top chunk's size would give an exact test, but it is the first thing that an overflow damages.
    let heap = address.span(main.system_bytes);
    heap.contains(&main.top.start) && heap.end.is_aligned(image.page_bytes())
}

/// The heaps of an arena, if their sizes add up to what it has from the kernel.
fn heaps_of(image: &Image, index: usize, arena: &Arena) -> Option<Vec<ThreadHeap>> {
    // Returns a heap's range and the start of the heap before it, if a heap of this arena begins at `start`.
    let read = |start: Address| {
        let [owner, previous, size] = image.words(start)?;
        let is_header = Address(owner) == arena.state.start && size > 0;
        if is_header { Some((start.span(size), Address(previous))) } else { None }
    };
    // The newest heap is the one with the top chunk, and each heap points to the one before.
    let mut candidates =
        HEAP_ALIGNMENTS.into_iter().filter_map(|size| read(arena.top.start.align_down(size)));
    let mut next = candidates.find(|(range, _)| range.contains(&arena.top.start));
    let mut ranges = Vec::new();
    let mut missing = arena.system_bytes;
    while let Some((range, previous)) = next {
        if ranges.len() == MAX_ARENAS {
            return None;
        }
        missing = missing.checked_sub(range.bytes())?;
        ranges.push(range);
        next = if previous.is_null() { None } else { Some(read(previous)?) };
    }
    // The arena lies in its first heap, just after the heap's own header.
    let first_heap = ranges.last()?.start;
    let header_bytes = arena.state.start - first_heap;
    if missing != 0 || header_bytes >= image.page_bytes() {
        return None;
    }
    let heap = |range: Range<Address>| {
        let headers_end =
            if range.start == first_heap { arena.state.end } else { range.start + header_bytes };
        ThreadHeap { arena: index, range, first_chunk: headers_end.align_up(CHUNK_ALIGNMENT) }
    };
    Some(ranges.into_iter().map(heap).collect())
}
