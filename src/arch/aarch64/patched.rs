//! The agent's entries for a patched function. The function's trampoline puts a token in x17, and jumps to
//! one.

use super::entries::{close_frame, entry, open_frame};

/// The registers that carry a call's arguments and result, as [`patched_entry`] saves and restores them.
#[repr(C)]
pub struct CallRegisters {
    pub result: usize,
    pub arguments: [usize; 6],
}

/// The body of such an entry. It calls `$body` with `&mut CallRegisters`, the token and the `Caller`, and
/// then returns to the patched function's caller with no other general register changed. With
/// `keeping_vectors` it keeps the vector registers too. An exception that passes through calls
/// `$personality`.
macro_rules! patched_entry {
    ($body:path, $personality:path) => {
        $crate::arch::patched::patched_entry!(@ $body, $personality, "", "")
    };
    ($body:path, $personality:path, keeping_vectors) => {
        $crate::arch::patched::patched_entry!(
            @ $body, $personality,
            r"sub sp, sp, 512; .rept 32; str q\+, [sp, 16 * \+]; .endr",
            r".rept 32; ldr q\+, [sp, 16 * \+]; .endr; add sp, sp, 512"
        )
    };
    (@ $body:path, $personality:path, $before:literal, $after:literal) => {
        $crate::arch::entries::entry!(
            ".cfi_personality 0x1b, {personality}",
            $crate::arch::entries::open_frame!(),
            r"sub sp, sp, 144; str x0, [sp]; .rept 16; str x\+, [sp, 8 + 8 * \+]; .endr; str x18, [sp, 136]",
            "mov x0, sp; mov x1, x17; mov x2, x29",
            $before,
            "bl {body}",
            $after,
            r".rept 16; ldr x\+, [sp, 8 + 8 * \+]; .endr; ldr x18, [sp, 136]; ldr x0, [sp]",
            $crate::arch::entries::close_frame!(),
            "ret";
            body = sym $body, personality = sym $personality,
        )
    };
}
pub(crate) use patched_entry;

/// This many bytes are added to the countdown while one hooked function calls another for the same block, so
/// that the second takes no sample. The amount is finite because an exception would keep it from being taken
/// back.
pub const FORWARDING_CREDIT: u64 = 64 << 20;

/// Calls the function in x17 with [`FORWARDING_CREDIT`] added to the countdown, and then restores the
/// countdown.
///
/// # Safety
/// Only a trampoline may jump here, with the patched function's arguments in place.
#[unsafe(naked)]
pub unsafe extern "C" fn forwarder() {
    entry!(
        open_frame!(),
        "adrp x9, :gottprel:memrec_thread; ldr x9, [x9, :gottprel_lo12:memrec_thread]",
        "mrs x10, tpidr_el0; add x9, x9, x10",
        "ldr x10, [x9]; stp x9, x10, [sp, -16]!; mov x11, {credit}; add x10, x10, x11; str x10, [x9]",
        "blr x17",
        "ldp x9, x10, [sp]; str x10, [x9]",
        close_frame!(),
        "ret";
        credit = const FORWARDING_CREDIT,
    )
}
