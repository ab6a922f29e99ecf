//! How much of a block the program may use, which is often more than it asked for.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::mem;

use crate::loader::next::{self, Symbol};

/// The `malloc_usable_size` of the allocator that a block comes from, if that is known.
#[derive(Clone, Copy)]
pub struct UsableSize(usize);

impl UsableSize {
    pub const UNKNOWN: Self = Self(0);

    /// # Safety
    /// `address` must be 0, or that of a `malloc_usable_size` that knows every block that will be measured.
    pub unsafe fn at(address: usize) -> Self {
        Self(address)
    }

    /// The function that measures the blocks of the next definition of `symbol`.
    #[inline(always)]
    pub fn of(symbol: Symbol) -> Self {
        Self(next::usable_size_beside(symbol))
    }

    /// Whether the recorder has to be told the blocks' usable sizes. It finds those of glibc's blocks in
    /// their headers.
    #[inline(always)]
    pub fn must_be_reported(self) -> bool {
        self.0 != 0 && !next::is_libcs_usable_size(self.0)
    }

    /// Returns a block's usable size, if that can be known. The block must be live, and of this allocator.
    pub fn measure(self, block: *mut c_void) -> Option<usize> {
        if self.0 == 0 {
            return None;
        }
        // A block from a `__malloc_hook` need not be one that glibc can measure.
        if next::is_libcs_usable_size(self.0) && next::has_malloc_hook() {
            return None;
        }
        // SAFETY: every constructor takes 0, which is ruled out above, or the address of a
        // `malloc_usable_size`.
        let usable_size = unsafe { mem::transmute::<usize, extern "C" fn(*mut c_void) -> usize>(self.0) };
        Some(usable_size(block))
    }
}
