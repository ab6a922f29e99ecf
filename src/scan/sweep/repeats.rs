//! Keeps a table of millions of pointers to a few blocks from filling memrec's memory.

use crate::scan::pointers::{Aim, Edge};

/// The first this many pointers of a holder are all kept.
const ALWAYS_KEPT: usize = 4096;

// After those, one pointer of each of these kinds is kept for each block. A second pointer to a block's start is
// worth keeping because it may be meant as a pointer to the end of the block before.
const FIRST_TO_START: u8 = 1;
const SECOND_TO_START: u8 = 2;
const INSIDE: u8 = 4;
const ODD: u8 = 8;

/// Filters the pointers of one holder at a time. A holder is a block or a stretch of roots.
pub struct Repeats {
    block_count: usize,
    /// How many pointers the holder has had so far.
    seen: usize,
    /// For each block, the kinds of pointers to it that have been kept. This is empty until a holder needs it.
    admitted: Vec<u8>,
    /// The blocks whose entry in `admitted` is not 0.
    touched: Vec<u32>,
}

impl Repeats {
    pub fn new(block_count: usize) -> Self {
        Self { block_count, seen: 0, admitted: Vec::new(), touched: Vec::new() }
    }

    /// Begins the next holder.
    #[inline]
    pub fn begin(&mut self) {
        self.seen = 0;
        while let Some(block) = self.touched.pop() {
            self.admitted[block as usize] = 0;
        }
    }

    /// Whether the holder's next pointer is to be kept.
    #[inline]
    pub fn admits(&mut self, edge: Edge) -> bool {
        self.seen += 1;
        if self.seen <= ALWAYS_KEPT {
            return true;
        }
        if self.admitted.is_empty() {
            self.admitted = vec![0; self.block_count];
        }
        let admitted = &mut self.admitted[edge.to()];
        let flag = match edge.aim() {
            Aim::Start if *admitted & FIRST_TO_START == 0 => FIRST_TO_START,
            Aim::Start => SECOND_TO_START,
            Aim::Inside => INSIDE,
            Aim::Odd => ODD,
        };
        if *admitted == 0 {
            self.touched.push(edge.to() as u32);
        }
        let is_new = *admitted & flag == 0;
        *admitted |= flag;
        is_new
    }
}
