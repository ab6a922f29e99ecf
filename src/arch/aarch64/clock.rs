//! The processor's own clock, which is cheaper to read than the kernel's.

#![allow(unsafe_code)]

/// Reads the virtual counter. The counter may tick only a few million times a second, so the result is scaled
/// to a rate between 2 and 4 GHz. That leaves room for each of a thread's events to have a stamp of its own.
#[inline(always)]
pub fn counter() -> u64 {
    let ticks: u64;
    let frequency: u64;
    // SAFETY: Linux lets every program read both registers.
    unsafe {
        core::arch::asm!(
            "mrs {}, cntvct_el0; mrs {}, cntfrq_el0",
            out(reg) ticks, out(reg) frequency, options(nomem, nostack, preserves_flags),
        );
    }
    ticks << (frequency as u32).leading_zeros()
}
