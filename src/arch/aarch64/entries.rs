//! The first instructions of each kind of hook. Each macro whose name ends in `entry` is the body of a
//! naked function, and does what its namesake for x86-64 describes.
//!
//! They jump through x16, which the landing pad of any function accepts. The loader saves the vector
//! registers itself here.

use core::ptr;

use super::Registers;

/// The place from which a hook was called. Only a hook's entry makes one, so it points at the frame pointer
/// and the return address that the entry has pushed, just below the caller's own frame.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Caller(*const [usize; 2]);

impl Caller {
    #[inline(always)]
    pub fn return_address(self) -> usize {
        self.frame().return_address
    }

    /// The address of a live word on the stack, below everything that belongs to the caller.
    #[inline(always)]
    pub fn stack_address(self) -> usize {
        self.0.addr()
    }

    #[inline(always)]
    pub fn frame(self) -> Registers {
        // SAFETY: see the type.
        let [fp, return_address] = unsafe { *self.0 };
        Registers { return_address, sp: self.0.addr() + 16, fp }
    }
}

/// The callee-saved registers and the return address, as [`registers_entry`] leaves them.
#[repr(C)]
pub struct SavedRegisters {
    pub callee_saved: [u64; 11],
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

/// The body of a naked function, which an unwinder can pass through.
macro_rules! entry {
    ($($code:expr),*; $($operands:tt)*) => {
        core::arch::naked_asm!(".cfi_startproc", $($code,)* ".cfi_endproc", $($operands)*)
    };
}

/// Pushes the two words that a [`Caller`] points at, and leaves their address in x29.
macro_rules! open_frame {
    () => {
        "stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8
         mov x29, sp; .cfi_def_cfa_register x29"
    };
}

macro_rules! close_frame {
    () => {
        "mov sp, x29; ldp x29, x30, [sp], 16; .cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30"
    };
}

/// Counts the size in x0 down, or goes to the next label 3 if the countdown would run out.
macro_rules! count_down {
    () => {
        "adrp x9, :gottprel:memrec_thread; ldr x9, [x9, :gottprel_lo12:memrec_thread]; mrs x10, tpidr_el0
         ldr x11, [x10, x9]; subs x11, x11, x0; b.ls 3f; sub x11, x11, 1; str x11, [x10, x9]"
    };
}

/// Goes to the next label 3 unless the page of the block in x0 has a count of 0.
macro_rules! test_page {
    () => {
        "lsr w9, w0, {shift}; adrp x10, {counts}; add x10, x10, :lo12:{counts}
         ldrh w9, [x10, x9, lsl 1]; cbnz w9, 3f"
    };
}

macro_rules! jump_entry {
    ($body:path) => {
        $crate::arch::entries::entry!("b {}"; sym $body)
    };
}

macro_rules! countdown_entry {
    ($next:path, $index:expr, $body:path, loader: $loader:path) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::count_down!(),
            "adrp x16, {next} + {index} * 8; ldr x16, [x16, :lo12:{next} + {index} * 8]; br x16",
            "3:",
            $crate::arch::entries::open_frame!(),
            "mov x1, x29; bl {body}",
            $crate::arch::entries::close_frame!(),
            "ret";
            next = sym $next, index = const $index, body = sym $body,
        )
    };
}

macro_rules! page_test_entry {
    ($counts:path, $shift:expr, $next:path, $body:path, loader: $loader:path, $loader_body:path) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::test_page!(),
            "adrp x16, {next}; ldr x16, [x16, :lo12:{next}]; br x16",
            "3: adrp x9, {loader}; add x9, x9, :lo12:{loader}; ldp x9, x10, [x9]",
            "sub x9, x30, x9; cmp x9, x10; b.lo 2f; b {body}",
            "2: b {loader_body}";
            shift = const $shift, counts = sym $counts, next = sym $next, body = sym $body,
            loader_body = sym $loader_body, loader = sym $loader,
        )
    };
}

macro_rules! caller_entry {
    ($count:literal, $body:path $(, loader: $loader:path)?) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::open_frame!(),
            concat!("mov x", $count, ", x29; bl {}"),
            $crate::arch::entries::close_frame!(),
            "ret";
            sym $body
        )
    };
}

macro_rules! deciding_entry {
    ($decide:path, $token:expr) => {
        $crate::arch::entries::deciding_entry!(@ "", $decide, $token,)
    };
    ($decide:path, $token:expr, $targets:path) => {
        $crate::arch::entries::deciding_entry!(
            @ "adrp x16, {targets} + {token} * 8; ldr x16, [x16, :lo12:{targets} + {token} * 8]
               cbz x16, 3f; br x16",
            $decide, $token, targets = sym $targets
        )
    };
    (@ $shortcut:literal, $decide:path, $token:expr, $($operands:tt)*) => {
        $crate::arch::entries::entry!(
            $shortcut,
            "3: mov x10, {token}; adrp x9, {decide}; add x9, x9, :lo12:{decide}; b {ask}";
            token = const $token, decide = sym $decide, ask = sym $crate::arch::entries::ask, $($operands)*
        )
    };
}

/// The rest of a [`deciding_entry`], which has put the function in x9 and the token in x10.
#[unsafe(naked)]
pub unsafe extern "C" fn ask() {
    entry!(
        open_frame!(),
        "stp x0, x1, [sp, -48]!; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]",
        "mov x0, sp; mov x1, x10; mov x2, x29; blr x9; mov x17, x0; mov x16, x1",
        "ldp x0, x1, [sp]; ldp x2, x3, [sp, 16]; ldp x4, x5, [sp, 32]",
        close_frame!(),
        "cbz x16, 2f; br x16",
        "2: mov x0, x17; ret";
    )
}

macro_rules! registers_entry {
    ($body:path) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::open_frame!(),
            "stp x19, x20, [sp, -80]!; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]",
            "stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]",
            "mov x0, sp; bl {}",
            $crate::arch::entries::close_frame!(),
            "ret";
            sym $body,
        )
    };
}

/// The arguments in registers are pushed next to those on the stack.
macro_rules! list_entry {
    ($body:path) => {
        core::arch::naked_asm!(
            "stp x30, x1, [sp, -64]!; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]; stp x6, x7, [sp, 48]",
            "add x1, sp, 8; bl {}",
            "ldr x30, [sp], 64; ret",
            sym $body,
        )
    };
}

/// From one of [`slot_entries`] to the next.
pub const SLOT_ENTRY_BYTES: usize = 52;

macro_rules! slot_entries {
    ($count:expr, $decide:path) => {
        $crate::arch::entries::slot_entries!(@ [], $count, $decide,)
    };
    ($count:expr, $decide:path, $next:path, countdown) => {
        $crate::arch::entries::slot_entries!(
            @ [$crate::arch::entries::count_down!()], $count, $decide, next = sym $next
        )
    };
    ($count:expr, $decide:path, $next:path, page_test: $counts:path, $shift:expr) => {
        $crate::arch::entries::slot_entries!(
            @ [$crate::arch::entries::test_page!()],
            $count, $decide, next = sym $next, counts = sym $counts, shift = const $shift
        )
    };
    (@ [$($test:expr)?], $count:expr, $decide:path, $($operands:tt)*) => {
        $crate::arch::entries::entry!(
            ".rept {count}",
            "2:",
            $($test, r"adrp x16, {next} + 8 * \+; ldr x16, [x16, :lo12:{next} + 8 * \+]; br x16",)?
            r"3: mov x10, \+; b 4f",
            ".org 2b + {bytes}",
            ".endr",
            "4: adrp x9, {decide}; add x9, x9, :lo12:{decide}; b {ask}";
            count = const $count, bytes = const $crate::arch::entries::SLOT_ENTRY_BYTES,
            decide = sym $decide, ask = sym $crate::arch::entries::ask, $($operands)*
        )
    };
}

pub(crate) use {
    caller_entry, close_frame, count_down, countdown_entry, deciding_entry, entry, jump_entry, list_entry,
    open_frame, page_test_entry, registers_entry, slot_entries, test_page,
};
