//! A local variable of a function, and its place in the function's frame.

use std::rc::Rc;

use super::ids::TypeId;
use crate::symbols::dwarf::evaluation::{KnownRegisters, VariableLocation, VariablePart};

/// A local variable of a function, which may have been inlined into another.
pub struct Local {
    pub function: Rc<str>,
    /// The function that the variable is shown under. A library's variable is shown under the user's function
    /// in the same frame.
    pub shown_function: Rc<str>,
    pub name: Rc<str>,
    /// The variable has a name, and belongs to a function that the user wrote.
    pub is_users: bool,
    pub of: TypeId,
    /// Only a future may lack a location, since a scan has other ways to find one.
    pub location: Option<VariableLocation>,
}

impl Local {
    /// The parts of the variable whose places can be worked out in `frame`.
    pub fn parts(&self, frame: &dyn KnownRegisters) -> Vec<VariablePart> {
        self.location.as_ref().map_or(Vec::new(), |location| location.parts(frame))
    }
}
