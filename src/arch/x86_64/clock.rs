//! The processor's own clock, which is cheaper to read than the kernel's.

#![allow(unsafe_code)]

/// Reads the time-stamp counter.
#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: every x86-64 processor has `rdtsc`, and it touches no memory.
    unsafe { core::arch::x86_64::_rdtsc() }
}
