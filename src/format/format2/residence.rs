//! Resident memory as format 2 stored it.

use serde::Deserialize;

use crate::format::{self, Allocator, AllocatorUse, ArenaUse, Pin};

#[derive(Deserialize)]
pub struct Residence {
    blocks: u64,
    overhead: u64,
    free: u64,
    unsplit_heap: u64,
    stacks: u64,
    mappings: u64,
    globals: u64,
    files: u64,
    memrec: u64,
    other: u64,
    returnable: u64,
    threads: u32,
    arenas: Vec<ArenaUse>,
    pins: Vec<Pin>,
}

impl From<Residence> for format::Residence {
    fn from(old: Residence) -> Self {
        // Format 2 listed arenas only for glibc, and did not name any other allocator.
        let is_glibc = !old.arenas.is_empty();
        let returnable = old.returnable.min(old.free);
        let allocator = AllocatorUse {
            allocator: is_glibc.then_some(Allocator::Glibc),
            blocks: old.blocks,
            rounding: old.overhead,
            stranded: if is_glibc { old.free - returnable } else { old.free },
            returnable: is_glibc.then_some(returnable),
            unsplit: old.unsplit_heap,
            arenas: old.arenas,
            ..AllocatorUse::default()
        };
        Self {
            allocators: vec![allocator],
            stacks: old.stacks,
            mappings: old.mappings,
            globals: old.globals,
            files: old.files,
            memrec: old.memrec,
            other: old.other,
            threads: old.threads,
            pins: old.pins,
            ..Self::default()
        }
    }
}
