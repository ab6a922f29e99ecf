//! Works out where a variable is in a frame whose registers are known.

use gimli::{Encoding, EvaluationResult, Expression, constants as dw};

use super::entry::Entry;
use super::location::expression_at;
use crate::symbols::bytes::Bytes;

/// Limits the evaluation of a DWARF expression, which may loop forever.
const MAX_STEPS: u32 = 1000;

/// What is known of one frame.
pub trait KnownRegisters {
    /// The value of a register, by its DWARF number.
    fn register(&self, number: u16) -> Option<u64>;
    /// The canonical frame address.
    fn frame_address(&self) -> Option<u64>;
    /// Reads an unsigned number of up to eight bytes from memory.
    fn number(&self, address: u64, bytes: u64) -> Option<u64>;
}

/// How to find a variable at one instruction.
pub struct VariableLocation {
    expression: Expression<Bytes>,
    frame_base: Option<Expression<Bytes>>,
    encoding: Encoding,
}

/// A part of a variable. An optimizer may keep each of a struct's fields in a place of its own.
#[derive(Clone, Copy)]
pub struct VariablePart {
    /// The offset of the part within the variable.
    pub start: u64,
    /// The size of the part, or `None` if the part is the whole variable.
    pub size: Option<u64>,
    pub found: PartPlace,
}

#[derive(Clone, Copy)]
pub enum PartPlace {
    /// The part lies in memory, at this address.
    InMemory(u64),
    /// The part is in a register or was computed, and has this value.
    Value(u64),
}

impl VariableLocation {
    /// The location of `variable` at the instruction at `address`. `function` is the function that owns the
    /// frame, which differs from the variable's function if that one was inlined.
    pub fn of(variable: Entry, function: Entry, address: u64) -> Option<Self> {
        Some(Self {
            expression: expression_at(variable, address)?,
            frame_base: function.own_attribute(dw::DW_AT_frame_base).and_then(|base| base.exprloc_value()),
            encoding: variable.unit().raw().encoding(),
        })
    }

    /// The parts of the variable whose places can be worked out in `frame`.
    pub fn parts(&self, frame: &dyn KnownRegisters) -> Vec<VariablePart> {
        let base = self.frame_base.as_ref().and_then(|base| {
            let parts = self.evaluate(base, frame, None)?;
            match parts.first()?.found {
                PartPlace::InMemory(address) | PartPlace::Value(address) => Some(address),
            }
        });
        self.evaluate(&self.expression, frame, base).unwrap_or_default()
    }

    fn evaluate(
        &self,
        expression: &Expression<Bytes>,
        frame: &dyn KnownRegisters,
        base: Option<u64>,
    ) -> Option<Vec<VariablePart>> {
        let mut evaluation = expression.clone().evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_STEPS);
        let mut result = evaluation.evaluate();
        loop {
            result = match result.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresFrameBase => evaluation.resume_with_frame_base(base?),
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(frame.frame_address()?)
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(gimli::Value::Generic(frame.register(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    evaluation.resume_with_memory(gimli::Value::Generic(frame.number(address, size.into())?))
                }
                _ => return None,
            };
        }
        let mut parts = Vec::new();
        let mut start = 0u64;
        for piece in evaluation.result() {
            let found = match piece.location {
                gimli::Location::Address { address } => Some(PartPlace::InMemory(address)),
                gimli::Location::Register { register } => frame.register(register.0).map(PartPlace::Value),
                gimli::Location::Value { value } => value.to_u64(u64::MAX).ok().map(PartPlace::Value),
                _ => None,
            };
            let size = piece.size_in_bits.map(|bits| bits / 8);
            parts.extend(found.map(|found| VariablePart { start, size, found }));
            start = start.saturating_add(size.unwrap_or(0));
        }
        Some(parts)
    }
}
