//! The calls of `memrec.h`. Each is a line of the control protocol, and is safe in a signal handler.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};

use crate::arch::tls::thread_pointer;
use crate::os::sys;
use crate::sampling::observe;
use crate::stacks::capture;
use crate::thread::Thread;
use crate::transport::session::Session;
use crate::wire::mailbox::{CallerState, TEXT_BYTES};

/// The callee-saved registers and the return address, as [`hook_with_registers`] leaves them.
#[repr(C)]
pub struct Saved {
    registers: [u64; 6],
    return_address: u64,
}

impl Saved {
    pub fn state(&self) -> CallerState {
        let stack_pointer = (&raw const self.return_address).addr() as u64 + 8;
        CallerState {
            thread_pointer: thread_pointer() as u64,
            stack_pointer,
            on_own_stack: false,
            registers: self.registers,
        }
    }
}

/// The body of a naked function that calls `$body` with `&Saved`.
macro_rules! hook_with_registers {
    ($body:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "sub rsp, 56; .cfi_def_cfa_offset 64",
            "lea rdi, [rsp + 8]",
            "mov [rdi], rbx; mov [rdi + 8], rbp; mov [rdi + 16], r12",
            "mov [rdi + 24], r13; mov [rdi + 32], r14; mov [rdi + 40], r15",
            "call {}",
            "add rsp, 56; .cfi_def_cfa_offset 8",
            "ret",
            ".cfi_endproc",
            sym $body,
        )
    };
}
pub(super) use hook_with_registers;

fn request(line: &[&[u8]]) -> c_int {
    let session = observe::session(&Thread::current().enter());
    if session.is_some_and(|session| session.request(line, &CallerState::default())) { 0 } else { -1 }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub extern "C" fn memrec_start() -> c_int {
    let result = request(&[b"start"]);
    let thread = Thread::current();
    // The new profile may have a shorter interval than this thread's gap was drawn with.
    if result == 0 && !thread.is_inside() {
        thread.sampler.forget(0);
    }
    result
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub extern "C" fn memrec_stop() -> c_int {
    request(&[b"stop"])
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub extern "C" fn memrec_discard() -> c_int {
    request(&[b"discard"])
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn memrec_mark(name: *const c_char) -> c_int {
    const COMMAND: &[u8] = b"mark ";
    // SAFETY: `memrec.h` asks for a string.
    match (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes()) {
        Some(name) if COMMAND.len() + name.len() <= TEXT_BYTES => request(&[COMMAND, name]),
        _ => -1,
    }
}

#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
pub extern "C" fn memrec_scan() -> c_int {
    hook_with_registers!(scan_from)
}

extern "C" fn scan_from(saved: &Saved) -> c_int {
    let session = observe::session(&Thread::current().enter());
    if session.is_some_and(|session| request_scan(session, b"scan", saved.state())) { 0 } else { -1 }
}

pub fn request_scan(session: &Session, line: &[u8], mut state: CallerState) -> bool {
    observe::introduce(session, Thread::current());
    state.on_own_stack = capture::is_on_own_stack(session, Thread::current(), &state) == Some(true);
    // A handler would move pointers under the scan.
    sys::with_signals_blocked(|| session.request(&[line], &state))
}

/// The recorder calls it through ptrace, once it has had the library loaded.
#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn memrec_attach(socket: *const c_char) -> c_int {
    let _inside = Thread::current().enter();
    // SAFETY: the recorder wrote a string there.
    if Session::attach(unsafe { CStr::from_ptr(socket) }.to_bytes()) { 0 } else { -1 }
}
