//! The command's side of aarch64, where memrec runs on it.

pub mod clock;
pub mod descriptor;
pub mod detour;
pub mod dwarf;
pub mod flow;
pub mod tracee;
pub mod trampoline;
