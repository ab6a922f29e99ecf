//! One opened module: its symbols, its debug info, and what is wrong with them.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

use super::bytes::{self, Bytes};
use super::dependencies::{Code, Dependencies};
use super::dwarf::{DebugInfo, Entry, FunctionAtAddress, Language, Storage};
use super::elf::Elf;
use super::locate::{self, Locator, SearchResult};
use super::names;
use super::relocations::Relocations;
use super::role::{self, Role};
use super::symtab::SymbolTable;
use crate::arch::instruction::{InstructionSet, Target};
use crate::format::{Identity, Module};
use crate::module_kind::ModuleKind;

pub struct Binary {
    module: Module,
    pub name: Rc<str>,
    /// The file that the program loaded, if it can still be found.
    loaded_file: Option<Elf>,
    /// Further sources of symbols: the separate debug file, and the file within `.gnu_debugdata`.
    companions: Vec<Elf>,
    debug_info: Option<DebugInfo>,
    functions: OnceCell<SymbolTable>,
    variables: OnceCell<SymbolTable>,
    thread_locals: OnceCell<SymbolTable>,
    relocations: OnceCell<Relocations>,
    dependencies: Dependencies,
    function_starts: OnceCell<Vec<u64>>,
    /// Caches [`Self::is_called_from_one_place`], because each answer takes a search of all the code.
    called_from_one_place: RefCell<FxHashMap<u64, bool>>,
    built_by_rustc: OnceCell<bool>,
    /// Describes the first thing that went wrong in reading the module.
    warning: OnceCell<String>,
}

/// One of the functions at a return address. There are several where calls were inlined.
pub struct LocatedFunction<'a> {
    pub function: Option<String>,
    pub call: FunctionAtAddress<'a>,
    pub role: Role,
}

impl Binary {
    pub fn open(module: &Module, locator: &Rc<Locator>) -> Self {
        let mut binary = Self {
            module: module.clone(),
            name: module.path().file_name().unwrap_or(module.path().as_os_str()).to_string_lossy().into(),
            loaded_file: None,
            companions: Vec::new(),
            debug_info: None,
            functions: OnceCell::new(),
            variables: OnceCell::new(),
            thread_locals: OnceCell::new(),
            relocations: OnceCell::new(),
            dependencies: Dependencies::default(),
            function_starts: OnceCell::new(),
            called_from_one_place: RefCell::default(),
            built_by_rustc: OnceCell::new(),
            warning: OnceCell::new(),
        };
        if module.identity == Identity::Generated {
            let functions = locator.perf_map(module).map(SymbolTable::of_perf_map);
            binary.functions = OnceCell::from(functions.unwrap_or_default());
        } else {
            binary.load(locator);
        }
        binary
    }

    /// Finds the module's files and reads their debug info. Whatever goes wrong becomes the module's warning.
    fn load(&mut self, locator: &Rc<Locator>) {
        let problem = self.find_loaded_file(locator).err();
        if !self.loaded_file.as_ref().is_some_and(Elf::has_dwarf) {
            self.find_debug_file(locator);
        }
        // The kernel's vDSO has a name but no file.
        let has_file = self.module.path.contains(&b'/');
        if let Some(problem) = problem
            && self.companions.is_empty()
            && has_file
        {
            let path = self.module.path().display();
            self.warning = OnceCell::from(format!(
                "{path} {problem}, so its frames have no names; record again, or give --symfs a folder with the recorded build"
            ));
        }
        if let Err(error) = self.load_debug_info(locator) {
            self.warn_of_damage(&error);
        }
        if let Err(error) = self.load_embedded_symbols() {
            self.warn_of_damage(&error);
        }
    }

    /// An error says what is wrong with the file, in words that follow the file's path in a sentence.
    fn find_loaded_file(&mut self, locator: &Locator) -> Result<(), &'static str> {
        match locator.binary(&self.module) {
            SearchResult::File(file) => {
                self.loaded_file = Some(file);
                Ok(())
            }
            _ if self.module.identity == Identity::Unknown => {
                Err("has no build id and could not be read when it was recorded")
            }
            SearchResult::Damaged(_) => Err("is damaged"),
            SearchResult::Changed => Err("has changed since it was recorded"),
            SearchResult::Nothing => Err("is missing"),
        }
    }

    fn find_debug_file(&mut self, locator: &Locator) {
        match locator.debug_file(&self.module, self.loaded_file.as_ref()) {
            SearchResult::File(file) => self.companions.push(file),
            SearchResult::Damaged(path) => {
                self.warn_of_damage(&format!("{} is no whole ELF file", path.display()));
            }
            SearchResult::Changed | SearchResult::Nothing => {}
        }
    }

    fn load_debug_info(&mut self, locator: &Rc<Locator>) -> anyhow::Result<()> {
        let Some(file) = self.files().find(|file| file.has_dwarf()) else { return Ok(()) };
        self.debug_info = Some(DebugInfo::load(file, &self.module, locator)?);
        Ok(())
    }

    /// Reads the symbol table that Fedora and its relatives compress into a stripped binary.
    fn load_embedded_symbols(&mut self) -> anyhow::Result<()> {
        if let Some(file) = &self.loaded_file
            && file.has_section(".gnu_debugdata")
        {
            let mut inflated = Vec::new();
            lzma_rs::xz_decompress(&mut &*file.section(".gnu_debugdata")?, &mut inflated)?;
            self.companions.push(Elf::parse(bytes::owned(inflated))?);
        }
        Ok(())
    }

    fn files(&self) -> impl Iterator<Item = &Elf> {
        self.loaded_file.iter().chain(&self.companions)
    }

    fn warn_of_damage(&self, cause: &dyn std::fmt::Display) {
        self.warning.get_or_init(|| {
            let path = self.module.path().display();
            format!("the debug info of {path} is damaged or incomplete ({cause}); rebuild or reinstall it to see its lines")
        });
    }

    /// One sentence on what is missing, changed or damaged in this module.
    pub fn warning(&self) -> Option<String> {
        if let Some(warning) = self.warning.get() {
            return Some(warning.clone());
        }
        let missing = self.debug_info.as_ref()?.missing_split_unit()?.display();
        let name = &self.name;
        Some(format!(
            "{missing} is missing or has changed, so {name} lacks types and inlined frames; record again"
        ))
    }

    pub fn functions(&self) -> &SymbolTable {
        self.functions.get_or_init(|| SymbolTable::of(self.files(), SymbolKind::Text))
    }

    /// The address of a function. Unlike [`Self::functions`], this knows all the names of functions that the
    /// linker has merged into one.
    pub fn function_named(&self, name: &str) -> Option<u64> {
        self.files().find_map(|file| {
            let object = file.object().ok()?;
            let mut symbols = object.symbols().chain(object.dynamic_symbols());
            let found = symbols
                .find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()) && symbol.is_definition())?;
            Some(found.address())
        })
    }

    pub fn variables(&self, storage: Storage) -> &SymbolTable {
        match storage {
            Storage::Global => self.variables.get_or_init(|| SymbolTable::of(self.files(), SymbolKind::Data)),
            Storage::ThreadLocal => {
                self.thread_locals.get_or_init(|| SymbolTable::of(self.files(), SymbolKind::Tls))
            }
        }
    }

    pub fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info.as_ref()
    }

    /// The last variable that DWARF places at or before an address, and where it begins.
    pub fn static_variable(&self, storage: Storage, address: u64) -> Option<(u64, Entry<'_>)> {
        self.debug_info.as_ref()?.static_variable(storage, address)
    }

    fn relocations(&self) -> &Relocations {
        self.relocations
            .get_or_init(|| self.loaded_file.as_ref().and_then(Relocations::of).unwrap_or_default())
    }

    /// The symbol of the function that a call reaches, through the PLT if need be.
    pub fn symbol_called(&self, target: Target) -> Option<String> {
        let slot = match target {
            Target::Direct(address) => match self.functions().covering(address) {
                Some(symbol) if symbol.start == address => return Some(symbol.name().into_owned()),
                Some(_) => return None,
                None => self.instruction_set()?.stub_slot(self.code(address), address)?,
            },
            Target::Through(slot) => slot,
            Target::Computed => return None,
        };
        self.relocations().symbol(slot).map(String::from)
    }

    /// Where the function that covers an address begins, whether or not it has a name.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        if let Some(symbol) = self.functions().covering(address) {
            return Some(symbol.start);
        }
        let list_starts = || self.loaded_file.as_ref().and_then(Elf::function_starts).unwrap_or_default();
        let starts = self.function_starts.get_or_init(list_starts);
        let after = starts.partition_point(|&start| start <= address);
        starts[..after].last().copied()
    }

    /// Whether one call in this module is the only way into a function.
    pub fn is_called_from_one_place(&self, start: u64) -> bool {
        let count_calls = || {
            let file = self.loaded_file.as_ref().filter(|file| !file.exports(start))?;
            let instruction_set = file.instruction_set()?;
            let code = file.section(".text").ok()?;
            Some(instruction_set.count_calls(&code, file.section_address(".text")?, start))
        };
        *self.called_from_one_place.borrow_mut().entry(start).or_insert_with(|| count_calls() == Some(1))
    }

    pub fn built_by_rustc(&self) -> bool {
        *self.built_by_rustc.get_or_init(|| self.files().any(Elf::built_by_rustc))
    }

    /// The section with the module's strings and other constants.
    pub fn constants(&self) -> Bytes {
        self.loaded_file.as_ref().and_then(|file| file.section(".rodata").ok()).unwrap_or_else(bytes::empty)
    }

    /// The word at an address of a constant table, as the dynamic loader would have relocated it.
    pub fn word(&self, address: u64) -> Option<u64> {
        self.relocations()
            .address(address)
            .or_else(|| Some(u64::from_le_bytes(*self.code(address).first_chunk()?)))
    }

    /// Whether a source file belongs to a package that the program depends on.
    pub fn depends_on_file(&self, file: &str) -> bool {
        self.dependencies.package_of(self, file).is_some()
    }

    /// Whether the outermost part of a Rust path names a crate that the program depends on.
    pub fn depends_on_crate(&self, name: &str) -> bool {
        self.built_by_rustc() && self.dependencies.has_crate(self, name)
    }

    /// Whether the module's name, or that of any of its functions or source files, passes a test.
    pub fn has_name_that(&self, passes: &dyn Fn(&str) -> bool) -> bool {
        let readable = |name: &str| passes(name) || passes(&names::demangle(name));
        passes(&self.name)
            || self.functions().iter().any(|symbol| readable(&symbol.name()))
            || self.debug_info.as_ref().is_some_and(|debug_info| debug_info.has_name_that(&readable))
    }

    /// The decoder for this binary's code.
    pub fn instruction_set(&self) -> Option<&'static dyn InstructionSet> {
        self.loaded_file.as_ref()?.instruction_set()
    }

    /// The machine code from an address on.
    pub fn code(&self, address: u64) -> &[u8] {
        self.loaded_file.as_ref().map_or(&[], |file| file.loaded(address))
    }

    /// What DWARF says of the instruction at an address, innermost first.
    pub fn calls(&self, address: u64) -> Vec<FunctionAtAddress<'_>> {
        let calls = self.debug_info.as_ref().map(|debug_info| debug_info.calls(address));
        calls.and_then(|calls| calls.inspect_err(|error| self.warn_of_damage(error)).ok()).unwrap_or_default()
    }

    /// The functions that contain the call before a return address, from the innermost out. There is always
    /// at least one.
    pub fn locate(&self, return_address: u64) -> Vec<LocatedFunction<'_>> {
        let address = return_address.saturating_sub(1);
        let mut calls = self.calls(address);
        if calls.is_empty() {
            calls.push(FunctionAtAddress::default());
        }
        let outermost = calls.len() - 1;
        let located = calls.into_iter().enumerate().map(|(index, call)| {
            let symbol_address = if index == outermost { Some(address) } else { None };
            let function = self.function_name(&call, symbol_address);
            let role = match role::of(function.as_deref(), call.file, &self.name) {
                Role::User if call.entry.is_some_and(is_implicit_copy) => Role::Library,
                Role::User if self.is_dependency(function.as_deref(), call.file) => Role::Dependency,
                Role::Library if function.is_none() && self.starts_program(return_address) => Role::Root,
                role => role,
            };
            LocatedFunction { function, call, role }
        });
        located.collect()
    }

    fn is_dependency(&self, function: Option<&str>, file: Option<&str>) -> bool {
        match file {
            Some(file) => self.depends_on_file(file),
            None => {
                function.and_then(names::outermost_namespace).is_some_and(|name| self.depends_on_crate(name))
            }
        }
    }

    /// The readable name of a call's function. `symbol_address` is given for a function that was not inlined,
    /// since only such a function has an ELF symbol.
    fn function_name(&self, call: &FunctionAtAddress, symbol_address: Option<u64>) -> Option<String> {
        let elf_symbol = || Some(self.functions().covering(symbol_address?)?.name());
        let Some(name) = call.symbol.as_deref().map(String::from_utf8_lossy) else {
            let symbol = elf_symbol()?;
            let is_generated = self.module.identity == Identity::Generated;
            return Some(if is_generated { symbol.into_owned() } else { names::demangle(&symbol) });
        };
        let language = call.entry.map(Entry::language);
        if language == Some(Language::C) {
            return Some(names::demangle(&name));
        }
        // Line tables have no linkage names, and gcc gives none to a function that is local to its file.
        let demangled = names::demangled(&name).or_else(|| names::demangled(&elf_symbol()?));
        Some(demangled.unwrap_or_else(|| name_without_linkage(&name, call, language)))
    }

    /// Whether the call before a return address is the one that runs `main` or a thread's function.
    fn starts_program(&self, return_address: u64) -> bool {
        let is_exit =
            |target| self.functions().covering(target).is_some_and(|symbol| symbol.name() == "exit");
        self.instruction_set().is_some_and(|set| {
            set.follows_entry_point(&|address| self.code(address), return_address, &is_exit)
        })
    }

    /// Whether the unit that declares the function at an address has types, or imports one that may.
    pub fn describes_types(&self, address: u64) -> bool {
        let unit = self.calls(address).last().and_then(|call| call.entry?.declaration().root());
        let tags = [gimli::DW_TAG_base_type, gimli::DW_TAG_pointer_type, gimli::DW_TAG_imported_unit];
        unit.is_some_and(|unit| unit.children().any(|child| tags.contains(&child.tag)))
    }

    /// How to get lines for a frame that has none.
    pub fn advice(&self) -> Option<String> {
        let name = &self.name;
        if self.module.identity == Identity::Generated {
            return Some(format!(
                "generated code is named only from {}; have the runtime write it (node --perf-basic-prof, python -X perf)",
                self.module.path().display()
            ));
        }
        if self.loaded_file.is_none() || self.warning.get().is_some() {
            return None;
        }
        let remedy = if ModuleKind::of(&**name).is_glibc() {
            "install libc6-dbg or glibc-debuginfo, or set DEBUGINFOD_URLS"
        } else if locate::is_system(self.module.path()) {
            "install its -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS"
        } else if self.built_by_rustc() {
            "build it with CARGO_PROFILE_RELEASE_DEBUG=true (rustc -g), unstripped, to see lines and types"
        } else {
            "build it with -g, unstripped, to see lines and types"
        };
        let lack = if !self.files().any(|file| file.has_section(".symtab")) {
            "is stripped"
        } else if self.debug_info.is_some() {
            "has code without debug info"
        } else {
            "has no debug info"
        };
        Some(format!("{name} {lack}; {remedy}"))
    }
}

impl Code for Binary {
    fn functions(&self) -> &SymbolTable {
        self.functions()
    }

    fn debug_info(&self) -> Option<&DebugInfo> {
        self.debug_info()
    }

    fn constants(&self) -> Bytes {
        self.constants()
    }
}

/// Makes a readable name for a C++ or Rust function of which only the bare `name` is known.
fn name_without_linkage(name: &str, call: &FunctionAtAddress, language: Option<Language>) -> String {
    let qualified = || call.entry.and_then(Entry::qualified_name).unwrap_or_else(|| name.to_owned());
    if language != Some(Language::Rust) {
        return names::tidy_cpp(&qualified());
    }
    if !name.starts_with('{') {
        return names::tidy_rust(name);
    }
    // A name such as `{closure#0}` says nothing without the function that encloses it.
    let qualified = qualified();
    // Line tables give an inlined function no namespace, no linkage name and no line of declaration. Every
    // async function is then called `{async_fn#0}`, and only its file tells it from the others.
    match call.file.and_then(|path| path.rsplit('/').next()) {
        Some(file) if qualified.starts_with("{async_fn#") => format!("{{async fn in {file}}}"),
        _ => qualified,
    }
}

/// Whether the compiler generated a constructor or an assignment. Such a function has the line of its class,
/// which says less than its caller's line.
fn is_implicit_copy(function: Entry) -> bool {
    function.flag(gimli::DW_AT_artificial)
        && (function.constructed().is_some() || function.name().is_some_and(|name| name == "operator="))
}
