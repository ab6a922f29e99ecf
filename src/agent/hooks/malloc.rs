//! The C allocator. Every hook here has the contract of the C function of the same name, which its caller
//! upholds.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use super::table::Symbol;
use super::{Arguments, Decision};
use crate::arch::Caller;
use crate::arch::tls::count_down;
use crate::loader::next;
use crate::per_process::PROCESS;
use crate::sampling::capacity::UsableSize;
use crate::sampling::observe::{self, BlockPointer, BlockRequest, Resize};
use crate::thread::Thread;

type Free = unsafe extern "C" fn(BlockPointer);

/// The slow path of `malloc`. A thread's countdown starts at 0, so its first call comes here, and the next
/// malloc has been found before the fast path needs it.
pub extern "C" fn malloc_overrun(size: usize, caller: Caller) -> BlockPointer {
    // SAFETY: this is the type of `malloc`.
    let next = unsafe { next::function::<extern "C" fn(usize) -> BlockPointer>(Symbol::Malloc) };
    observe::allocate(BlockRequest::empty(size, UsableSize::of(Symbol::Malloc)), caller, || next(size))
}

/// Where the fast path of `free` jumps to. That may run before any malloc has resolved the symbols, so this
/// starts as a function that does so.
pub static NEXT_FREE: AtomicPtr<()> = AtomicPtr::new(first_free as *mut ());

unsafe extern "C" fn first_free(block: BlockPointer) {
    NEXT_FREE.store(next::address(Symbol::Free) as *mut (), Relaxed);
    // SAFETY: `Free` is the type of `free`, and the caller gives the block up.
    unsafe { next::function::<Free>(Symbol::Free)(block) }
}

/// The slow path of `free`, for a block in a granule that has a sample.
pub unsafe extern "C" fn free_near_sample(block: BlockPointer) {
    // SAFETY: `Free` is the type of `free`, and the caller gives the block up. A granule has a sample only once
    // a malloc has resolved the symbols.
    unsafe {
        if PROCESS.0.sampled.contains(block.addr()) {
            free_sampled(block)
        } else {
            next::found::<Free>(Symbol::Free)(block)
        }
    }
}

#[inline(never)]
pub unsafe extern "C" fn free_sampled(block: BlockPointer) {
    // The thread counts as inside for the whole call. Otherwise a scan could stop it while it has the
    // allocator's lock, for which threads inside hooks are waiting.
    let _inside = Thread::current().enter();
    // SAFETY: the caller gives the block up.
    unsafe { free(block) }
}

/// C23's two sized forms, whose further arguments are only hints.
pub extern "C" fn free_sized(_: &Arguments, symbol: Symbol) -> Decision {
    match Symbol::Free.hook() {
        Some(free) if !next::is_overridden() => Decision::jump(free),
        _ => Decision::jump(next::address(symbol)),
    }
}

unsafe extern "C" fn free(block: BlockPointer) {
    observe::release(block);
    // SAFETY: `Free` is the type of `free`, and the caller gives the block up.
    unsafe { next::function::<Free>(Symbol::Free)(block) }
}

/// Runs an allocator that takes up to two integers.
#[inline(always)]
pub fn allocate(symbol: Symbol, arguments: [usize; 2], size: usize, caller: Caller) -> BlockPointer {
    #[inline(always)]
    fn run(symbol: Symbol, first: usize, second: usize) -> BlockPointer {
        // SAFETY: every allocator that is run this way takes up to two integers in registers, and ignores any
        // further one.
        unsafe { next::function::<extern "C" fn(usize, usize) -> BlockPointer>(symbol)(first, second) }
    }
    #[inline(never)]
    extern "C" fn overrun(
        first: usize,
        second: usize,
        symbol: Symbol,
        size: usize,
        caller: Caller,
    ) -> BlockPointer {
        observe::allocate(BlockRequest::empty(size, UsableSize::of(symbol)), caller, || {
            run(symbol, first, second)
        })
    }
    let [first, second] = arguments;
    if count_down(size) { overrun(first, second, symbol, size, caller) } else { run(symbol, first, second) }
}

pub extern "C" fn calloc(count: usize, size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::Calloc, [count, size], count.wrapping_mul(size), caller)
}

pub extern "C" fn aligned_alloc(alignment: usize, size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::AlignedAlloc, [alignment, size], size, caller)
}

pub extern "C" fn memalign(alignment: usize, size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::Memalign, [alignment, size], size, caller)
}

pub extern "C" fn valloc(size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::Valloc, [size, 0], size, caller)
}

pub extern "C" fn pvalloc(size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::Pvalloc, [size, 0], size, caller)
}

pub extern "C" fn posix_memalign(
    block: &mut BlockPointer,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> c_int {
    // SAFETY: this is the type of `posix_memalign`.
    let next = unsafe {
        next::function::<extern "C" fn(&mut BlockPointer, usize, usize) -> c_int>(Symbol::PosixMemalign)
    };
    if !count_down(size) {
        return next(block, alignment, size);
    }
    let mut error = 0;
    observe::allocate(BlockRequest::empty(size, UsableSize::of(Symbol::PosixMemalign)), caller, || {
        error = next(block, alignment, size);
        if error == 0 { *block } else { ptr::null_mut() }
    });
    error
}

#[inline(always)]
pub unsafe extern "C" fn realloc(old: BlockPointer, size: usize, caller: Caller) -> BlockPointer {
    type Realloc = unsafe extern "C" fn(BlockPointer, usize) -> BlockPointer;
    #[inline(never)]
    unsafe extern "C" fn observed(
        old: BlockPointer,
        size: usize,
        caller: Caller,
        overran: bool,
    ) -> BlockPointer {
        // SAFETY: `Realloc` is the type of `realloc`, which gets the caller's arguments.
        let run = || unsafe { next::function::<Realloc>(Symbol::Realloc)(old, size) };
        let usable_size = UsableSize::of(Symbol::Realloc);
        observe::resize(Resize { old, size, usable_size, overran, null_frees: size == 0 }, caller, run)
    }
    // SAFETY: `Realloc` is the type of `realloc`, which gets the caller's arguments. In the last case the
    // countdown has covered the block, so the symbols have been resolved.
    unsafe {
        if count_down(size) {
            observed(old, size, caller, true)
        } else if !old.is_null() && PROCESS.0.sampled.contains(old.addr()) {
            observed(old, size, caller, false)
        } else {
            next::found::<Realloc>(Symbol::Realloc)(old, size)
        }
    }
}

/// This bypasses glibc's `reallocarray` if it can. That calls the hooked `realloc`, so the block would count
/// twice.
pub unsafe extern "C" fn reallocarray(
    old: BlockPointer,
    count: usize,
    size: usize,
    caller: Caller,
) -> BlockPointer {
    type ReallocArray = unsafe extern "C" fn(BlockPointer, usize, usize) -> BlockPointer;
    // SAFETY: `ReallocArray` is the type of `reallocarray`, and both calls get the caller's block. A product
    // that overflows fails before the block is touched.
    unsafe {
        match count.checked_mul(size) {
            Some(bytes) if !next::is_overridden() => realloc(old, bytes, caller),
            _ => next::function::<ReallocArray>(Symbol::ReallocArray)(old, count, size),
        }
    }
}
