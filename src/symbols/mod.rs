//! Addresses to frames, types and the names of globals.

mod archive;
mod binary;
mod cache;
mod debuginfod;
mod dwarf;
mod elf;
mod entry;
mod find;
mod names;
mod role;
mod source;
mod symtab;
mod types;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::archive::Archive;
use self::binary::Binary;
pub use self::cache::{hex, keep};
use self::find::Finder;
use self::source::Sources;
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

/// Opens each module when it is first needed, and looks up each address once. What it opens stays in
/// memory until memrec exits, so a view that reads again and again keeps one symbolizer.
pub struct Symbolizer {
    modules: Modules,
    handles: FxHashMap<Module, ModuleHandle>,
    frames: FxHashMap<Address, Rc<[Frame]>>,
    /// Inlining repeats a few names and paths in very many frames.
    texts: FxHashSet<Rc<str>>,
    sources: Sources,
    types: Types,
}

struct Modules {
    finder: Rc<Finder>,
    all: Vec<(Module, OnceCell<Binary>)>,
}

impl Modules {
    fn open(&self, handle: ModuleHandle) -> &Binary {
        let (module, binary) = &self.all[handle.0 as usize];
        binary.get_or_init(|| Binary::open(module, &self.finder))
    }

    fn opened(&self) -> impl Iterator<Item = &Binary> {
        self.all.iter().filter_map(|(_, binary)| binary.get())
    }
}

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
    pub fn new(search: Search) -> Self {
        Self {
            modules: Modules { finder: Rc::new(Finder::new(search)), all: Vec::new() },
            handles: FxHashMap::default(),
            frames: FxHashMap::default(),
            texts: FxHashSet::default(),
            sources: Sources::default(),
            types: Types::default(),
        }
    }

    /// Equal modules get equal handles. It opens nothing.
    pub fn module(&mut self, module: &Module) -> ModuleHandle {
        *self.handles.entry(module.clone()).or_insert_with(|| {
            self.modules.all.push((module.clone(), OnceCell::new()));
            ModuleHandle(self.modules.all.len() as u32 - 1)
        })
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
        self.sources.line(&self.modules.finder, frame.file.as_ref()?, frame.line?)
    }

    /// One sentence on what a frame's module lacks and how to get it; `None` if it has lines.
    pub fn advice(&self, frame: &Frame) -> Option<String> {
        // Two modules may have one file name, but each has its own copy of it.
        let binary = self.modules.opened().find(|binary| Rc::ptr_eq(&binary.name, &frame.module))?;
        frame.file.is_none().then(|| binary.advice())?
    }

    /// One sentence for each module opened so far that is missing, changed or damaged.
    pub fn warnings(&self) -> Vec<String> {
        let servers = self.modules.finder.servers.warnings.borrow().clone();
        self.modules.opened().filter_map(Binary::warning).chain(servers).collect()
    }
}
