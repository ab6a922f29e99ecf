//! Reaches `memrec_thread`, the agent's block of initial-exec TLS, whose first word is the countdown.

use core::arch::asm;
use core::ops::Range;
use core::ptr;

/// The part of glibc's thread descriptor that every release has, as offsets from the thread pointer.
pub const DESCRIPTOR: Range<isize> = -1776..0;

/// The offset of `memrec_thread` from the thread pointer.
#[inline(always)]
pub fn block_offset() -> isize {
    let offset;
    // SAFETY: this reads a word of the global offset table, which the loader wrote before the agent first
    // ran.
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
    // SAFETY: this only reads the thread pointer's register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, readonly, nostack)) };
    pointer
}

/// Returns whether the countdown would run out on this size. If it would not, `size + 1` is subtracted from
/// it.
///
/// If a signal handler allocates between the read and the write, the thread goes on with the countdown that
/// it had before. That countdown was drawn as fairly as any other, and an exact recording never gets to the
/// write.
#[inline(always)]
pub fn count_down(size: usize) -> bool {
    let countdown =
        ptr::with_exposed_provenance_mut::<usize>(thread_pointer().wrapping_add_signed(block_offset()));
    // SAFETY: the pointer is to the calling thread's countdown, which is a `Cell` and lives as long as the
    // thread.
    unsafe {
        let left = countdown.read_volatile();
        if left > size {
            countdown.write_volatile(left - size - 1);
        }
        left <= size
    }
}
