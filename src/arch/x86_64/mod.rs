//! The files that the memrec command uses when it runs on x86-64.

pub mod clock;
pub mod detour;
pub mod flow;
pub mod tracee;
pub mod trampoline;

pub use super::x86_64_dwarf as dwarf;
pub use super::x86_64_processor::PROCESSOR;
