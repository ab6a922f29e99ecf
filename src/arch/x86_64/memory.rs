//! The shape of the address space, and the memory operations that need assembly.

use core::arch::{asm, naked_asm};

/// The kernel maps nothing above this many bits unless a program asks for a higher address.
pub const ADDRESS_BITS: u32 = 47;
/// The smallest and the largest size that the kernel's pages can have.
pub const MIN_PAGE: usize = 4096;
pub const MAX_PAGE: usize = MIN_PAGE;

/// Returns a block's address as it is, since allocators put no tag in pointers on x86-64.
#[inline(always)]
pub fn without_tag(address: usize) -> usize {
    address
}

/// Reads a word that belongs to the program, and so may be uninitialized or shared.
///
/// # Safety
/// The address must be readable.
#[inline(always)]
pub unsafe fn load(address: usize) -> usize {
    let word;
    // SAFETY: the caller guarantees that the address is readable. Assembly may read bytes that Rust may not.
    unsafe { asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(pure, readonly, nostack)) };
    word
}

/// Asks for a cache line that is about to be written, and that another core may hold.
#[inline(always)]
pub fn prefetch_for_writing<T>(place: &T) {
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe { asm!("prefetchw [{}]", in(reg) place, options(nostack, preserves_flags, readonly)) };
}

/// Calls `function` with `argument` on another stack.
///
/// # Safety
/// `top` must be the end of a stack that is aligned to 16 bytes, unused and large enough.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack<T>(argument: &mut T, function: extern "C" fn(&mut T), top: *mut u8) {
    naked_asm!("push rbp", "mov rbp, rsp", "mov rsp, rdx", "call rsi", "leave", "ret")
}
