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
    // SAFETY: the caller guarantees that the arguments are valid. Of the general registers, the kernel
    // changes only x0.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number, inlateout("x0") a => result,
            in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    result
}
