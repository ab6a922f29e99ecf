//! Atomic updates that are cheaper while the process has one thread, as those of glibc's malloc are.
//! A signal handler never comes between an update's read and its write.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU16, AtomicU64};

use crate::arch::atomics;

static NEVER: AtomicBool = AtomicBool::new(false);
/// Points at libc's flag that says that the process has only ever had one thread. Without that, it points at
/// `NEVER`.
static SINGLE_THREADED: AtomicPtr<AtomicBool> = AtomicPtr::new((&raw const NEVER).cast_mut());

/// # Safety
/// `flag` must be the address of the `__libc_single_threaded` that libc keeps current, from 2.32 on.
pub unsafe fn follow(flag: usize) {
    SINGLE_THREADED.store(core::ptr::with_exposed_provenance_mut(flag), Relaxed);
}

/// Whether the process is known to have one thread. If so, only that thread can change the answer, by
/// starting another.
#[inline(always)]
pub fn is_alone() -> bool {
    // SAFETY: the pointer leads to `NEVER` or to libc's flag, and both last as long as the process.
    unsafe { &*SINGLE_THREADED.load(Relaxed) }.load(Relaxed)
}

#[inline(always)]
pub fn toggle(word: &AtomicU64, mask: u64) {
    // SAFETY: `is_alone` is true only if no other thread exists to share the word.
    unsafe { atomics::toggle(word, mask, is_alone()) }
}

#[inline(always)]
pub fn add(count: &AtomicU16, change: i16) {
    // SAFETY: `is_alone` is true only if no other thread exists to share the count.
    unsafe { atomics::add(count, change, is_alone()) }
}

#[inline(always)]
pub fn raise(word: &AtomicU64, value: u64) {
    // SAFETY: `is_alone` is true only if no other thread exists to share the word.
    unsafe { atomics::raise(word, value, is_alone()) }
}
