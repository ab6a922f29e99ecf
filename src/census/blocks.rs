//! A sorted list of blocks, which takes about nine bytes for each and finds the block at an address quickly.
//!
//! A block's number is its position in the list. Only the low 32 bits of its address are stored with it. The upper
//! bits are stored once for each *window* of 4 GiB.

use std::ops::Range;
use std::sync::OnceLock;

use crate::address::{Address, AddressRange};

/// Stands for a size that needs more than 32 bits.
const HUGE: u32 = u32::MAX;
/// The scan's graph numbers the blocks in 31 bits, and needs a few of those numbers for itself.
const MAX_BLOCKS: usize = 2_000_000_000;
/// The index of a large heap has one bucket for about this many blocks.
const BLOCKS_PER_BUCKET: usize = 4;
/// A small heap can afford this many buckets for each block, up to [`MAX_FINE_BUCKETS`]. It needs them if its blocks
/// lie in clusters, as they do once most of a heap has been freed.
const FINE_BUCKETS_PER_BLOCK: usize = 4;
const MAX_FINE_BUCKETS: usize = 1 << 18;
/// A bucket with at most this many blocks is searched without a branch.
const SMALL_BUCKET: usize = 4;

#[derive(Clone, Copy)]
struct BlockEntry {
    /// The low 32 bits of the block's address.
    low: u32,
    /// The block's size, or [`HUGE`].
    size: u32,
}

/// The blocks that begin within the same 4 GiB.
#[derive(Clone, Copy)]
struct AddressWindow {
    /// The upper 32 bits of their addresses.
    high: u32,
    /// The number of the first of those blocks.
    first: usize,
}

/// Divides a window into buckets of equal width, which narrows a search to a few blocks.
struct WindowIndex {
    /// Where the first bucket begins. Each spans `1 << shift` bytes.
    lowest: u32,
    shift: u32,
    /// For each bucket, and for the end of the last, the first block that begins there or later.
    firsts: Vec<u32>,
}

/// Blocks that do not overlap, in order of address. A block's range is all that the program may use, which may be
/// more than it asked for.
#[derive(Default)]
pub struct Blocks {
    entries: Vec<BlockEntry>,
    windows: Vec<AddressWindow>,
    /// The start and the size of each block of 4 GiB or more.
    huge: Vec<(Address, u64)>,
    /// An index for each window. They are built by the first search after a change.
    index: OnceLock<Vec<WindowIndex>>,
    has_overflowed: bool,
}

impl Blocks {
    /// Adds a block, which must lie above all the others.
    #[inline]
    pub fn push(&mut self, block: Range<Address>) {
        if self.has_overflowed || self.count() == MAX_BLOCKS || self.entries.try_reserve(1).is_err() {
            self.has_overflowed = true;
            return;
        }
        self.index.take();
        let high = (block.start.0 >> 32) as u32;
        if self.windows.last().is_none_or(|window| window.high != high) {
            self.windows.push(AddressWindow { high, first: self.count() });
        }
        let size = u32::try_from(block.bytes()).unwrap_or(HUGE);
        if size == HUGE {
            self.huge.push((block.start, block.bytes()));
        }
        self.entries.push(BlockEntry { low: block.start.0 as u32, size });
    }

    /// Whether blocks have been dropped, since memrec had no room for them.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// Removes the blocks with these numbers, which must be sorted. The remaining blocks get new numbers.
    pub fn remove(&mut self, unwanted: &[usize]) {
        for window in &mut self.windows {
            window.first -= unwanted.partition_point(|&block| block < window.first);
        }
        let mut unwanted = unwanted.iter().copied().peekable();
        let mut number = 0;
        self.entries.retain(|_| {
            let is_unwanted = unwanted.next_if_eq(&number).is_some();
            number += 1;
            !is_unwanted
        });
        let occupied = (0..self.windows.len()).filter(|&window| !self.blocks_of(window).is_empty());
        self.windows = occupied.map(|window| self.windows[window]).collect();
        self.index.take();
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn start(&self, block: usize) -> Address {
        let next_window = self.windows.partition_point(|window| window.first <= block);
        let window = &self.windows[next_window - 1];
        Address(u64::from(window.high) << 32 | u64::from(self.entries[block].low))
    }

    #[inline]
    pub fn range(&self, block: usize) -> Range<Address> {
        self.start(block).span(self.usable_size(block))
    }

    #[inline]
    pub fn usable_size(&self, block: usize) -> u64 {
        match self.entries[block].size {
            HUGE => {
                let index = self.huge.partition_point(|&(start, _)| start < self.start(block));
                let (_, size) = self.huge[index];
                size
            }
            size => size.into(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<Address>> {
        (0..self.count()).map(|block| self.range(block))
    }

    /// The addresses from the start of the first block to the end of the last.
    pub fn extent(&self) -> Range<Address> {
        match self.count() {
            0 => Range::default(),
            count => self.start(0)..self.range(count - 1).end,
        }
    }

    /// The numbers of the blocks that begin within a range.
    pub fn beginning_in(&self, range: Range<Address>) -> Range<usize> {
        let before = |address: Address| if address.is_null() { 0 } else { self.beginning_up_to(address - 1) };
        before(range.start)..before(range.end)
    }

    /// The block that `address` is in or just past.
    #[inline]
    pub fn at(&self, address: Address) -> Option<usize> {
        self.with_range_at(address).map(|(block, _)| block)
    }

    /// The block that `address` is in or just past, and that block's range.
    #[inline]
    pub fn with_range_at(&self, address: Address) -> Option<(usize, Range<Address>)> {
        let (block, start) = match self.bucket_of(address) {
            // The block begins in the address's own window, which saves a search for its upper bits.
            Some(bucket) => {
                let block = self.count_in_bucket(bucket, address) - 1;
                (block, address - u64::from(address.0 as u32 - self.entries[block].low))
            }
            None => {
                let block = self.before_window_of(address).checked_sub(1)?;
                (block, self.start(block))
            }
        };
        let size = self.usable_size(block);
        if address - start <= size { Some((block, start.span(size))) } else { None }
    }

    pub fn starting_at(&self, address: Address) -> Option<usize> {
        let (block, range) = self.with_range_at(address)?;
        (range.start == address).then_some(block)
    }

    /// Brings into the cache what a search for each of some addresses will read. In a large heap, a search misses the
    /// cache twice in a row. Here each step has a short loop of its own, in which the misses overlap.
    pub fn fetch_early(&self, addresses: impl Iterator<Item = Address>) {
        let buckets: Vec<&[u32; 2]> = addresses.filter_map(|address| self.bucket_of(address)).collect();
        let bounds: Vec<[u32; 2]> = buckets.into_iter().copied().collect();
        for bound in bounds.into_flattened() {
            std::hint::black_box(self.entries[bound.saturating_sub(1) as usize]);
        }
    }

    /// How many blocks begin at this address or below it.
    fn beginning_up_to(&self, address: Address) -> usize {
        match self.bucket_of(address) {
            Some(bucket) => self.count_in_bucket(bucket, address),
            None => self.before_window_of(address),
        }
    }

    /// How many blocks begin at an address or below it, given the address's bucket.
    #[inline]
    fn count_in_bucket(&self, &[first, end]: &[u32; 2], address: Address) -> usize {
        let (first, length) = (first as usize, (end - first) as usize);
        let is_below = |entry: &BlockEntry| entry.low <= address.0 as u32;
        if length <= SMALL_BUCKET
            && let Some(entries) = self.entries[first..].first_chunk::<SMALL_BUCKET>()
        {
            let mut count = first;
            for (index, entry) in entries.iter().enumerate() {
                count += usize::from((index < length) & is_below(entry));
            }
            return count;
        }
        first + self.entries[first..first + length].partition_point(is_below)
    }

    /// How many blocks begin in the windows below that of an address.
    fn before_window_of(&self, address: Address) -> usize {
        self.windows.get(self.window_from(address)).map_or(self.count(), |window| window.first)
    }

    /// The number of the window that has an address, or else of the next window.
    #[inline]
    fn window_from(&self, address: Address) -> usize {
        self.windows.partition_point(|window| u64::from(window.high) < address.0 >> 32)
    }

    /// The first block of an address's bucket, and that of the next bucket. It is `None` if no block of the same
    /// window begins at the address or below it.
    #[inline]
    fn bucket_of(&self, address: Address) -> Option<&[u32; 2]> {
        let window = self.window_from(address);
        if u64::from(self.windows.get(window)?.high) != address.0 >> 32 {
            return None;
        }
        let buckets = &self.index.get_or_init(|| self.build_index())[window];
        let offset = (address.0 as u32).checked_sub(buckets.lowest)?;
        let last_bucket = buckets.firsts.len() - 2;
        let bucket = ((u64::from(offset) >> buckets.shift) as usize).min(last_bucket);
        buckets.firsts[bucket..].first_chunk()
    }

    fn blocks_of(&self, window: usize) -> Range<usize> {
        let end = self.windows.get(window + 1).map_or(self.count(), |next| next.first);
        self.windows[window].first..end
    }

    #[cold]
    fn build_index(&self) -> Vec<WindowIndex> {
        (0..self.windows.len()).map(|window| self.index_window(self.blocks_of(window))).collect()
    }

    fn index_window(&self, blocks: Range<usize>) -> WindowIndex {
        let lowest = self.entries[blocks.start].low;
        let width = u64::from(self.entries[blocks.end - 1].low - lowest) + 1;
        // All the windows share the allowance of fine buckets.
        let fine_count =
            (blocks.len() * FINE_BUCKETS_PER_BLOCK).min(MAX_FINE_BUCKETS * blocks.len() / self.count());
        let bucket_count = blocks.len().div_ceil(BLOCKS_PER_BUCKET).max(fine_count) as u64;
        let shift = width.div_ceil(bucket_count).next_power_of_two().ilog2();
        let mut firsts = Vec::new();
        for block in blocks.clone() {
            let bucket = (u64::from(self.entries[block].low - lowest) >> shift) as usize;
            // If this is the first block of its bucket, it is also the first for any empty buckets before that.
            firsts.resize(firsts.len().max(bucket + 1), block as u32);
        }
        firsts.push(blocks.end as u32);
        WindowIndex { lowest, shift, firsts }
    }
}

impl FromIterator<Range<Address>> for Blocks {
    fn from_iter<I: IntoIterator<Item = Range<Address>>>(ranges: I) -> Self {
        let mut blocks = Self::default();
        for range in ranges {
            blocks.push(range);
        }
        blocks
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Mostly small, and now and then over 4 GiB.
    fn distance() -> impl Strategy<Value = u64> {
        prop_oneof![10 => 0..64u64, 2 => 0..1u64 << 20, 1 => 0..1u64 << 34]
    }

    proptest! {
        #![proptest_config(Config {
            cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]
        #[test]
        fn a_search_finds_what_a_look_at_every_block_would(
            shapes in prop::collection::vec((distance(), distance(), any::<bool>()), 0..40),
        ) {
            let mut end = Address(1 << 12);
            let mut all = Vec::new();
            for &(gap, size, _) in &shapes {
                all.push((end + gap).span(size + 1));
                end = end + gap + size + 1;
            }
            let mut blocks = Blocks::from_iter(all.iter().cloned());
            let (unwanted, kept): (Vec<_>, Vec<_>) = (0..all.len()).partition(|&block| shapes[block].2);
            blocks.remove(&unwanted);
            let kept = Vec::from_iter(kept.into_iter().map(|block| all[block].clone()));
            prop_assert_eq!(&Vec::from_iter(blocks.iter()), &kept);
            for address in all.iter().flat_map(|block| [block.start - 1, block.start, block.end, block.end + 1]) {
                let truth = kept.iter().rposition(|block| (block.start..=block.end).contains(&address));
                prop_assert_eq!(blocks.at(address), truth);
            }
        }
    }
}
