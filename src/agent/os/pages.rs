//! The agent's memory: zeroed pages straight from the kernel, which a forked child gives up.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use core::{ptr, slice};

use super::{mappings, sys};
use crate::arch::memory::{MAX_PAGE, MIN_PAGE};

/// A type whose values can live in fresh pages.
///
/// # Safety
/// All-zero bytes must be a value of the type, and its alignment at most a page.
pub unsafe trait Zeroed: Sync {}

// SAFETY: zero is an integer.
unsafe impl Zeroed for AtomicU32 {}
// SAFETY: zero is an integer.
unsafe impl Zeroed for AtomicU64 {}

/// An array of `BASE << scale` values that is mapped when it is first needed. Its first user chooses the scale.
#[repr(transparent)]
pub struct Pages<T, const BASE: usize = 1>(AtomicPtr<T>);

impl<T: Zeroed, const BASE: usize> Pages<T, BASE> {
    /// The scale is kept in the pointer's low bits, which are free in a page's address.
    const SCALE_MASK: usize = 63;

    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Splits a stored pointer into the array's start and its length.
    fn split(tagged: *mut T) -> (*mut T, usize) {
        let start = tagged.map_addr(|address| address & !Self::SCALE_MASK);
        let scale = tagged.addr() & Self::SCALE_MASK;
        (start, BASE << scale)
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&[T]> {
        let (start, length) = Self::split(self.0.load(SeqCst));
        if start.is_null() {
            return None;
        }
        // SAFETY: `map` stored this many zeroed values. They stay mapped until `release` or
        // `mappings::discard_inherited`, whose callers promise that no reference is in use.
        Some(unsafe { slice::from_raw_parts(start, length) })
    }

    /// Maps the pages, unless another thread does so first.
    #[cold]
    fn map(&self, scale: usize) -> Option<&[T]> {
        const HUGE_PAGE_BYTES: usize = 2 << 20;
        let bytes = size_of::<T>() * (BASE << scale);
        let start = mappings::map(bytes, None)?;
        // Setting one bit in a large bitmap must not cost a huge page.
        if bytes >= HUGE_PAGE_BYTES {
            // SAFETY: the pages are the agent's own, and this advice changes no contents.
            unsafe { sys::advise(start, bytes, libc::MADV_NOHUGEPAGE) };
        }
        let tagged = start.cast::<T>().map_addr(|address| address | scale & Self::SCALE_MASK);
        if self.0.compare_exchange(ptr::null_mut(), tagged, SeqCst, Acquire).is_err() {
            // SAFETY: another thread's pages were stored first, so nothing leads to these.
            unsafe { mappings::unmap(start, bytes) };
        }
        self.get()
    }

    #[inline(always)]
    pub fn get_or_map(&self, scale: usize) -> Option<&[T]> {
        self.get().or_else(|| self.map(scale))
    }

    /// Maps one value for a session. In a forked child it turns to zeros when the child registers.
    pub fn leak() -> Option<&'static T> {
        let value = Self::new().map(0)?.as_ptr();
        // SAFETY: the `Pages` is gone, so `release` cannot be called. The value is unmapped only by
        // `Session::unmap_earlier`, or two forks later by `mappings::discard_inherited`. The callers of both
        // promise that no thread can still use it.
        Some(unsafe { &*value })
    }

    /// # Safety
    /// No reference to the values may be in use, now or later.
    pub unsafe fn release(&self) {
        let (start, length) = Self::split(self.0.swap(ptr::null_mut(), SeqCst));
        if !start.is_null() {
            // SAFETY: `map` mapped this range, and the caller promises that no reference to it is in use.
            unsafe { mappings::unmap(start.cast(), size_of::<T>() * length) }
        }
    }
}

/// Padding that moves the fields after it away from the start of a page.
///
/// A processor's first cache has only a few places for all the lines that lie at one offset in their pages.
/// Each sample reads a dozen structures that begin on a page, and they would keep evicting one another.
pub struct Stagger<const BYTES: usize> {
    _padding: [u8; BYTES],
}

impl<const BYTES: usize> Stagger<BYTES> {
    pub const fn new() -> Self {
        Self { _padding: [0; BYTES] }
    }
}

/// A static that has whole pages to itself, which start as anonymous memory. Its value must be all zeros, and
/// it must be alone in one of the sections that are declared below.
#[repr(C, align(4096))]
pub struct PageAligned<T>(pub T, [u8; MAX_PAGE - MIN_PAGE]);

// This aligns each section for the largest page size. The compiler must not know of that alignment, since
// before glibc 2.35 the loader aligns a library only to the kernel's actual page size.
core::arch::global_asm!(
    ".irp name, process, near_rules, far_rules",
    r#".pushsection .bss.memrec_\name, "aw", %nobits; .balign {}; .popsection"#,
    ".endr",
    const MAX_PAGE,
);

impl<T> PageAligned<T> {
    pub const fn new(value: T) -> Self {
        Self(value, [0; _])
    }

    /// # Safety
    /// The value's users must be ready for what the advice does to it.
    unsafe fn advise(&'static self, advice: c_int) -> bool {
        // SAFETY: the padding gives the value whole pages, and the caller promises that its users are ready
        // for the advice.
        unsafe { sys::advise(ptr::from_ref(self).cast(), size_of::<T>(), advice) }
    }

    /// Makes a forked child find the value zeroed, however it was forked.
    ///
    /// # Safety
    /// All-zero bytes must be a value of the type.
    pub unsafe fn wipe_on_fork(&'static self) -> bool {
        // SAFETY: the caller promises that the zeros that a child finds are a valid value.
        unsafe { self.advise(libc::MADV_WIPEONFORK) }
    }
}

impl<const N: usize> PageAligned<[AtomicU64; N]> {
    /// Zeroes a static that started as zeros, without touching the pages that were never used.
    pub fn clear(&'static self) {
        // SAFETY: the pages hold only these atomics, whose readers expect any value.
        if !unsafe { self.advise(libc::MADV_DONTNEED) } {
            // The advice fails if the program has locked its memory.
            for word in &self.0 {
                word.store(0, SeqCst);
            }
        }
    }
}
