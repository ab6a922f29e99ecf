//! Tells which field a word of a value is, whether the word is in use, and what it points to.
//!
//! A scan asks this about each word that looks like a pointer, and so carries types from the variables down
//! through the heap. A view of a recording asks the same about recorded offsets, with no memory to look at. A
//! type is read from the debug info only when it lies on the way to a word that is asked about.
//!
//! [`Fields::explain`] is the entry point. It descends through the `Form` of each type until it reaches the
//! word. The folder `containers` supplies what the debug info does not say about library types.

mod containers;
mod descent;
mod dynamic;
mod form;
mod ids;
mod local;
mod naming;
mod pointees;
mod probe;
mod reading;
mod resemblance;
mod table;
mod variables;
mod vtables;

use std::rc::Rc;

pub use self::dynamic::TablePlace;
pub use self::ids::{KindId, PathId, TypeId};
pub use self::local::Local;
pub use self::resemblance::Specimen;
pub use self::table::TypeTable;
pub use self::variables::Variable;
use super::modules::{CodeAddress, OpenedModules};
use super::names::split_arguments;
use super::types::layout::Layouts;
use crate::format::{BlockKind, FieldName};

const WORD_BYTES: u64 = 8;

/// The memory of the process whose values are looked at.
pub trait DebuggeeMemory {
    /// Reads an unsigned number of up to eight bytes.
    fn number(&self, address: u64, bytes: u64) -> Option<u64>;

    /// Translates an address of the process into a module and an address in that module's file.
    fn locate(&self, address: u64) -> Option<CodeAddress>;
}

/// Stands in for the memory when a recording is read after the process is gone. Every element then counts as
/// live, and every variant of an enum as possible.
pub struct NoMemory;

impl DebuggeeMemory for NoMemory {
    fn number(&self, _: u64, _: u64) -> Option<u64> {
        None
    }

    fn locate(&self, _: u64) -> Option<CodeAddress> {
        None
    }
}

/// The block that a word points into.
#[derive(Clone, Copy, Debug)]
pub struct PointedBlock {
    pub start: u64,
    pub size: u64,
    /// How far into the block the word points.
    pub depth: u64,
}

/// How a word holds the block that it points into. The variants are ordered from the strongest hold to the
/// weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// The word is the owning pointer of a container or a smart pointer.
    Owns,
    /// The word is an owning pointer in a value that may have been moved away, such as a local variable.
    MayOwn,
    /// A plain pointer.
    Points,
    /// A `void *`.
    Opaque,
    /// A reference, an iterator, a weak pointer, or a container's link backward.
    Borrows,
    /// The word may be a pointer. It lies in a union, or no type covers it.
    Unknown,
    /// The word's type is no pointer. It is an integer, for example, or part of a buffer of bytes.
    Scrap,
    /// The types prove that the program will not read the word, as in the unused part of a vector.
    Dead,
}

/// The evidence for a block's type. The variants are ordered from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TypeEvidence {
    /// A pointer to bytes or numbers leads to the block. That says nothing about any pointers in the block.
    Bytes,
    /// The type is the best fit among several, such as the alternatives of a union or the structs that
    /// contain an intrusive link.
    Guess,
    /// The type explains a part of the block, as a base class or a header does.
    Partial,
    /// The block has a vtable, but no typed pointer leads there.
    Vtable,
    /// The block has room for several values of a plain pointer's type.
    Several,
    /// A plain pointer's type fills the block.
    Exact,
    /// The type fills the block, and comes from an owning pointer that may have been moved away.
    MayOwn,
    /// The type fills the block, and comes from the pointer that owns the block.
    Owned,
}

/// What a block or a variable holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Contents {
    /// The type of the value.
    pub of: TypeId,
    /// Where in the block the value begins.
    pub start: u64,
    /// What the block is called.
    pub kind: KindId,
    pub basis: TypeEvidence,
    /// The type comes from a vtable, and so is right even if the holder's type is wrong.
    pub is_self_evident: bool,
}

/// Which of a block's elements are live, as the container that owns the block has counted them.
///
/// A few containers use `first` for another number that their blocks need, and say so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LiveElements {
    /// The index of the first live element.
    pub first: u64,
    /// The number of live elements.
    pub count: u64,
    /// The number of elements that the block has room for.
    pub capacity: u64,
    /// The number of unused slots at the start of a deque's index.
    pub skipped: u64,
}

/// How full a container is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fill {
    /// The number of elements, or `None` for text and other bytes.
    pub length: Option<u64>,
    pub unused_bytes: u64,
}

/// What a pointer says of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub contents: Contents,
    pub extent: Option<LiveElements>,
    /// Only one of a container's pointers carries this, so that the container is counted once.
    pub fill: Option<Fill>,
    /// The block is an async task that has not ended. Such a task lives on, no matter who points to it.
    pub is_running_task: bool,
}

impl From<Contents> for Claim {
    fn from(contents: Contents) -> Self {
        Self { contents, extent: None, fill: None, is_running_task: false }
    }
}

/// What the types say of one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meaning {
    /// The fields that lead to the word, as far as they are known.
    pub path: PathId,
    pub hold: Hold,
    pub claim: Option<Claim>,
}

impl Meaning {
    pub const UNKNOWN: Self = Self { path: PathId::EMPTY, hold: Hold::Unknown, claim: None };
}

/// A block or a variable, and what it is taken to hold.
#[derive(Clone, Copy)]
pub struct TypedValue<'a> {
    pub memory: &'a dyn DebuggeeMemory,
    /// The address of the block or the variable.
    pub address: u64,
    pub contents: Contents,
    pub extent: Option<LiveElements>,
    /// The value is a local variable of a function.
    pub is_local: bool,
}

/// A short-lived view of the symbolizer, for questions about fields.
pub struct Fields<'a> {
    pub(super) modules: &'a OpenedModules,
    pub(super) layouts: &'a mut Layouts,
    pub(super) table: &'a mut TypeTable,
}

impl Fields<'_> {
    pub fn kind(&self, id: KindId) -> &BlockKind {
        &self.table.kinds[id.0 as usize]
    }

    /// The fields of a path, from the outermost to the innermost.
    pub fn path(&self, id: PathId) -> Vec<FieldName> {
        self.table.fields_of(id)
    }

    /// Compares types by name and layout, because each compilation unit has its own copy of a type.
    pub fn is_same_type(&mut self, first: TypeId, second: TypeId) -> bool {
        first == second || self.kind_of(first) == self.kind_of(second)
    }

    /// The name of a variable's or a field's type. A plain pointer gets `None`, because the types of the
    /// blocks that it points to say more.
    pub fn declared_name(&mut self, of: TypeId) -> Option<Rc<str>> {
        if self.table[of].is_pointer {
            return None;
        }
        let kind = self.kind_of(of);
        let name = &self.kind(kind).name;
        // Rust's `thread_local!` wraps the type that the user wrote.
        let arguments = name.strip_prefix("Storage<").and_then(split_arguments);
        let wrapped = arguments.and_then(|(arguments, _)| arguments.first().copied());
        Some(wrapped.unwrap_or(name).into())
    }
}
