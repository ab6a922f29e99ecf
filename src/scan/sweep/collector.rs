//! Gathers the pointers of consecutive blocks.
//!
//! In a large heap, finding the block that a word points into misses the cache. So the words that may be pointers are
//! set aside as *candidates*, and are looked up in batches, in which the misses overlap.

use std::ops::Range;

use super::repeats::Repeats;
use super::tables::{FOLLOWING_WORDS, VtableFinder};
use crate::address::Address;
use crate::image::Word;
use crate::scan::heap::ScannedHeap;
use crate::scan::pointers::{Edge, Pointer, Pointers};

const BATCH_LENGTH: usize = 256;
/// The index of a heap with fewer blocks than this stays in the cache.
const MIN_BLOCKS_FOR_FETCHING: usize = 1 << 17;

/// A word in a block whose value lies within the heap's addresses.
struct Candidate {
    block: u32,
    offset: u32,
    value: Address,
    /// The next words, among which a table of functions may be. They are zeros past the end of the block.
    following: [Word; FOLLOWING_WORDS],
}

pub struct Collector<'c, 'a> {
    heap: &'a ScannedHeap,
    tables: &'c mut VtableFinder<'a>,
    repeats: &'c mut Repeats,
    /// The blocks that have yet to be begun in `kept`.
    remaining: Range<usize>,
    /// Once more pointers than this are kept, the scan is going to fail, and further ones are dropped.
    max_pointers: usize,
    candidates: Vec<Candidate>,
    kept: Pointers,
}

impl<'c, 'a> Collector<'c, 'a> {
    /// The pointers of `blocks` must then be added in order, either all as candidates or all as pointers.
    pub fn new(
        heap: &'a ScannedHeap,
        tables: &'c mut VtableFinder<'a>,
        repeats: &'c mut Repeats,
        blocks: Range<usize>,
        max_pointers: usize,
    ) -> Self {
        Self {
            heap,
            tables,
            repeats,
            remaining: blocks,
            max_pointers,
            candidates: Vec::new(),
            kept: Pointers::default(),
        }
    }

    /// Notes the table of functions among a block's first words, if there is one.
    #[inline]
    pub fn look_for_table(&mut self, block: usize, first_words: &[Word]) {
        if let Some(table) = self.tables.inside(first_words, self.heap) {
            self.kept.tables_inside.push((block as u32, table));
        }
    }

    #[inline]
    pub fn add_candidate(&mut self, block: usize, offset: u32, value: Address, following: &[Word]) {
        let following = std::array::from_fn(|index| following.get(index).copied().unwrap_or_default());
        self.candidates.push(Candidate { block: block as u32, offset, value, following });
        if self.candidates.len() == BATCH_LENGTH {
            self.look_up_candidates();
        }
    }

    #[inline]
    pub fn add_pointer(&mut self, block: usize, offset: u32, edge: Edge, following: &[Word]) {
        self.begin_blocks_before(block + 1);
        if self.kept.all.len() > self.max_pointers {
            return;
        }
        if self.heap.records.is_left_in_padding(block, offset, edge.to()) {
            return;
        }
        if !self.repeats.admits(edge) {
            if self.kept.abridged.last() != Some(&(block as u32)) {
                self.kept.abridged.push(block as u32);
            }
            return;
        }
        if let Some(table) = self.tables.beside(following) {
            self.kept.tables_beside.push((edge.to() as u32, table));
        }
        self.kept.all.push(Pointer { offset, edge });
    }

    pub fn finish(mut self) -> Pointers {
        self.look_up_candidates();
        self.begin_blocks_before(self.remaining.end);
        self.kept
    }

    #[inline(never)]
    fn look_up_candidates(&mut self) {
        let blocks = &self.heap.census.blocks;
        if blocks.count() >= MIN_BLOCKS_FOR_FETCHING {
            blocks.fetch_early(self.candidates.iter().map(|candidate| candidate.value));
        }
        let mut candidates = std::mem::take(&mut self.candidates);
        for candidate in candidates.drain(..) {
            if let Some(edge) = self.heap.edge_at(candidate.value) {
                self.add_pointer(candidate.block as usize, candidate.offset, edge, &candidate.following);
            }
        }
        self.candidates = candidates;
    }

    #[inline]
    fn begin_blocks_before(&mut self, end: usize) {
        while self.remaining.start < end {
            self.remaining.start += 1;
            self.kept.begin_block();
            self.repeats.begin();
        }
    }
}
