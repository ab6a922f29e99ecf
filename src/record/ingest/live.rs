//! One process's sampled blocks that have not been freed.
//!
//! They lie in a slab with a free list. A slot is reused only once its block is freed, so no amount
//! of churn displaces an old leak, and a reissued address is a new sample.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::stack_tree::StackKey;
use crate::format::{BlockNumber, Heap, Time};
use crate::wire::control::Interval;

#[derive(Clone, Copy)]
pub struct LiveSample {
    pub number: BlockNumber,
    pub size: u64,
    pub time: Time,
    pub stack: StackKey,
    pub tid: u32,
    pub profile: u32,
    pub interval: Interval,
    pub heap: Heap,
}

type Slot = u32;

/// Blocks that are neighbours in memory tend to be handled together, so they stay neighbours here.
#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("only addresses are hashed");
    }

    #[inline]
    fn write_u64(&mut self, address: u64) {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let place = ((address >> 8).wrapping_mul(ODD) >> 32) + (address >> 5 & 7);
        // The table compares the top seven bits before it compares keys.
        self.0 = address.wrapping_mul(ODD) & 0x7f << 57 | place;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

type ByAddress = HashMap<u64, Slot, BuildHasherDefault<AddressHasher>>;

/// What an unmapping did to a sample.
pub enum Unmapped {
    Whole,
    Part { bytes: u64 },
}

#[derive(Default)]
pub struct LiveSet {
    slab: Vec<Option<LiveSample>>,
    vacant: Vec<Slot>,
    blocks: ByAddress,
    /// A pool's first object has its slab's address, so pools have keys of their own.
    pool_blocks: ByAddress,
    /// The blocks inside `realloc`, by thread and address. Their addresses may be in use again.
    resizing: FxHashMap<(u32, u64), Slot>,
    /// What is left of mappings: start, end and sample.
    pieces: BTreeMap<u64, (u64, Slot)>,
    /// How many bytes of each mapping that is.
    mapped_bytes: FxHashMap<Slot, u64>,
}

impl LiveSet {
    #[inline]
    fn by_address(&mut self, heap: Heap) -> &mut ByAddress {
        if heap == Heap::Pool { &mut self.pool_blocks } else { &mut self.blocks }
    }

    #[inline]
    fn occupy(&mut self, sample: LiveSample) -> Slot {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slab.push(None);
            self.slab.len() as Slot - 1
        });
        self.slab[slot as usize] = Some(sample);
        slot
    }

    #[inline]
    fn vacate(&mut self, slot: Slot) -> Option<BlockNumber> {
        self.vacant.push(slot);
        self.slab[slot as usize].take().map(|sample| sample.number)
    }

    /// Returns the block that was at the address, whose free must have gone unseen.
    #[inline]
    pub fn insert(&mut self, address: u64, sample: LiveSample) -> Option<BlockNumber> {
        let slot = self.occupy(sample);
        let displaced = self.by_address(sample.heap).insert(address, slot)?;
        self.vacate(displaced)
    }

    #[inline]
    pub fn remove(&mut self, heap: Heap, address: u64) -> Option<BlockNumber> {
        let slot = self.by_address(heap).remove(&address)?;
        self.vacate(slot)
    }

    pub fn begin_resize(&mut self, tid: u32, address: u64) {
        if let Some(slot) = self.blocks.remove(&address) {
            self.resizing.insert((tid, address), slot);
        }
    }

    /// Returns the block if it is gone.
    pub fn end_resize(&mut self, tid: u32, address: u64, released: bool) -> Option<BlockNumber> {
        let slot = self.resizing.remove(&(tid, address))?;
        let gone = if released { slot } else { self.blocks.insert(address, slot)? };
        self.vacate(gone)
    }

    /// Whatever was in its range must have been unmapped.
    pub fn map(&mut self, address: u64, sample: LiveSample) {
        let slot = self.occupy(sample);
        self.pieces.insert(address, (address.saturating_add(sample.size), slot));
        self.mapped_bytes.insert(slot, sample.size);
    }

    /// Cuts a range out of the mappings that are older than `before`.
    pub fn unmap(
        &mut self,
        range: Range<u64>,
        before: BlockNumber,
        mut report: impl FnMut(&LiveSample, Unmapped),
    ) {
        let below = self.pieces.range(..range.end).rev().map(|(&start, &(end, slot))| (start, end, slot));
        let overlapping: Vec<_> =
            below.take_while(|&(_, end, _)| end > range.start && !range.is_empty()).collect();
        for (start, end, slot) in overlapping {
            let Some(sample) = self.slab[slot as usize].filter(|sample| sample.number < before) else {
                continue;
            };
            self.pieces.remove(&start);
            let rest =
                [(start, range.start), (range.end, end)].into_iter().filter(|(start, end)| start < end);
            self.pieces.extend(rest.map(|(start, end)| (start, (end, slot))));
            let bytes = end.min(range.end) - start.max(range.start);
            let left = self.mapped_bytes.remove(&slot).unwrap_or(0).saturating_sub(bytes);
            if left == 0 {
                self.vacate(slot);
            } else {
                self.mapped_bytes.insert(slot, left);
            }
            report(&sample, if left == 0 { Unmapped::Whole } else { Unmapped::Part { bytes } });
        }
    }

    /// Each sample with the bytes that it still holds.
    pub fn samples(&self) -> impl Iterator<Item = (&LiveSample, u64)> {
        let held = |slot, sample: &LiveSample| self.mapped_bytes.get(&slot).copied().unwrap_or(sample.size);
        (0..)
            .zip(&self.slab)
            .filter_map(move |(slot, sample)| sample.as_ref().map(|sample| (sample, held(slot, sample))))
    }

    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackKey> {
        self.slab.iter_mut().flatten().map(|sample| &mut sample.stack)
    }

    pub fn malloc_blocks(&self) -> impl Iterator<Item = (u64, &LiveSample)> {
        self.blocks.iter().filter_map(|(&address, &slot)| Some((address, self.slab[slot as usize].as_ref()?)))
    }

    pub fn number_at(&self, address: u64) -> Option<BlockNumber> {
        Some(self.slab[*self.blocks.get(&address)? as usize].as_ref()?.number)
    }

    pub fn malloc_count(&self) -> usize {
        self.blocks.len()
    }
}
