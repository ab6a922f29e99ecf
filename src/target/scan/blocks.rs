//! The live blocks, by address.

use std::ops::Range;

/// The search first narrows to this many blocks, in an index that fits the cache.
const STRIDE: usize = 32;

#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub struct Block {
    pub start: u64,
    pub size: u64,
    pub number: u64,
    pub maker: Maker,
}

/// What the loader and the allocator's own library allocate is theirs to keep, in whatever way.
#[derive(Clone, Copy, Debug)]
pub enum Maker {
    Program,
    Loader,
    Allocator,
}

impl Block {
    pub fn end(&self) -> u64 {
        self.start + self.size
    }

    /// A pointer just past its end counts too.
    fn is_kept_by(&self, address: u64) -> bool {
        (self.start..=self.end()).contains(&address)
    }

    /// By glibc's size word, or without one by size classes of four to a doubling, as the others have.
    pub fn usable_end(&self, header: Option<u64>) -> u64 {
        let class = || {
            self.size.max(8).next_multiple_of(if self.size <= 8 {
                8
            } else {
                (1 << self.size.ilog2() >> 2).max(16)
            })
        };
        self.start
            + header
                .map_or_else(class, |header| (header & !7).saturating_sub(8).clamp(self.size, self.size + 64))
    }
}

pub struct Blocks {
    sorted: Vec<Block>,
    strides: Vec<u64>,
}

impl Blocks {
    pub fn new(mut sorted: Vec<Block>) -> Self {
        sorted.sort_unstable_by_key(|block| block.start);
        Self { strides: sorted.iter().step_by(STRIDE).map(|block| block.start).collect(), sorted }
    }

    pub fn all(&self) -> &[Block] {
        &self.sorted
    }

    /// No value outside it points at a block.
    pub fn span(&self) -> Range<u64> {
        self.sorted.first().zip(self.sorted.last()).map_or(0..0, |(first, last)| first.start..last.end() + 1)
    }

    /// The block that `address` is in or just past.
    #[inline]
    pub fn pointed_at(&self, address: u64) -> Option<usize> {
        let first = self.strides.partition_point(|&start| start <= address).checked_sub(1)? * STRIDE;
        let stride = &self.sorted[first..self.sorted.len().min(first + STRIDE)];
        let index = first + stride.partition_point(|block| block.start <= address) - 1;
        self.sorted[index].is_kept_by(address).then_some(index)
    }

    /// The same for many addresses. The searches advance in step, so that their cache misses overlap.
    pub fn all_pointed_at(&self, addresses: &[u64]) -> impl Iterator<Item = Option<usize>> {
        let mut places = vec![0; addresses.len()];
        search_in_step(&mut places, addresses, self.strides.len(), |at| self.strides.get(at).copied());
        places.iter_mut().for_each(|place| *place *= STRIDE);
        search_in_step(&mut places, addresses, STRIDE, |at| self.sorted.get(at).map(|block| block.start));
        let holds = |(&address, index): (&u64, usize)| {
            self.sorted.get(index).is_some_and(|block| block.is_kept_by(address)).then_some(index)
        };
        addresses.iter().zip(places).map(holds)
    }

    /// The parts of `range` that are in no block.
    pub fn gaps(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.sorted.partition_point(|block| block.start < range.start).saturating_sub(1);
        let blocks = self.sorted[first..].iter().take_while(move |block| block.start < range.end);
        let mut start = range.start;
        blocks.map(|block| block.start..block.end()).chain(std::iter::once(range.end..range.end)).filter_map(
            move |taken| {
                let gap = start..taken.start;
                start = start.max(taken.end);
                (!gap.is_empty()).then_some(gap)
            },
        )
    }
}

/// Moves each place on by less than `span`, to the last key that is not above its address.
fn search_in_step(places: &mut [usize], addresses: &[u64], span: usize, key: impl Fn(usize) -> Option<u64>) {
    for step in (0..span.next_power_of_two().ilog2()).rev().map(|bit| 1 << bit) {
        for (place, &address) in places.iter_mut().zip(addresses) {
            *place += step * usize::from(key(*place + step).unwrap_or(u64::MAX) <= address);
        }
    }
}
