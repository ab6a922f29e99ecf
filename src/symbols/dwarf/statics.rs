//! Finds the global or the thread-local variable at an address.
//!
//! DWARF has no index of these variables, so all units are searched once, when the first variable is asked
//! for.

use gimli::{AttributeValue, Expression, Operation, UnitOffset, UnitRef, constants as dw};

use super::entry::EntryId;
use super::units::Units;
use crate::symbols::bytes::Bytes;

/// Where a variable with static storage is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    Global,
    /// The address of such a variable is an offset into its module's thread-local block.
    ThreadLocal,
}

/// One module's variables, each with its address, in order of address.
#[derive(Default)]
pub struct Statics {
    globals: Vec<(u64, EntryId)>,
    thread_locals: Vec<(u64, EntryId)>,
}

impl Statics {
    pub fn of<'a>(files: impl Iterator<Item = &'a Units>) -> Self {
        let mut statics = Self::default();
        for units in files {
            for index in 0..units.count() {
                units.read_once(index, |unit| {
                    statics.search(unit, |offset| EntryId::new(units, index, offset))
                });
            }
        }
        statics.globals.sort_by_key(|(address, _)| *address);
        statics.thread_locals.sort_by_key(|(address, _)| *address);
        statics
    }

    /// The last variable that begins at or before an address, and where it begins.
    pub fn before(&self, storage: Storage, address: u64) -> Option<(u64, EntryId)> {
        let variables = match storage {
            Storage::Global => &self.globals,
            Storage::ThreadLocal => &self.thread_locals,
        };
        variables[..variables.partition_point(|(start, _)| *start <= address)].last().copied()
    }

    fn search(&mut self, unit: UnitRef<Bytes>, id: impl Fn(UnitOffset) -> EntryId) -> Option<()> {
        let mut entries = unit.entries_raw(None).ok()?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            let attributes = abbreviation.attributes();
            let location = if abbreviation.tag() == dw::DW_TAG_variable {
                attributes.iter().position(|attribute| attribute.name() == dw::DW_AT_location)
            } else {
                None
            };
            let Some(location) = location else {
                entries.skip_attributes(attributes).ok()?;
                continue;
            };
            entries.skip_attributes(&attributes[..location]).ok()?;
            let value = entries.read_attribute(attributes[location]).ok()?.value();
            entries.skip_attributes(&attributes[location + 1..]).ok()?;
            let AttributeValue::Exprloc(expression) = value else { continue };
            match fixed_place(unit, expression) {
                // The linker leaves 0 for a variable that it has dropped.
                None | Some((Storage::Global, 0)) => {}
                Some((Storage::Global, address)) => self.globals.push((address, id(offset))),
                Some((Storage::ThreadLocal, address)) => self.thread_locals.push((address, id(offset))),
            }
        }
        Some(())
    }
}

/// The address that a location expression gives, if that address is the same throughout the run.
fn fixed_place(unit: UnitRef<Bytes>, expression: Expression<Bytes>) -> Option<(Storage, u64)> {
    let mut operations = expression.operations(unit.encoding());
    let address = match operations.next().ok()?? {
        Operation::Address { address } | Operation::UnsignedConstant { value: address } => address,
        Operation::AddressIndex { index } | Operation::ConstantIndex { index } => unit.address(index).ok()?,
        _ => return None,
    };
    match operations.next().ok()? {
        None => Some((Storage::Global, address)),
        Some(Operation::TLS) => Some((Storage::ThreadLocal, address)),
        // LLVM merges neighbouring globals into one, and locates each by its offset from the first.
        Some(Operation::PlusConstant { value }) => Some((Storage::Global, address.checked_add(value)?)),
        Some(_) => None,
    }
}
