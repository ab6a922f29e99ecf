//! The agent's memory: zeroed pages straight from the kernel, which a forked child gives up.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use core::{ptr, slice};

use super::{mappings, sys};
use crate::arch::memory::{MAX_PAGE, MIN_PAGE};

/// # Safety
/// All-zero bytes must be a value of the type, and its alignment at most a page.
pub unsafe trait Zeroed: Sync {}

// SAFETY: zero is an integer.
unsafe impl Zeroed for AtomicU32 {}
// SAFETY: zero is an integer.
unsafe impl Zeroed for AtomicU64 {}

/// `BASE << scale` values that are mapped when they are first needed.
#[repr(transparent)]
pub struct Pages<T, const BASE: usize = 1>(AtomicPtr<T>);

impl<T: Zeroed, const BASE: usize> Pages<T, BASE> {
    /// The scale is kept in the pointer's low bits, which are free in a page's address.
    const SCALE_MASK: usize = 63;

    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    fn split(tagged: *mut T) -> (*mut T, usize) {
        (tagged.map_addr(|address| address & !Self::SCALE_MASK), BASE << (tagged.addr() & Self::SCALE_MASK))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&[T]> {
        let (start, length) = Self::split(self.0.load(SeqCst));
        // SAFETY: `map` stored this many zeroed values, which stay until `release` or `mappings::discard_inherited`.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, length) })
    }

    /// Maps the pages unless another thread has. With scale 0, the stored pointer is the plain address.
    #[cold]
    fn map(&self, scale: usize) -> Option<&[T]> {
        let bytes = size_of::<T>() * (BASE << scale);
        let start = mappings::map(bytes, None)?;
        // SAFETY: the pages are fresh. If another thread won, nothing leads to them.
        unsafe {
            // One set bit must not cost a huge page.
            if bytes >= 2 << 20 {
                sys::advise(start, bytes, libc::MADV_NOHUGEPAGE);
            }
            let tagged = start.cast::<T>().map_addr(|address| address | scale & Self::SCALE_MASK);
            if self.0.compare_exchange(ptr::null_mut(), tagged, SeqCst, Acquire).is_err() {
                mappings::unmap(start, bytes);
            }
        }
        self.get()
    }

    #[inline(always)]
    pub fn get_or_map(&self, scale: usize) -> Option<&[T]> {
        self.get().or_else(|| self.map(scale))
    }

    /// One value that lasts as long as the process. In a forked child it turns to zeros when that registers.
    pub fn leak() -> Option<&'static T> {
        let value = Self::new().map(0)?.as_ptr();
        // SAFETY: `release` can no longer be called. `mappings::discard_inherited` unmaps it too, but only two forks
        // later, and its caller promises that no hook from before the fork is still running.
        Some(unsafe { &*value })
    }

    /// # Safety
    /// No reference to the values may be in use, now or later.
    pub unsafe fn release(&self) {
        let (start, length) = Self::split(self.0.swap(ptr::null_mut(), SeqCst));
        if !start.is_null() {
            // SAFETY: the caller's promise.
            unsafe { mappings::unmap(start.cast(), size_of::<T>() * length) }
        }
    }
}

/// Padding that moves the fields after it away from the start of a page.
///
/// A processor's first cache has only a few places for all the lines that lie at one offset in their pages. Each
/// sample reads a dozen structures that begin on a page, and they would keep evicting one another.
pub struct Stagger<const BYTES: usize> {
    _padding: [u8; BYTES],
}

impl<const BYTES: usize> Stagger<BYTES> {
    pub const fn new() -> Self {
        Self { _padding: [0; BYTES] }
    }
}

/// A static on pages of its own, which start as anonymous memory. It must be all zeros, and alone in one of
/// the sections below.
#[repr(C, align(4096))]
pub struct PageAligned<T>(pub T, [u8; MAX_PAGE - MIN_PAGE]);

// The compiler must not know of this alignment, since before glibc 2.35 the loader keeps no more of it than
// the kernel's pages have.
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
        // SAFETY: the padding gives the value whole pages, and the caller promises the rest.
        unsafe { sys::advise(ptr::from_ref(self).cast(), size_of::<T>(), advice) }
    }

    /// Makes a forked child find the value zeroed, however it was forked.
    ///
    /// # Safety
    /// All-zero bytes must be a value of the type.
    pub unsafe fn wipe_on_fork(&'static self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.advise(libc::MADV_WIPEONFORK) }
    }
}

impl<const N: usize> PageAligned<[AtomicU64; N]> {
    /// Zeroes a static that started as zeros, without touching the pages that were never used.
    pub fn clear(&'static self) {
        // SAFETY: the pages hold only these atomics, whose readers expect any value.
        if !unsafe { self.advise(libc::MADV_DONTNEED) } {
            // The program has locked its memory.
            self.0.iter().for_each(|word| word.store(0, SeqCst));
        }
    }
}
