//! Says of one word of a value which field it is, whether it is alive, and what it leads to.
//!
//! A scan asks this of each word that looks like a pointer, and so lets types flow from the variables down
//! through the heap. A reader asks the same of a tree of offsets, with no memory to look at. Only the
//! types on the way to some word are ever read from the debug info.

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
pub use self::table::Table;
pub use self::variables::Variable;
use super::modules::{Address, Modules};
use super::names::split_arguments;
use super::types::layout::Layouts;
use crate::format::{BlockKind, FieldName};

const WORD_BYTES: u64 = 8;

/// The memory of the process whose values are looked at.
pub trait Memory {
    /// The unsigned number in so many bytes, which are at most eight.
    fn number(&self, address: u64, bytes: u64) -> Option<u64>;

    /// The module that an address lies in.
    fn locate(&self, address: u64) -> Option<Address>;
}

/// What a reader has. Every element is then taken to be alive, and every variant to be possible.
pub struct NoMemory;

impl Memory for NoMemory {
    fn number(&self, _: u64, _: u64) -> Option<u64> {
        None
    }

    fn locate(&self, _: u64) -> Option<Address> {
        None
    }
}

/// The block that a word points into.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub start: u64,
    pub size: u64,
    /// How far into the block the word points.
    pub depth: u64,
}

/// What a word does for the block that it points into. The variants go from more to less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// A container or a smart pointer.
    Owns,
    /// The same in a place whose value may have been moved away, as in a function's variable.
    MayOwn,
    /// A plain pointer.
    Points,
    /// A `void *`.
    Opaque,
    /// A reference, an iterator, a weak pointer, or a container's link backward.
    Borrows,
    /// It may be a pointer: it is in a union, or no type covers it.
    Unknown,
    /// Its type says that it is no pointer, as in an integer or a buffer of bytes.
    Scrap,
    /// The types prove that the program will not read it.
    Dead,
}

/// Why a block is taken to have a type. The variants go from weaker to stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Basis {
    /// A pointer to bytes or numbers leads there, which says nothing of the pointers in it.
    Bytes,
    /// It is the one alternative of a union that fits, or the one struct that has such a link.
    Guess,
    /// The type explains a part of the block, as a base class or a header does.
    Partial,
    /// The block has a vtable, but no typed pointer leads there.
    Vtable,
    /// The block has room for several values of a plain pointer's type.
    Several,
    /// A plain pointer's type fills the block.
    Exact,
    MayOwn,
    Owned,
}

/// What a block or a variable holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Contents {
    pub of: TypeId,
    /// Where in the block the value begins.
    pub start: u64,
    /// What the block is called.
    pub kind: KindId,
    pub basis: Basis,
    /// A vtable has told the type, so it is right even if its holder's type is wrong.
    pub is_self_evident: bool,
}

/// Which of a block's elements are alive, where only its container knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub first: u64,
    pub count: u64,
    pub capacity: u64,
    /// How many slots at the block's start are out of use.
    pub skipped: u64,
}

/// How full a container is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fill {
    /// It is `None` for text and other bytes.
    pub length: Option<u64>,
    pub unused_bytes: u64,
}

/// What a pointer says of its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub contents: Contents,
    pub extent: Option<Extent>,
    /// Only one of a container's pointers has it.
    pub fill: Option<Fill>,
    /// The block is a task that has not ended, and so lives whoever points to it.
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
    /// The fields that lead to it, as far as they are known.
    pub path: PathId,
    pub hold: Hold,
    pub claim: Option<Claim>,
}

impl Meaning {
    pub const UNKNOWN: Self = Self { path: PathId::EMPTY, hold: Hold::Unknown, claim: None };
}

/// A block or a variable, and what it is taken to hold.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub memory: &'a dyn Memory,
    /// That of the block.
    pub address: u64,
    pub contents: Contents,
    pub extent: Option<Extent>,
    /// It is a function's variable.
    pub is_local: bool,
}

/// A short-lived view of the symbolizer, for questions about fields.
pub struct Fields<'a> {
    pub(super) modules: &'a Modules,
    pub(super) layouts: &'a mut Layouts,
    pub(super) table: &'a mut Table,
}

impl Fields<'_> {
    pub fn kind(&self, id: KindId) -> &BlockKind {
        &self.table.kinds[id.0 as usize]
    }

    /// Outermost first.
    pub fn path(&self, id: PathId) -> Vec<FieldName> {
        self.table.fields_of(id)
    }

    /// Each unit describes a type anew, so its name and its size count too.
    pub fn is_same_type(&mut self, first: TypeId, second: TypeId) -> bool {
        first == second || self.kind_of(first) == self.kind_of(second)
    }

    /// The name of a variable's or a field's type, unless that is a plain pointer, which says less than its
    /// blocks do.
    pub fn declared_name(&mut self, of: TypeId) -> Option<Rc<str>> {
        if self.table[of].is_pointer {
            return None;
        }
        let kind = self.kind_of(of);
        let name = &self.kind(kind).name;
        // Rust's `thread_local!` wraps the type that the user wrote.
        let wrapped = name.strip_prefix("Storage<").and_then(split_arguments);
        Some(wrapped.and_then(|(arguments, _)| arguments.first().copied()).unwrap_or(name).into())
    }
}
