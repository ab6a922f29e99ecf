//! The registers that unwinding follows, by their DWARF numbers.

use gimli::{Register, X86_64};

/// The general registers are numbered from 0 up to this.
pub const REGISTER_COUNT: usize = 16;
pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
pub const RETURN_ADDRESS: Register = X86_64::RA;
/// The registers that a function leaves as it found them, in the order of `CallerState::registers`.
pub const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
