//! Atomic updates. aarch64 has no cheaper form that is safe against a signal handler, so `alone` makes no
//! difference here. The functions are unsafe only to match those of x86-64.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU64};

/// Flips the bits of `mask` in a word.
///
/// # Safety
/// `alone` may be true only if no other thread writes to the word.
#[inline(always)]
pub unsafe fn toggle(word: &AtomicU64, mask: u64, _alone: bool) {
    word.fetch_xor(mask, Relaxed);
}

/// Adds to a count, and wraps around on overflow.
///
/// # Safety
/// `alone` may be true only if no other thread writes to the count.
#[inline(always)]
pub unsafe fn add(count: &AtomicU16, change: i16, _alone: bool) {
    count.fetch_add(change.cast_unsigned(), Relaxed);
}

/// Replaces a word by `value`, if that is larger.
///
/// # Safety
/// `alone` may be true only if no other thread writes to the word.
#[inline(always)]
pub unsafe fn raise(word: &AtomicU64, value: u64, _alone: bool) {
    word.fetch_max(value, Relaxed);
}
