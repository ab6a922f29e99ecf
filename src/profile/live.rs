//! A process's live blocks, by number.
//!
//! Numbers are handed out in order and most blocks die young, so the recent ones are found through a ring
//! indexed by number, without hashing. A block that is still live when its place comes round again moves
//! to a hash table. Both hold only the keys of a slab, where the blocks stay put.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use slab::Slab;

use super::block::{LiveBlock, PackedBlock};
use crate::format::BlockNumber;

/// A larger ring would no longer stay in the processor's cache.
const LARGEST_RING: usize = 1 << 16;
const SMALLEST_RING: usize = 16;
/// With this many places for each live block, few blocks outlive their place.
const RING_PLACES_PER_BLOCK: usize = 3;
/// Marks a place of the ring that holds no key.
const VACANT: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct LiveBlocks {
    slab: Slab<PackedBlock>,
    /// The keys of the recent blocks. Its length is 0 or a power of two.
    ring: Vec<u32>,
    /// The keys of all other blocks, hashed by the block's number.
    older: HashTable<u32>,
}

#[inline(always)]
fn hash(number: BlockNumber) -> u64 {
    FxBuildHasher.hash_one(number)
}

impl LiveBlocks {
    /// The block must not be live already.
    #[inline(always)]
    pub fn insert(&mut self, block: &LiveBlock) {
        let wanted_places = RING_PLACES_PER_BLOCK * (self.slab.len() + 1);
        if self.ring.len() < wanted_places.min(LARGEST_RING) {
            self.grow_ring();
        }
        let key = self.slab.insert(PackedBlock::BLANK);
        self.slab[key].set(block);
        let place = self.place(block.number);
        let displaced = std::mem::replace(&mut self.ring[place], key as u32);
        self.move_to_older(displaced);
    }

    /// Replaces the ring by an empty one of twice the length.
    #[cold]
    fn grow_ring(&mut self) {
        let larger = vec![VACANT; (2 * self.ring.len()).max(SMALLEST_RING)];
        for key in std::mem::replace(&mut self.ring, larger) {
            self.move_to_older(key);
        }
    }

    #[inline(always)]
    fn move_to_older(&mut self, key: u32) {
        if key == VACANT {
            return;
        }
        if self.older.len() == self.older.capacity() {
            self.rebuild_older();
        }
        let hash_of = |&key: &u32| hash(self.slab[key as usize].number());
        self.older.insert_unique(hash_of(&key), key, hash_of);
    }

    /// Replaces the hash table by a larger one. If the table grew by itself, it would read the slab in a random
    /// order, which is slow, and it would keep its old memory until it was done.
    #[cold]
    fn rebuild_older(&mut self) {
        let count = self.older.len();
        let mut is_older = vec![false; self.slab.capacity()];
        for key in std::mem::take(&mut self.older) {
            is_older[key as usize] = true;
        }
        self.older = HashTable::with_capacity(count + count / 2 + 1);
        let hash_of = |&key: &u32| hash(self.slab[key as usize].number());
        for (key, is_older) in (0..).zip(is_older) {
            if is_older {
                self.older.insert_unique(hash_of(&key), key, hash_of);
            }
        }
    }

    /// A number's index in the ring. It is out of range if the ring is empty.
    #[inline(always)]
    fn place(&self, number: BlockNumber) -> usize {
        number.0 as usize & self.ring.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn recent_key(&self, number: BlockNumber) -> Option<u32> {
        let key = *self.ring.get(self.place(number))?;
        // `VACANT` is no key of the slab, so this returns for a vacant place too.
        let block = self.slab.get(key as usize)?;
        if block.number() == number { Some(key) } else { None }
    }

    fn key(&self, number: BlockNumber) -> Option<usize> {
        let has_number = |&key: &u32| self.slab[key as usize].number() == number;
        let key = self.recent_key(number).or_else(|| self.older.find(hash(number), has_number).copied())?;
        Some(key as usize)
    }

    /// Brings what an insertion or removal of this number will read into the processor's cache. Such reads
    /// overlap when they are made in a row, with no writes in between.
    #[inline(always)]
    pub fn prefetch(&self, number: BlockNumber) {
        if let Some(&key) = self.ring.get(self.place(number)) {
            // A vacant place is taken for the last slot, which spares a branch that is hard to predict.
            let key = (key as usize).min(self.slab.capacity().saturating_sub(1));
            std::hint::black_box(self.slab.contains(key));
        }
    }

    pub fn get(&self, number: BlockNumber) -> Option<LiveBlock> {
        Some(self.slab[self.key(number)?].unpack())
    }

    /// Replaces the block of the same number.
    pub fn update(&mut self, block: &LiveBlock) {
        if let Some(key) = self.key(block.number) {
            self.slab[key].set(block);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, number: BlockNumber) -> Option<LiveBlock> {
        let key = match self.recent_key(number) {
            Some(key) => {
                let place = self.place(number);
                self.ring[place] = VACANT;
                key
            }
            None => {
                let has_number = |&key: &u32| self.slab[key as usize].number() == number;
                let entry = self.older.find_entry(hash(number), has_number).ok()?;
                entry.remove().0
            }
        };
        let block = self.slab[key as usize].unpack();
        self.slab.remove(key as usize);
        Some(block)
    }

    pub fn len(&self) -> usize {
        self.slab.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = LiveBlock> {
        self.slab.iter().map(|(_, block)| block.unpack())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_blocks_outlast_any_churn() {
        let block = |size| LiveBlock { number: BlockNumber(size), size, held: size, ..LiveBlock::default() };
        let mut live = LiveBlocks::default();
        let kept = (0..300_000).step_by(32);
        for number in 0..300_000 {
            live.insert(&block(number));
            if number % 32 != 0 {
                assert_eq!(live.remove(BlockNumber(number)), Some(block(number)));
                assert_eq!(live.get(BlockNumber(number)), None);
            }
        }
        assert!(live.iter().eq(kept.clone().map(block)));
        for number in kept {
            assert_eq!(live.remove(BlockNumber(number)), Some(block(number)));
        }
        assert_eq!(live.len(), 0);
    }
}
