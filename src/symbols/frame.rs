//! One function in a stack, as the views see it.

use std::rc::Rc;

use super::role::{self, Role};
use super::{names, packages};

/// One function in a stack. A return address gives several where calls were inlined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The demangled name, without Rust's hash or C++'s return type and parameters.
    pub function: Option<Rc<str>>,
    pub file: Option<Rc<str>>,
    pub line: Option<u32>,
    /// The module's file name.
    pub module: Rc<str>,
    /// The return address within the module.
    pub address: u64,
    pub inlined: bool,
    pub role: Role,
}

impl Frame {
    /// The function as the source names it. A Rust closure or future is named after the function that
    /// contains it.
    pub fn written_function(&self) -> Option<&str> {
        self.function.as_deref().map(names::without_closures)
    }

    /// The crate or the library of headers that a dependency's frame belongs to.
    pub fn package(&self) -> Option<&str> {
        match &self.file {
            Some(file) => packages::of(file).map(|package| package.name),
            None => names::outermost_namespace(self.function.as_deref()?),
        }
    }

    /// Whether the frame belongs to the machinery that polls futures, rather than to the code that they run.
    pub fn is_async_runtime(&self) -> bool {
        if self.role == Role::User {
            return false;
        }
        let Some(function) = &self.function else { return false };
        function.ends_with("Future>::poll") || self.package().is_some_and(role::is_async_runtime)
    }
}
