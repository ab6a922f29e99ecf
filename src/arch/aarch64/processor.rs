//! What a scan needs to know of aarch64.

use crate::arch::{DumpedRegisters, Processor, aarch64_dwarf as dwarf};

pub const PROCESSOR: Processor = Processor {
    name: "aarch64",
    elf_machine: object::elf::EM_AARCH64,
    abi: &dwarf::ABI,
    frame_pointer: dwarf::FRAME_POINTER,
    red_zone: 0,
    descriptor: -1920..16,
    thread_local_vector: 0,
    descriptor_links: None,
    memory_calls: [214, 222, 215, 216, 233, 226],
    futex_call: 98,
    dumped_registers,
};

/// Reads the words x0 to x30, sp and pc.
fn dumped_registers(words: &[u64], instruction_at: &dyn Fn(u64) -> Option<u32>) -> Option<DumpedRegisters> {
    const SVC: u32 = 0xd400_0001;
    let &[ref general @ .., pc] = words.first_chunk::<33>()?;
    // The kernel has wound a waiting call back to its `svc`. The call's number is in x8.
    let system_call = (instruction_at(pc) == Some(SVC)).then_some((general[8].cast_signed(), general[0]));
    Some(DumpedRegisters { general: general.to_vec(), pc, thread_pointer: None, system_call })
}
