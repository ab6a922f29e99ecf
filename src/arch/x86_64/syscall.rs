//! The kernel's calling convention.

use core::arch::asm;
use core::ffi::c_long;

/// Returns the call's result, or its errno negated.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline(always)]
pub unsafe fn system_call(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller guarantees that the arguments are valid. The kernel changes only rax, rcx and r11.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
