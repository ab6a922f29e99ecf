//! The files that the agent uses on x86-64.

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

/// The relocations that store a symbol's address: `R_X86_64_64`, `R_X86_64_GLOB_DAT` and
/// `R_X86_64_JUMP_SLOT`.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

/// Ends the process with SIGILL.
#[cfg(not(test))]
pub fn trap() -> ! {
    // SAFETY: the instruction only traps.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
