//! A local variable of a function, and its place in the function's frame.

use std::rc::Rc;

use super::ids::TypeId;
use crate::symbols::dwarf::evaluation::{Frame, Location, Part};

/// A variable of a function, or of one that was inlined into it.
pub struct Local {
    pub function: Rc<str>,
    /// The function that it is shown under. A library's variable goes by the user's function in its frame.
    pub shown_function: Rc<str>,
    pub name: Rc<str>,
    /// Its function is no library's.
    pub is_users: bool,
    pub of: TypeId,
    /// It is `None` only for a future, whose place may be found by other means.
    pub location: Option<Location>,
}

impl Local {
    /// Those that can be found in a frame.
    pub fn parts(&self, frame: &dyn Frame) -> Vec<Part> {
        self.location.as_ref().map_or(Vec::new(), |location| location.parts(frame))
    }
}
