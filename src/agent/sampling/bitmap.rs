//! Which addresses begin a sampled block. It has no collisions and nothing to age, so an unsampled
//! free is one bit test; what the block was is for the recorder to remember.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU64};

use crate::arch::memory::ADDRESS_BITS;
use crate::os::pages::Pages;
use crate::os::update;

/// Each leaf covers 1 GiB of the address space.
const LEAF_SHIFT: u32 = 30;
const LEAVES: usize = 1 << (ADDRESS_BITS - LEAF_SHIFT);

/// A page here is 4 KiB, whatever size the kernel's have.
pub const PAGE_SHIFT: u32 = 12;

/// A bit for every 8 bytes, which is as close as any allocator puts two blocks.
pub type MallocBitmap = Bitmap<{ 1 << (LEAF_SHIFT - 3 - 6) }>;
/// A bit for every byte, since a pool may pack its objects.
pub type PoolBitmap = Bitmap<{ 1 << (LEAF_SHIFT - 6) }>;

#[repr(C)]
pub struct Bitmap<const WORDS: usize> {
    /// The set bits in each page, by the low 32 bits of its address. Nearly all are 0, so most frees
    /// need only this, which is 32 times denser than the bits and one load away. The `free` hook reads
    /// it in assembly. To overflow, it would take 16 full pages, each 4 GiB from the last.
    per_page: [AtomicU16; 1 << (32 - PAGE_SHIFT)],
    leaves: [Pages<AtomicU64, WORDS>; LEAVES],
}

impl<const WORDS: usize> Bitmap<WORDS> {
    const BYTES_PER_BIT: usize = (1 << LEAF_SHIFT) / 64 / WORDS;

    pub const fn new() -> Self {
        Self { per_page: [const { AtomicU16::new(0) }; _], leaves: [const { Pages::new() }; _] }
    }

    #[inline(always)]
    fn leaf(&self, address: usize) -> &Pages<AtomicU64, WORDS> {
        &self.leaves[(address >> LEAF_SHIFT) % LEAVES]
    }

    #[inline(always)]
    fn in_page(&self, address: usize) -> &AtomicU16 {
        &self.per_page[(address as u32 >> PAGE_SHIFT) as usize]
    }

    #[inline(always)]
    fn bit(leaf: &[AtomicU64], address: usize) -> Option<(&AtomicU64, u64)> {
        let bit = address / Self::BYTES_PER_BIT;
        Some((leaf.get(bit / 64 % WORDS)?, 1 << (bit % 64)))
    }

    /// `None` if there is no memory for a leaf. A new leaf is shown to `mapped`.
    #[inline(always)]
    pub fn insert(&self, address: usize, mapped: impl FnOnce(&[AtomicU64])) -> Option<()> {
        let leaf = self.leaf(address);
        let leaf = leaf.get().or_else(|| leaf.map(0).inspect(|leaf| mapped(leaf)))?;
        let (word, mask) = Self::bit(leaf, address)?;
        // Only a block's owner changes its bit, and whoever frees it got its address from this thread.
        if word.load(Relaxed) & mask == 0 {
            update::toggle(word, mask);
            update::add(self.in_page(address), 1);
        }
        Some(())
    }

    #[inline(always)]
    fn find(&self, address: usize) -> Option<(&AtomicU64, u64)> {
        Self::bit(self.leaf(address).get()?, address).filter(|(word, mask)| word.load(Relaxed) & mask != 0)
    }

    #[inline(always)]
    pub fn contains(&self, address: usize) -> bool {
        self.in_page(address).load(Relaxed) != 0 && self.find(address).is_some()
    }

    /// Whether the address was there.
    #[inline(always)]
    pub fn remove(&self, address: usize) -> bool {
        let Some((word, mask)) = self.find(address) else { return false };
        update::toggle(word, mask);
        update::add(self.in_page(address), -1);
        true
    }
}
