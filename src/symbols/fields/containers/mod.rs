//! Knows what the debug info does not say about library types: which of their elements are live, what their
//! untyped pointers lead to, and whether they own it.
//!
//! `cpp` and `rust` have a function for each such type, which builds the type's [`WordReader`]. It finds the
//! type's members by name, so it works for any layout that keeps the names. A type that is not listed, or
//! that lacks one of the members, is read as a plain struct.

mod blocks;
mod class;
mod cpp;
mod rust;
mod rust_pointers;

use self::class::Class;
use super::probe::{Container, Inside, Probe, WordReader};
use super::{Fields, Hold, TypeId};
use crate::symbols::dwarf::{Entry, Language};

/// Boxes a closure. The result is an `Option` so that it can end a function that may fail to find a member.
fn reader(read: impl Fn(&mut Fields, &Probe) -> Inside + 'static) -> Option<WordReader> {
    Some(Box::new(read))
}

/// Builds the reader for a type, if the type is a known container. `defined` is the type's definition.
pub(super) fn recognize<'a>(fields: &mut Fields<'a>, of: TypeId, defined: Entry<'a>) -> Option<Container> {
    let mut class = Class::new(fields, of, defined)?;
    let read = match class.language {
        Language::Rust => rust::reader_for(&mut class),
        Language::C | Language::Cpp => cpp::reader_for(&mut class),
    }?;
    Some(Container { read, field: class.first_field(), is_counted_elsewhere: false })
}

/// A smart pointer, an iterator or the like, all of whose pointers hold in one way.
fn pointers(hold: Hold) -> Option<WordReader> {
    reader(move |_, _| Inside::Pointers(hold))
}

/// An optional value of the type `of` at offset `start`. `is_present` returns `None` if it cannot read the
/// memory.
fn optional(
    class: &mut Class,
    of: TypeId,
    start: u64,
    is_present: impl Fn(&Probe) -> Option<bool> + 'static,
) -> Option<WordReader> {
    let size = class.fields.size(of)?;
    reader(move |_, probe| {
        if !probe.is_within(start, size) {
            return Inside::Plain;
        }
        match is_present(probe) {
            Some(true) => Inside::Value { of, start },
            Some(false) => Inside::DEAD,
            None => Inside::MaybeValue { of, start },
        }
    })
}

/// Explains a word in an array that begins at `start`, and of which only the first `length` elements are
/// live.
fn inline_element(
    probe: &Probe,
    element: TypeId,
    element_bytes: u64,
    start: u64,
    length: Option<u64>,
) -> Inside {
    let Some(index) = probe.offset.checked_sub(start).and_then(|within| within.checked_div(element_bytes))
    else {
        return Inside::INCONSISTENT;
    };
    if length.is_some_and(|length| index >= length) {
        return Inside::DEAD;
    }
    Inside::Value { of: element, start: start + index * element_bytes }
}
