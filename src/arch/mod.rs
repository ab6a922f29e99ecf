//! What the command needs to know of each processor. Every architecture has a folder with the same
//! file names, whose `agent.rs` lists the files that belong to the injected library instead.

pub mod x86_64;

/// The architecture that memrec runs on, and so that of every process that it records.
#[cfg(target_arch = "x86_64")]
pub use x86_64 as native;
