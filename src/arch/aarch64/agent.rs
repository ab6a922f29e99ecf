//! The files that the agent uses on aarch64.

#![allow(unsafe_code)]

pub mod atomics;
pub mod clock;
pub mod dwarf;
pub mod entries;
#[path = "../granules.rs"]
pub mod granules;
pub mod memory;
pub mod patched;
mod rule;
#[cfg(not(test))]
mod strings;
mod syscall;
pub mod tls;

pub use entries::{Caller, SavedRegisters};
pub use rule::{Registers, Rule};
pub use syscall::system_call;

/// The name by which the files that the command shares know this module.
pub(crate) use crate::arch as native;

/// The relocations that store a symbol's address: `R_AARCH64_ABS64`, `R_AARCH64_GLOB_DAT` and
/// `R_AARCH64_JUMP_SLOT`.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [257, 1025, 1026];

/// Ends the process with SIGILL.
#[cfg(not(test))]
pub fn trap() -> ! {
    // SAFETY: the instruction only traps.
    unsafe { core::arch::asm!("udf 0", options(noreturn)) }
}
