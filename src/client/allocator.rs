//! Makes a global allocator that is linked into the program visible.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::export::Export;

type Callback = unsafe extern "C" fn(*mut c_void) -> *mut u8;

// SAFETY: these are the types of the three functions in `agent/hooks/own_allocators.rs`.
#[used]
static BEGIN: Export<extern "C" fn(usize)> = unsafe { Export::new(c"memrec_wrap_begin") };
// SAFETY: as above.
#[used]
static ALLOC: Export<unsafe extern "C" fn(*mut u8, usize, Callback, *mut c_void) -> *mut u8> =
    unsafe { Export::new(c"memrec_wrap_alloc") };
// SAFETY: as above.
#[used]
static FREE: Export<extern "C" fn(*mut u8)> = unsafe { Export::new(c"memrec_wrap_free") };

/// A global allocator whose blocks memrec records as if they came from malloc.
///
/// An allocator that is linked into the program, such as jemalloc or mimalloc, is out of a preloaded
/// library's reach without it. Over the system allocator nothing counts twice, and when the program
/// is not being recorded it costs one predictable branch.
///
/// ```
/// # use std::alloc::System as Jemalloc;
/// #[global_allocator]
/// static ALLOCATOR: memrec::Recorded<Jemalloc> = memrec::Recorded(Jemalloc);
/// # assert_eq!(vec![1; 100].len(), 100);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Recorded<A>(pub A);

#[inline(always)]
fn observe<F: FnMut() -> *mut u8>(old: *mut u8, size: usize, mut allocate: F) -> *mut u8 {
    unsafe extern "C" fn call<F: FnMut() -> *mut u8>(allocate: *mut c_void) -> *mut u8 {
        // SAFETY: it is the closure below, which outlives the call.
        unsafe { (*allocate.cast::<F>())() }
    }
    #[cold]
    fn recorded<F: FnMut() -> *mut u8>(old: *mut u8, size: usize, mut allocate: F) -> *mut u8 {
        static BEGUN: AtomicBool = AtomicBool::new(false);
        let Some(hook) = ALLOC.get() else { return allocate() };
        if !BEGUN.load(Relaxed) {
            BEGUN.store(true, Relaxed);
            BEGIN.get().inspect(|begin| begin(call::<F> as *const () as usize));
        }
        // SAFETY: the hook calls the function once, with this context.
        unsafe { hook(old, size, call::<F>, (&raw mut allocate).cast()) }
    }
    if ALLOC.is_known_absent() { allocate() } else { recorded(old, size, allocate) }
}

// SAFETY: every call goes to the inner allocator unchanged, and its result comes back unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Recorded<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract.
        observe(ptr::null_mut(), layout.size(), move || unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract.
        observe(ptr::null_mut(), layout.size(), move || unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the same contract.
        observe(block, size, move || unsafe { self.0.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !FREE.is_known_absent() {
            FREE.get().inspect(|free| free(block));
        }
        // SAFETY: the same contract.
        unsafe { self.0.dealloc(block, layout) }
    }
}
