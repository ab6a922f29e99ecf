//! The set of addresses at which a sampled block begins. It is exact, so one bit test tells whether a free
//! has to be recorded. Everything else about a block is for the recorder to remember.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize};

use crate::arch::granules::{GRANULE_COUNTS, GRANULE_SHIFT};
use crate::os::pages::Pages;
use crate::os::update;

/// Each leaf covers 1 GiB of the address space.
const LEAF_SHIFT: u32 = 30;
/// How many leaves there can be. They may cover any parts of a 64-bit address space.
const LEAVES: usize = 1 << 15;

/// A bit for every 8 bytes, which is as close as any allocator puts two blocks.
pub type MallocBitmap = Bitmap<{ 1 << (LEAF_SHIFT - 3 - 6) }>;
/// A bit for every byte, since a pool may pack its objects.
pub type PoolBitmap = Bitmap<{ 1 << (LEAF_SHIFT - 6) }>;

#[repr(C)]
pub struct Bitmap<const WORDS: usize> {
    /// How many bits are set in each [granule](crate::arch::granules). Nearly all counts are 0, so most frees need
    /// only one load from this array. The `free` hook reads it in assembly.
    per_granule: [AtomicU16; GRANULE_COUNTS as usize],
    /// A hash table with linear probing, from which nothing is ever removed.
    leaves: [Leaf<WORDS>; LEAVES],
}

struct Leaf<const WORDS: usize> {
    /// One more than the bits of an address above [`LEAF_SHIFT`], or 0 if the leaf is unused.
    key: AtomicUsize,
    bits: Pages<AtomicU64, WORDS>,
}

impl<const WORDS: usize> Bitmap<WORDS> {
    const BYTES_PER_BIT: usize = (1 << LEAF_SHIFT) / 64 / WORDS;

    pub const fn new() -> Self {
        Self {
            per_granule: [const { AtomicU16::new(0) }; _],
            leaves: [const { Leaf { key: AtomicUsize::new(0), bits: Pages::new() } }; _],
        }
    }

    /// Finds the leaf for an address. At an unused leaf, `if_empty` may try to store the address's key. It
    /// returns the key that the leaf has afterwards, or `None` to end the search.
    #[inline(always)]
    fn leaf(
        &self,
        address: usize,
        if_empty: impl Fn(&AtomicUsize, usize) -> Option<usize>,
    ) -> Option<&Pages<AtomicU64, WORDS>> {
        let key = (address >> LEAF_SHIFT) + 1;
        for probe in key..key + LEAVES {
            let leaf = &self.leaves[probe % LEAVES];
            let found = match leaf.key.load(Relaxed) {
                0 => if_empty(&leaf.key, key)?,
                found => found,
            };
            if found == key {
                return Some(&leaf.bits);
            }
        }
        None
    }

    #[inline(always)]
    fn granule_count(&self, address: usize) -> &AtomicU16 {
        &self.per_granule[(address >> GRANULE_SHIFT) % GRANULE_COUNTS as usize]
    }

    /// The word of a leaf that has an address's bit, and the mask of that bit.
    #[inline(always)]
    fn bit(leaf: &[AtomicU64], address: usize) -> Option<(&AtomicU64, u64)> {
        let bit = address / Self::BYTES_PER_BIT;
        Some((leaf.get(bit / 64 % WORDS)?, 1 << (bit % 64)))
    }

    /// Adds an address. Returns `None` if there is no memory for a leaf.
    #[inline(always)]
    pub fn insert(&self, address: usize) -> Option<()> {
        let occupy = |place: &AtomicUsize, key| match place.compare_exchange(0, key, Relaxed, Relaxed) {
            Ok(_) => Some(key),
            Err(winner) => Some(winner),
        };
        let leaf = self.leaf(address, occupy)?.get_or_map(0)?;
        let (word, mask) = Self::bit(leaf, address)?;
        // Only a block's owner changes its bit, and whoever frees it got its address from this thread.
        if word.load(Relaxed) & mask == 0 {
            update::toggle(word, mask);
            update::add(self.granule_count(address), 1);
        }
        Some(())
    }

    /// The word and the mask of an address's bit, if that is set.
    #[inline(always)]
    fn find(&self, address: usize) -> Option<(&AtomicU64, u64)> {
        let leaf = self.leaf(address, |_, _| None)?.get()?;
        let (word, mask) = Self::bit(leaf, address)?;
        if word.load(Relaxed) & mask != 0 { Some((word, mask)) } else { None }
    }

    #[inline(always)]
    pub fn contains(&self, address: usize) -> bool {
        self.granule_count(address).load(Relaxed) != 0 && self.find(address).is_some()
    }

    /// The lowest address of the set that lies in `range`.
    pub fn first_in(&self, range: Range<usize>) -> Option<usize> {
        let mut address = range.start;
        while address < range.end {
            if self.granule_count(address).load(Relaxed) == 0 {
                address = (address + 1).next_multiple_of(1 << GRANULE_SHIFT);
            } else if self.find(address).is_some() {
                return Some(address);
            } else {
                address += Self::BYTES_PER_BIT;
            }
        }
        None
    }

    /// With a `change` of 1, makes the `free` hook take its slow path for an address. A `change` of -1 undoes
    /// that.
    pub fn watch(&self, address: usize, change: i16) {
        update::add(self.granule_count(address), change);
    }

    /// Removes an address, and returns whether it was in the set.
    #[inline(always)]
    pub fn remove(&self, address: usize) -> bool {
        let Some((word, mask)) = self.find(address) else { return false };
        update::toggle(word, mask);
        update::add(self.granule_count(address), -1);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn addresses_are_told_apart_by_all_their_bits() {
        static BITMAP: MallocBitmap = Bitmap::new();
        let base = 0x7f12_3456_7000;
        let addresses =
            [0, 8, 1 << 12, 1 << 30, 1 << 32, 1 << 45, 1 << 47, 1 << 51, 0xf << 56].map(|it| base ^ it);
        for (count, &address) in addresses.iter().enumerate() {
            assert!(!BITMAP.remove(address));
            BITMAP.insert(address).unwrap();
            assert!(addresses.iter().enumerate().all(|(at, &it)| BITMAP.contains(it) == (at <= count)));
        }
        for (count, &address) in addresses.iter().enumerate() {
            assert!(BITMAP.remove(address));
            assert!(addresses.iter().enumerate().all(|(at, &it)| BITMAP.contains(it) == (at > count)));
        }
    }

    #[test]
    fn a_pool_may_pack_its_objects_and_name_one_twice() {
        static BITMAP: PoolBitmap = Bitmap::new();
        for address in [4097, 4098, 4097] {
            BITMAP.insert(address).unwrap();
        }
        assert!(!BITMAP.contains(4096) && BITMAP.remove(4097) && !BITMAP.remove(4097));
        assert!(BITMAP.remove(4098) && BITMAP.granule_count(4098).load(Relaxed) == 0);
    }

    #[test]
    fn threads_that_share_words_and_leaves_lose_no_bit() {
        static BITMAP: MallocBitmap = Bitmap::new();
        let own = |thread: usize| (0..20_000).map(move |at| ((at % 4) << 45) + (at / 4 * 4 + thread) * 8);
        thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || {
                    own(thread).for_each(|address| BITMAP.insert(address).unwrap());
                    assert!(own(thread).all(|address| BITMAP.contains(address) && BITMAP.remove(address)));
                });
            }
        });
        assert!(BITMAP.per_granule.iter().all(|count| count.load(Relaxed) == 0));
    }
}
