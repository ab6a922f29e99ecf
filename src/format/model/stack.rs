//! Stacks, and the modules that their frames lie in.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The index of an [`super::Event::Module`] within its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModuleId(pub u32);

/// The index of an [`super::Event::Stack`] within its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StackId(pub u32);

/// The index of an [`super::Event::Label`] within its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LabelId(pub u32);

/// An address as the module's own ELF file counts it, whatever the load address was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModuleAddress {
    pub module: ModuleId,
    pub address: u64,
}

/// An executable, a shared library, or a process's generated code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: Vec<u8>,
    pub identity: Identity,
}

impl Module {
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }
}

/// What tells the file that was loaded from any other at its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Identity {
    BuildId(Vec<u8>),
    /// The file has no build id: its length, and the CRC-32 of all its bytes.
    Content {
        length: u64,
        crc: u32,
    },
    /// Code in no file. The path is `/tmp/perf-PID.map`, and addresses are the process's own.
    Generated,
    /// The file has no build id and could not be read, so no file can be trusted to be the same one.
    Unknown,
}

/// Stacks form a tree: a stack is its innermost frame and the stack of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackNode {
    pub caller: Option<StackId>,
    pub frame: RawFrame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RawFrame {
    /// A return address: the call is the byte before it.
    Return(ModuleAddress),
    /// The outermost frame of a stack for which the unwinder could not reach the thread's first frame.
    Cut,
    /// The whole stack of a sample for which the stack table had no room.
    Overflow,
    /// The innermost frame of a pool's block: the type name that the pool gave to `memrec_alloc`.
    Label(LabelId),
    /// The whole stack of a block that a census found when the recorder attached.
    BeforeAttach,
}
