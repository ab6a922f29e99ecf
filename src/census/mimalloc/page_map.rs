//! mimalloc 3, which has a table of two levels that leads from each slice to its page's record.
//!
//! One of the module's variables points to the table's first level, whose entries point to *submaps*. An entry of a
//! submap can be verified, since the record that it points to gives the page's address.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashSet;

use super::count::{self, PageCounter, whole_slices};
use super::page::{self, Page, RecordBytes, SLICE_BYTES};
use crate::address::Address;
use crate::census::Census;
use crate::census::in_flight::InFlight;
use crate::census::words::{self, WORD_BYTES};
use crate::image::{Image, ImageReader, PageCache};

/// The table is mapped straight from the kernel, so it begins on a page.
const TABLE_ALIGNMENT: u64 = 4096;
/// The table may begin with a header. Its first entry is among this many words.
const HEADER_WORDS: usize = 16;
/// A header makes the first level longer by one page, which may be of any of these sizes.
const HEADER_PAGE_BYTES: [u64; 4] = [0, 4 << 10, 16 << 10, 64 << 10];
/// The first level has an entry for each 512 MiB of an address space of up to 48 bits.
const MAX_TABLE_BYTES: u64 = 4 << 20;
const SUBMAP_ENTRIES: u64 = 8192;
/// How much of a page's record is read.
const RECORD_BYTES: usize = 120;
/// How many slices an arena may have: from 32 MiB to 16 GiB.
const ARENA_SLICES: Range<u64> = 512..(1 << 18) + 1;
/// The word of an arena's header that points to its owner. Its number of slices is among the next few words.
const ARENA_OWNER: usize = 3;
/// An owner has the list of its arenas within this many words.
const OWNER_WORDS: usize = 256;

/// The layouts of a page's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RecordLayout {
    /// Up to 3.3 the record has the first block's address.
    Of3_1,
    /// In 3.4 it has that block's distance from the record, in units of `unit` bytes.
    Of3_4 { unit: u64 },
    /// In 3.7 it has the address again, and all other fields have moved.
    Of3_7,
}

/// The offsets of the fields in a page's record.
struct FieldOffsets {
    free: usize,
    local_free: usize,
    others_list: usize,
    block_bytes: usize,
    used: usize,
    capacity: usize,
    reserved: usize,
}

impl RecordLayout {
    const ALL: [Self; 4] = [Self::Of3_1, Self::Of3_4 { unit: 8 }, Self::Of3_4 { unit: 16 }, Self::Of3_7];

    fn offsets(self) -> FieldOffsets {
        if self == Self::Of3_7 {
            FieldOffsets {
                free: 16,
                local_free: 24,
                block_bytes: 32,
                used: 40,
                capacity: 56,
                reserved: 58,
                others_list: 64,
            }
        } else {
            FieldOffsets {
                free: 8,
                used: 16,
                capacity: 18,
                reserved: 20,
                local_free: 24,
                others_list: 32,
                block_bytes: 40,
            }
        }
    }

    /// Where a record says which arena its page is from.
    fn origin_offset(self) -> u64 {
        match self {
            Self::Of3_1 => 96,
            Self::Of3_4 { .. } => 88,
            Self::Of3_7 => 104,
        }
    }

    /// Reads the page whose record is at `place`. Returns `None` unless that page contains `slice`.
    fn page(self, memory: &mut PageCache, slice: Address, place: Address) -> Option<Page> {
        let mut bytes = [0; RECORD_BYTES];
        memory.read(place, &mut bytes)?;
        let record = RecordBytes(&bytes);
        let first_block = match self {
            Self::Of3_1 => record.pointer(48),
            Self::Of3_4 { unit } => place + record.number(48, 4) * unit,
            Self::Of3_7 => record.pointer(8),
        };
        let offsets = self.offsets();
        let block_bytes = record.number(offsets.block_bytes, 8);
        let reserved = record.number(offsets.reserved, 2);
        // The record is either in its arena's table, or just before its blocks.
        let begins_with_record = place.is_aligned(SLICE_BYTES) && first_block - place <= SLICE_BYTES;
        let start = if begins_with_record { place } else { first_block.align_down(SLICE_BYTES) };
        let blocks = first_block.span(reserved.checked_mul(block_bytes)?);
        let range = start..blocks.end.align_up(SLICE_BYTES);
        if !range.contains(&slice) {
            return None;
        }
        Some(Page {
            record: place.span(RECORD_BYTES as u64),
            range,
            first_block,
            block_bytes,
            reserved,
            capacity: record.number(offsets.capacity, 2),
            used: record.number(offsets.used, 2),
            own_lists: [record.pointer(offsets.free), record.pointer(offsets.local_free)],
            others_list: record.pointer(offsets.others_list),
        })
    }
}

/// The table of one copy of mimalloc.
pub struct PageMap {
    /// The start of the module that contains that copy.
    module: Address,
    /// The memory of the first level and of each submap.
    parts: Vec<Range<Address>>,
    /// For each page, the first of its slices that has an entry, and the address of its record. The slices are sorted.
    entries: Vec<(Address, Address)>,
    /// All slices that have an entry.
    slices: RangeSet<Address>,
}

impl PageMap {
    /// Finds the table of each copy that has at least one page.
    pub fn find_all(image: &Image) -> Vec<Self> {
        let may_be_table = |word: Address| {
            word.is_aligned(TABLE_ALIGNMENT)
                && image.region_at(word).is_some_and(|region| region.is_anonymous())
        };
        let mut reader = ImageReader::new(image);
        let mut tried = FxHashSet::default();
        let mut found = Vec::new();
        for module in image.modules.iter() {
            for (_, table) in words::among_variables(&mut reader, module, may_be_table) {
                if image.written.bytes_within(table.span(WORD_BYTES)) > 0 && tried.insert(table) {
                    found.extend(Self::at(image, table, module.range.start));
                }
            }
        }
        found
    }

    /// Reads the table at `table`, if there is one.
    fn at(image: &Image, table: Address, module: Address) -> Option<Self> {
        let first_level = first_level_of(image, table)?;
        let parts = vec![table..first_level.end];
        let mut map = Self { module, parts, entries: Vec::new(), slices: RangeSet::new() };
        for (place, submap) in words::nonzero(image, first_level.clone()) {
            let submap_index = (place - first_level.start) / WORD_BYTES;
            map.add_submap(image, Address(submap), submap_index * SUBMAP_ENTRIES)?;
        }
        if map.entries.is_empty() { None } else { Some(map) }
    }

    /// Adds the entries of the submap at `start`, whose first entry is for the slice with the number `first_slice`.
    /// Returns `None` if anything points to memory that is not mapped.
    fn add_submap(&mut self, image: &Image, start: Address, first_slice: u64) -> Option<()> {
        let is_mapped = |address| image.region_at(address).is_some();
        if !start.is_aligned(TABLE_ALIGNMENT) || !is_mapped(start) {
            return None;
        }
        let submap = start.span(WORD_BYTES * SUBMAP_ENTRIES);
        for (place, record) in words::nonzero(image, submap.clone()) {
            let slice_number = first_slice + (place - start) / WORD_BYTES;
            let slice = Address(slice_number * SLICE_BYTES);
            let record = Address(record);
            if !is_mapped(slice) || !is_mapped(record) {
                return None;
            }
            self.slices.insert(slice.span(SLICE_BYTES));
            if self.entries.last().is_none_or(|&(_, last_record)| last_record != record) {
                self.entries.push((slice, record));
            }
        }
        self.parts.push(submap);
        Some(())
    }

    pub fn take(&self, image: &Image, in_flight: &InFlight) -> Census {
        let sample = |layout: RecordLayout, wanted: usize| {
            let mut memory = PageCache::new(image);
            let spread = self.entries.iter().step_by(self.entries.len().div_ceil(wanted));
            spread.map(|&(slice, record)| layout.page(&mut memory, slice, record)).collect()
        };
        let mut census = match page::elect(image, &RecordLayout::ALL, sample) {
            Some(layout) => self.count(image, in_flight, layout),
            None => count::abstention(self.slices.clone()),
        };
        census.instances[0].module = Some(self.module);
        census
    }

    fn count(&self, image: &Image, in_flight: &InFlight, layout: RecordLayout) -> Census {
        let mut counter = PageCounter::new(image, in_flight);
        let mut memory = PageCache::new(image);
        let mut arenas = FxHashSet::default();
        counter.metadata.extend(self.parts.iter().cloned());
        for &(slice, record) in &self.entries {
            let Some(page) = layout.page(&mut memory, slice, record) else {
                if !in_flight.touches(record.span(RECORD_BYTES as u64)) {
                    counter.add_broken(slice.span(SLICE_BYTES));
                }
                continue;
            };
            counter.add(&page, &[]);
            counter
                .metadata
                .insert(record.align_down(TABLE_ALIGNMENT)..page.record.end.align_up(TABLE_ALIGNMENT));
            let origin = record + layout.origin_offset();
            if let (Some(arena), Some(slices)) = (memory.word(origin), memory.word(origin + WORD_BYTES))
                && let Some(slices) = slices_in_arena(Address(arena), slices)
                && slices.contains(&page.first_block)
            {
                arenas.insert(Address(arena));
            }
        }
        add_arenas(image, arenas, &mut counter);
        add_thread_metadata(image, &mut counter);
        counter.finish()
    }
}

/// Finds the entries of the first level of a table. The first entry points to the submap for the lowest addresses,
/// which lies right after the first level. So that entry's value is also the end of the first level.
fn first_level_of(image: &Image, table: Address) -> Option<Range<Address>> {
    let is_level_size =
        |bytes: u64| bytes.is_power_of_two() && (TABLE_ALIGNMENT..=MAX_TABLE_BYTES).contains(&bytes);
    let header: [u64; HEADER_WORDS] = image.words(table)?;
    for (place, word) in table.steps(WORD_BYTES).zip(header) {
        let table_bytes = Address(word) - table;
        if HEADER_PAGE_BYTES.into_iter().filter_map(|page| table_bytes.checked_sub(page)).any(is_level_size) {
            return Some(place..Address(word));
        }
    }
    None
}

/// Decodes which slices an arena has handed out. `slices` has the first slice's number in its lower half, and the
/// number of slices in its upper half.
fn slices_in_arena(arena: Address, slices: u64) -> Option<Range<Address>> {
    let first = u64::from(slices as u32);
    let count = slices >> 32;
    let range = (arena + first * SLICE_BYTES).span(count * SLICE_BYTES);
    if arena.is_aligned(SLICE_BYTES) && range.start > arena { Some(range) } else { None }
}

/// A large mapping from which mimalloc takes the slices for its pages.
struct SliceArena {
    range: Range<Address>,
    /// Its first slices, which have its bitmaps and its pages' records.
    header: Range<Address>,
    owner: Address,
}

impl SliceArena {
    /// Reads the arena at `start`. Its header has the number of its slices, and then the number that the header takes.
    fn at(image: &Image, start: Address) -> Option<Self> {
        let words: [u64; ARENA_OWNER + 5] = image.words(start)?;
        let mut pairs = words[ARENA_OWNER + 1..].array_windows();
        let &[slices, header_slices] = pairs.find(|&&[slices, header_slices]| {
            ARENA_SLICES.contains(&slices) && (1..slices).contains(&header_slices)
        })?;
        let range = start.span(slices * SLICE_BYTES);
        image.region_at(range.end - 1)?;
        Some(Self {
            range,
            header: start.span(header_slices * SLICE_BYTES),
            owner: Address(words[ARENA_OWNER]),
        })
    }
}

/// Adds the arenas that pages are from, and those without pages that have the same owners.
fn add_arenas(image: &Image, starts: FxHashSet<Address>, counter: &mut PageCounter) {
    let mut arenas = Vec::from_iter(starts.iter().filter_map(|&start| SliceArena::at(image, start)));
    for owner in FxHashSet::from_iter(arenas.iter().map(|arena| arena.owner)) {
        let listed = image.words_up_to(owner, OWNER_WORDS).into_iter().map(Address);
        let others = listed.filter(|start| start.is_aligned(SLICE_BYTES) && !starts.contains(start));
        arenas.extend(
            others.filter_map(|start| SliceArena::at(image, start)).filter(|arena| arena.owner == owner),
        );
    }
    for arena in arenas {
        counter.memory.insert(arena.range);
        counter.metadata.insert(arena.header);
    }
}

/// Up to 3.4, mimalloc keeps the threads' records in single slices of an arena. Such a slice is recognized by its
/// second and third words, which name the arena and the slice itself.
fn add_thread_metadata(image: &Image, counter: &mut PageCounter) {
    for range in counter.unused() {
        for run in image.written.within(range) {
            for slice in whole_slices(&(run.start..run.end.align_up(SLICE_BYTES))) {
                let Some([arena, slices]) = image.words(slice + WORD_BYTES) else { continue };
                let range = slice.span(SLICE_BYTES);
                if slices_in_arena(Address(arena), slices).as_ref() == Some(&range) {
                    counter.metadata.insert(range);
                }
            }
        }
    }
}
