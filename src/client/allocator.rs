//! Lets memrec see the blocks of a global allocator that is linked into the program.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::export::Export;

/// Makes the real allocation. Its argument is the context that was given to the agent along with it.
type Callback = unsafe extern "C" fn(*mut c_void) -> *mut u8;

// SAFETY: `memrec_wrap_begin` has this type in `agent/hooks/own_allocators.rs`.
#[used]
static BEGIN: Export<extern "C" fn(usize)> = unsafe { Export::new(c"memrec_wrap_begin") };
// SAFETY: `memrec_wrap_alloc` has this type in `agent/hooks/own_allocators.rs`.
#[used]
static ALLOC: Export<unsafe extern "C" fn(*mut u8, usize, Callback, *mut c_void) -> *mut u8> =
    unsafe { Export::new(c"memrec_wrap_alloc") };
// SAFETY: `memrec_wrap_free` has this type in `agent/hooks/own_allocators.rs`.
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

/// Runs `allocate`, through the agent if the program is being recorded. `old` is the block that a
/// reallocation replaces, or null.
#[inline(always)]
fn observe<F: FnMut() -> *mut u8>(old: *mut u8, size: usize, mut allocate: F) -> *mut u8 {
    if ALLOC.is_known_absent() { allocate() } else { allocate_through_agent(old, size, allocate) }
}

#[cold]
fn allocate_through_agent<F: FnMut() -> *mut u8>(old: *mut u8, size: usize, mut allocate: F) -> *mut u8 {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    let Some(hook) = ALLOC.get() else { return allocate() };
    if !HAS_BEGUN.load(Relaxed) {
        HAS_BEGUN.store(true, Relaxed);
        // Any address in this module's code tells the agent which module has wrapped its allocator.
        if let Some(begin) = BEGIN.get() {
            begin(call_closure::<F> as *const () as usize);
        }
    }
    // SAFETY: the hook calls `call_closure::<F>` once, before it returns, with this pointer to an `F`.
    unsafe { hook(old, size, call_closure::<F>, (&raw mut allocate).cast()) }
}

/// # Safety
/// `closure` must point to a live `F` that nothing else uses during the call.
unsafe extern "C" fn call_closure<F: FnMut() -> *mut u8>(closure: *mut c_void) -> *mut u8 {
    // SAFETY: the caller guarantees that `closure` points to a live `F` that nothing else is using.
    unsafe { (*closure.cast::<F>())() }
}

// SAFETY: every call goes to the inner allocator unchanged, and its result comes back unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Recorded<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc`, and its argument is passed on.
        observe(ptr::null_mut(), layout.size(), move || unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc_zeroed`, and its argument is passed on.
        observe(ptr::null_mut(), layout.size(), move || unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::realloc`, and the inner allocator made `block`.
        observe(block, size, move || unsafe { self.0.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !FREE.is_known_absent()
            && let Some(record_free) = FREE.get()
        {
            record_free(block);
        }
        // SAFETY: the caller upholds the contract of `GlobalAlloc::dealloc`, and the inner allocator made `block`.
        unsafe { self.0.dealloc(block, layout) }
    }
}
