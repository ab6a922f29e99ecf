//! Which addresses begin a sampled block. It has no collisions and nothing to age, so an unsampled
//! free is one bit test; what the block was is for the recorder to remember.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::pages::Pages;

/// Each leaf covers 1 GiB of the 47-bit address space.
pub const LEAF_SHIFT: u32 = 30;
pub const LEAVES: usize = 1 << (47 - LEAF_SHIFT);

/// A bit for every 8 bytes, which is as close as any allocator puts two blocks.
pub type MallocBitmap = Bitmap<{ 1 << (LEAF_SHIFT - 3 - 6) }>;
/// A bit for every byte, since a pool may pack its objects.
pub type PoolBitmap = Bitmap<{ 1 << (LEAF_SHIFT - 6) }>;

/// The `free` hook reads this layout in assembly.
#[repr(transparent)]
pub struct Bitmap<const WORDS: usize>([Pages<AtomicU64, WORDS>; LEAVES]);

impl<const WORDS: usize> Bitmap<WORDS> {
    const BYTES_PER_BIT: usize = (1 << LEAF_SHIFT) / 64 / WORDS;

    pub const fn new() -> Self {
        Self([const { Pages::new() }; LEAVES])
    }

    #[inline(always)]
    fn leaf(&self, address: usize) -> &Pages<AtomicU64, WORDS> {
        &self.0[(address >> LEAF_SHIFT) % LEAVES]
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
        // Relaxed is enough: whoever frees the block got its address from this thread.
        word.fetch_or(mask, Relaxed);
        Some(())
    }

    #[inline(always)]
    fn find(&self, address: usize) -> Option<(&AtomicU64, u64)> {
        Self::bit(self.leaf(address).get()?, address).filter(|(word, mask)| word.load(Relaxed) & mask != 0)
    }

    #[inline(always)]
    pub fn contains(&self, address: usize) -> bool {
        self.find(address).is_some()
    }

    /// Whether the address was there.
    #[inline(always)]
    pub fn remove(&self, address: usize) -> bool {
        self.find(address).map(|(word, mask)| word.fetch_and(!mask, Relaxed)).is_some()
    }
}
