//! The annotations that programs call which are prepared for LeakSanitizer. Each hook ends in the real
//! sanitizer's function, if the process has one.

#![allow(unsafe_code)]

use core::ffi::{c_char, c_int};
use core::ptr;

use super::control::request_scan;
use super::table::Symbol;
use super::{Arguments, Decision};
use crate::arch::SavedRegisters;
use crate::loader::next;
use crate::sampling::observe;
use crate::thread::Thread;
use crate::wire::ASAN_OPTIONS;
use crate::wire::mailbox::{LAST_LEAK_CHECK, LEAK_QUESTION};

/// The default options of an AddressSanitizer build. They apply even if its environment has been cleared.
pub extern "C" fn asan_options() -> *const c_char {
    ASAN_OPTIONS.as_ptr()
}

/// Goes on to the real sanitizer's function, if there is one.
fn pass_on(symbol: Symbol) -> Decision {
    match next::address(symbol) {
        0 => Decision::finish(0),
        real => Decision::jump(real),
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

/// Returns 1 if the process has lost a block that no suppression covers.
pub extern "C" fn check(saved: &SavedRegisters) -> c_int {
    // SAFETY: this is the type of `__lsan_do_recoverable_leak_check`, which may be absent.
    match unsafe { next::function::<Option<extern "C" fn() -> c_int>>(Symbol::CheckAndGoOn) } {
        Some(real) => real(),
        None => ask(LEAK_QUESTION, saved).into(),
    }
}

/// Asks for a scan that replaces the one at exit, so that a program can leave its shutdown out. Unlike
/// LeakSanitizer's function, this never ends the program.
pub extern "C" fn check_for_the_last_time(saved: &SavedRegisters) {
    // SAFETY: this is the type of `__lsan_do_leak_check`, which may be absent.
    match unsafe { next::function::<Option<extern "C" fn()>>(Symbol::Check) } {
        Some(real) => real(),
        None => {
            ask(LAST_LEAK_CHECK, saved);
        }
    }
}

fn ask(request: &[u8], saved: &SavedRegisters) -> bool {
    let session = observe::session(&Thread::current().enter());
    session.is_some_and(|session| request_scan(session, request, saved.into()))
}

/// The calls about root regions do nothing, since all that a program writes is a root already. They exist
/// because a program that finds one annotation may count on the rest.
pub extern "C" fn leave_alone(_: &Arguments, symbol: Symbol) -> Decision {
    pass_on(symbol)
}
