//! The calls of `memrec.h`. Each is a line of the control protocol, and is safe in a signal handler.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};

use super::blind_spots;
use crate::arch::SavedRegisters;
use crate::arch::tls::thread_pointer;
use crate::os::sys;
use crate::per_process::PROCESS;
use crate::sampling::observe;
use crate::stacks::cfi::FrameInCall;
use crate::stacks::inspect;
use crate::thread::Thread;
use crate::transport::session::Session;
use crate::wire::mailbox::{ABORTING, CallerState, EXITING, TEXT_BYTES};

/// Returns 0 if the recorder has carried the command out, and -1 otherwise.
fn send_command(line: &[&[u8]]) -> c_int {
    let session = observe::session(&Thread::current().enter());
    let is_granted = session.is_some_and(|session| session.request(line, &CallerState::default()));
    if is_granted { 0 } else { -1 }
}

pub extern "C" fn start() -> c_int {
    let result = send_command(&[b"start"]);
    let thread = Thread::current();
    // The new profile may have a shorter interval than this thread's gap was drawn with.
    if result == 0 && !thread.is_inside() {
        thread.sampler.forget(0);
    }
    result
}

pub extern "C" fn stop() -> c_int {
    send_command(&[b"stop"])
}

pub extern "C" fn discard() -> c_int {
    send_command(&[b"discard"])
}

pub unsafe extern "C" fn mark(name: *const c_char) -> c_int {
    const COMMAND: &[u8] = b"mark ";
    if name.is_null() {
        return -1;
    }
    // SAFETY: `memrec.h` asks for a terminated string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    if COMMAND.len() + name.len() > TEXT_BYTES {
        return -1;
    }
    send_command(&[COMMAND, name])
}

pub extern "C" fn scan(saved: &SavedRegisters) -> c_int {
    let session = observe::session(&Thread::current().enter());
    let is_granted = session.is_some_and(|session| request_scan(session, b"scan", saved.into()));
    if is_granted { 0 } else { -1 }
}

/// Sends a request that may lead to a scan, and waits for the answer. The scan takes this thread's roots from
/// `frame` outward.
pub fn request_scan(session: &Session, line: &[u8], frame: FrameInCall) -> bool {
    observe::introduce(session, Thread::current());
    let state = CallerState {
        thread_pointer: thread_pointer() as u64,
        stack_pointer: frame.stack_pointer,
        on_own_stack: inspect::is_on_own_stack(session, frame.registers()),
        is_ending: line == EXITING || line == ABORTING,
        registers: frame.callee_saved,
    };
    // A signal's handler could move pointers while the scan reads them.
    sys::with_signals_blocked(|| session.request(&[line], &state))
}

/// Begins a session. The recorder calls this through ptrace, once it has had the agent loaded. `older_blocks`
/// lists existing blocks that the recorder counts as samples, so their frees have to be reported.
pub unsafe extern "C" fn attach(socket: *const c_char, older_blocks: *const usize) -> c_int {
    let _inside = Thread::current().enter();
    // SAFETY: the recorder wrote a list at `older_blocks` that ends with 0, and the loop stops there.
    let addresses = (0..).map(|index| unsafe { *older_blocks.add(index) });
    for address in addresses.take_while(|&address| address != 0) {
        // No session is on yet, so no other thread is setting bits.
        PROCESS.0.sampled.insert(address);
    }
    // SAFETY: the recorder wrote a terminated string at `socket`.
    let Some(session) = Session::attach(unsafe { CStr::from_ptr(socket) }.to_bytes()) else { return -1 };
    blind_spots::announce(session);
    0
}
