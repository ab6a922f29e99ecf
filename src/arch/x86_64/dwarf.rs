//! The registers that unwinding follows, by their DWARF numbers.

use gimli::{Register, Vendor, X86_64};

use crate::cfi::Abi;

pub const ABI: Abi = Abi {
    vendor: Vendor::Default,
    stack_pointer: STACK_POINTER,
    return_address: RETURN_ADDRESS,
    interrupted_at: X86_64::RA,
    callee_saved: &CALLEE_SAVED,
    is_undescribed_signal_return,
    place_in_signal_frame,
    without_signature,
};

pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
pub const RETURN_ADDRESS: Register = X86_64::RA;
/// The registers that a function leaves as it found them, in the order of `CallerState::registers`.
pub const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

/// This is never so on x86-64, where glibc has unwind tables for the code to which a signal handler returns.
pub fn is_undescribed_signal_return(_code: &[u8]) -> bool {
    false
}

/// No fixed places are needed on x86-64, since glibc's unwind tables say where the kernel saves each
/// register.
pub const fn place_in_signal_frame(_register: Register) -> Option<u64> {
    None
}

/// Return addresses are not signed on x86-64.
#[inline(always)]
pub fn without_signature(address: u64) -> u64 {
    address
}
