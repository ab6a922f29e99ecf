//! Reads the first words of free blocks, which link them in lists.
//!
//! A list leads all over the heap, so each step may cost a system call. Once the lists have turned out to be long, the
//! first words of all small blocks are read in one pass instead.

use crate::address::Address;
use crate::census::Blocks;
use crate::image::{Image, ImageReader, PageCache};

/// A pass over the heap costs about as much as one step for every so many blocks.
const BLOCKS_PER_STEP: usize = 64;
/// Lists with fewer steps than this are never worth a pass.
const FEW_STEPS: usize = 256;

pub struct LinkReader<'a> {
    image: &'a Image,
    blocks: &'a Blocks,
    /// The pass reads the blocks below this usable size.
    small_bytes: u64,
    cache: PageCache<'a>,
    /// How many more small blocks are read singly before the pass is made.
    steps_left: usize,
    /// By block, its first word if it is small. This is `None` before the pass, and if that has failed.
    first_words: Option<Vec<u64>>,
}

impl<'a> LinkReader<'a> {
    pub fn new(image: &'a Image, blocks: &'a Blocks, small_bytes: u64) -> Self {
        let steps_left = FEW_STEPS + blocks.count() / BLOCKS_PER_STEP;
        Self { image, blocks, small_bytes, cache: PageCache::new(image), steps_left, first_words: None }
    }

    /// The word at `start`, where `block` begins if it is given.
    pub fn first_word(&mut self, start: Address, block: Option<usize>) -> Option<u64> {
        let Some(block) = block.filter(|&block| self.is_small(block)) else { return self.cache.word(start) };
        if self.steps_left > 0 {
            self.steps_left -= 1;
            if self.steps_left == 0 {
                self.first_words = self.read_all();
            }
        }
        match &self.first_words {
            Some(words) => Some(words[block]),
            None => self.cache.word(start),
        }
    }

    fn is_small(&self, block: usize) -> bool {
        self.blocks.usable_size(block) < self.small_bytes
    }

    fn read_all(&self) -> Option<Vec<u64>> {
        let mut words = Vec::new();
        words.try_reserve_exact(self.blocks.count()).ok()?;
        let mut reader = ImageReader::new(self.image);
        for block in 0..self.blocks.count() {
            let [first, _] =
                if self.is_small(block) { reader.pair(self.blocks.start(block)).ok()? } else { [0; 2] };
            words.push(first);
        }
        Some(words)
    }
}
