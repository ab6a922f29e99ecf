//! The command's side of x86-64.

#[cfg(target_arch = "x86_64")]
pub mod clock;
#[cfg(target_arch = "x86_64")]
pub mod descriptor;
#[cfg(target_arch = "x86_64")]
pub mod detour;
#[cfg(target_arch = "x86_64")]
pub mod dwarf;
#[cfg(target_arch = "x86_64")]
pub mod flow;
#[cfg(target_arch = "x86_64")]
pub mod tracee;
#[cfg(target_arch = "x86_64")]
pub mod trampoline;
