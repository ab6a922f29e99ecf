//! The form of a type, which says how the type is made of other types.

use std::cell::OnceCell;
use std::rc::Rc;

use super::ids::{FieldId, TypeId};
use super::probe::Container;
use crate::symbols::dwarf::EntryId;
use crate::symbols::types::layout::TypeEntry;

pub(super) enum Form {
    /// A number, or a pointer to code.
    Scalar,
    /// The debug info declares the type, but does not define it.
    Undefined,
    /// The remains of a value that has been destroyed.
    Dead,
    Pointer(PointerType),
    Array {
        element: TypeId,
        /// The length is left open, as at the end of a C struct.
        is_flexible: bool,
    },
    Struct(Struct),
    /// Each alternative is a struct of one member.
    Union(Vec<Struct>),
    Enum(Enum),
    /// A known library type, with the form that it has as a plain struct. The types that stand for a
    /// container's blocks have no plain form.
    Container(Container, Option<Box<Form>>),
}

pub(super) struct PointerType {
    /// The type pointed to, or `None` for `void *`.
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
    /// Only the name of a Rust pointer type, thin or wide, tells a reference from a `Box` or a raw pointer.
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
    pub owner: OwningType,
}

/// The type that a struct's members are shown under, as in `Type.field`.
#[derive(Clone)]
pub(super) struct OwningType {
    pub name: Option<Rc<str>>,
    pub is_library: bool,
    /// The struct's members are the variables of an async function.
    pub is_future: bool,
}

pub(super) struct Member {
    pub offset: u64,
    pub of: TypeEntry,
    pub is_base: bool,
    pub entry: EntryId,
    /// The member's step in a path, worked out on first use. Base classes and anonymous members have none.
    pub field: OnceCell<Option<FieldId>>,
}

pub(super) struct VirtualBase {
    pub of: TypeEntry,
    /// The base's offset is stored this many bytes before the address that the vtable pointer holds.
    pub slot: Option<u64>,
}

/// A Rust enum, or the state of a future.
pub(super) struct Enum {
    /// The offset and the size of the number that tells the variant.
    pub tag: Option<(u64, u64)>,
    pub variants: Vec<Variant>,
}

pub(super) struct Variant {
    /// The tag's value, or `None` for the variant that takes every value which no other variant has.
    pub tag: Option<u64>,
    pub fields: Struct,
}
