//! The agent's part in a process's start, forks and exit.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::control::request_scan;
use super::table::Symbol;
use super::{Arguments, Decision, blind_spots, libraries};
use crate::arch::entries::registers_entry;
use crate::arch::{Caller, Registers, SavedRegisters};
use crate::loader::next;
use crate::os::{mappings, sys, update};
use crate::sampling::observe;
use crate::stacks::cfi::FrameInCall;
use crate::stacks::inspect;
use crate::thread::Thread;
use crate::transport::session::Session;
use crate::wire::mailbox;
use crate::wire::message::Message;

const NOT_RECORDED: u32 = u32::MAX;

/// The ordinal of the process that has forked last. Its child finds it here even if the parent has ended by
/// then.
static FORKING_PROCESS: AtomicU32 = AtomicU32::new(NOT_RECORDED);

type Handler = Option<extern "C" fn()>;

unsafe extern "C" {
    fn __cxa_atexit(handler: Handler, argument: *mut c_void, module: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: Handler, module: *mut c_void) -> c_int;
    fn __register_atfork(before: Handler, parent: Handler, child: Handler, module: *mut c_void) -> c_int;
}

#[used]
#[cfg_attr(not(test), unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn() = start;

extern "C" fn start() {
    let inside = Thread::current().enter();
    if next::is_preloaded() {
        if let Some(session) = observe::session(&inside) {
            observe::introduce(session, inside.thread);
        }
    } else {
        libraries::take_over();
    }
    // SAFETY: the library is never unloaded. A handler that belongs to no module and is registered
    // before main runs after every destructor.
    unsafe {
        __cxa_atexit(Some(at_exit), ptr::null_mut(), ptr::null_mut());
        __cxa_at_quick_exit(Some(at_quick_exit), ptr::null_mut());
        __register_atfork(Some(before_fork), None, Some(in_forked_child), ptr::null_mut());
    }
}

/// The handler that runs in the parent before a fork.
#[unsafe(naked)]
extern "C" fn before_fork() {
    registers_entry!(prepare_fork_from)
}

extern "C" fn prepare_fork_from(saved: &SavedRegisters) {
    prepare_fork(FrameInCall::from(saved).registers());
}

fn prepare_fork(frame: Registers) {
    // A child could not tell that its thread has jumped out of a hook, and would never register.
    observe::recover_from_jump(Thread::current(), frame);
    let ordinal = Session::current().map_or(NOT_RECORDED, |session| session.header.ordinal.load(Relaxed));
    FORKING_PROCESS.store(ordinal, Relaxed);
}

/// Registers at once, before the child can close its descriptors or share its memory with a vfork.
extern "C" fn in_forked_child() {
    let inside = Thread::current().enter();
    // Otherwise parent and child would both take their next sample after the same gap.
    inside.thread.sampler.forget(0);
    if inside.nested {
        // SAFETY: this is a forked child, and it has mapped nothing, since no process registers in a nested
        // hook.
        unsafe { mappings::stop_sharing() };
    }
    if let Some(session) = observe::session(&inside) {
        blind_spots::announce(session);
        let parent = FORKING_PROCESS.load(Relaxed);
        if parent != NOT_RECORDED {
            session.publish(Message::Forked { parent, was_alone: update::is_alone() });
        }
        session.header.exact_start.has_begun.store(1, Relaxed);
    }
}

/// `_Fork`, which runs no fork handlers.
pub extern "C" fn fork_at_once(_: usize, caller: Caller) -> c_int {
    prepare_fork(caller.frame());
    // SAFETY: this is the type of `_Fork`.
    let child = unsafe { next::function::<extern "C" fn() -> c_int>(Symbol::ForkAtOnce)() };
    if child == 0 {
        in_forked_child();
    }
    child
}

extern "C" fn at_exit() {
    announce_exit(0, next::address(Symbol::Exit));
}

extern "C" fn at_quick_exit() {
    announce_exit(0, next::address(Symbol::QuickExit));
}

/// `_exit` and `_Exit`, which run no exit handlers. Shells and many forked workers end this way.
pub extern "C" fn exit_at_once(status: c_int) -> ! {
    if let Some(session) = own_session() {
        // Any other threads must end now, and would run on while this one waited for a scan.
        if update::is_alone() || sys::thread_count() == Some(1) {
            announce_exit(0, exit_at_once as *const () as usize);
        } else {
            session.publish(Message::Exiting);
        }
    }
    // SAFETY: this is the type of `_exit`.
    unsafe { next::function::<extern "C" fn(c_int) -> !>(Symbol::ExitAtOnce)(status) }
}

/// The session, unless this is a vfork child, which sees its parent's.
fn own_session() -> Option<&'static Session> {
    Session::current().filter(|session| session.pid == sys::pid())
}

/// Lets the recorder read the peak of resident memory, and scan. `function` is the one that the program has
/// called to exit. The entry replaces the first argument with the saved registers.
#[unsafe(naked)]
extern "C" fn announce_exit(_: usize, function: usize) {
    registers_entry!(announce_exit_from)
}

extern "C" fn announce_exit_from(saved: &SavedRegisters, function: usize) {
    announce_end(mailbox::EXITING, saved, function);
}

/// `abort`, which is also how `bad_alloc`, `terminate` and Rust's failed allocations end. It ends in a jump,
/// so that a handler and a core file see the stack that they would have seen.
pub extern "C" fn before_abort(_: &Arguments, symbol: Symbol) -> Decision {
    /// A handler of SIGABRT often aborts again, and one scan is enough. Another thread that aborts meanwhile
    /// must ask too, or it would end the process under the scan.
    static ABORTING_THREAD: AtomicU32 = AtomicU32::new(0);
    if Session::current().is_some() && ABORTING_THREAD.swap(sys::tid(), Relaxed) != sys::tid() {
        announce_abort(0, before_abort as *const () as usize);
    }
    Decision::jump(next::address(symbol))
}

#[unsafe(naked)]
extern "C" fn announce_abort(_: usize, function: usize) {
    registers_entry!(announce_abort_from)
}

extern "C" fn announce_abort_from(saved: &SavedRegisters, function: usize) {
    announce_end(mailbox::ABORTING, saved, function);
}

#[inline(always)]
fn announce_end(request: &[u8], saved: &SavedRegisters, function: usize) {
    let Some(session) = own_session() else { return };
    let thread = Thread::current();
    let here = FrameInCall::from(saved);
    observe::introduce(session, thread);
    // The scan starts outside `function`. Its frames lie where earlier frames of the program were, and their
    // unused words hold stale pointers.
    let frame = inspect::frame_outside(session, function, here).unwrap_or(here);
    observe::recover_from_jump(thread, frame.registers());
    request_scan(session, request, frame);
}
