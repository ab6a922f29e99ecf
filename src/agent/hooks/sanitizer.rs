//! What programs that are prepared for the sanitizers call. Each hook ends in the real sanitizer's
//! function, if the process has one.

use core::ffi::c_char;
use core::ptr;

use super::table::Symbol;
use super::{Arguments, Decision};
use crate::loader::next;
use crate::sampling::observe;
use crate::thread::Thread;
use crate::wire::ASAN_OPTIONS;

/// Reaches an AddressSanitizer build whose environment has been cleared.
pub extern "C" fn asan_options() -> *const c_char {
    ASAN_OPTIONS.as_ptr()
}

fn pass_on(symbol: Symbol) -> Decision {
    match next::address(symbol) {
        0 => Decision::finish(0),
        sanitizers => Decision::jump(sanitizers),
    }
}

pub extern "C" fn ignore(&[block, ..]: &Arguments, symbol: Symbol) -> Decision {
    observe::ignore(&Thread::current().enter(), ptr::without_provenance_mut(block));
    pass_on(symbol)
}

/// What the thread allocates from now on is ignored.
pub extern "C" fn disable(_: &Arguments, symbol: Symbol) -> Decision {
    let thread = Thread::current();
    thread.ignoring.set(thread.ignoring.get().saturating_add(1));
    // Only the slow path can ignore a block.
    thread.sampler.forget(0);
    pass_on(symbol)
}

pub extern "C" fn enable(_: &Arguments, symbol: Symbol) -> Decision {
    let ignoring = &Thread::current().ignoring;
    ignoring.set(ignoring.get().saturating_sub(1));
    pass_on(symbol)
}

/// The others do nothing: all that a program writes is a root already, and `leaks` gives the verdict. They
/// exist because a program that finds one annotation may count on the rest.
pub extern "C" fn leave_alone(_: &Arguments, symbol: Symbol) -> Decision {
    pass_on(symbol)
}
