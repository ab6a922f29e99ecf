//! mimalloc 3, which has a table of two levels that leads from each slice to its page's record.
//!
//! A variable points to the table. An entry proves itself: its record says where the page is.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashSet;

use super::count::{self, Count, whole_slices};
use super::page::{self, Page, Record, SLICE_BYTES};
use crate::address::{Address, AddressRange};
use crate::census::in_flight::InFlight;
use crate::census::{Census, words};
use crate::image::{Image, PageCache, Reader};

/// The table comes straight from the kernel.
const TABLE_ALIGNMENT: u64 = 4096;
/// Its first entry is among so many words.
const HEADER_WORDS: usize = 16;
/// Its first level has an entry for each 512 MiB of up to 48 bits of addresses.
const MAX_TABLE_BYTES: u64 = 4 << 20;
const SUBMAP_ENTRIES: u64 = 8192;
const RECORD_BYTES: usize = 120;
/// An arena has between 32 MiB and 16 GiB.
const ARENA_SLICES: Range<u64> = 512..(1 << 18) + 1;
/// Where an arena says whose it is, in words. Its number of slices is among the next few.
const ARENA_OWNER: usize = 3;
/// Its owner lists it among so many words.
const OWNER_WORDS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Layout {
    /// Up to 3.3 the record has the first block's address.
    Of3_1,
    /// In 3.4 it has that block's distance from the record, in units of so many bytes.
    Of3_4 {
        unit: u64,
    },
    Of3_7,
}

impl Layout {
    const ALL: [Self; 4] = [Self::Of3_1, Self::Of3_4 { unit: 8 }, Self::Of3_4 { unit: 16 }, Self::Of3_7];

    /// Where a record says which arena its page is from.
    fn origin_offset(self) -> u64 {
        match self {
            Self::Of3_1 => 96,
            Self::Of3_4 { .. } => 88,
            Self::Of3_7 => 104,
        }
    }

    /// The page whose record is at `place`, if it has `slice`.
    fn page(self, memory: &mut PageCache, slice: Address, place: Address) -> Option<Page> {
        let mut bytes = [0; RECORD_BYTES];
        memory.read(place, &mut bytes)?;
        let record = Record(&bytes);
        let first_block = match self {
            Self::Of3_1 => record.pointer(48),
            Self::Of3_4 { unit } => place + record.number(48, 4) * unit,
            Self::Of3_7 => record.pointer(8),
        };
        let [free, freed_lately, others, size, used, capacity] =
            if self == Self::Of3_7 { [16, 24, 64, 32, 40, 56] } else { [8, 24, 32, 40, 16, 18] };
        let block_bytes = record.number(size, 8);
        let reserved = record.number(capacity + 2, 2);
        // The record is either in its arena's table, or just before its blocks.
        let has_record = place.is_aligned(SLICE_BYTES) && first_block - place <= SLICE_BYTES;
        let start = if has_record { place } else { first_block.align_down(SLICE_BYTES) };
        let range = start..first_block.span(reserved.checked_mul(block_bytes)?).end.align_up(SLICE_BYTES);
        range.contains(&slice).then(|| Page {
            record: place.span(RECORD_BYTES as u64),
            range,
            first_block,
            block_bytes,
            reserved,
            capacity: record.number(capacity, 2),
            used: record.number(used, 2),
            own_lists: [record.pointer(free), record.pointer(freed_lately)],
            others_list: record.pointer(others),
        })
    }
}

pub struct PageMap {
    /// The start of the module that has it.
    module: Address,
    /// Both of its levels.
    parts: Vec<Range<Address>>,
    /// Each page's first slice that has an entry, and its record, in order of address.
    entries: Vec<(Address, Address)>,
    /// All slices that have an entry.
    slices: RangeSet<Address>,
}

impl PageMap {
    /// One for each copy that has a page.
    pub fn find_all(image: &Image) -> Vec<Self> {
        let may_be_table = |word: Address| {
            word.is_aligned(TABLE_ALIGNMENT)
                && image.region_at(word).is_some_and(|region| region.is_anonymous())
        };
        let mut reader = Reader::new(image);
        let mut tried = FxHashSet::default();
        let mut found = Vec::new();
        for module in image.modules.iter() {
            for (_, table) in words::among_variables(&mut reader, module, may_be_table) {
                if image.written.bytes_within(table.span(8)) > 0 && tried.insert(table) {
                    found.extend(Self::at(image, table, module.range.start));
                }
            }
        }
        found
    }

    /// The first entry leads to the second level for the lowest addresses, which follows the first level.
    fn at(image: &Image, table: Address, module: Address) -> Option<Self> {
        let header: [u64; HEADER_WORDS] = image.words(table)?;
        let is_first_entry = |word: u64| {
            let table_bytes = Address(word) - table;
            // A header takes one more page, of any size.
            let pages = [0, 4 << 10, 16 << 10, 64 << 10].into_iter();
            let mut without_header = pages.filter_map(|page| table_bytes.checked_sub(page));
            without_header
                .any(|bytes| bytes.is_power_of_two() && (TABLE_ALIGNMENT..=MAX_TABLE_BYTES).contains(&bytes))
        };
        let (first, &lowest) = table.steps(8).zip(&header).find(|&(_, &word)| is_first_entry(word))?;
        let mut map = Self {
            module,
            parts: vec![table..Address(lowest)],
            entries: Vec::new(),
            slices: RangeSet::new(),
        };
        for (place, submap) in words::nonzero(image, first..Address(lowest)) {
            let submap = Address(submap).span(8 * SUBMAP_ENTRIES);
            if !submap.start.is_aligned(TABLE_ALIGNMENT) || image.region_at(submap.start).is_none() {
                return None;
            }
            for (entry, record) in words::nonzero(image, submap.clone()) {
                let slice = Address(
                    ((place - first) / 8 * SUBMAP_ENTRIES + (entry - submap.start) / 8) * SLICE_BYTES,
                );
                image.region_at(slice)?;
                image.region_at(Address(record))?;
                map.slices.insert(slice.span(SLICE_BYTES));
                if map.entries.last().is_none_or(|&(_, last)| last.0 != record) {
                    map.entries.push((slice, Address(record)));
                }
            }
            map.parts.push(submap);
        }
        (!map.entries.is_empty()).then_some(map)
    }

    pub fn take(&self, image: &Image, hands: &InFlight) -> Census {
        let voters = |layout: Layout, wanted: usize| {
            let mut memory = PageCache::new(image);
            let spread = self.entries.iter().step_by(self.entries.len().div_ceil(wanted));
            spread.map(|&(slice, record)| layout.page(&mut memory, slice, record)).collect()
        };
        let mut census = match page::elect(image, &Layout::ALL, voters) {
            Some(layout) => self.count(image, hands, layout),
            None => count::abstention(self.slices.clone()),
        };
        census.instances[0].module = Some(self.module);
        census
    }

    fn count(&self, image: &Image, hands: &InFlight, layout: Layout) -> Census {
        let mut count = Count::new(image, hands);
        let mut memory = PageCache::new(image);
        let mut arenas = FxHashSet::default();
        count.metadata.extend(self.parts.iter().cloned());
        for &(slice, record) in &self.entries {
            let Some(page) = layout.page(&mut memory, slice, record) else {
                if !hands.touches(record.span(RECORD_BYTES as u64)) {
                    count.add_broken(slice.span(SLICE_BYTES));
                }
                continue;
            };
            count.add(&page, &[]);
            count
                .metadata
                .insert(record.align_down(TABLE_ALIGNMENT)..page.record.end.align_up(TABLE_ALIGNMENT));
            let origin = record + layout.origin_offset();
            if let (Some(arena), Some(slices)) = (memory.word(origin), memory.word(origin + 8))
                && let Some(slices) = slices_in_arena(Address(arena), slices)
                && slices.contains(&page.first_block)
            {
                arenas.insert(Address(arena));
            }
        }
        add_arenas(image, arenas, &mut count);
        count.finish()
    }
}

/// What an arena has handed out, by a word that has the first slice's number and the number of slices.
fn slices_in_arena(arena: Address, slices: u64) -> Option<Range<Address>> {
    let range = (arena + (slices & 0xffff_ffff) * SLICE_BYTES).span((slices >> 32) * SLICE_BYTES);
    (arena.is_aligned(SLICE_BYTES) && range.start > arena).then_some(range)
}

struct Arena {
    range: Range<Address>,
    /// Its first slices, which have its bitmaps and its pages' records.
    header: Range<Address>,
    owner: Address,
}

impl Arena {
    /// Its number of slices is followed by the number that it keeps for itself.
    fn at(image: &Image, start: Address) -> Option<Self> {
        let words: [u64; ARENA_OWNER + 5] = image.words(start)?;
        let mut pairs = words[ARENA_OWNER + 1..].array_windows();
        let &[slices, own] =
            pairs.find(|&&[slices, own]| ARENA_SLICES.contains(&slices) && (1..slices).contains(&own))?;
        let range = start.span(slices * SLICE_BYTES);
        image.region_at(range.end - 1)?;
        Some(Self { range, header: start.span(own * SLICE_BYTES), owner: Address(words[ARENA_OWNER]) })
    }
}

/// Adds the arenas that pages are from, and those without pages that have the same owners.
fn add_arenas(image: &Image, starts: FxHashSet<Address>, count: &mut Count) {
    let mut arenas = Vec::from_iter(starts.iter().filter_map(|&start| Arena::at(image, start)));
    for owner in FxHashSet::from_iter(arenas.iter().map(|arena| arena.owner)) {
        let listed = image.words_up_to(owner, OWNER_WORDS).into_iter().map(Address);
        let others = listed.filter(|start| start.is_aligned(SLICE_BYTES) && !starts.contains(start));
        arenas
            .extend(others.filter_map(|start| Arena::at(image, start)).filter(|arena| arena.owner == owner));
    }
    for arena in arenas {
        count.memory.insert(arena.range);
        count.metadata.insert(arena.header);
    }
    // Up to 3.4, the threads' own records are in slices that say after one word where they are from.
    for range in count.unused() {
        for slice in image
            .written
            .within(range)
            .flat_map(|run| whole_slices(&(run.start..run.end.align_up(SLICE_BYTES))))
        {
            let origin =
                image.words(slice + 8).and_then(|[arena, slices]| slices_in_arena(Address(arena), slices));
            if origin.is_some_and(|origin| origin.start == slice && origin.bytes() == SLICE_BYTES) {
                count.metadata.insert(slice.span(SLICE_BYTES));
            }
        }
    }
}
