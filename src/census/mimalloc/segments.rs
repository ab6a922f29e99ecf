//! mimalloc 2, whose pages lie in segments. Each segment begins with a record for each of its slices.

use std::ops::Range;

use indexmap::IndexMap;
use rangemap::RangeSet;
use rustc_hash::FxHashSet;

use super::count::{self, Count};
use super::page::{self, Page, Record, SLICE_BYTES};
use crate::address::{Address, AddressRange};
use crate::census::in_flight::InFlight;
use crate::census::{Census, words};
use crate::format::{Allocator, Doubt};
use crate::image::{Image, Module, PageCache, Reader};

/// A segment begins at a multiple of this. It is this long too, unless it is for one huge block.
const SEGMENT_BYTES: u64 = 32 << 20;
const SLICES: u64 = SEGMENT_BYTES / SLICE_BYTES;
/// Where a header has its cookie and its number of slices, in words: up to 2.1.7, and from 2.1.8 on.
const HEADERS: [(usize, usize); 2] = [(27, 28), (28, 31)];
const HEADER_WORDS: usize = 38;
/// A record with a smaller block size is of a free span, or of a slice within a page.
const SMALLEST_BLOCK: u64 = 8;
/// Up to 2.1.2, a block size of this much stands for all of its page.
const HUGE_BLOCK: u64 = 1 << 31;
/// No heap has more blocks waiting than this, which ends a list that runs in a circle.
const MAX_DELAYED: usize = 1 << 22;

/// The layouts of a slice's record. The first three differ only in where a page's first block is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Layout {
    Of2_0_6,
    Of2_0_9,
    Of2_1_2,
    /// From 2.1.4 on, the record says where the first block is.
    Of2_1_4,
}

impl Layout {
    const ALL: [Self; 4] = [Self::Of2_1_4, Self::Of2_1_2, Self::Of2_0_9, Self::Of2_0_6];

    fn record_bytes(self) -> u64 {
        if self == Self::Of2_1_4 { 96 } else { 80 }
    }

    /// Where a heap has the list of the blocks that other threads have freed from its full pages.
    fn delayed_list_offset(self) -> u64 {
        if self == Self::Of2_1_4 { 8 } else { 2840 }
    }

    fn first_block_offset(self, block_bytes: u64) -> u64 {
        match (self, block_bytes) {
            (Self::Of2_0_6, ..=1024) => 128,
            (Self::Of2_0_9, ..=1024) => 384,
            (Self::Of2_1_2, ..=64) => 3 * block_bytes,
            (Self::Of2_1_2, ..=512) => block_bytes,
            _ => 0,
        }
    }

    /// The page that begins with a slice, if one does, and the heap that owns it.
    fn page(self, record: &Record, place: Address, slice: Address) -> Option<(Page, Address)> {
        let range = slice.span(record.number(0, 4) * SLICE_BYTES);
        let is_new = self == Self::Of2_1_4;
        let block_bytes = match record.number(28, 4) {
            _ if is_new => record.number(40, 8),
            HUGE_BLOCK => range.bytes(),
            bytes => bytes,
        };
        let reserved = record.number(12, 2);
        if range.is_empty() || record.number(4, 4) != 0 || block_bytes < SMALLEST_BLOCK || reserved == 0 {
            return None;
        }
        let page = Page {
            record: place.span(self.record_bytes()),
            range,
            first_block: if is_new {
                record.pointer(48)
            } else {
                slice + self.first_block_offset(block_bytes)
            },
            block_bytes,
            reserved,
            capacity: record.number(10, 2),
            used: if is_new { record.number(32, 2) } else { record.number(24, 4) },
            own_lists: [record.pointer(16), record.pointer(if is_new { 24 } else { 32 })],
            others_list: record.pointer(if is_new { 56 } else { 40 }),
        };
        Some((page, record.pointer(if is_new { 64 } else { 48 })))
    }
}

struct Segment {
    range: Range<Address>,
    /// Its cookie is its address, mixed with this number of its copy's.
    secret: u64,
    /// How many pages it says that it has. One that has been freed has none, and may keep its header.
    page_count: u64,
    /// The id of the thread that owns it, or 0.
    thread: u64,
    records: Address,
    record_count: u64,
}

impl Segment {
    fn at(image: &Image, start: Address) -> Option<Self> {
        let header: [u64; HEADER_WORDS] = image.words(start)?;
        HEADERS.into_iter().find_map(|(cookie, counts)| {
            let &[slices, own_slices, kind, record_count, thread, first_record] =
                header[counts..].first_chunk()?;
            // A secure build keeps the last slice for a guard.
            let is_header = (1..=2).contains(&own_slices)
                && first_record == own_slices
                && slices > own_slices
                && slices.min(SLICES).wrapping_sub(record_count) <= 1
                && (kind as u32 == 1 || kind as u32 == 0 && slices == SLICES);
            is_header.then(|| Self {
                range: start.span(slices.saturating_mul(SLICE_BYTES)),
                secret: header[cookie] ^ start.0,
                page_count: header[cookie - 1],
                thread,
                records: start + 8 * (counts as u64 + 5),
                record_count,
            })
        })
    }

    /// Every record is looked at, since the spans' lengths do not add up while one is being split or merged.
    fn pages(&self, image: &Image, layout: Layout) -> Vec<(Page, Address)> {
        let record_bytes = layout.record_bytes();
        let records = image.bytes(self.records.span(self.record_count * record_bytes)).unwrap_or_default();
        let places = self.records.steps(record_bytes).zip(self.range.start.steps(SLICE_BYTES));
        let all = records.chunks_exact(record_bytes as usize).zip(places);
        all.filter_map(|(record, (place, slice))| layout.page(&Record(record), place, slice)).collect()
    }
}

/// The segments of each copy, by its secret, in order of address.
pub struct Copies(IndexMap<u64, Vec<Segment>>);

impl Copies {
    pub fn find(image: &Image) -> Self {
        let mut copies = IndexMap::<u64, Vec<Segment>>::new();
        let mut end_of_last = Address::NULL;
        for start in words::written_boundaries(image, SEGMENT_BYTES) {
            // A huge block may still have the header of a segment that was there before it.
            if let Some(segment) = Segment::at(image, start).filter(|_| start >= end_of_last) {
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

    pub fn take(&self, image: &Image, hands: &InFlight) -> Vec<Census> {
        let take_one = |(&secret, segments): (&u64, &Vec<Segment>)| {
            // What only looks like a segment, such as a copy of a header, has a secret that no module knows.
            let module = module_with(image, secret)?;
            let mut census = take(image, hands, segments, module);
            census.instances[0].module = Some(module.range.start);
            Some(census)
        };
        self.0.iter().filter_map(take_one).collect()
    }
}

fn take(image: &Image, hands: &InFlight, segments: &[Segment], module: &Module) -> Census {
    let in_use = || segments.iter().filter(|segment| segment.page_count > 0);
    let mut memory = RangeSet::from_iter(arenas(image, module));
    memory.extend(segments.iter().map(|segment| segment.range.clone()));
    let Some(layout) =
        page::elect(image, &Layout::ALL, |layout, wanted| voters(image, in_use(), layout, wanted))
    else {
        return count::abstention(memory);
    };
    let mut count = Count::new(image, hands);
    count.memory = memory;
    let uncollected = delayed_blocks(image, hands, in_use(), layout, &mut count.census.doubts);
    for segment in in_use() {
        let header = segment.range.start.span(SLICE_BYTES);
        let pages = segment.pages(image, layout);
        let is_within = |(page, _): &(Page, Address)| page.range.end <= segment.range.end;
        let adds_up = pages.len() as u64 == segment.page_count || hands.touches(header.clone());
        if adds_up && pages.iter().all(is_within) {
            count.metadata.insert(header);
            pages.iter().for_each(|(page, _)| count.add(page, &uncollected));
        } else {
            count.add_broken(segment.range.clone());
        }
    }
    count.finish()
}

/// Takes whole segments, and has `None` for each page that one says it has and that is not found. Some layouts
/// differ only for small blocks, so the later segments add one page of each size that has had no vote.
fn voters<'a>(
    image: &Image,
    segments: impl Iterator<Item = &'a Segment>,
    layout: Layout,
    wanted: usize,
) -> Vec<Option<Page>> {
    let vote = |page: Page| {
        let fills_its_slices = (page.range.end - page.first_block) / page.block_bytes == page.reserved;
        fills_its_slices.then_some(page)
    };
    let mut voters = Vec::new();
    let mut sizes = FxHashSet::default();
    for segment in segments {
        let pages = segment.pages(image, layout).into_iter().map(|(page, _)| page);
        if voters.len() >= wanted {
            voters.extend(pages.filter(|page| sizes.insert(page.block_bytes)).map(vote));
            continue;
        }
        let expected = voters.len() + segment.page_count.min(SLICES) as usize;
        for page in pages {
            sizes.insert(page.block_bytes);
            voters.push(vote(page));
        }
        voters.resize(expected.max(voters.len()), None);
    }
    voters
}

/// The blocks that other threads have freed from full pages, in order of address. They wait in a list of the heap
/// that owns the page. While a thread is changing that heap, its list may be missed, and then holds them as a root.
fn delayed_blocks<'a>(
    image: &Image,
    hands: &InFlight,
    segments: impl Iterator<Item = &'a Segment>,
    layout: Layout,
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
            _ if hands.touches(heap.span(8)) => {}
            _ => doubts.push(Doubt::BrokenFreeList { allocator: Allocator::Mimalloc, address: heap.0 }),
        }
    }
    blocks.sort_unstable();
    blocks
}

fn module_with(image: &Image, secret: u64) -> Option<&Module> {
    let mut reader = Reader::new(image);
    image
        .modules
        .iter()
        .find(|module| !words::among_variables(&mut reader, module, |word| word.0 == secret).is_empty())
}

/// The memory from which a copy takes its segments. The first arenas are described among its variables: by where
/// the kernel's memory begins, two other words, their own start, their length in segments, and their bitmap's length.
fn arenas(image: &Image, module: &Module) -> Vec<Range<Address>> {
    let is_start = |word: Address| word.is_aligned(SEGMENT_BYTES) && image.region_at(word).is_some();
    let starts = words::among_variables(&mut Reader::new(image), module, is_start);
    let describe = |(place, start): (Address, Address)| {
        let [mapped, _, _, _, segments, bitmap_words] = image.words(place - 24)?;
        let range = start.span(segments.checked_mul(SEGMENT_BYTES)?);
        let is_arena = start - Address(mapped) < SEGMENT_BYTES
            && segments > 0
            && bitmap_words == segments.div_ceil(64)
            && image.region_at(range.end - 1).is_some();
        is_arena.then_some(range)
    };
    starts.into_iter().filter_map(describe).collect()
}
