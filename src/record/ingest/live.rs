//! One process's sampled blocks that have not been freed.
//!
//! They lie in a slab with a free list. A slot is reused only once its block is freed, so no amount
//! of churn displaces an old leak, and a reissued address is a new sample.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::Range;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::addresses::{AddressMap, Slot};
use super::stack_tree::StackKey;
use crate::format::{BlockNumber, Heap, Origin, Time};
use crate::record::auto_sampling::bytes_stood_for;
use crate::wire::control::Interval;

/// Several blocks below this size fit in a page.
const SMALL_BYTES: u64 = 1024;

/// A block or a mapping that has been sampled.
#[derive(Clone, Copy, Default)]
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

impl LiveSample {
    #[inline(always)]
    pub fn origin(&self) -> Origin {
        Origin { tid: self.tid, heap: self.heap, profile: self.profile, interval: self.interval.bytes() }
    }

    /// Roughly what the sample adds to the size of the heap that the controller steers by. Mappings and the
    /// blocks from before an attach add nothing.
    #[inline(always)]
    fn estimated_bytes(&self) -> u64 {
        if matches!(self.heap, Heap::Malloc | Heap::Pool) && self.stack != StackKey::BEFORE_ATTACH {
            bytes_stood_for(self.size, self.interval)
        } else {
            0
        }
    }
}

/// What an unmapping did to a sample.
pub enum Unmapped {
    Whole,
    Part { bytes: u64 },
}

#[derive(Default)]
pub struct LiveSet {
    slab: Slab<LiveSample>,
    estimated_bytes: u64,
    /// The blocks from malloc.
    blocks: AddressMap,
    /// The usable sizes that the agent has reported, by slot. An entry outlasts its block, so that a free
    /// costs nothing here. The block's number tells whether the entry is still that of the block in the slot.
    capacities: Vec<Option<(BlockNumber, NonZeroU64)>>,
    /// Pools have a map of their own, since a pool's first object has the same address as the block that it
    /// is in.
    pool_blocks: AddressMap,
    /// The blocks inside `realloc`, by thread and address. Their addresses may be in use again.
    resizing: FxHashMap<(u32, u64), Slot>,
    /// The parts of mappings that have not been unmapped, by their first address.
    pieces: BTreeMap<u64, MappingPiece>,
    /// The total size of each mapping's pieces.
    mapped_bytes: FxHashMap<Slot, u64>,
}

/// A stretch of a sampled mapping.
#[derive(Clone, Copy)]
struct MappingPiece {
    end: u64,
    slot: Slot,
}

impl LiveSet {
    #[inline]
    fn addresses_in(&mut self, heap: Heap) -> &mut AddressMap {
        if heap == Heap::Pool { &mut self.pool_blocks } else { &mut self.blocks }
    }

    #[inline(always)]
    fn occupy(&mut self, sample: LiveSample) -> Slot {
        self.estimated_bytes = self.estimated_bytes.wrapping_add(sample.estimated_bytes());
        self.slab.insert(sample) as Slot
    }

    #[inline(always)]
    fn vacate(&mut self, slot: Slot) -> Option<BlockNumber> {
        let sample = self.slab.try_remove(slot as usize)?;
        self.estimated_bytes = self.estimated_bytes.wrapping_sub(sample.estimated_bytes());
        Some(sample.number)
    }

    /// Roughly the bytes of all live blocks, sampled or not.
    #[inline]
    pub fn estimated_bytes(&self) -> u64 {
        self.estimated_bytes
    }

    /// Adds a block. If another had the same address, its free went unseen, so it is removed and its number
    /// returned.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, sample: LiveSample) -> Option<BlockNumber> {
        let slot = self.occupy(sample);
        let is_crowded = sample.interval == Interval::EXACT && sample.size < SMALL_BYTES;
        let displaced = self.addresses_in(sample.heap).insert(address, slot, is_crowded)?;
        self.vacate(displaced)
    }

    #[inline(always)]
    pub fn remove(&mut self, heap: Heap, address: u64) -> Option<BlockNumber> {
        let slot = self.addresses_in(heap).remove(address)?;
        self.vacate(slot)
    }

    /// Notes the usable size of the block at an address.
    pub fn note_capacity(&mut self, address: u64, bytes: u64) {
        let Some(slot) = self.blocks.get(address).map(|slot| slot as usize) else { return };
        if self.capacities.len() <= slot {
            self.capacities.resize(slot + 1, None);
        }
        self.capacities[slot] = NonZeroU64::new(bytes).map(|bytes| (self.slab[slot].number, bytes));
    }

    /// The usable size of the block at an address, if it is not the usual one.
    pub fn capacity_at(&self, address: u64) -> Option<u64> {
        if self.capacities.is_empty() {
            return None;
        }
        let slot = self.blocks.get(address)? as usize;
        let (number, bytes) = (*self.capacities.get(slot)?)?;
        if number == self.slab[slot].number { Some(bytes.get()) } else { None }
    }

    /// Sets a block aside while `realloc` runs, since another thread may get its address before the call
    /// returns.
    pub fn begin_resize(&mut self, tid: u32, address: u64) {
        if let Some(slot) = self.blocks.remove(address) {
            self.resizing.insert((tid, address), slot);
        }
    }

    /// Returns the number of the block that has ended: the resized one if it was released, and otherwise any
    /// block that has to make way for it.
    pub fn end_resize(&mut self, tid: u32, address: u64, released: bool) -> Option<BlockNumber> {
        let slot = self.resizing.remove(&(tid, address))?;
        let gone = if released { slot } else { self.blocks.insert(address, slot, false)? };
        self.vacate(gone)
    }

    /// Adds a mapping. Whatever was in its range must have been unmapped first.
    pub fn map(&mut self, address: u64, sample: LiveSample) {
        let slot = self.occupy(sample);
        self.pieces.insert(address, MappingPiece { end: address.saturating_add(sample.size), slot });
        self.mapped_bytes.insert(slot, sample.size);
    }

    /// Cuts a range out of the mappings whose numbers are below `before`, and reports each piece that it
    /// touches.
    pub fn unmap(
        &mut self,
        range: Range<u64>,
        before: BlockNumber,
        mut report: impl FnMut(&LiveSample, Unmapped),
    ) {
        for (start, MappingPiece { end, slot }) in self.pieces_overlapping(&range) {
            let Some(&sample) = self.slab.get(slot as usize) else { continue };
            if sample.number >= before {
                continue;
            }
            self.pieces.remove(&start);
            if start < range.start {
                self.pieces.insert(start, MappingPiece { end: range.start, slot });
            }
            if range.end < end {
                self.pieces.insert(range.end, MappingPiece { end, slot });
            }
            let bytes = end.min(range.end) - start.max(range.start);
            let remaining_bytes = self.mapped_bytes.remove(&slot).unwrap_or(0).saturating_sub(bytes);
            if remaining_bytes == 0 {
                self.vacate(slot);
                report(&sample, Unmapped::Whole);
            } else {
                self.mapped_bytes.insert(slot, remaining_bytes);
                report(&sample, Unmapped::Part { bytes });
            }
        }
    }

    /// Lists the pieces that overlap a range, from the highest down, each with its first address.
    fn pieces_overlapping(&self, range: &Range<u64>) -> Vec<(u64, MappingPiece)> {
        if range.is_empty() {
            return Vec::new();
        }
        let downward = self.pieces.range(..range.end).rev();
        let overlapping = downward.take_while(|(_, piece)| piece.end > range.start);
        overlapping.map(|(&start, &piece)| (start, piece)).collect()
    }

    /// Lists each sample with its remaining bytes, which are fewer than its size if it has been partly
    /// unmapped.
    pub fn samples(&self) -> impl Iterator<Item = (&LiveSample, u64)> {
        self.slab.iter().map(|(slot, sample)| {
            let remaining_bytes = self.mapped_bytes.get(&(slot as Slot)).copied().unwrap_or(sample.size);
            (sample, remaining_bytes)
        })
    }

    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackKey> {
        self.slab.iter_mut().map(|(_, sample)| &mut sample.stack)
    }

    pub fn malloc_blocks(&self) -> impl Iterator<Item = (u64, &LiveSample)> {
        self.blocks.iter().map(|(address, slot)| (address, &self.slab[slot as usize]))
    }

    /// Lists the pieces that are left of the mappings, each with its mapping's sample.
    pub fn mappings(&self) -> impl Iterator<Item = (Range<u64>, &LiveSample)> {
        self.pieces.iter().filter_map(|(&start, piece)| {
            let sample = self.slab.get(piece.slot as usize)?;
            Some((start..piece.end, sample))
        })
    }

    pub fn number_at(&self, address: u64) -> Option<BlockNumber> {
        let slot = self.blocks.get(address)?;
        Some(self.slab[slot as usize].number)
    }

    pub fn malloc_count(&self) -> usize {
        self.blocks.len()
    }
}
