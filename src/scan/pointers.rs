//! The words that point into blocks, which is all that a sweep keeps of the memory.

use std::ops::Range;
use std::{iter, mem};

use crate::address::Address;
use crate::format::VtableFound;

/// This bit is set in an edge's depth if its aim is [`Aim::Odd`].
const ODD: u32 = 1 << 31;

/// A vtable, or another table of functions that tells a block's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionTable {
    pub address: Address,
    /// Where the pointer to the table was found.
    pub found: VtableFound,
}

/// How a word points at its block, which tells how likely it is to be meant as a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Start,
    /// The word points into the block, or just past its end.
    Inside,
    /// The word is tagged, not aligned, or in a vector's spare capacity.
    Odd,
}

/// Where a pointer leads.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    to: u32,
    depth_and_odd: u32,
}

impl Edge {
    #[inline]
    pub fn new(to: usize, depth: u64) -> Self {
        Self { to: to as u32, depth_and_odd: depth.min(u64::from(ODD - 1)) as u32 }
    }

    pub fn made_odd(self) -> Self {
        Self { depth_and_odd: self.depth_and_odd | ODD, ..self }
    }

    #[inline]
    pub fn to(self) -> usize {
        self.to as usize
    }

    /// How many bytes into its block the pointer leads.
    #[inline]
    pub fn depth(self) -> u32 {
        self.depth_and_odd & !ODD
    }

    #[inline]
    pub fn aim(self) -> Aim {
        match self.depth_and_odd {
            0 => Aim::Start,
            ODD.. => Aim::Odd,
            _ => Aim::Inside,
        }
    }
}

/// A pointer in a block.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    pub offset: u32,
    pub edge: Edge,
}

/// A pointer outside the heap.
#[derive(Clone, Copy, Debug)]
pub struct RootWord {
    pub address: Address,
    pub edge: Edge,
    /// The table of functions that follows the pointer, if one does.
    pub table: Option<FunctionTable>,
}

/// The pointers in some consecutive blocks.
#[derive(Default)]
pub struct Pointers {
    /// The first this many blocks have no pointers, and no entry in `starts`. That saves all of `starts` in a second
    /// pass, which mostly finds nothing.
    empty_blocks: usize,
    /// For each later block, the place in `all` where its pointers begin.
    starts: Vec<u32>,
    /// The pointers, in order of block and then of offset.
    pub all: Vec<Pointer>,
    /// Each entry is a block, and a table that follows a pointer to that block.
    pub tables_beside: Vec<(u32, FunctionTable)>,
    /// Each entry is a block, and the table among its first words. They are in order of block.
    pub tables_inside: Vec<(u32, FunctionTable)>,
    /// The blocks that have so many pointers that the repeated ones were left out, in order.
    pub abridged: Vec<u32>,
}

impl Pointers {
    /// Begins the next block. The pointers that are added from now on belong to it.
    #[inline]
    pub fn begin_block(&mut self) {
        if self.all.is_empty() {
            self.empty_blocks += self.starts.len();
            self.starts.clear();
        }
        self.starts.push(self.all.len() as u32);
    }

    /// The pointers in a block, in order of offset.
    #[inline]
    pub fn of(&self, block: usize) -> &[Pointer] {
        &self.all[self.places_of(block)]
    }

    /// The places in `all` of a block's pointers.
    #[inline]
    pub fn places_of(&self, block: usize) -> Range<usize> {
        let Some(index) = block.checked_sub(self.empty_blocks) else { return 0..0 };
        let end = self.starts.get(index + 1).map_or(self.all.len(), |&end| end as usize);
        self.starts[index] as usize..end
    }

    /// Adds the pointers of the blocks that follow.
    pub fn append(&mut self, next: Self) {
        let before = self.all.len() as u32;
        if self.all.is_empty() {
            self.empty_blocks += self.starts.len() + next.empty_blocks;
            self.starts.clear();
        } else {
            self.starts.extend(iter::repeat_n(before, next.empty_blocks));
        }
        self.starts.extend(next.starts.into_iter().map(|start| before + start));
        if self.all.is_empty() {
            self.all = next.all;
        } else {
            self.all.extend(next.all);
        }
        self.tables_beside.extend(next.tables_beside);
        self.tables_inside.extend(next.tables_inside);
        self.abridged.extend(next.abridged);
    }

    /// Adds more pointers of the same blocks. Each block's pointers stay in order of offset.
    pub fn merge(&mut self, more: &Self) {
        let empty_blocks = mem::take(&mut self.empty_blocks);
        self.starts.splice(..0, iter::repeat_n(0, empty_blocks));
        let mut old_end = self.all.len();
        self.all.extend(&more.all);
        // The blocks are moved from the last to the first, so that nothing is overwritten before it has been moved.
        for block in (0..self.starts.len()).rev() {
            let old = self.starts[block] as usize..old_end;
            let added = more.of(block);
            let start = old.start + more.places_of(block).start;
            let middle = start + old.len();
            let end = middle + added.len();
            self.all.copy_within(old.clone(), start);
            if !added.is_empty() {
                self.all[middle..end].copy_from_slice(added);
                self.all[start..end].sort_by_key(|pointer| pointer.offset);
            }
            self.starts[block] = start as u32;
            old_end = old.start;
        }
    }
}
