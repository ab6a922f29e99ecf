//! The first instructions of each kind of hook.

use super::Registers;

/// The place from which a hook was called. Only a hook's entry makes one, so `sp` points at a return
/// address in a live frame of this thread.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller {
    sp: usize,
    fp: usize,
}

impl Caller {
    #[inline(always)]
    pub fn return_address(self) -> usize {
        // SAFETY: see the type.
        unsafe { *core::ptr::with_exposed_provenance(self.sp) }
    }

    /// The address of a live word on the stack, below everything that belongs to the caller.
    #[inline(always)]
    pub fn stack_address(self) -> usize {
        self.sp
    }

    #[inline(always)]
    pub fn frame(self) -> Registers {
        Registers { return_address: self.return_address(), sp: self.sp + 8, fp: self.fp }
    }
}
