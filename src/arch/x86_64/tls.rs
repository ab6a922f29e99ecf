//! Reaches `memrec_thread`, the agent's block of initial-exec TLS, whose first word is the countdown.

use core::arch::asm;
use core::ops::Range;

/// Bytes of glibc's thread descriptor that every version has, from the thread pointer.
pub const DESCRIPTOR: Range<isize> = 0..2048;

/// Where the block is, from the thread pointer.
#[inline(always)]
pub fn block_offset() -> isize {
    let offset;
    // SAFETY: it reads a word that the loader wrote before any of this code ran.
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

/// Takes `size + 1` from the countdown, and returns whether that ran out. If so, the countdown is
/// garbage until the sampler has seen the block. In case a signal's handler jumps away before that, a
/// countdown that has gone negative has run out too.
#[inline(always)]
pub fn count_down(size: usize) -> bool {
    // SAFETY: it changes only this thread's countdown, which is a `Cell`.
    unsafe {
        asm!(
            "stc; sbb fs:[{0}], {1}; jc {2}; js {2}",
            in(reg) block_offset(), in(reg) size, label { return true },
            options(nostack),
        );
    }
    false
}
