//! jemalloc's own entry points, whose blocks may be passed to `free` and the other way round.
//!
//! Some libraries test whether these functions exist, and then rely on them. A library that is loaded at
//! start-up binds them before the agent can hide them, so the hooks must work over any allocator.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::{mem, ptr};

use super::table::Symbol;
use crate::arch::Caller;
use crate::arch::tls::count_down;
use crate::loader::next;
use crate::sampling::capacity::UsableSize;
use crate::sampling::observe::{self, BlockPointer, BlockRequest, Resize};

/// The bits of the flags that hold the binary logarithm of the alignment.
const ALIGNMENT_MASK: c_int = 0x3f;
/// The flag that asks for a zeroed block.
const ZERO: c_int = 0x40;

/// jemalloc's function of this name, if the process has one.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn jemalloc<F: Copy>(symbol: Symbol) -> Option<F> {
    let address = next::address(symbol);
    if address == 0 {
        return None;
    }
    // SAFETY: the caller promises that `F` is the type of the function at this address.
    Some(unsafe { mem::transmute_copy(&address) })
}

/// The function that the program's own calls reach, which is the executable's if it has one.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn program_function<F: Copy>(symbol: Symbol) -> F {
    let address = next::in_executable(symbol).or(symbol.hook()).unwrap_or_else(|| next::address(symbol));
    // SAFETY: the caller promises that `F` is the type of the function at this address.
    unsafe { mem::transmute_copy(&address) }
}

/// # Safety
/// The block must be live, and not be used again.
unsafe fn free(block: BlockPointer) {
    // SAFETY: this is the type of `free`, and the caller gives the block up.
    unsafe { program_function::<unsafe extern "C" fn(BlockPointer)>(Symbol::Free)(block) }
}

/// # Safety
/// The block must be live.
unsafe fn usable_size(block: BlockPointer) -> usize {
    // SAFETY: this is the type of `malloc_usable_size`, and the caller promises that the block is live.
    unsafe { program_function::<unsafe extern "C" fn(BlockPointer) -> usize>(Symbol::UsableSize)(block) }
}

pub extern "C" fn mallocx(size: usize, flags: c_int, caller: Caller) -> BlockPointer {
    type Mallocx = extern "C" fn(usize, c_int) -> BlockPointer;
    // SAFETY: `Mallocx` is the type of jemalloc's `mallocx`.
    match unsafe { jemalloc::<Mallocx>(Symbol::Mallocx) } {
        Some(next) if count_down(size) => {
            let request = BlockRequest::empty(size, UsableSize::of(Symbol::Mallocx));
            observe::allocate(request, caller, || next(size, flags))
        }
        Some(next) => next(size, flags),
        None => mallocx_without_jemalloc(size, flags),
    }
}

fn mallocx_without_jemalloc(size: usize, flags: c_int) -> BlockPointer {
    type PosixMemalign = extern "C" fn(&mut BlockPointer, usize, usize) -> c_int;
    // SAFETY: `PosixMemalign` is the type of `posix_memalign`.
    let posix_memalign = unsafe { program_function::<PosixMemalign>(Symbol::PosixMemalign) };
    let alignment = (1 << (flags & ALIGNMENT_MASK)).max(size_of::<usize>());
    let mut block = ptr::null_mut();
    let error = posix_memalign(&mut block, alignment, size);
    if error == 0 && flags & ZERO != 0 {
        // SAFETY: the block is new, and all of its usable size may be written.
        unsafe { block.write_bytes(0, usable_size(block)) };
    }
    block
}

pub unsafe extern "C" fn rallocx(
    old: BlockPointer,
    size: usize,
    flags: c_int,
    caller: Caller,
) -> BlockPointer {
    type Rallocx = unsafe extern "C" fn(BlockPointer, usize, c_int) -> BlockPointer;
    // SAFETY: `Rallocx` is the type of jemalloc's `rallocx`. The old block is live and the caller's to give
    // up, and no more is copied than both blocks hold.
    unsafe {
        if let Some(next) = jemalloc::<Rallocx>(Symbol::Rallocx) {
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
    type Xallocx = unsafe extern "C" fn(BlockPointer, usize, usize, c_int) -> usize;
    // SAFETY: `Xallocx` is the type of jemalloc's `xallocx`, and the caller's block is live.
    unsafe {
        let Some(next) = jemalloc::<Xallocx>(Symbol::Xallocx) else {
            return usable_size(old);
        };
        observe::resize_in_place(old, size, UsableSize::of(Symbol::Xallocx), caller, || {
            next(old, size, extra, flags)
        })
    }
}

pub unsafe extern "C" fn dallocx(block: BlockPointer, flags: c_int) {
    observe::release(block);
    // SAFETY: this is the type of jemalloc's `dallocx`, and the caller gives the block up.
    unsafe {
        match jemalloc::<unsafe extern "C" fn(BlockPointer, c_int)>(Symbol::Dallocx) {
            Some(next) => next(block, flags),
            None => free(block),
        }
    }
}

pub unsafe extern "C" fn sdallocx(block: BlockPointer, size: usize, flags: c_int) {
    observe::release(block);
    // SAFETY: this is the type of jemalloc's `sdallocx`, and the caller gives the block up.
    unsafe {
        match jemalloc::<unsafe extern "C" fn(BlockPointer, usize, c_int)>(Symbol::Sdallocx) {
            Some(next) => next(block, size, flags),
            None => free(block),
        }
    }
}
