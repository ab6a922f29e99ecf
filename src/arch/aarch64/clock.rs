//! The processor's own clock, which is cheaper to read than the kernel's.

#![allow(unsafe_code)]

/// Reads the virtual counter. It may tick only a few million times a second, so it is scaled to between 2
/// and 4 GHz, at which each of a thread's events can have a stamp of its own.
#[inline(always)]
pub fn counter() -> u64 {
    let (ticks, frequency): (u64, u64);
    // SAFETY: Linux lets every program read both registers.
    unsafe {
        core::arch::asm!(
            "mrs {}, cntvct_el0; mrs {}, cntfrq_el0",
            out(reg) ticks, out(reg) frequency, options(nomem, nostack, preserves_flags),
        );
    }
    ticks << (frequency as u32).leading_zeros()
}
