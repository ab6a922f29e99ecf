//! Atomic updates that leave out the costly `lock` prefix while a process has only one thread. Each is still
//! one instruction, so a signal handler cannot come between its read and its write.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU64};

macro_rules! update {
    ($alone:expr, $instruction:literal, $($operands:tt)*) => {
        // SAFETY: the memory operand is an atomic. The prefix is left out only if the caller has promised
        // that no other thread writes to it.
        unsafe {
            if $alone {
                asm!($instruction, $($operands)*, options(nostack));
            } else {
                asm!(concat!("lock ", $instruction), $($operands)*, options(nostack));
            }
        }
    };
}

/// Flips the bits of `mask` in a word.
///
/// # Safety
/// `alone` may be true only if no other thread writes to the word.
#[inline(always)]
pub unsafe fn toggle(word: &AtomicU64, mask: u64, alone: bool) {
    update!(alone, "xor [{}], {}", in(reg) word.as_ptr(), in(reg) mask);
}

/// Adds to a count, and wraps around on overflow.
///
/// # Safety
/// `alone` may be true only if no other thread writes to the count.
#[inline(always)]
pub unsafe fn add(count: &AtomicU16, change: i16, alone: bool) {
    update!(alone, "add [{}], {:x}", in(reg) count.as_ptr(), in(reg) change);
}

/// Replaces a word by `value`, if that is larger.
///
/// # Safety
/// `alone` may be true only if no other thread writes to the word.
#[inline(always)]
pub unsafe fn raise(word: &AtomicU64, value: u64, alone: bool) {
    let mut found = word.load(Relaxed);
    while found < value {
        let expected = found;
        update!(alone, "cmpxchg [{}], {}", in(reg) word.as_ptr(), in(reg) value, inout("rax") found);
        if found == expected {
            return;
        }
    }
}
