//! The files that the memrec command uses when it runs on aarch64.

pub mod clock;
pub mod detour;
pub mod flow;
pub mod tracee;
pub mod trampoline;

pub use super::aarch64_dwarf as dwarf;
pub use super::aarch64_processor::PROCESSOR;
