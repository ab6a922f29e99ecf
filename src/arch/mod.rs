//! Everything that depends on the processor.
//!
//! Each architecture has a folder with the same file names. The folder's `mod.rs` lists the files that the
//! memrec command uses, and its `agent.rs` lists those of the agent. Only the native folder is compiled,
//! except for the three files of each that are named below: those read recordings and core files, which may
//! come from another kind of machine.

#[path = "aarch64/decoder.rs"]
mod aarch64_decoder;
#[path = "aarch64/dwarf.rs"]
pub mod aarch64_dwarf;
#[path = "aarch64/processor.rs"]
mod aarch64_processor;
pub mod granules;
pub mod instruction;
/// The architecture that memrec runs on, and so that of every process that it records.
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
pub mod native;
pub mod patching;
mod processor;
pub mod system_call;
#[path = "x86_64/decoder.rs"]
mod x86_64_decoder;
#[path = "x86_64/dwarf.rs"]
pub mod x86_64_dwarf;
#[path = "x86_64/processor.rs"]
mod x86_64_processor;

pub use processor::{DumpedRegisters, Processor};

/// The architectures whose core files memrec can read.
pub const PROCESSORS: [&Processor; 2] = [&x86_64_processor::PROCESSOR, &aarch64_processor::PROCESSOR];

/// The decoder for a binary's architecture, if memrec has one.
pub fn instruction_set(
    architecture: object::Architecture,
) -> Option<&'static dyn instruction::InstructionSet> {
    match architecture {
        object::Architecture::X86_64 => Some(&x86_64_decoder::Decoder),
        object::Architecture::Aarch64 => Some(&aarch64_decoder::Decoder),
        _ => None,
    }
}
