//! Which field of a variable or a block a pointer is in, and what it leads to.
//!
//! A scan knows pointers only by their offsets. With these answers, a reader lets types flow down from
//! the variables at the top of the tree of holders, one pointer at a time.

mod contents;
mod descent;
mod library;
mod naming;
mod variables;
mod vtables;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::contents::Arrangement;
pub use self::contents::Contents;
use self::descent::Descent;
pub use self::variables::{Local, Slot, Variable};
use super::clue::BlockType;
use super::layout::{self, Layouts, TypeId};
use crate::symbols::dwarf::{Entry, Language, Storage};
use crate::symbols::modules::{Address, Modules};

/// One field on the way to a pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The class that declares the field, without its namespaces and arguments.
    pub owner: Rc<str>,
    pub field: Rc<str>,
    pub declared: Option<TypeId>,
    /// It is a private field of a library's class.
    pub is_library: bool,
}

/// How much a pointer's type says that it keeps its block alive. The variants go from less to more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// A reference, an iterator or a weak pointer.
    Borrows,
    /// A plain pointer, which may or may not own.
    Points,
    /// A container or a smart pointer.
    Owns,
}

/// A pointer that a type has at some offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    /// Outermost first. There are none if the value itself is the pointer.
    pub steps: Vec<Step>,
    pub claim: Claim,
    /// It is `None` for `void *`.
    pub target: Option<Contents>,
}

/// Where a scan found the address of a table of functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TablePlace {
    StartOfBlock,
    WithinBlock,
    BesidePointer,
}

/// The pointers that have been looked up, by type and offset.
pub type KnownPointers = FxHashMap<(TypeId, u64), Rc<[Pointer]>>;

/// A short-lived view of the symbolizer, for questions about fields.
pub struct Fields<'a> {
    pub(super) modules: &'a Modules,
    pub(super) layouts: &'a mut Layouts,
    pub(super) known: &'a mut KnownPointers,
}

impl Contents {
    fn of(
        value: Entry,
        language: Language,
        start: u64,
        arrangement: Arrangement,
        layouts: &mut Layouts,
    ) -> Option<Self> {
        let described = layouts.describe(value, language)?;
        Some(Self {
            name: described.name,
            value: described.id,
            value_size: described.size,
            start,
            arrangement,
        })
    }

    /// The contents that a block's stack has shown it to have.
    pub fn of_block_type(found: &BlockType) -> Self {
        let arrangement = if found.is_array() { Arrangement::Array } else { Arrangement::One };
        Self {
            name: found.name.clone(),
            value: found.id,
            value_size: found.size,
            start: found.header_bytes(),
            arrangement,
        }
    }
}

impl Fields<'_> {
    /// The global or the thread-local that covers an address.
    pub fn variable(&mut self, storage: Storage, at: Address) -> Option<Variable> {
        variables::at_address(self.modules.open(at.module), storage, at.address, self.layouts)
    }

    /// The variables that a slot of a frame belongs to, those of the outermost function first.
    pub fn locals(&mut self, frame: Address, slot: Slot) -> Vec<Local> {
        variables::in_frame(self.modules.open(frame.module), frame.address, slot, self.layouts)
            .unwrap_or_default()
    }

    /// The pointers that a value may have at an offset: more than one where it has alternatives.
    pub fn pointers_in_value(&mut self, of: TypeId, offset: u64) -> Rc<[Pointer]> {
        let pointers = self.known.entry((of, offset)).or_insert_with(|| {
            let Some((binary, entry)) = self.modules.entry(of.entry) else { return Rc::default() };
            Descent::new(binary, self.layouts, of.language).pointers_at(entry, offset).into()
        });
        pointers.clone()
    }

    /// The same for a block.
    pub fn pointers_in_block(&mut self, contents: &Contents, offset: u64) -> Rc<[Pointer]> {
        let link = |target: &Contents| {
            [Pointer { steps: Vec::new(), claim: Claim::Owns, target: Some(target.clone()) }]
        };
        let (size, within) = (contents.value_size.unwrap_or(0), offset.checked_sub(contents.start));
        let within = match (&contents.arrangement, within) {
            (Arrangement::Index(target), _) => return link(target).into(),
            (Arrangement::Node, None) => return link(contents).into(),
            (Arrangement::Branch, Some(within)) if within >= size => return link(contents).into(),
            (Arrangement::Array | Arrangement::Table, Some(within)) => within.checked_rem(size),
            (_, within) => within,
        };
        contents
            .value
            .zip(within)
            .map(|(value, within)| self.pointers_in_value(value, within))
            .unwrap_or_default()
    }

    /// What a table of functions says that a block holds. `expected` is what its pointer's type says.
    pub fn contents_by_table(
        &mut self,
        table: Address,
        place: TablePlace,
        expected: Option<&Contents>,
    ) -> Option<Contents> {
        let (binary, table) = (self.modules.open(table.module), table.address);
        match place {
            TablePlace::StartOfBlock => vtables::object(binary, table, self.layouts),
            TablePlace::WithinBlock => vtables::task(binary, table, self.layouts),
            TablePlace::BesidePointer => vtables::functor(binary, table, self.layouts)
                .or_else(|| vtables::trait_object(binary, table, expected, self.layouts)),
        }
    }

    /// The name of a field's type, unless that is a plain pointer, which says less than its blocks do.
    pub fn declared_name(&mut self, of: TypeId) -> Option<Rc<str>> {
        let (_, entry) = self.modules.entry(of.entry)?;
        if layout::is_pointer(layout::bare(entry)?) {
            return None;
        }
        Some(self.layouts.describe(entry, of.language)?.name)
    }
}
