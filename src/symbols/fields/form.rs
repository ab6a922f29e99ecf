//! How a type is made of others, as its debug info says.

use std::cell::OnceCell;
use std::rc::Rc;

use super::ids::{FieldId, TypeId};
use super::probe::Container;
use crate::symbols::dwarf::EntryId;
use crate::symbols::types::layout::TypeEntry;

pub(super) enum Form {
    /// A number, or a pointer to code.
    Scalar,
    /// The debug info only declares it.
    Undefined,
    /// It has been destroyed.
    Dead,
    Pointer(Pointer),
    Array {
        element: TypeId,
        /// Its length is left open, as at the end of a C struct.
        is_flexible: bool,
    },
    Struct(Struct),
    /// Each alternative is a struct of one member.
    Union(Vec<Struct>),
    Enum(Enum),
    /// One of the library types that are known. It may leave some words to its plain form.
    Container(Container, Option<Box<Form>>),
}

pub(super) struct Pointer {
    /// It is `None` for `void *`.
    pub target: Option<TypeEntry>,
    pub sort: PointerSort,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PointerSort {
    Plain,
    Reference,
    Box,
}

impl PointerSort {
    /// Rust's pointers, thin or wide, tell their sort by their names.
    pub fn of_rust_name(name: &str) -> Self {
        if name.starts_with('&') {
            Self::Reference
        } else if name.starts_with("alloc::boxed::Box<") {
            Self::Box
        } else {
            Self::Plain
        }
    }
}

pub(super) struct Struct {
    /// In order of offset.
    pub members: Vec<Member>,
    /// The bases whose places only the object's vtable knows.
    pub virtual_bases: Vec<VirtualBase>,
    pub has_vtable_pointer: bool,
    pub owner: Owner,
}

/// What the members of a struct are said to belong to.
#[derive(Clone)]
pub(super) struct Owner {
    pub name: Option<Rc<str>>,
    pub is_library: bool,
    /// Its members are the variables of an async function.
    pub is_future: bool,
}

pub(super) struct Member {
    pub offset: u64,
    pub of: TypeEntry,
    pub is_base: bool,
    pub entry: EntryId,
    /// It is `None` for a base class and an anonymous member, which are no step of a path.
    pub field: OnceCell<Option<FieldId>>,
}

pub(super) struct VirtualBase {
    pub of: TypeEntry,
    /// How far before the address in the vtable pointer the base's offset is stored.
    pub slot: Option<u64>,
}

/// A Rust enum, or the state of a future.
pub(super) struct Enum {
    /// The offset and the size of the number that tells the variant.
    pub tag: Option<(u64, u64)>,
    pub variants: Vec<Variant>,
}

pub(super) struct Variant {
    /// It is `None` for the variant that has all the values which no other has.
    pub tag: Option<u64>,
    pub fields: Struct,
}
