//! A process's live blocks, by number.
//!
//! Numbers are handed out in order and most blocks die young, so the recent ones are found through a ring
//! indexed by number, without hashing. A block that is still live when its place comes round again moves
//! to a map.

use rustc_hash::FxHashMap;

use super::ledger::Block;
use crate::format::BlockNumber;

/// A larger ring would no longer stay in the processor's cache.
const LARGEST_RING: usize = 1 << 16;
const RING_PLACES_PER_BLOCK: usize = 3;
const VACANT: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct LiveBlocks {
    slab: Vec<Option<Block>>,
    free_slots: Vec<u32>,
    /// Slots. Its length is a power of two.
    ring: Vec<u32>,
    older: FxHashMap<BlockNumber, u32>,
}

impl LiveBlocks {
    /// The block must not be live already.
    #[inline(always)]
    pub fn insert(&mut self, block: Block) {
        let slot = self.free_slots.pop().unwrap_or_else(|| self.grow());
        let place = self.place(block.number);
        self.slab[slot as usize] = Some(block);
        let displaced = std::mem::replace(&mut self.ring[place], slot);
        self.age(displaced);
    }

    /// Adds a slot.
    fn grow(&mut self) -> u32 {
        self.slab.push(None);
        if self.ring.len() < LARGEST_RING.min(RING_PLACES_PER_BLOCK * self.slab.len()) {
            let larger = vec![VACANT; (2 * self.ring.len()).max(16)];
            std::mem::replace(&mut self.ring, larger).into_iter().for_each(|slot| self.age(slot));
        }
        self.slab.len() as u32 - 1
    }

    #[inline(always)]
    fn age(&mut self, slot: u32) {
        if let Some(Some(block)) = self.slab.get(slot as usize) {
            self.older.insert(block.number, slot);
        }
    }

    #[inline(always)]
    fn place(&self, number: BlockNumber) -> usize {
        number.0 as usize & self.ring.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn recent_slot(&self, number: BlockNumber) -> Option<u32> {
        let slot = *self.ring.get(self.place(number))?;
        (self.slab.get(slot as usize)?.as_ref()?.number == number).then_some(slot)
    }

    fn slot(&self, number: BlockNumber) -> Option<usize> {
        self.recent_slot(number).or_else(|| self.older.get(&number).copied()).map(|slot| slot as usize)
    }

    pub fn get(&self, number: BlockNumber) -> Option<&Block> {
        self.slab[self.slot(number)?].as_ref()
    }

    pub fn get_mut(&mut self, number: BlockNumber) -> Option<&mut Block> {
        let slot = self.slot(number)?;
        self.slab[slot].as_mut()
    }

    /// Shows a block to `last_look`, in place, and then forgets it.
    #[inline(always)]
    pub fn remove(&mut self, number: BlockNumber, last_look: impl FnOnce(&Block)) -> Option<()> {
        let slot = match self.recent_slot(number) {
            Some(slot) => {
                let place = self.place(number);
                self.ring[place] = VACANT;
                slot
            }
            None => self.older.remove(&number)?,
        };
        last_look(self.slab[slot as usize].as_ref()?);
        self.slab[slot as usize] = None;
        self.free_slots.push(slot);
        Some(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Block> {
        self.slab.iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_blocks_outlast_any_churn() {
        let (time, heap, bucket) = Default::default();
        let block = |size| Block {
            number: BlockNumber(size),
            size,
            held: 0,
            interval: 0,
            time,
            order: 0,
            bucket,
            heap,
            carried: false,
        };
        let (mut live, kept) = (LiveBlocks::default(), (0..300_000).step_by(32));
        for number in 0..300_000 {
            live.insert(block(number));
            if number % 32 != 0 {
                assert!(live.remove(BlockNumber(number), |block| assert_eq!(block.size, number)).is_some());
                assert!(live.get(BlockNumber(number)).is_none());
            }
        }
        assert!(live.iter().map(|block| block.size).eq(kept.clone()));
        assert!(live.slab.len() <= kept.clone().count() + 1);
        for number in kept {
            assert!(live.remove(BlockNumber(number), |block| assert_eq!(block.size, number)).is_some());
        }
        assert_eq!(live.iter().count(), 0);
    }
}
