//! The agent's entries for a patched function. The function's trampoline pushes a token, and jumps to one.

use super::entries::entry;

/// The registers that carry a call's arguments and result, as [`patched_entry`] saves and restores them.
#[repr(C)]
pub struct CallRegisters {
    pub arguments: [usize; 6],
    pub result: usize,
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
            r"sub rsp, 256; .rept 16; movaps [rsp + 16 * \+], xmm\+; .endr",
            r".rept 16; movaps xmm\+, [rsp + 16 * \+]; .endr"
        )
    };
    (@ $body:path, $personality:path, $before:literal, $after:literal) => {
        $crate::arch::entries::entry!(
            ".cfi_personality 0x1b, {personality}; .cfi_def_cfa_offset 16",
            "push rbp; .cfi_def_cfa_offset 24; .cfi_offset rbp, -24; mov rbp, rsp; .cfi_def_cfa_register rbp",
            "push r11; push r10; push rax; push r9; push r8; push rcx; push rdx; push rsi; push rdi",
            "mov rdi, rsp; mov rsi, [rbp + 8]; lea rdx, [rbp + 16]; mov rcx, [rbp]; and rsp, -16",
            $before,
            "call {body}",
            $after,
            "lea rsp, [rbp - 72]",
            "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9; pop rax; pop r10; pop r11",
            "pop rbp; .cfi_def_cfa rsp, 16; .cfi_restore rbp",
            "add rsp, 8; .cfi_def_cfa_offset 8; ret";
            body = sym $body, personality = sym $personality,
        )
    };
}
pub(crate) use patched_entry;

/// This many bytes are added to the countdown while one hooked function calls another for the same block, so
/// that the second takes no sample. The amount is finite because an exception would keep it from being taken
/// back.
pub const FORWARDING_CREDIT: u64 = 64 << 20;

/// Calls the function in r11 with [`FORWARDING_CREDIT`] added to the countdown, and then restores the
/// countdown.
///
/// # Safety
/// Only a trampoline may jump here, with the patched function's arguments in place.
#[unsafe(naked)]
pub unsafe extern "C" fn forwarder() {
    entry!(
        "mov rax, [rip + memrec_thread@GOTTPOFF]",
        "mov r10, fs:[rax]; push r10; .cfi_def_cfa_offset 16",
        "add r10, {credit}; mov fs:[rax], r10",
        "call r11",
        "mov r11, [rip + memrec_thread@GOTTPOFF]",
        "pop r10; .cfi_def_cfa_offset 8; mov fs:[r11], r10; ret";
        credit = const FORWARDING_CREDIT,
    )
}
