//! The extents: runs of pages that are a slab of small regions, one large block, or free.

use std::ops::Range;

use super::layout::{ARENA_BITS, ExtentState};
use super::metadata::Metadata;
use super::tree::{ExtentTree, LeafEntry, TreeShape};
use crate::address::{Address, AddressRange};
use crate::census::words::WORD_BYTES;
use crate::image::{Image, PageCache};

/// Where a slab's bitmap is in its record. A set bit stands for a free region.
const BITMAP_OFFSET: u64 = 64;
/// The bitmap of the largest slab that jemalloc can be built for has no more regions than this.
const MAX_REGIONS: u64 = 1 << 16;
const REGIONS_PER_WORD: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtentKind {
    /// Regions of one small size class. `bitmap` is the index in [`Extents::bitmaps`] of its bitmap's first word.
    Slab {
        class: u8,
        bitmap: u32,
    },
    /// One block, which begins `offset` bytes into the extent.
    Large {
        class: u8,
        offset: u16,
    },
    Free(ExtentState),
}

/// What an extent's record says.
pub struct ExtentRecord {
    pub range: Range<Address>,
    /// The address of the record.
    pub record: Address,
    pub kind: ExtentKind,
    pub arena: u16,
    /// Its record agrees with itself, with the tree and with its neighbours.
    pub adds_up: bool,
    pub is_in_huge_page: bool,
}

impl ExtentRecord {
    pub fn is_free(&self) -> bool {
        matches!(self.kind, ExtentKind::Free(_))
    }
}

/// All the extents of one copy of jemalloc.
pub struct Extents {
    pub shape: TreeShape,
    /// The extents, in order of address. They do not overlap.
    pub all: Vec<ExtentRecord>,
    /// The bitmaps of all slabs, one after another.
    bitmaps: Vec<u64>,
    /// How much longer each large extent is than its block. With the option `cache_oblivious` this is a page, so that
    /// the block can begin anywhere in the first page.
    padding: u64,
    /// How many of the tree's entries lead to no record.
    pub stray_entries: usize,
}

impl Extents {
    pub fn list(image: &Image, metadata: &Metadata, tree: &ExtentTree) -> Self {
        let mut extents =
            Self { shape: tree.shape, all: Vec::new(), bitmaps: Vec::new(), padding: 0, stray_entries: 0 };
        let mut cache = PageCache::new(image);
        tree.each_entry(image, |page, entry| {
            // A slab has an entry for each of its pages, and any other extent for its first and last.
            if extents.all.last().is_some_and(|last| last.record == entry.record && page < last.range.end) {
                return;
            }
            if !metadata.contains(entry.record) || extents.add(&mut cache, page, &entry).is_none() {
                extents.stray_entries += 1;
            }
        });
        extents
    }

    /// The extent that contains an address, unless that extent is free.
    pub fn in_use_at(&self, address: Address) -> Option<&ExtentRecord> {
        let index = self.all.partition_point(|extent| extent.range.end <= address);
        self.all.get(index).filter(|extent| extent.range.contains(&address) && !extent.is_free())
    }

    /// All of an extent's record, up to the end of its bitmap.
    pub fn record_range(&self, extent: &ExtentRecord) -> Range<Address> {
        // The bitmap has a bit for each region of 8 bytes that fits in a page.
        let bitmap_bytes = self.shape.page_bytes() / 64;
        extent.record.span(BITMAP_OFFSET + bitmap_bytes)
    }

    pub fn class_bytes(&self, class: u8) -> u64 {
        self.shape.layout.class_bytes(class.into()).unwrap_or(u64::MAX)
    }

    /// Calls `visit` with each block that an extent has handed out, to the program or to a thread's cache.
    pub fn each_block(&self, extent: &ExtentRecord, mut visit: impl FnMut(Range<Address>)) {
        match extent.kind {
            ExtentKind::Slab { class, bitmap } => {
                let size = self.class_bytes(class);
                let free = &self.bitmaps[bitmap as usize..];
                for region in 0..extent.range.bytes() / size {
                    let word = free[(region / REGIONS_PER_WORD) as usize];
                    let is_free = (word >> (region % REGIONS_PER_WORD)) & 1 != 0;
                    if !is_free {
                        visit((extent.range.start + region * size).span(size));
                    }
                }
            }
            ExtentKind::Large { class, offset } => {
                // Since 5.3.1 a large block's class is only an upper bound. A block that jemalloc's profiler has
                // sampled has an extent to itself, and keeps its small class.
                let unpadded = extent.range.bytes().saturating_sub(self.padding).max(self.shape.page_bytes());
                let start = extent.range.start + offset.into();
                let block = start.span(self.class_bytes(class).min(unpadded));
                visit(block.overlap(&extent.range));
            }
            ExtentKind::Free(_) => {}
        }
    }

    /// Adds the extent that begins at `page`, if the entry is for one. Returns `None` if the record cannot be read.
    fn add(&mut self, cache: &mut PageCache, page: Address, entry: &LeafEntry) -> Option<()> {
        let mut head = [[0; 8]; 3];
        cache.read(entry.record, head.as_flattened_mut())?;
        let [bits, address, size] = head.map(u64::from_le_bytes);
        let layout = self.shape.layout;
        let range = self.shape.extent(address, size);
        // The entries for an extent's other pages may be out of date.
        if range.start != page || range.is_empty() {
            return Some(());
        }
        let class = layout.class(bits);
        let mut adds_up = class == entry.class;
        let kind = match (layout.state(bits), layout.class_bytes(class)) {
            (ExtentState::Active, Some(size)) if entry.is_slab => {
                let bitmap = u32::try_from(self.bitmaps.len()).ok()?;
                let free_regions = self.read_bitmap(cache, entry.record, range.bytes() / size)?;
                adds_up &= size <= range.bytes()
                    && layout.has_free_regions(bits, self.shape.page_bytes(), free_regions);
                ExtentKind::Slab { class: class as u8, bitmap }
            }
            (ExtentState::Active, Some(size)) => {
                let offset = Address(address) - range.start;
                let is_large_class = size >= self.shape.smallest_large_bytes();
                if offset > 0 || (is_large_class && range.bytes() == size + self.shape.page_bytes()) {
                    self.padding = self.shape.page_bytes();
                }
                adds_up &= size / 2 < range.bytes();
                ExtentKind::Large { class: class as u8, offset: offset as u16 }
            }
            (state, _) => {
                adds_up = true;
                ExtentKind::Free(state)
            }
        };
        let arena = (bits & ARENA_BITS) as u16;
        let is_in_huge_page = layout.is_in_huge_page(bits);
        self.push(ExtentRecord { range, record: entry.record, kind, arena, adds_up, is_in_huge_page });
        Some(())
    }

    /// Appends a slab's bitmap to `bitmaps`, and returns how many of its regions are free.
    fn read_bitmap(&mut self, cache: &mut PageCache, record: Address, regions: u64) -> Option<u64> {
        if regions > MAX_REGIONS {
            return None;
        }
        let mut free_regions = 0;
        for group in 0..regions.div_ceil(REGIONS_PER_WORD) {
            let word = cache.word(record + BITMAP_OFFSET + WORD_BYTES * group)?;
            free_regions += u64::from(word.count_ones());
            self.bitmaps.push(word);
        }
        Some(free_regions)
    }

    /// Appends an extent. Two extents overlap while one is being split or they are being merged, but then one of them
    /// is free, and gives way to the other.
    fn push(&mut self, extent: ExtentRecord) {
        if let Some(last) = self.all.last_mut()
            && extent.range.start < last.range.end
        {
            if !last.is_free() {
                last.adds_up &= extent.is_free();
                return;
            }
            last.range.end = extent.range.start;
        }
        self.all.push(extent);
    }
}
