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
pub use self::contents::{Agreement, Blocks, Contents};
use self::descent::Descent;
pub use self::variables::{Local, Slot, Variable};
use super::clue::{BlockType, Fit};
pub use super::layout::TypeId;
use super::layout::{self, Layouts};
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
    /// It is a variable of the async function `owner`, kept in that function's future.
    pub is_variable: bool,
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
    AfterPointer,
    /// Where a `std::function` has its manager, which is a function and no table.
    FunctionManager,
}

/// A table, where it was found, and the name of what its pointer's type expects.
type TableQuestion = (Address, TablePlace, Option<Rc<str>>);

/// The answers so far, since a scan asks each question many times.
#[derive(Default)]
pub struct Known {
    pointers: FxHashMap<(TypeId, u64), Rc<[Pointer]>>,
    tables: FxHashMap<TableQuestion, Option<Contents>>,
}

/// A short-lived view of the symbolizer, for questions about fields.
pub struct Fields<'a> {
    pub(super) modules: &'a Modules,
    pub(super) layouts: &'a mut Layouts,
    pub(super) known: &'a mut Known,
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
    /// The type of blocks with some contents, as `report --by type` shows it.
    pub fn block_type(&mut self, contents: &Contents, rule: &'static str) -> BlockType {
        let entry =
            contents.value.and_then(|value| Some((self.modules.entry(value.entry)?.1, value.language)));
        let described = entry.and_then(|(entry, language)| self.layouts.describe(entry, language));
        // The counts or the links in front of a single value are part of what its block holds.
        let (header, fit) = if contents.is_array() { (0, Fit::Many) } else { (contents.start, Fit::One) };
        BlockType {
            size: contents.value_size.map(|size| size.saturating_add(header)),
            pointer_bytes: described.and_then(|described| described.pointer_bytes),
            fit: if contents.arrangement == Arrangement::Table { Fit::SwissTable } else { fit },
            ..BlockType::named(&contents.name, rule)
        }
    }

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
        let pointers = self.known.pointers.entry((of, offset)).or_insert_with(|| {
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
        let key = (table, place, expected.map(|expected| expected.name.clone()));
        let (binary, table) = (self.modules.open(table.module), table.address);
        let contents = self.known.tables.entry(key).or_insert_with(|| match place {
            TablePlace::StartOfBlock => vtables::object(binary, table, self.layouts),
            TablePlace::WithinBlock => vtables::task(binary, table, self.layouts),
            TablePlace::AfterPointer => vtables::trait_object(binary, table, expected, self.layouts),
            TablePlace::FunctionManager => vtables::functor(binary, table, self.layouts),
        });
        contents.clone()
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
