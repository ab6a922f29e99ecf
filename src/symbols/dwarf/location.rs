//! Where a function keeps its variables.

use gimli::{Expression, Operation, Reader, constants as dw};

use super::entry::{AttributeValue, Entry, MAX_LINKS};
use crate::arch::instruction::{Place, Register};
use crate::symbols::bytes::Bytes;

/// An address, as a register and an offset from where that points.
pub type Base = (Register, i64);

/// The entries within a function and its nested blocks, without the contents of the functions inlined into
/// it.
pub fn contents(function: Entry) -> Vec<Entry> {
    let mut found = Vec::new();
    let mut blocks = vec![(function, 0)];
    while let Some((block, depth)) = blocks.pop() {
        for child in block.children() {
            match child.tag {
                dw::DW_TAG_lexical_block if depth < MAX_LINKS => blocks.push((child, depth + 1)),
                _ => found.push(child),
            }
        }
    }
    found
}

/// The operation of an expression that has just one.
fn sole_operation(entry: Entry, Expression(mut bytes): Expression<Bytes>) -> Option<Operation<Bytes>> {
    let operation = Operation::parse(&mut bytes, entry.unit().raw().encoding()).ok()?;
    if Reader::is_empty(&bytes) { Some(operation) } else { None }
}

/// What `DW_OP_fbreg` counts from, in a function that is not inlined. `frame_address` is where its
/// canonical frame address is, if that is known.
pub fn frame_base(function: Entry, frame_address: Option<Base>) -> Option<Base> {
    match sole_operation(function, function.own_attribute(dw::DW_AT_frame_base)?.exprloc_value()?)? {
        Operation::Register { register } => Some((register.0, 0)),
        Operation::CallFrameCFA => frame_address,
        _ => None,
    }
}

/// Where a variable is when the instruction at `address` is reached, if it is all in one place.
pub fn place(variable: Entry, address: u64, frame_base: Option<Base>) -> Option<Place> {
    let operations = expression_at(variable, address)?.operations(variable.unit().raw().encoding());
    place_of(variable, &Vec::from_iter(operations.map_while(Result::ok)), frame_base)
}

/// The expression that locates a variable when the instruction at `address` is reached.
pub(super) fn expression_at(variable: Entry, address: u64) -> Option<Expression<Bytes>> {
    match variable.own_attribute(dw::DW_AT_location)? {
        AttributeValue::Exprloc(expression) if in_scope(variable, address) => Some(expression),
        AttributeValue::Exprloc(_) => None,
        list => {
            let parts = variable.unit().raw().attr_locations(list).ok()??;
            let mut parts = parts.map_while(Result::ok);
            Some(parts.find(|part| (part.range.begin..part.range.end).contains(&address))?.data)
        }
    }
}

fn place_of(variable: Entry, operations: &[Operation<Bytes>], frame_base: Option<Base>) -> Option<Place> {
    match *operations {
        [Operation::Register { register }] => Some(Place::Register(register.0)),
        [Operation::RegisterOffset { register, offset, .. }] => Some(Place::Memory(register.0, offset)),
        [Operation::FrameOffset { offset }] => {
            frame_base.map(|(base, bias)| Place::Memory(base, offset.wrapping_add(bias)))
        }
        [Operation::Address { address }] => Some(Place::Global(address)),
        [Operation::AddressIndex { index }] => variable.unit().raw().address(index).ok().map(Place::Global),
        _ => None,
    }
}

/// Whether a variable's block covers an address. This matters because variables of different blocks may share
/// one place. The address just after the block counts too, since the block's last instruction may be the one
/// that stores the variable.
fn in_scope(variable: Entry, address: u64) -> bool {
    let Some(block) = variable.parent().filter(|parent| parent.tag == dw::DW_TAG_lexical_block) else {
        return true;
    };
    block.ranges().any(|range| (range.begin..=range.end).contains(&address))
}
