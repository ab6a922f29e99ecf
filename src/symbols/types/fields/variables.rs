//! The variables from which pointers into the heap start: globals, thread-locals and a frame's locals.

use std::rc::Rc;

use gimli::constants as dw;

use crate::arch::instruction::{Place, Register};
use crate::symbols::binary::Binary;
use crate::symbols::dwarf::location::{self, Piece};
use crate::symbols::dwarf::{Entry, MAX_LINKS, Storage};
use crate::symbols::names;
use crate::symbols::role::Role;
use crate::symbols::types::layout::{Layouts, TypeId};

const WORD_BYTES: u64 = 8;

/// The variable that covers some word.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: Rc<str>,
    pub declared: Option<TypeId>,
    /// How far into the variable the word is.
    pub offset: u64,
}

/// One word of a function's frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    /// All three count from the frame's stack pointer.
    Memory {
        offset: u64,
        frame_address: u64,
        frame_pointer: Option<u64>,
    },
    Register(Register),
}

/// A variable of a function, or of one that was inlined into it.
#[derive(Clone, Debug)]
pub struct Local {
    pub function: Rc<str>,
    pub role: Role,
    pub variable: Variable,
}

pub fn at_address(
    binary: &Binary,
    storage: Storage,
    address: u64,
    layouts: &mut Layouts,
) -> Option<Variable> {
    let symbol = binary.variables(storage).covering(address);
    let described = binary.static_variable(storage, address).filter(|&(start, variable)| {
        let size = variable.target().and_then(|of| layouts.size(of, MAX_LINKS));
        symbol.is_some_and(|symbol| symbol.start == start) || size.is_some_and(|size| address - start < size)
    });
    let name =
        symbol.map(|symbol| names::variable(&symbol.name())).or_else(|| described?.1.qualified_name())?;
    let start = described.map(|(start, _)| start).or(symbol.map(|symbol| symbol.start))?;
    let declared = described.and_then(|(_, variable)| declared_type(variable, variable));
    Some(Variable { name: name.into(), declared, offset: address - start })
}

/// `user` is code that uses the variable, and so knows its language.
fn declared_type(variable: Entry, user: Entry) -> Option<TypeId> {
    Some(TypeId::new(variable.target()?, user.language()))
}

/// The variables that a slot belongs to when a call returns to an address, outermost function first.
pub fn in_frame(
    binary: &Binary,
    return_address: u64,
    slot: Slot,
    layouts: &mut Layouts,
) -> Option<Vec<Local>> {
    let convention = binary.instruction_set()?.convention();
    let located = binary.locate(return_address);
    let frame_address = match slot {
        Slot::Memory { frame_address, .. } => Some((convention.stack_pointer, frame_address.cast_signed())),
        Slot::Register(_) => None,
    };
    let frame_base = location::frame_base(located.last()?.call.entry?, frame_address);
    // How far into a piece the slot is.
    let within = |place| match (place, slot) {
        (Place::Register(register), Slot::Register(wanted)) => (register == wanted).then_some(0),
        (Place::Memory(base, distance), Slot::Memory { offset, frame_pointer, .. }) => {
            let from_frame_pointer = frame_pointer.filter(|_| base == convention.frame_pointer);
            let base = if base == convention.stack_pointer { 0 } else { from_frame_pointer? };
            offset.checked_sub(base.checked_add_signed(distance)?)
        }
        _ => None,
    };

    let mut locals = Vec::new();
    for frame in located.iter().rev() {
        let (Some(function), Some(function_name)) = (frame.call.entry, &frame.function) else { continue };
        let is_variable =
            |entry: &Entry| matches!(entry.tag, dw::DW_TAG_variable | dw::DW_TAG_formal_parameter);
        for variable in location::contents(function).into_iter().filter(is_variable) {
            let pieces = location::pieces(variable, return_address.saturating_sub(1), frame_base);
            let offset = pieces.into_iter().find_map(|Piece { start, size, place }| {
                let within = within(place)?;
                let size = size.or_else(|| layouts.size(variable.target()?, MAX_LINKS))?;
                (within.saturating_add(WORD_BYTES) <= size).then(|| start.saturating_add(within))
            });
            if let (Some(offset), Some(name)) = (offset, variable.name()) {
                let variable =
                    Variable { name: name.into(), declared: declared_type(variable, function), offset };
                locals.push(Local {
                    function: names::without_closures(function_name).into(),
                    role: frame.role,
                    variable,
                });
            }
        }
    }
    Some(locals)
}
