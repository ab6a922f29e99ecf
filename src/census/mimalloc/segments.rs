//! mimalloc 2, whose pages lie in segments. Each segment begins with a record for each of its slices.

use std::ops::Range;

use indexmap::IndexMap;
use rangemap::RangeSet;
use rustc_hash::FxHashSet;

use super::count::{self, PageCounter};
use super::page::{self, MIN_BLOCK_BYTES, Page, RecordBytes, SLICE_BYTES};
use crate::address::{Address, AddressRange};
use crate::census::Census;
use crate::census::in_flight::InFlight;
use crate::census::words::{self, WORD_BYTES};
use crate::format::{Allocator, Doubt};
use crate::image::{Image, ImageReader, Module, PageCache};

/// A segment begins at a multiple of this. It is this long too, unless it is for one huge block.
const SEGMENT_BYTES: u64 = 32 << 20;
const SLICES: u64 = SEGMENT_BYTES / SLICE_BYTES;
/// How many words of a segment's header are read.
const HEADER_WORDS: usize = 38;
/// The kind of a segment that is divided into pages.
const NORMAL_SEGMENT: u32 = 0;
/// The kind of a segment that is for one huge block.
const HUGE_SEGMENT: u32 = 1;
/// Up to 2.1.2, this block size means that the block fills its page.
const HUGE_BLOCK: u64 = 1 << 31;
/// No heap has more delayed frees than this. The limit ends the walk of a list that runs in a circle.
const MAX_DELAYED: usize = 1 << 22;

/// Which words of a segment's header have its fields.
struct HeaderLayout {
    /// The cookie, which follows the number of pages.
    cookie: usize,
    /// The number of slices. Four more fields follow it, and then the records of the slices.
    slices: usize,
}

/// The layouts up to 2.1.7, and from 2.1.8 on.
const HEADER_LAYOUTS: [HeaderLayout; 2] =
    [HeaderLayout { cookie: 27, slices: 28 }, HeaderLayout { cookie: 28, slices: 31 }];

/// The layouts of a slice's record. The first three differ only in where a page's first block is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SliceLayout {
    Of2_0_6,
    Of2_0_9,
    Of2_1_2,
    /// From 2.1.4 on, the record says where the first block is.
    Of2_1_4,
}

impl SliceLayout {
    const ALL: [Self; 4] = [Self::Of2_1_4, Self::Of2_1_2, Self::Of2_0_9, Self::Of2_0_6];

    fn record_bytes(self) -> u64 {
        if self == Self::Of2_1_4 { 96 } else { 80 }
    }

    /// Where a heap has the list of the blocks that other threads have freed from its full pages.
    fn delayed_list_offset(self) -> u64 {
        if self == Self::Of2_1_4 { 8 } else { 2840 }
    }

    /// How far into its page the first block is, in the releases whose records do not say.
    fn first_block_offset(self, block_bytes: u64) -> u64 {
        match (self, block_bytes) {
            (Self::Of2_0_6, ..=1024) => 128,
            (Self::Of2_0_9, ..=1024) => 384,
            (Self::Of2_1_2, ..=64) => 3 * block_bytes,
            (Self::Of2_1_2, ..=512) => block_bytes,
            _ => 0,
        }
    }

    /// Decodes the record of `slice`, which is at `place`. If a page begins with that slice, returns the page and the
    /// heap that owns it.
    fn page(self, record: &RecordBytes, place: Address, slice: Address) -> Option<(Page, Address)> {
        let slice_count = record.number(0, 4);
        let offset_in_page = record.number(4, 4);
        let capacity = record.number(10, 2);
        let reserved = record.number(12, 2);
        let free = record.pointer(16);
        let range = slice.span(slice_count * SLICE_BYTES);
        let block_bytes = match record.number(28, 4) {
            _ if self == Self::Of2_1_4 => record.number(40, 8),
            HUGE_BLOCK => range.bytes(),
            bytes => bytes,
        };
        // The other records are those of free spans, and of the later slices of a page.
        let begins_page =
            !range.is_empty() && offset_in_page == 0 && block_bytes >= MIN_BLOCK_BYTES && reserved > 0;
        if !begins_page {
            return None;
        }
        let (first_block, used, local_free, others_list, heap);
        if self == Self::Of2_1_4 {
            local_free = record.pointer(24);
            used = record.number(32, 2);
            first_block = record.pointer(48);
            others_list = record.pointer(56);
            heap = record.pointer(64);
        } else {
            used = record.number(24, 4);
            local_free = record.pointer(32);
            others_list = record.pointer(40);
            heap = record.pointer(48);
            first_block = slice + self.first_block_offset(block_bytes);
        }
        let record = place.span(self.record_bytes());
        let own_lists = [free, local_free];
        let page = Page {
            record,
            range,
            first_block,
            block_bytes,
            reserved,
            capacity,
            used,
            own_lists,
            others_list,
        };
        Some((page, heap))
    }
}

struct MimallocSegment {
    range: Range<Address>,
    /// A random number that all segments of one copy share. A segment's cookie is its address XORed with this.
    secret: u64,
    /// How many pages the header says that the segment has. A freed segment has none, but may keep its header.
    page_count: u64,
    /// The id of the thread that owns it, or 0.
    thread: u64,
    /// Where the records of the slices begin.
    records: Address,
    record_count: u64,
}

impl MimallocSegment {
    /// Reads the segment at `start`, if the words there look like a header in either layout.
    fn at(image: &Image, start: Address) -> Option<Self> {
        let header: [u64; HEADER_WORDS] = image.words(start)?;
        HEADER_LAYOUTS.iter().find_map(|layout| Self::from_header(start, &header, layout))
    }

    fn from_header(start: Address, header: &[u64], layout: &HeaderLayout) -> Option<Self> {
        const FIELDS_BEFORE_RECORDS: u64 = 5;
        let &[slices, header_slices, kind, record_count, thread, first_record] =
            header[layout.slices..].first_chunk()?;
        let kind = kind as u32;
        // The first record is that of the header's own slices. A secure build keeps the last slice as a guard, and
        // then has one record fewer.
        let is_header = (1..=2).contains(&header_slices)
            && first_record == header_slices
            && slices > header_slices
            && slices.min(SLICES).wrapping_sub(record_count) <= 1
            && (kind == HUGE_SEGMENT || (kind == NORMAL_SEGMENT && slices == SLICES));
        if !is_header {
            return None;
        }
        Some(Self {
            range: start.span(slices.saturating_mul(SLICE_BYTES)),
            secret: header[layout.cookie] ^ start.0,
            page_count: header[layout.cookie - 1],
            thread,
            records: start + WORD_BYTES * (layout.slices as u64 + FIELDS_BEFORE_RECORDS),
            record_count,
        })
    }

    /// Lists the segment's pages, each with the heap that owns it. Every record is looked at, because stepping from
    /// span to span would go astray while a span is being split or merged.
    fn pages(&self, image: &Image, layout: SliceLayout) -> Vec<(Page, Address)> {
        let record_bytes = layout.record_bytes();
        let records = image.bytes(self.records.span(self.record_count * record_bytes)).unwrap_or_default();
        let places = self.records.steps(record_bytes).zip(self.range.start.steps(SLICE_BYTES));
        let all = records.chunks_exact(record_bytes as usize).zip(places);
        all.filter_map(|(record, (place, slice))| layout.page(&RecordBytes(record), place, slice)).collect()
    }
}

/// The segments of each copy, by its secret, in order of address.
pub struct SegmentsByCopy(IndexMap<u64, Vec<MimallocSegment>>);

impl SegmentsByCopy {
    pub fn find(image: &Image) -> Self {
        let mut copies = IndexMap::<u64, Vec<MimallocSegment>>::new();
        let mut end_of_last = Address::NULL;
        for start in words::written_boundaries(image, SEGMENT_BYTES) {
            // A huge block may still have the header of a segment that was there before it.
            if start >= end_of_last
                && let Some(segment) = MimallocSegment::at(image, start)
            {
                if segment.page_count > 0 {
                    end_of_last = segment.range.end;
                }
                copies.entry(segment.secret).or_default().push(segment);
            }
        }
        Self(copies)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&self, image: &Image, in_flight: &InFlight) -> Vec<Census> {
        let mut censuses = Vec::new();
        for (&secret, segments) in &self.0 {
            // Memory that only looks like a segment, such as a copy of a header, has a secret that no module knows.
            let Some(module) = module_with(image, secret) else { continue };
            let mut census = count_copy(image, in_flight, segments, module);
            census.instances[0].module = Some(module.range.start);
            censuses.push(census);
        }
        censuses
    }
}

fn count_copy(image: &Image, in_flight: &InFlight, segments: &[MimallocSegment], module: &Module) -> Census {
    let in_use = || segments.iter().filter(|segment| segment.page_count > 0);
    let mut memory = RangeSet::from_iter(arenas(image, module));
    memory.extend(segments.iter().map(|segment| segment.range.clone()));
    let sample = |layout, wanted| sample_pages(image, in_use(), layout, wanted);
    let Some(layout) = page::elect(image, &SliceLayout::ALL, sample) else {
        return count::abstention(memory);
    };
    let mut counter = PageCounter::new(image, in_flight);
    counter.memory = memory;
    let delayed = delayed_blocks(image, in_flight, in_use(), layout, &mut counter.census.doubts);
    for segment in in_use() {
        let header = segment.range.start.span(SLICE_BYTES);
        let pages = segment.pages(image, layout);
        let is_within = |(page, _): &(Page, Address)| page.range.end <= segment.range.end;
        let adds_up = pages.len() as u64 == segment.page_count || in_flight.touches(header.clone());
        if adds_up && pages.iter().all(is_within) {
            counter.metadata.insert(header);
            for (page, _) in &pages {
                counter.add(page, &delayed);
            }
        } else {
            counter.add_broken(segment.range.clone());
        }
    }
    counter.finish()
}

/// Reads about `wanted` pages under a layout, for its election. A page that is missing or makes no sense is `None`.
///
/// The first segments are taken whole. Some layouts differ only for small blocks, so the remaining segments add one
/// page of each block size that the sample still lacks.
fn sample_pages<'a>(
    image: &Image,
    segments: impl Iterator<Item = &'a MimallocSegment>,
    layout: SliceLayout,
    wanted: usize,
) -> Vec<Option<Page>> {
    let checked = |page: Page| {
        let fills_its_slices = (page.range.end - page.first_block) / page.block_bytes == page.reserved;
        if fills_its_slices { Some(page) } else { None }
    };
    let mut sample = Vec::new();
    let mut sizes = FxHashSet::default();
    for segment in segments {
        let pages = segment.pages(image, layout).into_iter().map(|(page, _)| page);
        if sample.len() >= wanted {
            sample.extend(pages.filter(|page| sizes.insert(page.block_bytes)).map(checked));
            continue;
        }
        let expected = sample.len() + segment.page_count.min(SLICES) as usize;
        for page in pages {
            sizes.insert(page.block_bytes);
            sample.push(checked(page));
        }
        sample.resize(expected.max(sample.len()), None);
    }
    sample
}

/// Lists the blocks that other threads have freed from full pages, in order of address. Those blocks wait in a list
/// of the heap that owns the page.
///
/// If a thread is changing a heap, its list may be unreadable. The blocks on it then count as in use, and are not
/// called lost, because the list still points to them.
fn delayed_blocks<'a>(
    image: &Image,
    in_flight: &InFlight,
    segments: impl Iterator<Item = &'a MimallocSegment>,
    layout: SliceLayout,
    doubts: &mut Vec<Doubt>,
) -> Vec<Address> {
    let mut heaps = FxHashSet::default();
    for segment in segments.filter(|segment| segment.thread != 0) {
        heaps.extend(segment.pages(image, layout).into_iter().map(|(_, heap)| (heap, segment.thread)));
    }
    let mut memory = PageCache::new(image);
    let mut blocks = Vec::new();
    for (heap, thread) in heaps.into_iter().filter(|(heap, _)| !heap.is_null()) {
        // The owner's id follows the list's head.
        match image.words(heap + layout.delayed_list_offset()) {
            Some([head, owner]) if owner == thread => {
                let links = std::iter::successors(Some(head), |&block| memory.word(Address(block)));
                blocks.extend(links.take_while(|&block| block != 0).take(MAX_DELAYED).map(Address));
            }
            _ if in_flight.touches(heap.span(WORD_BYTES)) => {}
            _ => doubts.push(Doubt::BrokenFreeList { allocator: Allocator::Mimalloc, address: heap.0 }),
        }
    }
    blocks.sort_unstable();
    blocks
}

/// The module that has a copy's secret among its variables.
fn module_with(image: &Image, secret: u64) -> Option<&Module> {
    let mut reader = ImageReader::new(image);
    image.modules.iter().find(|module| {
        let matches = words::among_variables(&mut reader, module, |word| word.0 == secret);
        !matches.is_empty()
    })
}

/// Finds the arenas from which a copy takes its segments.
///
/// The first arenas are described among the module's variables, by six words each: the start of the mapping, two
/// other words, the start of the arena, its length in segments, and the length of its bitmap in words.
fn arenas(image: &Image, module: &Module) -> Vec<Range<Address>> {
    let is_start = |word: Address| word.is_aligned(SEGMENT_BYTES) && image.region_at(word).is_some();
    let starts = words::among_variables(&mut ImageReader::new(image), module, is_start);
    let describe = |(place, start): (Address, Address)| {
        let [mapped, _, _, _, segments, bitmap_words] = image.words(place - 3 * WORD_BYTES)?;
        let range = start.span(segments.checked_mul(SEGMENT_BYTES)?);
        let is_arena = start - Address(mapped) < SEGMENT_BYTES
            && segments > 0
            && bitmap_words == segments.div_ceil(64)
            && image.region_at(range.end - 1).is_some();
        if is_arena { Some(range) } else { None }
    };
    starts.into_iter().filter_map(describe).collect()
}
