//! The first instructions of each kind of hook. Each macro whose name ends in `entry` is the body of a
//! naked function.

use core::ptr;

use super::Registers;

/// The stack pointer and the frame pointer with which a hook was called. Only a hook's entry makes one, so
/// `sp` points at a return address in a live frame of this thread.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller {
    sp: usize,
    fp: usize,
}

impl Caller {
    #[inline(always)]
    pub fn return_address(self) -> usize {
        // SAFETY: only a hook's entry makes a `Caller`, and it points `sp` at the hook's return address. That
        // word stays on the stack until the hook returns.
        unsafe { *ptr::with_exposed_provenance(self.sp) }
    }

    /// The address of a live word on the stack, below everything that belongs to the caller.
    #[inline(always)]
    pub fn stack_address(self) -> usize {
        self.sp
    }

    /// The caller's frame, from which a walk of the stack begins.
    #[inline(always)]
    pub fn frame(self) -> Registers {
        Registers { return_address: self.return_address(), sp: self.sp + 8, fp: self.fp }
    }
}

/// The callee-saved registers and the return address, as [`registers_entry`] leaves them.
#[repr(C)]
pub struct SavedRegisters {
    pub callee_saved: [u64; 6],
    return_address: u64,
}

impl SavedRegisters {
    pub fn return_address(&self) -> u64 {
        self.return_address
    }

    /// The caller's stack pointer, as it will be once the hook has returned.
    pub fn stack_pointer(&self) -> u64 {
        (ptr::from_ref(self).addr() + size_of::<Self>()) as u64
    }
}

/// Wraps instructions as the body of a naked function that an unwinder can pass through.
macro_rules! entry {
    ($($code:expr),*; $($operands:tt)*) => {
        core::arch::naked_asm!(".cfi_startproc", $($code,)* ".cfi_endproc", $($operands)*)
    };
}

/// Jumps to `{body}`, unless the dynamic loader is the caller. In that case it calls `{loader_body}` through
/// [`keep_vectors`]. `{loader}` names two words: the start and the length of the loader's code.
macro_rules! by_caller {
    () => {
        "mov rax, [rsp]; sub rax, [rip + {loader}]; cmp rax, [rip + {loader} + 8]; jae {body}
         lea r11, [rip + {loader_body}]; jmp {keep_vectors}"
    };
}

/// Calls the function in r11, and restores the vector registers afterwards.
///
/// Before glibc 2.40, the loader allocates for a TLS descriptor while the program has values in every vector
/// register. Only their low 16 bytes are saved, since the agent's code changes no more of them.
///
/// # Safety
/// Only a hook's entry may jump here, with the function in r11 and its arguments in place.
#[unsafe(naked)]
pub unsafe extern "C" fn keep_vectors() {
    entry!(
        "sub rsp, 264; .cfi_def_cfa_offset 272",
        r".rept 16; movups [rsp + 16 * \+], xmm\+; .endr",
        "call r11",
        r".rept 16; movups xmm\+, [rsp + 16 * \+]; .endr",
        "add rsp, 264; .cfi_def_cfa_offset 8; ret";
    )
}

/// Jumps straight to `$body`.
macro_rules! jump_entry {
    ($body:path) => {
        $crate::arch::entries::entry!("jmp {}"; sym $body)
    };
}

/// The entry of `malloc`. It subtracts the size from the countdown, and jumps to `$next[$index]`. If the
/// countdown has run out, it calls `$body` with the size and the `Caller` instead.
macro_rules! countdown_entry {
    ($next:path, $index:expr, $body:path, loader: $loader:path) => {
        $crate::arch::entries::entry!(
            "mov rax, [rip + memrec_thread@GOTTPOFF]; stc; sbb fs:[rax], rdi; jc 2f; js 2f",
            "jmp [rip + {next} + {index} * 8]",
            "2: mov rsi, rsp; mov rdx, rbp",
            $crate::arch::entries::by_caller!();
            next = sym $next, index = const $index, body = sym $body, loader_body = sym $body,
            loader = sym $loader, keep_vectors = sym $crate::arch::entries::keep_vectors,
        )
    };
}

/// Compares the count of the granule of the block in rdi with 0. `{counts}` names the table.
macro_rules! test_granule {
    () => {
        "mov eax, edi; shr eax, {shift}; and eax, {mask}; lea r11, [rip + {counts}]
         cmp word ptr [r11 + rax * 2], 0"
    };
}

/// The entry of `free`. It jumps to the function in `$next` if the block's granule has a count of 0 in
/// `$counts`. Otherwise it calls `$body` with the block, or `$loader_body` if the loader is the caller.
macro_rules! granule_test_entry {
    ($counts:path, $next:path, $body:path, loader: $loader:path, $loader_body:path) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::test_granule!(),
            "jne 2f; jmp [rip + {next}]",
            "2:",
            $crate::arch::entries::by_caller!();
            shift = const $crate::arch::granules::GRANULE_SHIFT,
            mask = const $crate::arch::granules::GRANULE_COUNTS - 1,
            counts = sym $counts, next = sym $next, body = sym $body,
            loader_body = sym $loader_body, loader = sym $loader,
            keep_vectors = sym $crate::arch::entries::keep_vectors,
        )
    };
}

/// The entry of `realloc`. It jumps to `$next[$index]` if the block passes the test of `free`, and the new size
/// that of `malloc`. Otherwise it leaves the countdown as it was, and calls `$body` with both and the `Caller`.
macro_rules! resize_entry {
    ($counts:path, $next:path, $index:expr, $body:path, loader: $loader:path) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::test_granule!(),
            "jne 3f",
            "mov rax, [rip + memrec_thread@GOTTPOFF]; stc; sbb fs:[rax], rsi; jc 2f; js 2f",
            "jmp [rip + {next} + {index} * 8]",
            "2: stc; adc fs:[rax], rsi",
            "3: mov rdx, rsp; mov rcx, rbp",
            $crate::arch::entries::by_caller!();
            shift = const $crate::arch::granules::GRANULE_SHIFT,
            mask = const $crate::arch::granules::GRANULE_COUNTS - 1,
            counts = sym $counts, next = sym $next, index = const $index, body = sym $body,
            loader_body = sym $body, loader = sym $loader, keep_vectors = sym $crate::arch::entries::keep_vectors,
        )
    };
}

/// Calls `$body` with the given number of the hook's own arguments, followed by the `Caller`. A recorded
/// stack thus begins at the program's frame.
macro_rules! caller_entry {
    (1, $body:path) => { $crate::arch::entries::entry!("mov rsi, rsp; mov rdx, rbp; jmp {}"; sym $body) };
    (2, $body:path) => { $crate::arch::entries::entry!("mov rdx, rsp; mov rcx, rbp; jmp {}"; sym $body) };
    (3, $body:path) => { $crate::arch::entries::entry!("mov rcx, rsp; mov r8, rbp; jmp {}"; sym $body) };
    (4, $body:path) => { $crate::arch::entries::entry!("mov r8, rsp; mov r9, rbp; jmp {}"; sym $body) };
    (6, $body:path) => {
        $crate::arch::entries::entry!(
            "mov rax, rsp; sub rsp, 24; .cfi_def_cfa_offset 32; mov [rsp], rax; mov [rsp + 8], rbp",
            "call {}; add rsp, 24; .cfi_def_cfa_offset 8; ret";
            sym $body
        )
    };
}

/// Calls `$decide` with the hook's first six arguments, `$token` and the `Caller`. `$decide` returns two
/// words: a result, and a function. If the function is 0, the hook returns the result. Otherwise it jumps to
/// that function with its original arguments.
///
/// If `$targets` is given and `$targets[$token]` is not 0, the hook jumps there at once, without calling
/// `$decide`.
macro_rules! deciding_entry {
    ($decide:path, $token:expr $(, $targets:path)?) => {
        $crate::arch::entries::entry!(
            $(concat!(
                "mov rax, [rip + {targets} + {token} * 8]; test rax, rax; jz 2f; jmp rax; 2: # ",
                stringify!($targets)
            ),)?
            "mov r11d, {token}; lea r10, [rip + {decide}]; jmp {ask}";
            token = const $token, decide = sym $decide, ask = sym $crate::arch::entries::ask,
            $(targets = sym $targets)?
        )
    };
}

/// The shared part of every [`deciding_entry`].
///
/// # Safety
/// Only such an entry may jump here, with the deciding function in r10 and the token in r11.
#[unsafe(naked)]
pub unsafe extern "C" fn ask() {
    entry!(
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov rbp, rsp; .cfi_def_cfa_register rbp",
        "push r9; push r8; push rcx; push rdx; push rsi; push rdi",
        "mov rdi, rsp; mov rsi, r11; lea rdx, [rbp + 8]; mov rcx, [rbp]",
        "call r10; mov r11, rdx",
        "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9",
        "pop rbp; .cfi_def_cfa rsp, 8; .cfi_restore rbp",
        "test r11, r11; jnz 2f; ret",
        "2: jmp r11";
    )
}

/// Calls `$body` with `&SavedRegisters` in the place of the first argument.
macro_rules! registers_entry {
    ($body:path) => {
        $crate::arch::entries::entry!(
            "sub rsp, 56; .cfi_def_cfa_offset 64",
            "lea rdi, [rsp + 8]",
            "mov [rdi], rbx; mov [rdi + 8], rbp; mov [rdi + 16], r12",
            "mov [rdi + 24], r13; mov [rdi + 32], r14; mov [rdi + 40], r15",
            "call {}",
            "add rsp, 56; .cfi_def_cfa_offset 8; ret";
            sym $body,
        )
    };
}

/// The entry of a variadic function. It calls `$body` with the first argument, and an array of the others. To
/// form that array, the arguments in registers are pushed where the return address was, next to those on the
/// stack.
macro_rules! list_entry {
    ($body:path) => {
        core::arch::naked_asm!(
            "pop rax; push r9; push r8; push rcx; push rdx; push rsi",
            "mov rsi, rsp; push rax",
            "call {}",
            "pop rcx; add rsp, 40; push rcx; ret",
            sym $body,
        )
    };
}

/// The distance from one of the [`slot_entries`] to the next.
pub const SLOT_ENTRY_BYTES: usize = 48;

/// A row of `$count` entries, each like a [`deciding_entry`] whose token is its index in the row. With
/// `countdown` or `granule_test`, each first runs the fast path of `malloc` or of `free`. That path skips
/// `$decide`, and jumps to the function with the same index in `$next`.
macro_rules! slot_entries {
    ($count:expr, $decide:path) => {
        $crate::arch::entries::slot_entries!(@ "", $count, $decide,)
    };
    ($count:expr, $decide:path, $next:path, countdown) => {
        $crate::arch::entries::slot_entries!(
            @ r"mov rax, [rip + memrec_thread@GOTTPOFF]; stc; sbb fs:[rax], rdi; jc 3f; js 3f
                jmp [rip + {next} + 8 * \+]",
            $count, $decide, next = sym $next
        )
    };
    ($count:expr, $decide:path, $next:path, granule_test: $counts:path) => {
        $crate::arch::entries::slot_entries!(
            @ concat!($crate::arch::entries::test_granule!(), r"; jne 3f; jmp [rip + {next} + 8 * \+]"),
            $count, $decide, next = sym $next, counts = sym $counts,
            shift = const $crate::arch::granules::GRANULE_SHIFT,
            mask = const $crate::arch::granules::GRANULE_COUNTS - 1
        )
    };
    (@ $fast_path:expr, $count:expr, $decide:path, $($operands:tt)*) => {
        $crate::arch::entries::entry!(
            ".rept {count}",
            "2:",
            $fast_path,
            r"3: mov r11d, \+; jmp 4f",
            ".org 2b + {bytes}, 0xcc",
            ".endr",
            "4: lea r10, [rip + {decide}]; jmp {ask}";
            count = const $count, bytes = const $crate::arch::entries::SLOT_ENTRY_BYTES,
            decide = sym $decide, ask = sym $crate::arch::entries::ask, $($operands)*
        )
    };
}

pub(crate) use {
    by_caller, caller_entry, countdown_entry, deciding_entry, entry, granule_test_entry, jump_entry,
    list_entry, registers_entry, resize_entry, slot_entries, test_granule,
};
