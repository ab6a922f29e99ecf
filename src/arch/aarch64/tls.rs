//! Reaches `memrec_thread`, the agent's block of initial-exec TLS, whose first word is the countdown.

use core::arch::asm;
use core::ops::Range;
use core::ptr;

/// Bytes of glibc's thread descriptor that every version has, from the thread pointer.
pub const DESCRIPTOR: Range<isize> = -1776..0;

/// Where the block is, from the thread pointer.
#[inline(always)]
pub fn block_offset() -> isize {
    let offset;
    // SAFETY: it reads a word that the loader wrote before any of this code ran.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:memrec_thread; ldr {0}, [{0}, :gottprel_lo12:memrec_thread]",
            out(reg) offset, options(pure, nomem, nostack),
        );
    }
    offset
}

#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: it only copies a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, readonly, nostack)) };
    pointer
}

/// Takes `size + 1` from the countdown unless it would run out, and returns whether it would.
///
/// If a signal's handler allocates between the read and the write, the thread goes on with the gap that it
/// had before. That gap was drawn as fairly as any, and an exact recording never gets to the write.
#[inline(always)]
pub fn count_down(size: usize) -> bool {
    let countdown =
        ptr::with_exposed_provenance_mut::<usize>(thread_pointer().wrapping_add_signed(block_offset()));
    // SAFETY: it changes only this thread's countdown, which is a `Cell`.
    unsafe {
        let left = countdown.read_volatile();
        if left > size {
            countdown.write_volatile(left - size - 1);
        }
        left <= size
    }
}
