//! C++'s `operator new` and `operator delete`.
//!
//! The C++ runtime's operators call malloc and free, so they are only jumped to. An allocator's own
//! would bypass the hooks; then the block comes from malloc, and the real operator runs only on failure.
//! Either way it is reached by a jump, so no frame of the agent's is in the way of `bad_alloc`.

use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::malloc::{allocate, posix_memalign};
use super::table::{SYMBOLS, Symbol};
use super::{Arguments, Decision};
use crate::arch::Caller;
use crate::loader::next;
use crate::sampling::observe;

/// For each [`Symbol`], the function that its entry jumps to at once, or 0 if the entry has to call the body.
pub static TARGETS: [AtomicUsize; SYMBOLS.len()] = [const { AtomicUsize::new(0) }; _];

/// Jumps to `target`, and lets later calls of this operator go there directly.
fn always_jump(symbol: Symbol, target: usize) -> Decision {
    TARGETS[symbol as usize].store(target, Relaxed);
    Decision::jump(target)
}

/// Whether the operator at this address is the C++ runtime's, and not an allocator's own.
fn calls_malloc(operator: usize) -> bool {
    operator != 0 && !next::is_in_allocator(operator)
}

/// AddressSanitizer checks that a block is released in the way that it was made, and so may an allocator
/// that has made blocks before an attach.
fn pairs_are_checked() -> bool {
    next::address(Symbol::AsanInit) != 0 || !next::is_preloaded()
}

pub extern "C" fn new(&[size, alignment, ..]: &Arguments, symbol: Symbol, caller: Caller) -> Decision {
    let real = next::address(symbol);
    if calls_malloc(real) {
        return always_jump(symbol, real);
    }
    let (nothrow, is_aligned) = match symbol {
        Symbol::New | Symbol::NewNothrow => (Symbol::NewNothrow, false),
        Symbol::NewArray | Symbol::NewArrayNothrow => (Symbol::NewArrayNothrow, false),
        Symbol::NewAligned | Symbol::NewAlignedNothrow => (Symbol::NewAlignedNothrow, true),
        _ => (Symbol::NewArrayAlignedNothrow, true),
    };
    let mut block = ptr::null_mut();
    if pairs_are_checked() {
        // Only the allocator's own nothrow form will do. That of the C++ runtime would call this hook again.
        if !calls_malloc(next::address(nothrow)) && next::address(nothrow) != 0 {
            block = allocate(nothrow, [size, alignment], size, caller);
        }
    } else if is_aligned {
        posix_memalign(&mut block, alignment.max(8), size, caller);
    } else {
        block = allocate(Symbol::Malloc, [size, 0], size, caller);
    }
    Decision::block_or_jump(block, real)
}

pub extern "C" fn delete(&[block, ..]: &Arguments, symbol: Symbol) -> Decision {
    let real = next::address(symbol);
    if calls_malloc(real) {
        return always_jump(symbol, real);
    }
    if let Some(free) = Symbol::Free.hook()
        && !pairs_are_checked()
    {
        return always_jump(symbol, free);
    }
    observe::release(ptr::with_exposed_provenance_mut(block));
    Decision::jump(real)
}
