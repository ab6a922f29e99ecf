//! Where a process's resident memory was at a scan.

use serde::{Deserialize, Serialize};

use super::{Count, StackId};

/// The fields from `blocks` to `other` are resident bytes, and add up to the process's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Residence {
    pub blocks: u64,
    /// Their headers, and what they were rounded up by.
    pub overhead: u64,
    /// The rest of the allocator's memory.
    pub free: u64,
    /// The allocator's memory, where its blocks are not all known.
    pub unsplit_heap: u64,
    pub stacks: u64,
    /// The anonymous memory that the program has mapped itself.
    pub mappings: u64,
    pub globals: u64,
    pub files: u64,
    pub memrec: u64,
    pub other: u64,
    /// The part of `free` that `malloc_trim` would give back.
    pub returnable: u64,
    pub threads: u32,
    /// The main arena is first. Only glibc's are known.
    pub arenas: Vec<ArenaUse>,
    /// The largest first.
    pub pins: Vec<Pin>,
}

impl Residence {
    fn parts(&self) -> [u64; 10] {
        let Self {
            blocks,
            overhead,
            free,
            unsplit_heap,
            stacks,
            mappings,
            globals,
            files,
            memrec,
            other,
            ..
        } = *self;
        [blocks, overhead, free, unsplit_heap, stacks, mappings, globals, files, memrec, other]
    }

    pub fn total(&self) -> u64 {
        self.parts().into_iter().fold(0, u64::saturating_add)
    }

    /// Adds another process's figures, but not its pins.
    pub fn add(&mut self, more: &Self) {
        let Self {
            blocks,
            overhead,
            free,
            unsplit_heap,
            stacks,
            mappings,
            globals,
            files,
            memrec,
            other,
            ..
        } = self;
        let parts = [blocks, overhead, free, unsplit_heap, stacks, mappings, globals, files, memrec, other];
        parts.into_iter().zip(more.parts()).for_each(|(sum, part)| *sum = sum.saturating_add(part));
        self.returnable = self.returnable.saturating_add(more.returnable);
        self.threads = self.threads.saturating_add(more.threads);
        self.arenas.extend(&more.arenas);
    }
}

/// Resident bytes of one arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArenaUse {
    pub resident: u64,
    pub free: u64,
}

/// Blocks that keep mostly empty pages from being given back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub stack: Option<StackId>,
    /// The blocks were not recorded, and the stack is that of samples which they resemble.
    pub is_inferred: bool,
    pub count: Count,
    /// Their share of the free bytes on those pages.
    pub pinned: u64,
}
