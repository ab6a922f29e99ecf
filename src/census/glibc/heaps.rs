//! Goes through the address space, finds each piece of malloc's memory, and lists the blocks in it.
//!
//! There are three kinds of piece: the main arena's memory, the heaps of the other arenas, and the chunks that have a
//! mapping to themselves. malloc lists only the second kind, so the others are recognized by their headers.

use std::io;
use std::ops::Range;

use rangemap::RangeSet;

use super::arenas::{Malloc, ThreadHeap};
use super::chunks::{
    CHUNK_ALIGNMENT, HEADER_BYTES, IN_THREAD_ARENA, MAPPED, MIN_CHUNK_BYTES, PREVIOUS_IN_USE, WalkEnd,
    chunk_bytes, has_only_flags, walk_chunks,
};
use crate::address::{Address, AddressRange};
use crate::census::words::WORD_BYTES;
use crate::census::{AllocatorHeap, Census, HeapContents};
use crate::format::{Allocator, Doubt};
use crate::image::{Image, ImageReader};

/// The index of the main arena in [`Malloc::arenas`].
const MAIN_ARENA: usize = 0;
/// No address in user space is as high as this.
const END_OF_USER_SPACE: Address = Address(u64::MAX >> 1);
/// The alignments that a mapped block may have been given, as powers of two.
const ALIGNMENT_BITS: Range<u32> = 5..63;
/// Since glibc 2.43, this bit in a mapped chunk's first word says that the mapping is made of huge pages.
const HUGE_PAGE_MAPPING: u64 = 1;

/// Adds malloc's heaps to a census, and the blocks that look in use.
pub fn walk(
    image: &Image,
    malloc: &Malloc,
    foreign: &RangeSet<Address>,
    census: &mut Census,
) -> io::Result<()> {
    // A core file does not say which memory came from `brk`. If the main arena is in one piece, all of it did.
    let in_one_piece = malloc.main_arena().filter(|main| main.is_contiguous);
    let main_memory = in_one_piece.map(|main| malloc.parameters.first_break.span(main.system_bytes));
    let below_break = super::below_break(image).or(main_memory);
    let mut search = HeapSearch {
        image,
        malloc,
        census,
        reader: ImageReader::new(image),
        below_break: below_break.unwrap_or_default(),
        thread_heaps: &malloc.thread_heaps,
        main_bytes: 0,
        mapped_bytes: 0,
        mapped_blocks: Vec::new(),
        has_passed_over_chunk: false,
        has_seen_top: false,
    };
    let mut address = Address::NULL;
    for region in image.regions.iter().filter(|region| region.is_anonymous()) {
        while let Some(run) = image.written.within(address.max(region.range.start)..region.range.end).next() {
            if let Some(others) = foreign.get(&run.start) {
                address = others.end;
                continue;
            }
            address = match search.take_heap_at(run.start)? {
                Some(end) => end,
                None => search.next_possible_start(run.start),
            };
        }
    }
    search.check_totals();
    Ok(())
}

/// A chunk that has a mapping to itself.
struct MappedChunk {
    block: Range<Address>,
    /// The end of the mapping.
    end: Address,
}

/// The state of one pass through the address space.
struct HeapSearch<'a> {
    image: &'a Image,
    malloc: &'a Malloc,
    census: &'a mut Census,
    reader: ImageReader<'a>,
    /// The memory from `brk`. If the program calls `sbrk` itself, its own memory lies there between malloc's.
    below_break: Range<Address>,
    /// The heaps that have yet to be walked.
    thread_heaps: &'a [ThreadHeap],
    /// How much of the main arena's memory has been found so far.
    main_bytes: u64,
    /// The total size of the mapped chunks that have been found so far.
    mapped_bytes: u64,
    /// Where the blocks of those chunks begin.
    mapped_blocks: Vec<Address>,
    /// What looked like a mapped chunk was left out, because malloc's total had no room for it.
    has_passed_over_chunk: bool,
    /// The main arena's top chunk has been reached.
    has_seen_top: bool,
}

impl HeapSearch<'_> {
    /// The next address after this one at which malloc's memory may begin.
    fn next_possible_start(&self, address: Address) -> Address {
        let first_break = self.malloc.parameters.first_break;
        let next_page = (address + 1).align_up(self.image.page_bytes());
        if address < first_break && first_break < next_page {
            first_break
        } else if self.may_resume_below_break(address) {
            (address + 1).align_up(CHUNK_ALIGNMENT)
        } else {
            next_page
        }
    }

    /// If malloc's memory begins at `address`, takes its blocks and returns where it ends.
    fn take_heap_at(&mut self, address: Address) -> io::Result<Option<Address>> {
        let end = if let Some(heap) = self.thread_heaps.first().filter(|heap| heap.range.start == address) {
            self.thread_heaps = &self.thread_heaps[1..];
            self.walk_thread_heap(heap)?;
            heap.range.end
        } else if self.begins_main_heap(address)? {
            self.walk_main_heap(address)?
        } else if let Some(MappedChunk { block, end }) = self.mapped_chunk_at(address)? {
            self.mapped_bytes += end - address;
            self.mapped_blocks.push(block.start);
            self.census.blocks.push(block);
            self.census.heaps.push(AllocatorHeap::new(address..end, HeapContents::Block));
            end
        } else {
            return Ok(None);
        };
        Ok(Some(end.max(address + 1)))
    }

    /// Notes a doubt unless all was found that malloc says it has.
    fn check_totals(self) {
        // Data of the program's may have been taken for a mapped chunk, and nothing tells which one that is.
        if !self.has_all_mapped_chunks() {
            self.census.held.extend(&self.mapped_blocks);
        }
        let has_all =
            self.has_all_main_memory() && self.thread_heaps.is_empty() && self.has_all_mapped_chunks();
        let allocator = Allocator::Glibc;
        for &arena in &self.malloc.broken_arenas {
            let address = self.malloc.arenas[arena].top.start.0;
            self.census.doubts.push(Doubt::BrokenChunk { allocator, arena: arena as u32, address });
        }
        if !has_all && self.census.doubts.is_empty() {
            self.census.doubts.push(Doubt::MemoryNotFound { allocator });
        }
    }

    fn has_all_main_memory(&self) -> bool {
        let Some(main) = self.malloc.main_arena() else { return true };
        // malloc's total may include what the program has taken with `sbrk` between two of its pieces, and the
        // padding by which it has aligned each piece.
        let heaps = self.census.heaps.iter().filter(|heap| self.below_break.contains(&heap.range.start));
        let pieces = Vec::from_iter(heaps.map(|heap| &heap.range));
        let between: u64 = pieces.array_windows().map(|[piece, next]| next.start - piece.end).sum();
        let padding = CHUNK_ALIGNMENT * pieces.len() as u64;
        let least = main.system_bytes.saturating_sub(between + padding);
        self.has_seen_top && (least..=main.system_bytes).contains(&self.main_bytes)
    }

    fn has_all_mapped_chunks(&self) -> bool {
        let are_as_many = self.malloc.parameters.mapped_chunks == Some(self.mapped_blocks.len() as u32);
        // A false chunk that has taken the place of a larger, real one leaves the count right, as a drift does.
        let may_be_displaced = self.has_passed_over_chunk && self.has_room_for_mapped_chunk();
        self.missing_mapped_bytes() == 0 || (are_as_many && !may_be_displaced)
    }

    /// By how much the mapped chunks that have been found fall short of malloc's total.
    fn missing_mapped_bytes(&self) -> u64 {
        self.malloc.parameters.mapped_bytes - self.mapped_bytes
    }

    fn has_room_for_mapped_chunk(&self) -> bool {
        self.missing_mapped_bytes() >= self.image.page_bytes()
    }

    /// Adds a heap to the census. If `broken_from` is given, its chunks could be followed only up to there.
    fn add_heap(&mut self, range: Range<Address>, arena: usize, broken_from: Option<Address>) {
        let Some(chunk) = broken_from else {
            self.census.heaps.push(AllocatorHeap::of_arena(range, HeapContents::Mixed, arena));
            return;
        };
        let doubt = Doubt::BrokenChunk { allocator: Allocator::Glibc, arena: arena as u32, address: chunk.0 };
        self.census.doubts.push(doubt);
        // The last block that was taken runs on into the broken chunk's first word.
        let sound_end = (chunk + WORD_BYTES).max(self.census.blocks.extent().end);
        self.census.heaps.push(AllocatorHeap::of_arena(range.start..sound_end, HeapContents::Mixed, arena));
        if sound_end < range.end {
            self.census.broken.push(AllocatorHeap::unknown(sound_end..range.end));
        }
    }

    /// Whether some of the main arena's memory has yet to be found.
    fn lacks_main_memory(&self) -> bool {
        let Some(main) = self.malloc.main_arena() else { return false };
        if main.is_contiguous { !self.has_seen_top } else { self.main_bytes < main.system_bytes }
    }

    /// Whether the main arena may go on at `address`, after memory that the program has taken with `sbrk`.
    fn may_resume_below_break(&self, address: Address) -> bool {
        self.below_break.contains(&address)
            && address > self.malloc.parameters.first_break
            && self.lacks_main_memory()
    }

    /// Whether a piece of the main arena begins at `address`.
    ///
    /// The main arena starts a new piece when the program has moved the break, or when the break cannot move. malloc
    /// does not record where, so an address is accepted if proper chunks lead from it to a proper end.
    fn begins_main_heap(&mut self, address: Address) -> io::Result<bool> {
        if !self.lacks_main_memory() {
            return Ok(false);
        }
        if address == self.malloc.parameters.first_break {
            return Ok(true);
        }
        let may_be_mapping =
            !self.malloc.arenas[MAIN_ARENA].is_contiguous && address.is_aligned(self.image.page_bytes());
        if !may_be_mapping && !self.may_resume_below_break(address) {
            return Ok(false);
        }
        let [previous_size, size_word] = self.reader.pair(address)?;
        if previous_size != 0 || !has_only_flags(size_word, PREVIOUS_IN_USE) {
            return Ok(false);
        }
        let limit = self.main_limit(address);
        let stop = walk_chunks(address..limit, 0, &mut self.reader, |_| {})?;
        let ends_properly = self.end_of_main_heap(stop.chunk)?.is_some();
        if ends_properly && self.below_break.contains(&address) {
            // The first chunk may really be data of the program's that looks like a header.
            self.census.held.push(address + HEADER_BYTES);
        }
        Ok(ends_properly)
    }

    /// No chunk of a main heap that begins at `start` reaches past this.
    fn main_limit(&self, start: Address) -> Address {
        let top = self.malloc.arenas[MAIN_ARENA].top.start;
        if start <= top { top } else { END_OF_USER_SPACE }
    }

    /// Takes the blocks of a piece of the main arena, and returns where the piece ends.
    fn walk_main_heap(&mut self, start: Address) -> io::Result<Address> {
        let chunks = start.align_up(CHUNK_ALIGNMENT)..self.main_limit(start);
        let stop = walk_chunks(chunks, 0, &mut self.reader, |block| self.census.blocks.push(block))?;
        let main = &self.malloc.arenas[MAIN_ARENA];
        let proper_end = self.end_of_main_heap(stop.chunk)?;
        let end = proper_end.unwrap_or_else(|| {
            let region_end = self.image.region_at(stop.chunk).map_or(stop.chunk, |region| region.range.end);
            let whole_end = self.malloc.parameters.first_break + main.system_bytes;
            let likely_end = if main.is_contiguous { whole_end } else { region_end };
            likely_end.max(stop.chunk + HEADER_BYTES)
        });
        self.has_seen_top |= (start..end).contains(&main.top.start);
        self.main_bytes += end - start;
        let broken_from = if proper_end.is_some() { None } else { Some(self.hold_block_before(&stop)) };
        self.add_heap(start..end, MAIN_ARENA, broken_from);
        Ok(end)
    }

    /// If a piece of the main arena ends properly with `chunk`, returns the end of that piece.
    ///
    /// The newest piece ends with the top chunk. Each other ends with two or three bare headers, the *fenceposts*,
    /// which reach to the end of a page.
    fn end_of_main_heap(&mut self, chunk: Address) -> io::Result<Option<Address>> {
        let main = &self.malloc.arenas[MAIN_ARENA];
        if chunk == main.top.start {
            let whole_end = self.malloc.parameters.first_break + main.system_bytes;
            let is_sound = if main.is_contiguous {
                main.top.end == whole_end
            } else {
                (MIN_CHUNK_BYTES..=main.system_bytes).contains(&main.top.bytes())
            };
            return Ok(if is_sound { Some(main.top.end) } else { None });
        }
        let end = (chunk + 1).align_up(self.image.page_bytes());
        let mut is_fenced = [2 * HEADER_BYTES, 3 * HEADER_BYTES].contains(&(end - chunk));
        for fencepost in chunk.steps(HEADER_BYTES).take(3).take_while(|&fencepost| fencepost < end) {
            let [_, size_word] = self.reader.pair(fencepost)?;
            is_fenced &= size_word & !PREVIOUS_IN_USE == HEADER_BYTES;
        }
        Ok(if is_fenced { Some(end) } else { None })
    }

    /// Takes the blocks of a heap. An arena's last heap ends with the top chunk, and each other with a short chunk and
    /// a header of size 0.
    fn walk_thread_heap(&mut self, heap: &ThreadHeap) -> io::Result<()> {
        let top = &self.malloc.arenas[heap.arena].top;
        let is_last = heap.range.contains(&top.start);
        let limit = if is_last { top.start } else { heap.range.end - HEADER_BYTES };
        let chunks = heap.first_chunk..limit;
        let stop =
            walk_chunks(chunks, IN_THREAD_ARENA, &mut self.reader, |block| self.census.blocks.push(block))?;
        let is_sound = if is_last {
            stop.chunk == top.start && top.end == heap.range.end
        } else {
            limit - stop.chunk <= MIN_CHUNK_BYTES && self.reader.pair(limit)?[1] == PREVIOUS_IN_USE
        };
        let broken_from = if is_sound { None } else { Some(self.hold_block_before(&stop)) };
        self.add_heap(heap.range.clone(), heap.arena, broken_from);
        Ok(())
    }

    /// Keeps the block before a broken header from being called lost, since that header also said whether the block
    /// is in use. Returns the address of the header.
    fn hold_block_before(&mut self, stop: &WalkEnd) -> Address {
        self.census.held.extend(stop.previous.map(|chunk| chunk + HEADER_BYTES));
        stop.chunk
    }

    /// Finds the mapped chunk whose mapping begins at `start`, if there is one.
    fn mapped_chunk_at(&mut self, start: Address) -> io::Result<Option<MappedChunk>> {
        if !self.has_room_for_mapped_chunk() || !start.is_aligned(self.image.page_bytes()) {
            return Ok(None);
        }
        let Some(outer) = self.read_mapped_header(start, start)? else { return Ok(None) };
        // A module's variables may look like a header.
        if self.image.modules.at(start).is_some_and(|module| module.variables().contains(&start)) {
            return Ok(None);
        }
        let found = self.find_inner_header(start, outer.end)?.unwrap_or(outer);
        if found.end - start > self.missing_mapped_bytes() {
            self.has_passed_over_chunk = true;
            return Ok(None);
        }
        Ok(Some(found))
    }

    /// Looks for a second header in the mapping from `start` to `end`. An aligned block has one just before it, and
    /// `realloc` keeps only that one up to date.
    fn find_inner_header(&mut self, start: Address, end: Address) -> io::Result<Option<MappedChunk>> {
        // `mremap` may have moved the block off its alignment. Its header is then still the first thing written.
        let first_written = self.first_header_written(start + HEADER_BYTES..end)?;
        let aligned =
            ALIGNMENT_BITS.map(|bits| (start + HEADER_BYTES + 1).align_up(1 << bits) - HEADER_BYTES);
        for chunk in first_written.into_iter().chain(aligned.take_while(|&chunk| chunk < end)) {
            if let Some(inner) = self.read_mapped_header(start, chunk)? {
                return Ok(Some(inner));
            }
        }
        Ok(None)
    }

    /// Reads the header at `chunk`, if it is that of a mapped chunk whose mapping begins at `start`.
    fn read_mapped_header(&mut self, start: Address, chunk: Address) -> io::Result<Option<MappedChunk>> {
        let [offset, size_word] = self.reader.pair(chunk)?;
        let is_header = has_only_flags(size_word, MAPPED) && offset & !HUGE_PAGE_MAPPING == chunk - start;
        let chunk_end = chunk.span(chunk_bytes(size_word)).end;
        let end = chunk_end.align_up(self.image.page_bytes());
        // Since glibc 2.43 the chunk stops one header short of the mapping's end.
        let ends_with_page =
            end >= chunk_end && end - chunk_end <= HEADER_BYTES && chunk_end > chunk + HEADER_BYTES;
        if !is_header || !ends_with_page {
            return Ok(None);
        }
        let block = chunk + HEADER_BYTES..end.min(chunk_end + WORD_BYTES);
        Ok(Some(MappedChunk { block, end }))
    }

    /// Finds the first page in a range that does not end in zeros. A page-aligned block has its header at a page's end.
    fn first_header_written(&mut self, range: Range<Address>) -> io::Result<Option<Address>> {
        let page = self.image.page_bytes();
        for run in self.image.written.within(range) {
            let ends_of_pages = ((run.start + 1).align_up(page) - HEADER_BYTES).steps(page);
            for chunk in ends_of_pages.take_while(|&chunk| chunk < run.end) {
                if self.reader.pair(chunk)? != [0; 2] {
                    return Ok(Some(chunk));
                }
            }
        }
        Ok(None)
    }
}
