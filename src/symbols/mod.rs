//! Addresses to frames, types and the names of globals.

mod archive;
mod binary;
mod bytes;
mod dwarf;
mod elf;
mod locate;
mod modules;
mod names;
mod role;
mod source;
mod symtab;
mod types;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::archive::Archive;
use self::binary::Binary;
pub use self::locate::{Search, hex, keep};
use self::modules::Modules;
pub use self::modules::{Address, ModuleHandle};
pub use self::role::Role;
use self::source::Sources;
pub use self::types::BlockType;
use self::types::Types;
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

/// Opens each module when it is first needed, and looks up each address once. What it opens stays in
/// memory until it is dropped, so a view that reads again and again keeps one symbolizer.
pub struct Symbolizer {
    modules: Modules,
    frames: FxHashMap<Address, Rc<[Frame]>>,
    /// Inlining repeats a few names and paths in very many frames.
    texts: FxHashSet<Rc<str>>,
    sources: Sources,
    types: Types,
}

impl Symbolizer {
    pub fn new(search: Search) -> Self {
        Self {
            modules: Modules::new(search),
            frames: FxHashMap::default(),
            texts: FxHashSet::default(),
            sources: Sources::default(),
            types: Types::default(),
        }
    }

    /// Equal modules get equal handles. It opens nothing.
    pub fn module(&mut self, module: &Module) -> ModuleHandle {
        self.modules.add(module)
    }

    /// The frames of a return address, innermost first; never empty.
    pub fn frames(&mut self, at: Address) -> Rc<[Frame]> {
        let mut share = |text: &str| {
            self.texts.get(text).cloned().unwrap_or_else(|| {
                let text = Rc::<str>::from(text);
                self.texts.insert(text.clone());
                text
            })
        };
        let frames = self.frames.entry(at).or_insert_with(|| {
            let binary = self.modules.open(at.module);
            let located = binary.locate(at.address);
            let frames = located.iter().enumerate().map(|(index, found)| Frame {
                function: found.function.as_deref().map(&mut share),
                file: found.call.file.map(&mut share),
                line: found.call.line,
                module: binary.name.clone(),
                address: at.address,
                inlined: index + 1 < located.len(),
                role: found.role,
            });
            frames.collect()
        });
        frames.clone()
    }

    /// The type of a block of `size` bytes allocated under `stack`, innermost first. It reads only
    /// as much of the stack as it needs.
    pub fn block_type(&mut self, stack: impl Iterator<Item = Address>, size: u64) -> Option<BlockType> {
        self.types.of(&self.modules, stack, size)
    }

    /// The variable that covers a data address.
    pub fn global(&mut self, module: ModuleHandle, address: u64) -> Option<Rc<str>> {
        self.modules.open(module).variable(address).map(Rc::from)
    }

    /// The text of a frame's line, trimmed, if its source file is at hand.
    pub fn source_line(&mut self, frame: &Frame) -> Option<String> {
        self.sources.line(self.modules.locator(), frame.file.as_ref()?, frame.line?)
    }

    /// One sentence on what a frame's module lacks and how to get it; `None` if it has lines.
    pub fn advice(&self, frame: &Frame) -> Option<String> {
        // Two modules may have one file name, but each has its own copy of it.
        let binary = self.modules.opened().find(|binary| Rc::ptr_eq(&binary.name, &frame.module))?;
        frame.file.is_none().then(|| binary.advice())?
    }

    /// One sentence for each module opened so far that is missing, changed or damaged.
    pub fn warnings(&self) -> Vec<String> {
        let servers = self.modules.locator().warnings();
        self.modules.opened().filter_map(Binary::warning).chain(servers).collect()
    }
}
