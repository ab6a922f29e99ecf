//! Addresses to frames, types and the names of globals.

use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;

use crate::format::Module;

/// One function in a stack. A return address gives several where calls were inlined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Demangled and readable, without Rust's hash or C++'s return type and parameters.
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

/// Whether a frame is worth showing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    User,
    /// An allocator, a thin wrapper or the standard library: folded away at the leaf.
    Library,
    /// What starts a process or a thread: folded away at the root.
    Root,
}

/// What a block holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockType {
    /// As a person would write it: `vector<Row>`, `Order`, `std::string`.
    pub name: Rc<str>,
    /// Of one element, or of the whole value.
    pub size: Option<u64>,
    pub pointer_bytes: Option<u64>,
    /// The block holds any number of elements.
    pub array: bool,
    /// Which rule named it, in a few words.
    pub rule: &'static str,
}

/// Where to look for binaries and debug info.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub symfs: Option<PathBuf>,
    /// The recordings being read, which carry their binaries if they are archives.
    pub recordings: Vec<PathBuf>,
}

/// Opens each module when it is first needed, and looks up each address once.
pub struct Symbolizer;

/// A module that the symbolizer has been told of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleHandle(u32);

/// A return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub module: ModuleHandle,
    pub address: u64,
}

impl Symbolizer {
    pub fn new(_search: Search) -> Self {
        Self
    }

    /// Equal modules get equal handles. It opens nothing.
    pub fn module(&mut self, _module: &Module) -> ModuleHandle {
        unimplemented!()
    }

    /// The frames of a return address, innermost first; never empty.
    pub fn frames(&mut self, _at: Address) -> Rc<[Frame]> {
        unimplemented!()
    }

    /// The type of a block of `size` bytes allocated under `stack`, innermost first. It reads only
    /// as much of the stack as it needs.
    pub fn block_type(&mut self, _stack: impl Iterator<Item = Address>, _size: u64) -> Option<BlockType> {
        unimplemented!()
    }

    /// The variable that covers a data address.
    pub fn global(&mut self, _module: ModuleHandle, _address: u64) -> Option<Rc<str>> {
        unimplemented!()
    }

    /// The text of a frame's line, trimmed, if its source file is at hand.
    pub fn source_line(&mut self, _frame: &Frame) -> Option<String> {
        unimplemented!()
    }

    /// One sentence on what a frame's module lacks and how to get it; `None` if it has lines.
    pub fn advice(&self, _frame: &Frame) -> Option<String> {
        unimplemented!()
    }

    /// One sentence for each module opened so far that is missing, changed or damaged.
    pub fn warnings(&self) -> Vec<String> {
        unimplemented!()
    }
}

/// Keeps a module's file in the bounded cache, so that it can be named after a rebuild. The recorder
/// calls it on a background thread, once for each module that appears in a stack.
pub fn keep(_module: &Module, _file: &File) {}
