//! The command's side of x86-64, where memrec runs on it.

pub mod clock;
pub mod descriptor;
pub mod detour;
pub mod dwarf;
pub mod flow;
pub mod tracee;
pub mod trampoline;
