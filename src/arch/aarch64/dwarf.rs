//! The registers that unwinding follows, by their DWARF numbers.

#![allow(unsafe_code)]

use gimli::{AArch64, Register, Vendor};

use crate::cfi::Abi;

pub const ABI: Abi = Abi {
    vendor: Vendor::AArch64,
    stack_pointer: STACK_POINTER,
    return_address: RETURN_ADDRESS,
    interrupted_at: AArch64::PC,
    callee_saved: &CALLEE_SAVED,
    is_undescribed_signal_return,
    place_in_signal_frame,
    without_signature,
};

pub const STACK_POINTER: Register = AArch64::SP;
pub const FRAME_POINTER: Register = AArch64::X29;
pub const RETURN_ADDRESS: Register = AArch64::X30;
/// The registers that a function leaves as it found them, in the order of `CallerState::registers`.
pub const CALLEE_SAVED: [Register; 11] = {
    use AArch64 as R;
    [R::X19, R::X20, R::X21, R::X22, R::X23, R::X24, R::X25, R::X26, R::X27, R::X28, R::X29]
};

/// Whether the code is `mov x8, #SYS_rt_sigreturn; svc #0`, to which a signal handler returns. The kernel
/// gives that code no unwind tables.
pub fn is_undescribed_signal_return(code: &[u8]) -> bool {
    code.starts_with(&[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4])
}

/// Where the kernel has saved a register of the interrupted code, as an offset from the stack pointer with
/// which a signal handler returns.
pub const fn place_in_signal_frame(register: Register) -> Option<u64> {
    /// The signal's `siginfo_t` and the first fields of its `ucontext_t` come before the registers.
    const FIRST_REGISTER: u64 = 312;
    Some(FIRST_REGISTER + 8 * register.0 as u64)
}

/// A return address without the signature that `-mbranch-protection` gives it.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub fn without_signature(mut address: u64) -> u64 {
    // SAFETY: `hint #7` is `xpaclri`, which changes only x30. On older processors it does nothing.
    unsafe {
        core::arch::asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags))
    };
    address
}

/// A return address without its signature. Only an aarch64 processor can tell which bits hold the signature,
/// so elsewhere this assumes Linux's usual 48 bits of address.
#[cfg(not(target_arch = "aarch64"))]
pub fn without_signature(address: u64) -> u64 {
    address & ((1 << 48) - 1)
}
