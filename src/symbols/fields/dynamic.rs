//! The types of values that are known only while the program runs, from a table of functions.

use super::ids::{KindId, TypeId};
use super::{Memory, WORD_BYTES};
use crate::format::VtableFound;

/// The strong and the weak count in front of what an `Rc` or an `Arc` holds.
pub(super) const COUNTS_BYTES: u64 = 16;

/// Where the address of a table of functions was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TablePlace {
    StartOfBlock,
    WithinBlock,
    AfterPointer,
    /// Where a `std::function` or a `std::any` has its manager, which is a function and no table.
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

/// What a table tells.
#[derive(Clone, Copy)]
pub(super) struct DynamicType {
    pub of: TypeId,
    pub kind: KindId,
    pub sort: DynamicSort,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DynamicSort {
    Value,
    /// The value is small, and lies within the `std::function` or the `std::any` itself.
    InlineValue,
    /// The block of a `shared_ptr`'s counts, with the value at an offset if `make_shared` has made it.
    Counts {
        library: CppLibrary,
        start: u64,
    },
    Task,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CppLibrary {
    Gnu,
    Llvm,
}

impl CppLibrary {
    /// Whether the last `shared_ptr` to some counts is gone. The count's place is part of each library's ABI.
    pub fn has_expired(self, memory: &dyn Memory, counts: u64) -> bool {
        let address = counts.wrapping_add(WORD_BYTES);
        match self {
            Self::Gnu => memory.number(address, 4) == Some(0),
            Self::Llvm => memory.number(address, WORD_BYTES) == Some(u64::MAX),
        }
    }
}
