//! The types of values that are known only while the program runs, from a table of functions.

use super::ids::{KindId, TypeId};
use super::{DebuggeeMemory, WORD_BYTES};
use crate::format::VtableFound;

/// The size of the strong and the weak count in front of the value of an `Rc` or an `Arc`.
pub(super) const COUNTS_BYTES: u64 = 16;

/// Where the address of a table of functions was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TablePlace {
    /// At the start of a C++ object.
    StartOfBlock,
    /// In the header of a tokio task.
    WithinBlock,
    /// In the second word of a Rust `dyn` pointer.
    AfterPointer,
    /// In a `std::function` or a `std::any`. These point to a single manager function instead of a table.
    Manager,
}

impl From<VtableFound> for TablePlace {
    fn from(found: VtableFound) -> Self {
        match found {
            VtableFound::InBlock(0) => Self::StartOfBlock,
            VtableFound::InBlock(_) => Self::WithinBlock,
            VtableFound::AfterPointer => Self::AfterPointer,
            VtableFound::FunctionManager => Self::Manager,
        }
    }
}

/// The type that a table of functions reveals.
#[derive(Clone, Copy)]
pub(super) struct DynamicType {
    pub of: TypeId,
    pub kind: KindId,
    pub sort: DynamicSort,
}

/// Where a value with a [`DynamicType`] is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DynamicSort {
    /// The value begins where its pointer points.
    Value,
    /// The value is small, and lies within the `std::function` or the `std::any` itself.
    InlineValue,
    /// The block holds the counts of a `shared_ptr`. If `make_shared` made it, the value follows at `start`.
    Counts { library: CppLibrary, start: u64 },
    /// The block is a tokio task.
    Task,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CppLibrary {
    /// libstdc++
    Gnu,
    /// libc++
    Llvm,
}

impl CppLibrary {
    /// Whether the last `shared_ptr` that used the control block at `counts` is gone. Each library's ABI
    /// fixes the place of the count.
    pub fn has_expired(self, memory: &dyn DebuggeeMemory, counts: u64) -> bool {
        // The count follows the vtable pointer. libc++ stores one less than the number of owners.
        let address = counts.wrapping_add(WORD_BYTES);
        match self {
            Self::Gnu => memory.number(address, 4) == Some(0),
            Self::Llvm => memory.number(address, WORD_BYTES) == Some(u64::MAX),
        }
    }
}
