//! jemalloc's own entry points, whose blocks may be passed to `free` and the other way round.
//!
//! Some libraries test whether these exist and then rely on them. Those of start-up are bound before the
//! agent can hide them, so they work over any allocator.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::{mem, ptr};

use super::malloc;
use crate::agent::capture::Caller;
use crate::agent::next::{self, Symbol};
use crate::agent::observe::{self, Block, Resize};
use crate::agent::thread;

const ALIGNMENT_MASK: c_int = 0x3f;
const ZERO: c_int = 0x40;

/// # Safety
/// `F` must be the function's type.
unsafe fn jemalloc<F: Copy>(symbol: Symbol) -> Option<F> {
    let address = next::address(symbol);
    // SAFETY: the caller's promise.
    (address != 0).then(|| unsafe { mem::transmute_copy(&address) })
}

/// The function that the program's own calls reach, which is `hook` unless the executable has one.
unsafe fn programs<F: Copy>(symbol: Symbol, hook: usize) -> F {
    // SAFETY: the caller gives its type.
    unsafe { mem::transmute_copy(&next::in_executable(symbol).unwrap_or(hook)) }
}

unsafe fn free(block: Block) {
    // SAFETY: it is free, and the block is the caller's to give up.
    unsafe {
        programs::<unsafe extern "C" fn(Block)>(Symbol::Free, malloc::free as *const () as usize)(block)
    }
}

unsafe fn usable_size(block: Block) -> usize {
    // SAFETY: it is malloc_usable_size, and the block is live.
    unsafe {
        programs::<unsafe extern "C" fn(Block) -> usize>(
            Symbol::UsableSize,
            next::address(Symbol::UsableSize),
        )(block)
    }
}

hook_with_caller!(mallocx, 2, mallocx_from);
extern "C" fn mallocx_from(size: usize, flags: c_int, caller: Caller) -> Block {
    // SAFETY: that is its type.
    match unsafe { jemalloc::<extern "C" fn(usize, c_int) -> Block>(Symbol::Mallocx) } {
        Some(next) if thread::overruns(size) => observe::allocate(size, caller, || next(size, flags)),
        Some(next) => next(size, flags),
        None => {
            let mut block = ptr::null_mut();
            // SAFETY: it is posix_memalign.
            let allocate: extern "C" fn(&mut Block, usize, usize) -> c_int =
                unsafe { programs(Symbol::PosixMemalign, malloc::posix_memalign as *const () as usize) };
            let failed = allocate(&mut block, (1 << (flags & ALIGNMENT_MASK)).max(8), size) != 0;
            if !failed && flags & ZERO != 0 {
                // SAFETY: the block is fresh, and has that size.
                unsafe { block.write_bytes(0, usable_size(block)) };
            }
            block
        }
    }
}

hook_with_caller!(rallocx, 3, rallocx_from);
unsafe extern "C" fn rallocx_from(old: Block, size: usize, flags: c_int, caller: Caller) -> Block {
    // SAFETY: that is its type, the old block is the caller's, and no more is copied than both hold.
    unsafe {
        if let Some(next) = jemalloc::<unsafe extern "C" fn(Block, usize, c_int) -> Block>(Symbol::Rallocx) {
            let resize = Resize { old, size, overran: thread::overruns(size), null_frees: false };
            return observe::resize(resize, caller, || next(old, size, flags));
        }
        let block = mallocx_from(size, flags, caller);
        if !block.is_null() {
            block.copy_from_nonoverlapping(old, size.min(usable_size(old)));
            free(old);
        }
        block
    }
}

hook_with_caller!(xallocx, 4, xallocx_from);
unsafe extern "C" fn xallocx_from(
    old: Block,
    size: usize,
    extra: usize,
    flags: c_int,
    caller: Caller,
) -> usize {
    // SAFETY: that is its type, and the block is the caller's.
    unsafe {
        let Some(next) =
            jemalloc::<unsafe extern "C" fn(Block, usize, usize, c_int) -> usize>(Symbol::Xallocx)
        else {
            return usable_size(old);
        };
        let mut reached = 0;
        observe::resize(
            Resize { old, size, overran: thread::overruns(size), null_frees: false },
            caller,
            || {
                reached = next(old, size, extra, flags);
                if reached >= size { old } else { ptr::null_mut() }
            },
        );
        reached
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn dallocx(block: Block, flags: c_int) {
    observe::release(block);
    // SAFETY: that is its type, and the block is the caller's to give up.
    unsafe {
        jemalloc::<unsafe extern "C" fn(Block, c_int)>(Symbol::Dallocx)
            .map_or_else(|| free(block), |next| next(block, flags))
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn sdallocx(block: Block, size: usize, flags: c_int) {
    observe::release(block);
    // SAFETY: that is its type, and the block is the caller's to give up.
    unsafe {
        let next = jemalloc::<unsafe extern "C" fn(Block, usize, c_int)>(Symbol::Sdallocx);
        next.map_or_else(|| free(block), |next| next(block, size, flags));
    }
}
