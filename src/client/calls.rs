//! The functions of `memrec.h`, for Rust.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};
use core::{fmt, ptr};

use super::export::Export;

/// The program is not being recorded, or the command does not fit the recording's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refused;

impl fmt::Display for Refused {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("memrec is not recording this program, or refused the command")
    }
}

impl core::error::Error for Refused {}

/// Calls the agent's function of this name and type. The result is `None` if there is no agent.
macro_rules! call {
    ($name:literal: $function:ty, $($argument:expr),*) => {{
        // SAFETY: every use of this macro names a function of `memrec.h`, with the type that it has there.
        static EXPORT: Export<$function> = unsafe { Export::new($name) };
        // SAFETY: the agent reads no pointer but the strings, and each of those is null or comes from a `CStr`.
        EXPORT.get().map(|function| unsafe { function($($argument),*) })
    }};
}

type Command = unsafe extern "C" fn() -> c_int;

/// The agent's commands return 0 when they succeed.
fn outcome(result: Option<c_int>) -> Result<(), Refused> {
    if result == Some(0) { Ok(()) } else { Err(Refused) }
}

/// Opens a new profile and samples, in every recorded process. Fails if already sampling.
pub fn start() -> Result<(), Refused> {
    outcome(call!(c"memrec_start": Command,))
}

/// Takes no new samples, but still follows frees. Fails if not sampling.
pub fn stop() -> Result<(), Refused> {
    outcome(call!(c"memrec_stop": Command,))
}

/// Throws away the latest profile. If it was sampling, a fresh one begins at once.
pub fn discard() -> Result<(), Refused> {
    outcome(call!(c"memrec_discard": Command,))
}

/// Scans for lost blocks now.
pub fn scan() -> Result<(), Refused> {
    outcome(call!(c"memrec_scan": Command,))
}

/// Names this instant, for `--time` and `--at`. The name must not read as a time, and has at most
/// 200 bytes.
pub fn mark(name: &CStr) -> Result<(), Refused> {
    outcome(call!(c"memrec_mark": unsafe extern "C" fn(*const c_char) -> c_int, name.as_ptr()))
}

/// Says that a pool or arena has handed out a block; see it with `--heap pool`.
#[inline(always)]
pub fn pool_alloc(block: *const u8, size: usize, type_name: Option<&CStr>) {
    let name = type_name.map_or(ptr::null(), CStr::as_ptr);
    call!(c"memrec_alloc": unsafe extern "C" fn(usize, usize, *const c_char), block.addr(), size, name);
}

/// Says that a pool's block is free. Call it before the pool can hand the block out again.
#[inline]
pub fn pool_free(block: *const u8) {
    call!(c"memrec_free": unsafe extern "C" fn(usize), block.addr());
}
