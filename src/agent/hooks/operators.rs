//! C++'s `operator new` and `operator delete`.
//!
//! The C++ runtime's operators call malloc and free, so they are only jumped to. An allocator's own
//! would bypass the hooks; then the block comes from malloc, and the real operator runs only on failure.
//! Either way it is reached by a jump, so no frame of the agent's is in the way of `bad_alloc`.

#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::malloc::{allocate, free, posix_memalign_from};
use crate::arch::Caller;
use crate::loader::next::{self, SYMBOLS, Symbol};
use crate::sampling::observe::{self, BlockPointer};

/// By [`Symbol`], where an operator jumps without further thought; 0 if it goes to [`decide`].
static TARGETS: [AtomicUsize; SYMBOLS.len()] = [const { AtomicUsize::new(0) }; _];

/// Jump to `target`, or if that is 0, return `block`.
#[repr(C)]
struct Decision {
    block: BlockPointer,
    target: usize,
}

extern "C" fn decide(size: usize, alignment: usize, _: usize, symbol: Symbol, caller: Caller) -> Decision {
    let real = next::address(symbol);
    let calls_malloc = real != 0 && !next::allocator_library().contains(&real);
    // AddressSanitizer checks that a block is released in the way that it was made.
    let is_checked = next::address(Symbol::AsanInit) != 0;
    let mut block = ptr::null_mut();
    if calls_malloc || symbol >= Symbol::Delete && !is_checked {
        let target = if calls_malloc { real } else { free as *const () as usize };
        TARGETS[symbol as usize].store(target, Relaxed);
        return Decision { block, target };
    } else if symbol >= Symbol::Delete {
        observe::release(ptr::with_exposed_provenance_mut(size));
    } else if is_checked {
        // The forms come in fours: two that throw, and the same two that do not.
        let nothrow = SYMBOLS[Symbol::New as usize + ((symbol as usize - Symbol::New as usize) | 2)];
        block = allocate(nothrow, [size, alignment], size, caller);
    } else if symbol < Symbol::NewAligned {
        block = allocate(Symbol::Malloc, [size, 0], size, caller);
    } else {
        posix_memalign_from(&mut block, alignment.max(8), size, caller);
    }
    Decision { block, target: if block.is_null() { real } else { 0 } }
}

/// Takes the symbol in rcx, and keeps the operator's arguments for the jump.
#[unsafe(naked)]
unsafe extern "C" fn undecided() {
    naked_asm!(
        ".cfi_startproc",
        "mov r8, rsp; mov r9, rbp",
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp; sub rsp, 32",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
        "call {decide}",
        "mov r11, rdx",
        "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
        "leave; .cfi_def_cfa rsp, 8; .cfi_restore rbp",
        "test r11, r11; jnz 2f; ret",
        "2: jmp r11",
        ".cfi_endproc",
        decide = sym decide,
    )
}

macro_rules! operators {
    ($($symbol:ident $name:ident)*) => {
        $(
            #[unsafe(naked)]
            #[cfg_attr(not(test), unsafe(no_mangle))]
            #[allow(non_snake_case)]
            pub unsafe extern "C" fn $name() {
                naked_asm!(
                    ".cfi_startproc",
                    "mov rax, [rip + {targets} + {symbol} * 8]",
                    "test rax, rax; jz 2f; jmp rax",
                    "2: mov ecx, {symbol}; jmp {undecided}",
                    ".cfi_endproc",
                    targets = sym TARGETS,
                    symbol = const Symbol::$symbol as usize,
                    undecided = sym undecided,
                )
            }
        )*
    };
}

operators! {
    New _Znwm NewArray _Znam NewNothrow _ZnwmRKSt9nothrow_t NewArrayNothrow _ZnamRKSt9nothrow_t
    NewAligned _ZnwmSt11align_val_t NewArrayAligned _ZnamSt11align_val_t
    NewAlignedNothrow _ZnwmSt11align_val_tRKSt9nothrow_t
    NewArrayAlignedNothrow _ZnamSt11align_val_tRKSt9nothrow_t
    Delete _ZdlPv DeleteArray _ZdaPv DeleteSized _ZdlPvm DeleteArraySized _ZdaPvm
    DeleteNothrow _ZdlPvRKSt9nothrow_t DeleteArrayNothrow _ZdaPvRKSt9nothrow_t
    DeleteAligned _ZdlPvSt11align_val_t DeleteArrayAligned _ZdaPvSt11align_val_t
    DeleteSizedAligned _ZdlPvmSt11align_val_t DeleteArraySizedAligned _ZdaPvmSt11align_val_t
    DeleteAlignedNothrow _ZdlPvSt11align_val_tRKSt9nothrow_t
    DeleteArrayAlignedNothrow _ZdaPvSt11align_val_tRKSt9nothrow_t
}
