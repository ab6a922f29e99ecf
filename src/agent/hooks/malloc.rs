//! The C allocator. Every function here has the contract of its namesake, which its caller upholds.

#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::Caller;
use crate::arch::tls::count_down;
use crate::loader::next::{self, Symbol};
use crate::sampling::bitmap::PAGE_SHIFT;
use crate::sampling::observe::{self, BlockPointer, Resize};
use crate::thread::Thread;
use crate::transport::session::PROCESS;

/// A thread's countdown starts at 0, so its first call takes the slow path, which finds the next malloc.
#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn malloc(size: usize) -> BlockPointer {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, [rip + memrec_thread@GOTTPOFF]",
        "stc",
        "sbb fs:[rax], rdi",
        "jc 2f",
        "jmp [rip + {next} + {index} * 8]",
        "2: mov rsi, rsp",
        "mov rdx, rbp",
        "jmp {slow}",
        ".cfi_endproc",
        next = sym next::ADDRESSES,
        index = const Symbol::Malloc as usize,
        slow = sym overrun_malloc,
    )
}

extern "C" fn overrun_malloc(size: usize, caller: Caller) -> BlockPointer {
    // SAFETY: it is malloc.
    let next = unsafe { next::function::<extern "C" fn(usize) -> BlockPointer>(Symbol::Malloc) };
    observe::allocate(size, caller, || next(size))
}

/// Where `free` goes on to. It may be called before any malloc has found the next one.
static NEXT_FREE: AtomicPtr<()> = AtomicPtr::new(first_free as *mut ());

/// The assembly is the first half of `Bitmap::contains`.
#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn free(block: BlockPointer) {
    naked_asm!(
        ".cfi_startproc",
        "mov eax, edi",
        "shr eax, {page_shift}",
        "lea rcx, [rip + {per_page}]",
        "cmp word ptr [rcx + rax * 2], 0",
        "jne {slow}",
        "jmp [rip + {next}]",
        ".cfi_endproc",
        page_shift = const PAGE_SHIFT,
        per_page = sym PROCESS,
        next = sym NEXT_FREE,
        slow = sym free_near_sample,
    )
}

unsafe extern "C" fn first_free(block: BlockPointer) {
    NEXT_FREE.store(next::address(Symbol::Free) as *mut (), Relaxed);
    // SAFETY: it is free, and the block is the caller's to give up.
    unsafe { next::function::<unsafe extern "C" fn(BlockPointer)>(Symbol::Free)(block) }
}

unsafe extern "C" fn free_near_sample(block: BlockPointer) {
    // SAFETY: as above. A page has a sample only once a malloc has resolved the symbols.
    unsafe {
        if PROCESS.0.sampled.contains(block.addr()) {
            free_sampled(block)
        } else {
            next::found::<unsafe extern "C" fn(BlockPointer)>(Symbol::Free)(block)
        }
    }
}

#[inline(never)]
unsafe extern "C" fn free_sampled(block: BlockPointer) {
    // A scan must not hold this thread while it has the lock that others in hooks are waiting for.
    let _inside = Thread::current().enter();
    observe::release(block);
    // SAFETY: it is free, and the block is the caller's to give up.
    unsafe { next::function::<unsafe extern "C" fn(BlockPointer)>(Symbol::Free)(block) }
}

/// C23's two sized forms; their further arguments are only hints.
#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn free_sized(block: BlockPointer) {
    // SAFETY: the same contract.
    unsafe { free(block) }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn free_aligned_sized(block: BlockPointer) {
    // SAFETY: the same contract.
    unsafe { free(block) }
}

/// Runs an allocator that takes up to two integers.
#[inline(always)]
pub fn allocate(symbol: Symbol, arguments: [usize; 2], size: usize, caller: Caller) -> BlockPointer {
    #[inline(always)]
    fn run(symbol: Symbol, first: usize, second: usize) -> BlockPointer {
        // SAFETY: each of these takes integers in registers, and ignores any that it does not need.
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
        observe::allocate(size, caller, || run(symbol, first, second))
    }
    let [first, second] = arguments;
    if count_down(size) { overrun(first, second, symbol, size, caller) } else { run(symbol, first, second) }
}

hook_with_caller!(calloc, 2, calloc_from);
extern "C" fn calloc_from(count: usize, size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::Calloc, [count, size], count.wrapping_mul(size), caller)
}

hook_with_caller!(aligned_alloc, 2, aligned_alloc_from);
extern "C" fn aligned_alloc_from(alignment: usize, size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::AlignedAlloc, [alignment, size], size, caller)
}

hook_with_caller!(memalign, 2, memalign_from);
extern "C" fn memalign_from(alignment: usize, size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::Memalign, [alignment, size], size, caller)
}

hook_with_caller!(valloc, 1, valloc_from);
extern "C" fn valloc_from(size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::Valloc, [size, 0], size, caller)
}

hook_with_caller!(pvalloc, 1, pvalloc_from);
extern "C" fn pvalloc_from(size: usize, caller: Caller) -> BlockPointer {
    allocate(Symbol::Pvalloc, [size, 0], size, caller)
}

hook_with_caller!(posix_memalign, 3, posix_memalign_from);
pub extern "C" fn posix_memalign_from(
    block: &mut BlockPointer,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> c_int {
    // SAFETY: it is posix_memalign.
    let next = unsafe {
        next::function::<extern "C" fn(&mut BlockPointer, usize, usize) -> c_int>(Symbol::PosixMemalign)
    };
    if !count_down(size) {
        return next(block, alignment, size);
    }
    let mut error = 0;
    observe::allocate(size, caller, || {
        error = next(block, alignment, size);
        if error == 0 { *block } else { ptr::null_mut() }
    });
    error
}

hook_with_caller!(realloc, 2, realloc_from);
#[inline(always)]
pub unsafe extern "C" fn realloc_from(old: BlockPointer, size: usize, caller: Caller) -> BlockPointer {
    type Realloc = unsafe extern "C" fn(BlockPointer, usize) -> BlockPointer;
    #[inline(never)]
    unsafe extern "C" fn observed(
        old: BlockPointer,
        size: usize,
        caller: Caller,
        overran: bool,
    ) -> BlockPointer {
        // SAFETY: it is realloc, with the caller's arguments.
        let run = || unsafe { next::function::<Realloc>(Symbol::Realloc)(old, size) };
        observe::resize(Resize { old, size, overran, null_frees: size == 0 }, caller, run)
    }
    // SAFETY: as above.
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

// glibc's calls realloc through the program's symbol, which would count the block twice.
hook_with_caller!(reallocarray, 3, reallocarray_from);
unsafe extern "C" fn reallocarray_from(
    old: BlockPointer,
    count: usize,
    size: usize,
    caller: Caller,
) -> BlockPointer {
    // SAFETY: the caller's arguments. A product that overflows fails before the block is looked at.
    unsafe {
        match count.checked_mul(size) {
            Some(bytes) => realloc_from(old, bytes, caller),
            None => next::function::<unsafe extern "C" fn(BlockPointer, usize, usize) -> BlockPointer>(
                Symbol::ReallocArray,
            )(old, count, size),
        }
    }
}
