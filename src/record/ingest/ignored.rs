//! The blocks that a program has told LeakSanitizer to ignore, for as long as they last.

use std::collections::BTreeSet;
use std::ops::Range;

/// Each is known by an address anywhere in it.
#[derive(Clone, Default)]
pub struct IgnoredBlocks {
    addresses: BTreeSet<u64>,
    /// The threads that are resizing one, which stays ignored if that fails.
    resizing: BTreeSet<(u32, u64)>,
}

impl IgnoredBlocks {
    pub fn add(&mut self, address: u64) {
        self.addresses.insert(address);
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.addresses.iter().copied()
    }

    /// The memory has been freed, or handed out anew.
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
