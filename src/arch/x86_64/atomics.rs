//! Atomic updates that can do without the `lock` prefix. Each is still one instruction, so a signal
//! handler cannot come between its read and its write.
//!
//! The callers of all these promise that `alone` is true only if no other thread writes the value.

use core::arch::asm;
use core::sync::atomic::{AtomicU16, AtomicU64};

macro_rules! update {
    ($alone:expr, $instruction:literal, $($operands:tt)*) => {
        // SAFETY: the operand is an atomic, and is updated without the prefix only when no other thread
        // can write it.
        unsafe {
            if $alone {
                asm!($instruction, $($operands)*, options(nostack));
            } else {
                asm!(concat!("lock ", $instruction), $($operands)*, options(nostack));
            }
        }
    };
}

#[inline(always)]
pub unsafe fn toggle(word: &AtomicU64, mask: u64, alone: bool) {
    update!(alone, "xor [{}], {}", in(reg) word.as_ptr(), in(reg) mask);
}

#[inline(always)]
pub unsafe fn add(count: &AtomicU16, change: i16, alone: bool) {
    update!(alone, "add [{}], {:x}", in(reg) count.as_ptr(), in(reg) change);
}
