//! Atomic updates that drop the `lock` prefix while the process has one thread, as glibc's malloc does.
//! Each is still one instruction, so a signal handler cannot come between its read and its write.

#![allow(unsafe_code)]

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU16, AtomicU64};

static NEVER: AtomicBool = AtomicBool::new(false);
static SINGLE_THREADED: AtomicPtr<AtomicBool> = AtomicPtr::new((&raw const NEVER).cast_mut());

/// # Safety
/// `flag` must be the address of the `__libc_single_threaded` that libc keeps current, from 2.32 on.
pub unsafe fn follow(flag: usize) {
    SINGLE_THREADED.store(core::ptr::with_exposed_provenance_mut(flag), Relaxed);
}

/// Only this thread can make it false, by starting another.
#[inline(always)]
pub fn is_alone() -> bool {
    // SAFETY: it points at `NEVER` or at libc's flag, and both last as long as the process.
    unsafe { &*SINGLE_THREADED.load(Relaxed) }.load(Relaxed)
}

macro_rules! update {
    ($instruction:literal, $($operands:tt)*) => {
        // SAFETY: the operand is an atomic, and is updated without the prefix only when no other thread
        // can write it.
        unsafe {
            if is_alone() {
                asm!($instruction, $($operands)*, options(nostack));
            } else {
                asm!(concat!("lock ", $instruction), $($operands)*, options(nostack));
            }
        }
    };
}

#[inline(always)]
pub fn fetch_add(word: &AtomicU64, mut value: u64) -> u64 {
    update!("xadd [{}], {}", in(reg) word.as_ptr(), inout(reg) value);
    value
}

#[inline(always)]
pub fn toggle(word: &AtomicU64, mask: u64) {
    update!("xor [{}], {}", in(reg) word.as_ptr(), in(reg) mask);
}

#[inline(always)]
pub fn add(count: &AtomicU16, change: i16) {
    update!("add [{}], {:x}", in(reg) count.as_ptr(), in(reg) change);
}

/// Asks for a cache line that is about to be written, and that another core may hold.
#[inline(always)]
pub fn prefetch_for_writing<T>(place: &T) {
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe { asm!("prefetchw [{}]", in(reg) place, options(nostack, preserves_flags, readonly)) };
}
