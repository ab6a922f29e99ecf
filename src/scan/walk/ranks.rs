//! The rank of each block, and a way to know early which blocks the walk will reach next.
//!
//! In a large heap, each step along a linked list misses the cache, and the next step cannot begin before that
//! miss is over. The walk avoids this with *jump pointers*: each block knows the block that is [`JUMP_LENGTH`]
//! steps further along its list. The walk gathers the jumps of the blocks that it reaches, and loads their
//! targets in batches, so that the misses overlap. A wrong jump costs a little time, and changes no result.

use std::hint::black_box;

use super::link_table::NONE;
use crate::scan::graph::Graph;

/// This bit is set in the entry of a block that has no rank yet. Blocks are numbered in 31 bits.
const UNREACHED: u32 = 1 << 31;
/// The tables of a heap with fewer blocks than this stay in the cache, so it gets no jumps and no early loads.
const MIN_BLOCKS_FOR_FETCHING: usize = 1 << 18;
/// This is a power of two.
const JUMP_LENGTH: usize = 16;
/// A batch is a little shorter than a jump, so that it is loaded before the walk needs the first of its blocks.
const BATCH_LENGTH: usize = JUMP_LENGTH - 2;
/// The pointer to the next block of a list is looked for among this many of a block's first pointers.
const POINTERS_TRIED: usize = 4;

#[derive(Default)]
pub struct Ranks {
    /// By block, its rank. To save memory, the entry of an unreached block holds its jump, or [`NONE`].
    entries: Vec<u32>,
    /// The targets of jumps that have yet to be loaded.
    upcoming: Vec<usize>,
}

impl Ranks {
    pub fn new(graph: &Graph) -> Self {
        let count = graph.blocks().count();
        if count < MIN_BLOCKS_FOR_FETCHING {
            return Self { entries: vec![NONE; count], upcoming: Vec::new() };
        }
        let mut entries = jumps((0..count).map(|block| next_in_list(graph, block)).collect());
        for entry in &mut entries {
            *entry |= UNREACHED;
        }
        Self { entries, upcoming: Vec::new() }
    }

    /// Returns a block's rank, if the walk has reached the block.
    #[inline]
    pub fn get(&self, block: usize) -> Option<usize> {
        let entry = self.entries[block];
        if entry & UNREACHED == 0 { Some(entry as usize) } else { None }
    }

    /// Returns a block's rank, or [`NONE`] if the block is [`NONE`] or the walk has not reached it.
    #[inline]
    pub fn or_none(&self, block: u32) -> u32 {
        let entry = self.entries.get(block as usize).copied().unwrap_or(NONE);
        if entry & UNREACHED == 0 { entry } else { NONE }
    }

    /// Returns the rank of a block that is known to have been reached.
    #[inline]
    pub fn of_reached(&self, block: usize) -> usize {
        self.entries[block] as usize
    }

    /// Gives a block its rank. Now and then this also loads the blocks that will probably be reached soon.
    #[inline]
    pub fn assign(&mut self, block: usize, rank: usize, graph: &Graph) {
        let jump = std::mem::replace(&mut self.entries[block], rank as u32);
        if jump == NONE {
            return;
        }
        self.upcoming.push((jump & !UNREACHED) as usize);
        if self.upcoming.len() == BATCH_LENGTH {
            self.fetch_early(&self.upcoming, graph);
            self.upcoming.clear();
        }
    }

    /// Brings what the walk needs of some blocks into the cache. The loads in the second loop depend on those in the
    /// first, and within each loop they are independent.
    #[inline]
    pub fn fetch_early(&self, blocks: &[usize], graph: &Graph) {
        if self.entries.len() < MIN_BLOCKS_FOR_FETCHING {
            return;
        }
        for &block in blocks {
            black_box(self.entries[block]);
            black_box(graph.blocks().usable_size(block));
            black_box(graph.pointers.places_of(block));
        }
        for &block in blocks {
            black_box(graph.pointers.of(block).first().map(|pointer| pointer.edge));
        }
    }
}

/// Guesses the next block of a block's list. Of several pointers, it takes the first to a block of the same size.
#[inline]
fn next_in_list(graph: &Graph, block: usize) -> u32 {
    let pointers = graph.pointers.of(block);
    if let [only] = pointers {
        return only.edge.to() as u32;
    }
    let size = graph.blocks().usable_size(block);
    for pointer in pointers.iter().take(POINTERS_TRIED) {
        if graph.blocks().usable_size(pointer.edge.to()) == size {
            return pointer.edge.to() as u32;
        }
    }
    NONE
}

/// Takes each block's next block, and returns the one that is [`JUMP_LENGTH`] steps on, or [`NONE`] if its list ends
/// sooner. Each round doubles the distance.
fn jumps(next_blocks: Vec<u32>) -> Vec<u32> {
    let mut jumps = next_blocks;
    let mut doubled = Vec::new();
    for _ in 0..JUMP_LENGTH.ilog2() {
        doubled.clear();
        doubled.extend(jumps.iter().map(|&middle| jumps.get(middle as usize).copied().unwrap_or(NONE)));
        std::mem::swap(&mut jumps, &mut doubled);
    }
    jumps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_goes_its_whole_length_or_nowhere() {
        let length = JUMP_LENGTH as u32;
        let list = (1..length + 2).chain([NONE]).collect();
        let jumps = jumps(list);
        assert_eq!(jumps[..2], [length, length + 1]);
        assert_eq!(jumps[2..], [NONE; JUMP_LENGTH]);
    }
}
