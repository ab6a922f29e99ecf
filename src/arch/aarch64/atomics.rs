//! Atomic updates. No cheaper form is safe against a signal's handler here, so `alone` makes no difference,
//! and these are unsafe only because other architectures' are.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU16, AtomicU64};

#[inline(always)]
pub unsafe fn toggle(word: &AtomicU64, mask: u64, _alone: bool) {
    word.fetch_xor(mask, Relaxed);
}

#[inline(always)]
pub unsafe fn add(count: &AtomicU16, change: i16, _alone: bool) {
    count.fetch_add(change.cast_unsigned(), Relaxed);
}
