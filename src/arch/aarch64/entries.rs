//! The first instructions of each kind of hook. Each macro whose name ends in `entry` is the body of a naked
//! function.
//!
//! The entries jump through x16, since the landing pad of any function accepts a jump through that register.
//! Unlike on x86-64, they need not save the vector registers when the loader calls, because the loader does
//! that itself. Most of them therefore ignore `$loader`.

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

    /// The caller's frame, from which a walk of the stack begins.
    #[inline(always)]
    pub fn frame(self) -> Registers {
        // SAFETY: only a hook's entry makes a `Caller`, and it points at the two words that the entry has
        // pushed. They stay on the stack until the hook returns.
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

/// Wraps instructions as the body of a naked function that an unwinder can pass through.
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

/// Undoes [`open_frame`], and drops whatever has been pushed since.
macro_rules! close_frame {
    () => {
        "mov sp, x29; ldp x29, x30, [sp], 16; .cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30"
    };
}

/// Subtracts the size in the register `$size` from the countdown. If the countdown would run out, it jumps to the
/// next label `3` instead.
macro_rules! count_down {
    ($size:literal) => {
        concat!(
            "adrp x9, :gottprel:memrec_thread; ldr x9, [x9, :gottprel_lo12:memrec_thread]; mrs x10, tpidr_el0
             ldr x11, [x10, x9]; subs x11, x11, ",
            $size,
            "; b.ls 3f; sub x11, x11, 1; str x11, [x10, x9]"
        )
    };
}

/// Jumps to the next label `3`, unless the granule of the block in x0 has a count of 0.
macro_rules! test_granule {
    () => {
        "ubfx w9, w0, {shift}, {bits}; adrp x10, {counts}; add x10, x10, :lo12:{counts}
         ldrh w9, [x10, x9, lsl 1]; cbnz w9, 3f"
    };
}

/// Jumps to the function at `index` in the table `next`.
macro_rules! jump_to_next {
    () => {
        "adrp x16, {next} + {index} * 8; ldr x16, [x16, :lo12:{next} + {index} * 8]; br x16"
    };
}

/// Jumps straight to `$body`.
macro_rules! jump_entry {
    ($body:path) => {
        $crate::arch::entries::entry!("b {}"; sym $body)
    };
}

/// The entry of `malloc`. It subtracts the size from the countdown, and jumps to `$next[$index]`. If the
/// countdown would run out, it calls `$body` with the size and the `Caller` instead.
macro_rules! countdown_entry {
    ($next:path, $index:expr, $body:path, loader: $loader:path) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::count_down!("x0"),
            $crate::arch::entries::jump_to_next!(),
            "3:",
            $crate::arch::entries::open_frame!(),
            "mov x1, x29; bl {body}",
            $crate::arch::entries::close_frame!(),
            "ret";
            next = sym $next, index = const $index, body = sym $body,
        )
    };
}

/// The entry of `free`. It jumps to the function in `$next` if the block's granule has a count of 0 in
/// `$counts`. Otherwise it calls `$body` with the block, or `$loader_body` if the loader is the caller.
macro_rules! granule_test_entry {
    ($counts:path, $next:path, $body:path, loader: $loader:path, $loader_body:path) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::test_granule!(),
            "adrp x16, {next}; ldr x16, [x16, :lo12:{next}]; br x16",
            "3: adrp x9, {loader}; add x9, x9, :lo12:{loader}; ldp x9, x10, [x9]",
            "sub x9, x30, x9; cmp x9, x10; b.lo 2f; b {body}",
            "2: b {loader_body}";
            shift = const $crate::arch::granules::GRANULE_SHIFT,
            bits = const $crate::arch::granules::GRANULE_COUNTS.ilog2(),
            counts = sym $counts, next = sym $next, body = sym $body,
            loader_body = sym $loader_body, loader = sym $loader,
        )
    };
}

/// The entry of `realloc`. It jumps to `$next[$index]` if the block passes the test of `free`, and the new size
/// that of `malloc`. Otherwise it leaves the countdown as it was, and calls `$body` with both and the `Caller`.
macro_rules! resize_entry {
    ($counts:path, $next:path, $index:expr, $body:path, loader: $loader:path) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::test_granule!(),
            $crate::arch::entries::count_down!("x1"),
            $crate::arch::entries::jump_to_next!(),
            "3:",
            $crate::arch::entries::open_frame!(),
            "mov x2, x29; bl {body}",
            $crate::arch::entries::close_frame!(),
            "ret";
            shift = const $crate::arch::granules::GRANULE_SHIFT,
            bits = const $crate::arch::granules::GRANULE_COUNTS.ilog2(),
            counts = sym $counts, next = sym $next, index = const $index, body = sym $body,
        )
    };
}

/// Calls `$body` with `$count` of the hook's own arguments, followed by the `Caller`.
macro_rules! caller_entry {
    ($count:literal, $body:path) => {
        $crate::arch::entries::entry!(
            $crate::arch::entries::open_frame!(),
            concat!("mov x", $count, ", x29; bl {}"),
            $crate::arch::entries::close_frame!(),
            "ret";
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

/// The shared part of every [`deciding_entry`].
///
/// # Safety
/// Only such an entry may jump here, with the deciding function in x9 and the token in x10.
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

/// Calls `$body` with `&SavedRegisters` in the place of the first argument.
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

/// The entry of a variadic function. It calls `$body` with the first argument, and an array of the others. To
/// form that array, the arguments in registers are pushed next to those on the stack.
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

/// The distance from one of the [`slot_entries`] to the next.
pub const SLOT_ENTRY_BYTES: usize = 52;

/// A row of `$count` entries, each like a [`deciding_entry`] whose token is its index in the row. With
/// `countdown` or `granule_test`, each first runs the fast path of `malloc` or of `free`. That path skips
/// `$decide`, and jumps to the function with the same index in `$next`.
macro_rules! slot_entries {
    ($count:expr, $decide:path) => {
        $crate::arch::entries::slot_entries!(@ [], $count, $decide,)
    };
    ($count:expr, $decide:path, $next:path, countdown) => {
        $crate::arch::entries::slot_entries!(
            @ [$crate::arch::entries::count_down!("x0")], $count, $decide, next = sym $next
        )
    };
    ($count:expr, $decide:path, $next:path, granule_test: $counts:path) => {
        $crate::arch::entries::slot_entries!(
            @ [$crate::arch::entries::test_granule!()],
            $count, $decide, next = sym $next, counts = sym $counts,
            shift = const $crate::arch::granules::GRANULE_SHIFT,
            bits = const $crate::arch::granules::GRANULE_COUNTS.ilog2()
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
    caller_entry, close_frame, count_down, countdown_entry, deciding_entry, entry, granule_test_entry,
    jump_entry, jump_to_next, list_entry, open_frame, registers_entry, resize_entry, slot_entries,
    test_granule,
};
