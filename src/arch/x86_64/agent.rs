//! The injected library's side of x86-64.

#![allow(unsafe_code)]

pub mod atomics;
pub mod clock;
mod entries;
pub mod memory;
mod rule;
#[cfg(not(test))]
mod strings;
mod syscall;
pub mod tls;

pub use entries::Caller;
pub use rule::{Registers, Rule};
pub use syscall::system_call;

/// Ends the process with SIGILL.
#[cfg(not(test))]
pub fn trap() -> ! {
    // SAFETY: the instruction only traps.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
