//! Reaches `memrec_thread`, the agent's block of initial-exec TLS, whose first word is the countdown.

use core::arch::asm;
use core::ops::Range;

/// The part of glibc's thread descriptor that every release has, as offsets from the thread pointer.
pub const DESCRIPTOR: Range<isize> = 0..2048;

/// The offset of `memrec_thread` from the thread pointer.
#[inline(always)]
pub fn block_offset() -> isize {
    let offset;
    // SAFETY: this reads a word of the global offset table, which the loader wrote before the agent first
    // ran.
    unsafe { asm!("mov {}, [rip + memrec_thread@GOTTPOFF]", out(reg) offset, options(pure, nomem, nostack)) };
    offset
}

#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points to.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(pure, readonly, nostack)) };
    pointer
}

/// Subtracts `size + 1` from the countdown, and returns whether the countdown ran out. If it did, its value
/// is meaningless until the sampler has seen the block. A signal handler may jump away before that happens,
/// so a negative countdown also counts as having run out.
#[inline(always)]
pub fn count_down(size: usize) -> bool {
    // SAFETY: this changes only the calling thread's countdown, which is a `Cell`.
    unsafe {
        asm!(
            "stc; sbb fs:[{0}], {1}; jc {2}; js {2}",
            in(reg) block_offset(), in(reg) size, label { return true },
            options(nostack),
        );
    }
    false
}
