//! The library types that know more than their debug info says: which of their elements are alive, what
//! their erased pointers lead to, and whether they own it.
//!
//! `cpp` and `rust` have an entry for each. An entry finds its members by name, so it holds for any layout
//! that keeps the names. A type that has no entry, or lacks a member, is walked as a plain struct.

mod blocks;
mod class;
mod cpp;
mod rust;

use self::class::Class;
use super::probe::{Container, Inside, Probe, WordReader};
use super::{Fields, Hold, TypeId};
use crate::symbols::dwarf::{Entry, Language};

fn reader(read: impl Fn(&mut Fields, &Probe) -> Inside + 'static) -> Option<WordReader> {
    Some(Box::new(read))
}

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

/// A value that is there if a test says so. The test is `None` where it cannot be read.
fn optional(
    class: &mut Class,
    (of, start): (TypeId, u64),
    is_present: impl Fn(&Probe) -> Option<bool> + 'static,
) -> Option<WordReader> {
    let size = class.fields.size(of)?;
    reader(move |_, probe| match is_present(probe) {
        _ if !probe.is_within(start, size) => Inside::Plain,
        Some(true) => Inside::Value { of, start },
        Some(false) => Inside::DEAD,
        None => Inside::MaybeValue { of, start },
    })
}

/// The word's place among some values side by side, of which the first `length` are alive.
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
