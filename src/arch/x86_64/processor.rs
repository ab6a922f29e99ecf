//! What a scan needs to know of x86-64.

use crate::arch::{DumpedRegisters, Processor, x86_64_dwarf as dwarf};

pub const PROCESSOR: Processor = Processor {
    name: "x86_64",
    elf_machine: object::elf::EM_X86_64,
    abi: &dwarf::ABI,
    frame_pointer: dwarf::FRAME_POINTER,
    red_zone: 128,
    descriptor: 0..2560,
    thread_local_vector: 8,
    descriptor_links: Some(704),
    memory_calls: [12, 9, 11, 25, 28, 10],
    futex_call: 202,
    dumped_registers,
};

/// Reads words that are laid out as `struct user_regs_struct`.
fn dumped_registers(words: &[u64], _: &dyn Fn(u64) -> Option<u32>) -> Option<DumpedRegisters> {
    let &[r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, ref rest @ ..] = words
    else {
        return None;
    };
    let &[orig_rax, pc, _cs, _flags, rsp, _ss, fs_base] = rest.first_chunk()?;
    // The kernel keeps the number of a system call in `orig_rax`, and -1 outside of one.
    let call = orig_rax.cast_signed();
    Some(DumpedRegisters {
        general: vec![rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15],
        pc,
        thread_pointer: Some(fs_base),
        system_call: (call >= 0).then_some((call, rdi)),
    })
}
