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
const RING_PLACES_PER_BLOCK: usize = 3;
const VACANT: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct LiveBlocks {
    slab: Slab<PackedBlock>,
    /// Its length is a power of two.
    ring: Vec<u32>,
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
        if self.ring.len() < LARGEST_RING.min(RING_PLACES_PER_BLOCK * (self.slab.len() + 1)) {
            self.grow_ring();
        }
        let key = self.slab.insert(PackedBlock::BLANK);
        self.slab[key].set(block);
        let place = self.place(block.number);
        let displaced = std::mem::replace(&mut self.ring[place], key as u32);
        self.move_to_older(displaced);
    }

    #[cold]
    fn grow_ring(&mut self) {
        let larger = vec![VACANT; (2 * self.ring.len()).max(16)];
        std::mem::replace(&mut self.ring, larger).into_iter().for_each(|key| self.move_to_older(key));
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

    /// Makes room in the table. Left to itself, it would read the slab in a random order and keep its old
    /// self meanwhile.
    #[cold]
    fn rebuild_older(&mut self) {
        let mut is_older = vec![false; self.slab.capacity()];
        let count = self.older.len();
        std::mem::take(&mut self.older).into_iter().for_each(|key| is_older[key as usize] = true);
        self.older = HashTable::with_capacity(count + count / 2 + 1);
        let hash_of = |&key: &u32| hash(self.slab[key as usize].number());
        for key in (0..).zip(is_older).filter_map(|(key, is_older)| is_older.then_some(key)) {
            self.older.insert_unique(hash_of(&key), key, hash_of);
        }
    }

    #[inline(always)]
    fn place(&self, number: BlockNumber) -> usize {
        number.0 as usize & self.ring.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn recent_key(&self, number: BlockNumber) -> Option<u32> {
        let key = *self.ring.get(self.place(number))?;
        (self.slab.get(key as usize)?.number() == number).then_some(key)
    }

    fn key(&self, number: BlockNumber) -> Option<usize> {
        let is_it = |&key: &u32| self.slab[key as usize].number() == number;
        let key = self.recent_key(number).or_else(|| self.older.find(hash(number), is_it).copied())?;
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
                let is_it = |&key: &u32| self.slab[key as usize].number() == number;
                self.older.find_entry(hash(number), is_it).ok()?.remove().0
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
        let (mut live, kept) = (LiveBlocks::default(), (0..300_000).step_by(32));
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
