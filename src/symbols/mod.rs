//! Turns addresses into frames, types and the names of globals. [`Symbolizer`] is the entry point.

mod archive;
mod binary;
mod bytes;
mod dependencies;
mod dwarf;
mod elf;
pub mod fields;
mod frame;
mod locate;
mod modules;
mod names;
mod packages;
mod relocations;
mod role;
pub mod sanitizer;
mod source;
mod symtab;
mod types;
mod wrappers;

use std::fs::File;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::archive::Archive;
use self::binary::Binary;
pub use self::dwarf::{Storage, evaluation};
pub use self::frame::Frame;
pub use self::locate::{Search, binary_places, hex, is_system, keep};
use self::modules::OpenedModules;
pub use self::modules::{CodeAddress, ModuleHandle};
pub use self::role::Role;
use self::source::Sources;
pub use self::types::BlockType;
use self::types::SiteTypes;
pub use self::wrappers::Wrapping;
use crate::arch::instruction::Convention;
use crate::format::Module;

/// Opens each module when it is first needed, and looks up each address once. What it opens stays in
/// memory until it is dropped, so a view that reads again and again keeps one symbolizer.
pub struct Symbolizer {
    modules: OpenedModules,
    frames: FxHashMap<CodeAddress, Rc<[Frame]>>,
    /// Holds each name and path once, because inlining repeats a few of them in very many frames.
    texts: FxHashSet<Rc<str>>,
    sources: Sources,
    types: SiteTypes,
    fields: fields::TypeTable,
}

impl Symbolizer {
    pub fn new(search: Search) -> Self {
        Self {
            modules: OpenedModules::new(search),
            frames: FxHashMap::default(),
            texts: FxHashSet::default(),
            sources: Sources::default(),
            types: SiteTypes::default(),
            fields: fields::TypeTable::default(),
        }
    }

    /// A symbolizer that asks no debuginfod server, for use while a program is waiting for the answer.
    pub fn offline(search: Search) -> Self {
        let symbolizer = Self::new(search);
        symbolizer.modules.locator().forget_servers();
        symbolizer
    }

    /// Limits the memory of all debug info that is opened from now on. A module's debug info is left out if
    /// it does not fit.
    pub fn limit_memory(&self, bytes: u64) {
        self.modules.locator().memory_left.set(bytes);
    }

    /// Registers a module without opening it. Equal modules get equal handles.
    pub fn module(&mut self, module: &Module) -> ModuleHandle {
        self.modules.add(module)
    }

    /// Like [`Self::module`], but reads the module from `file`. The module's path may lead elsewhere for
    /// memrec than for the process, as it does in a container.
    pub fn module_in_file(&mut self, module: &Module, file: Option<File>) -> ModuleHandle {
        if let Some(bytes) = file.and_then(|file| bytes::map(&file).ok()) {
            self.modules.locator().provide(module, bytes);
        }
        self.modules.add(module)
    }

    /// The frames of a return address, from the innermost out. There is always at least one.
    pub fn frames(&mut self, at: CodeAddress) -> Rc<[Frame]> {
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

    /// Whether one of the frames of a return address, counted from the innermost, wraps malloc.
    pub fn wrapping(&self, at: CodeAddress, index: usize) -> Wrapping {
        let binary = self.modules.open(at.module);
        let located = binary.locate(at.address);
        wrappers::of(binary, at.address, &located[index], index + 1 < located.len())
    }

    pub fn sanitizer_setup(&self, module: ModuleHandle) -> sanitizer::SanitizerSetup {
        sanitizer::setup_of(self.modules.open(module))
    }

    /// The names that LeakSanitizer gives the frames at a return address and the function that they call,
    /// where those differ from [`Self::frames`].
    pub fn sanitizer_names(&self, at: CodeAddress) -> Vec<String> {
        let binary = self.modules.open(at.module);
        let mut names = sanitizer::full_names(binary, at.address);
        names.extend(sanitizer::callee(binary, at.address));
        names
    }

    /// Whether a module's name, or that of any of its functions or source files, passes a test. It reads
    /// all of the module's debug info.
    pub fn has_code_matching(&self, module: ModuleHandle, test: &dyn Fn(&str) -> bool) -> bool {
        self.modules.open(module).has_name_that(test)
    }

    /// The type of a block of `size` bytes allocated under `stack`, innermost first. It reads only
    /// as much of the stack as it needs.
    pub fn block_type(&mut self, stack: impl Iterator<Item = CodeAddress>, size: u64) -> Option<BlockType> {
        self.types.of(&self.modules, stack, size)
    }

    /// Answers questions about the fields of variables and blocks.
    pub fn fields(&mut self) -> fields::Fields<'_> {
        fields::Fields { modules: &self.modules, layouts: &mut self.types.layouts, table: &mut self.fields }
    }

    /// Which registers a module's code uses for what.
    pub fn convention(&self, module: ModuleHandle) -> Option<&'static Convention> {
        Some(self.modules.open(module).instruction_set()?.convention())
    }

    /// The variable that covers a data address.
    pub fn global(&mut self, module: ModuleHandle, address: u64) -> Option<Rc<str>> {
        let symbol = self.modules.open(module).variables(Storage::Global).covering(address)?;
        Some(names::variable(&symbol.name()).into())
    }

    /// The text of a frame's line, trimmed, if its source file is at hand.
    pub fn source_line(&mut self, frame: &Frame) -> Option<String> {
        self.sources.line(self.modules.locator(), frame.file.as_ref()?, frame.line?)
    }

    /// Any line of a source file that is at hand, with its indentation.
    pub fn indented_line(&mut self, file: &Rc<str>, line: u32) -> Option<String> {
        self.sources.indented_line(self.modules.locator(), file, line)
    }

    /// Whether the debug info of the code at a return address describes types, and not only lines.
    pub fn describes_types(&self, at: CodeAddress) -> bool {
        self.modules.open(at.module).describes_types(at.address.saturating_sub(1))
    }

    /// One sentence on what a frame's module lacks and how to get it; `None` if it has lines.
    pub fn advice(&self, frame: &Frame) -> Option<String> {
        if frame.file.is_some() {
            return None;
        }
        // Two modules may have the same file name, so the module is recognized by the address of its name.
        let binary = self.modules.opened().find(|binary| Rc::ptr_eq(&binary.name, &frame.module))?;
        binary.advice()
    }

    /// One sentence for each module opened so far that is missing, changed or damaged.
    pub fn warnings(&self) -> Vec<String> {
        let servers = self.modules.locator().warnings();
        self.modules.opened().filter_map(Binary::warning).chain(servers).collect()
    }
}
