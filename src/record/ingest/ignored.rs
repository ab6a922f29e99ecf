//! The blocks that a program has told LeakSanitizer to ignore, for as long as they last.

use std::collections::BTreeSet;
use std::ops::Range;

#[derive(Clone, Default)]
pub struct IgnoredBlocks {
    /// The addresses that the program has named. Each may be anywhere in its block.
    addresses: BTreeSet<u64>,
    /// The ignored blocks that are inside `realloc`, by thread and address. A block stays ignored if the call
    /// fails.
    resizing: BTreeSet<(u32, u64)>,
}

impl IgnoredBlocks {
    pub fn add(&mut self, address: u64) {
        self.addresses.insert(address);
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.addresses.iter().copied()
    }

    /// Forgets the addresses in a range that has been freed or allocated anew.
    #[inline(always)]
    pub fn forget(&mut self, range: Range<u64>) {
        if !self.addresses.is_empty() {
            self.addresses.extract_if(range, |_| true).for_each(drop);
        }
    }

    pub fn begin_resize(&mut self, tid: u32, address: u64) {
        if self.addresses.remove(&address) {
            self.resizing.insert((tid, address));
        }
    }

    pub fn end_resize(&mut self, tid: u32, address: u64, released: bool) {
        if self.resizing.remove(&(tid, address)) && !released {
            self.add(address);
        }
    }
}
