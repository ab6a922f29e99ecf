//! jemalloc's own entry points, whose blocks may be passed to `free` and the other way round.
//!
//! Some libraries test whether these exist and then rely on them. Those of start-up are bound before the
//! agent can hide them, so they work over any allocator.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::{mem, ptr};

use super::table::Symbol;
use crate::arch::Caller;
use crate::arch::tls::count_down;
use crate::loader::next;
use crate::sampling::capacity::UsableSize;
use crate::sampling::observe::{self, BlockPointer, BlockRequest, Resize};

const ALIGNMENT_MASK: c_int = 0x3f;
const ZERO: c_int = 0x40;

/// # Safety
/// `F` must be the function's type.
unsafe fn jemalloc<F: Copy>(symbol: Symbol) -> Option<F> {
    let address = next::address(symbol);
    // SAFETY: the caller's promise.
    (address != 0).then(|| unsafe { mem::transmute_copy(&address) })
}

/// The function that the program's own calls reach, which is the executable's if it has one.
unsafe fn programs<F: Copy>(symbol: Symbol) -> F {
    let address = next::in_executable(symbol).or(symbol.hook()).unwrap_or_else(|| next::address(symbol));
    // SAFETY: the caller gives its type.
    unsafe { mem::transmute_copy(&address) }
}

unsafe fn free(block: BlockPointer) {
    // SAFETY: it is free, and the block is the caller's to give up.
    unsafe { programs::<unsafe extern "C" fn(BlockPointer)>(Symbol::Free)(block) }
}

unsafe fn usable_size(block: BlockPointer) -> usize {
    // SAFETY: it is malloc_usable_size, and the block is live.
    unsafe { programs::<unsafe extern "C" fn(BlockPointer) -> usize>(Symbol::UsableSize)(block) }
}

pub extern "C" fn mallocx(size: usize, flags: c_int, caller: Caller) -> BlockPointer {
    // SAFETY: that is its type.
    match unsafe { jemalloc::<extern "C" fn(usize, c_int) -> BlockPointer>(Symbol::Mallocx) } {
        Some(next) if count_down(size) => {
            observe::allocate(BlockRequest::empty(size, UsableSize::of(Symbol::Mallocx)), caller, || {
                next(size, flags)
            })
        }
        Some(next) => next(size, flags),
        None => {
            let mut block = ptr::null_mut();
            // SAFETY: it is posix_memalign.
            let allocate: extern "C" fn(&mut BlockPointer, usize, usize) -> c_int =
                unsafe { programs(Symbol::PosixMemalign) };
            let failed = allocate(&mut block, (1 << (flags & ALIGNMENT_MASK)).max(8), size) != 0;
            if !failed && flags & ZERO != 0 {
                // SAFETY: the block is fresh, and has that size.
                unsafe { block.write_bytes(0, usable_size(block)) };
            }
            block
        }
    }
}

pub unsafe extern "C" fn rallocx(
    old: BlockPointer,
    size: usize,
    flags: c_int,
    caller: Caller,
) -> BlockPointer {
    // SAFETY: that is its type, the old block is the caller's, and no more is copied than both hold.
    unsafe {
        if let Some(next) =
            jemalloc::<unsafe extern "C" fn(BlockPointer, usize, c_int) -> BlockPointer>(Symbol::Rallocx)
        {
            let usable_size = UsableSize::of(Symbol::Rallocx);
            let resize = Resize { old, size, usable_size, overran: count_down(size), null_frees: false };
            return observe::resize(resize, caller, || next(old, size, flags));
        }
        let block = mallocx(size, flags, caller);
        if !block.is_null() {
            block.copy_from_nonoverlapping(old, size.min(usable_size(old)));
            free(old);
        }
        block
    }
}

pub unsafe extern "C" fn xallocx(
    old: BlockPointer,
    size: usize,
    extra: usize,
    flags: c_int,
    caller: Caller,
) -> usize {
    // SAFETY: that is its type, and the block is the caller's.
    unsafe {
        let Some(next) =
            jemalloc::<unsafe extern "C" fn(BlockPointer, usize, usize, c_int) -> usize>(Symbol::Xallocx)
        else {
            return usable_size(old);
        };
        observe::resize_in_place(old, size, UsableSize::of(Symbol::Xallocx), caller, || {
            next(old, size, extra, flags)
        })
    }
}

pub unsafe extern "C" fn dallocx(block: BlockPointer, flags: c_int) {
    observe::release(block);
    // SAFETY: that is its type, and the block is the caller's to give up.
    unsafe {
        jemalloc::<unsafe extern "C" fn(BlockPointer, c_int)>(Symbol::Dallocx)
            .map_or_else(|| free(block), |next| next(block, flags))
    }
}

pub unsafe extern "C" fn sdallocx(block: BlockPointer, size: usize, flags: c_int) {
    observe::release(block);
    // SAFETY: that is its type, and the block is the caller's to give up.
    unsafe {
        let next = jemalloc::<unsafe extern "C" fn(BlockPointer, usize, c_int)>(Symbol::Sdallocx);
        next.map_or_else(|| free(block), |next| next(block, size, flags));
    }
}
