//! The state that belongs to one process. A forked child finds it zeroed, even if no atfork handler runs.

#![allow(unsafe_code)]

use crate::os::pages::{PageAligned, Stagger};
use crate::sampling::bitmap::{MallocBitmap, PoolBitmap};
use crate::stacks::scratch::ScratchPool;
use crate::transport::session::Registration;

#[repr(C)]
pub struct Process {
    /// The addresses of the sampled blocks. This field comes first, because the `free` hook's assembly finds
    /// it at the address of `PROCESS`.
    pub sampled: MallocBitmap,
    pub sampled_in_pools: PoolBitmap,
    _stagger: Stagger<2560>,
    pub registration: Registration,
    pub scratch: ScratchPool,
}

#[unsafe(link_section = ".bss.memrec_process")]
pub static PROCESS: PageAligned<Process> = PageAligned::new(Process {
    sampled: MallocBitmap::new(),
    sampled_in_pools: PoolBitmap::new(),
    _stagger: Stagger::new(),
    registration: Registration::new(),
    scratch: ScratchPool::new(),
});

/// Asks the kernel to zero [`PROCESS`] in each forked child, and returns whether the kernel can.
pub fn wipe_in_children() -> bool {
    // SAFETY: `Process` is made of atomics and padding, all of which start as zero.
    unsafe { PROCESS.wipe_on_fork() }
}
