//! What a scan needs to know of an architecture. These facts are data and not constants of the build, since a
//! core file may come from another kind of machine.

use std::ops::Range;

use gimli::Register;
use object::elf;

use crate::cfi::Abi;

#[derive(Debug)]
pub struct Processor {
    /// The architecture's name, as Rust's `target_arch` spells it.
    pub name: &'static str,
    pub elf_machine: elf::Machine,
    pub abi: &'static Abi,
    pub frame_pointer: Register,
    /// A function may keep data this far below its stack pointer.
    pub red_zone: u64,
    /// The extent of glibc's descriptor of a thread, as offsets from the thread pointer. It covers the
    /// descriptor in every release of glibc.
    pub descriptor: Range<i64>,
    /// The offset from the thread pointer of the pointer to the thread's vector of thread-local blocks (the
    /// DTV).
    pub thread_local_vector: i64,
    /// The offset of a descriptor's links in glibc's lists of threads, if it is the same in every release.
    pub descriptor_links: Option<i64>,
    /// The numbers of `brk`, `mmap`, `munmap`, `mremap`, `madvise` and `mprotect`, with which allocators get
    /// and return memory.
    pub memory_calls: [i64; 6],
    /// The number of the system call `futex`.
    pub futex_call: i64,
    /// Reads the registers in a core file's `NT_PRSTATUS` note.
    pub dumped_registers: fn(&[u64], InstructionAt) -> Option<DumpedRegisters>,
}

/// Gives the four bytes of code at an address.
type InstructionAt<'a> = &'a dyn Fn(u64) -> Option<u32>;

/// One thread's registers, as a core file has them.
pub struct DumpedRegisters {
    /// The general registers, in the order of their DWARF numbers.
    pub general: Vec<u64>,
    pub pc: u64,
    /// This is `None` on an architecture where the thread pointer has a note of its own.
    pub thread_pointer: Option<u64>,
    /// The number and the first argument of the call that the thread stands in.
    pub system_call: Option<(i64, u64)>,
}
