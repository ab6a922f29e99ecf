//! One opened module: its symbols, its debug info, and what is wrong with them.

use std::cell::OnceCell;
use std::rc::Rc;

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolKind};
use rustc_hash::FxHashMap;

use super::dwarf::{Call, DebugInfo, Entry, Language};
use super::elf::Elf;
use super::locate::{self, Found, Locator};
use super::role::{self, Role};
use super::symtab::SymbolTable;
use super::{bytes, names};
use crate::arch::instruction::InstructionSet;
use crate::format::{Identity, Module};

pub struct Binary {
    module: Module,
    pub name: Rc<str>,
    /// The file that the program loaded, if it can still be found.
    loaded_file: Option<Elf>,
    /// Further sources of symbols: the separate debug file and `.gnu_debugdata`.
    companions: Vec<Elf>,
    debug_info: Option<DebugInfo>,
    functions: OnceCell<SymbolTable>,
    variables: OnceCell<SymbolTable>,
    imports: OnceCell<FxHashMap<u64, String>>,
    /// The first thing that went wrong.
    warning: OnceCell<String>,
}

/// One function at a return address.
pub struct Located<'a> {
    pub function: Option<String>,
    pub call: Call<'a>,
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
            imports: OnceCell::new(),
            warning: OnceCell::new(),
        };
        if module.identity == Identity::Generated {
            binary.functions =
                locator.perf_map(module).map(SymbolTable::of_perf_map).unwrap_or_default().into();
        } else {
            binary.load(locator);
        }
        binary
    }

    fn load(&mut self, locator: &Rc<Locator>) {
        let fault = match locator.binary(&self.module) {
            Found::File(file) => {
                self.loaded_file = Some(file);
                None
            }
            _ if self.module.identity == Identity::Unknown => {
                Some("has no build id and could not be read when it was recorded")
            }
            Found::Damaged(_) => Some("is damaged"),
            Found::Changed => Some("has changed since it was recorded"),
            Found::Nothing => Some("is missing"),
        };
        if !self.loaded_file.as_ref().is_some_and(Elf::has_dwarf) {
            match locator.debug_file(&self.module, self.loaded_file.as_ref()) {
                Found::File(file) => self.companions.push(file),
                Found::Damaged(path) => {
                    self.warn_of_damage(&format!("{} is no whole ELF file", path.display()))
                }
                Found::Changed | Found::Nothing => {}
            }
        }
        // The kernel's vDSO has a name but no file.
        let has_file = self.module.path.contains(&b'/');
        if let Some(fault) = fault.filter(|_| self.companions.is_empty() && has_file) {
            let path = self.module.path().display();
            self.warning = format!(
                "{path} {fault}, so its frames have no names; record again, or give --symfs a folder with the recorded build"
            )
            .into();
        }
        let loaded = self
            .files()
            .find(|file| file.has_dwarf())
            .map(|file| DebugInfo::load(file, &self.module, locator));
        match loaded {
            Some(Ok(debug_info)) => self.debug_info = Some(debug_info),
            Some(Err(error)) => self.warn_of_damage(&error),
            None => {}
        }
        match self
            .loaded_file
            .as_ref()
            .filter(|file| file.has_section(".gnu_debugdata"))
            .map(embedded_symbols)
        {
            Some(Ok(file)) => self.companions.push(file),
            Some(Err(error)) => self.warn_of_damage(&error),
            None => {}
        }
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

    pub fn warning(&self) -> Option<String> {
        self.warning.get().cloned().or_else(|| {
            let (missing, name) = (self.debug_info.as_ref()?.missing_split_unit()?.display(), &self.name);
            Some(format!(
                "{missing} is missing or has changed, so {name} lacks types and inlined frames; record again"
            ))
        })
    }

    pub fn functions(&self) -> &SymbolTable {
        self.functions.get_or_init(|| SymbolTable::of(self.files(), SymbolKind::Text))
    }

    pub fn variable(&self, address: u64) -> Option<String> {
        let variables = self.variables.get_or_init(|| SymbolTable::of(self.files(), SymbolKind::Data));
        Some(names::demangle(&variables.covering(address)?.name()))
    }

    /// The symbol whose address the loader puts in a slot of the global offset table.
    pub fn import(&self, slot: u64) -> Option<&str> {
        let imports =
            self.imports.get_or_init(|| self.loaded_file.as_ref().and_then(imports).unwrap_or_default());
        imports.get(&slot).map(String::as_str)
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
    pub fn calls(&self, address: u64) -> Vec<Call<'_>> {
        let calls = self.debug_info.as_ref().map(|debug_info| debug_info.calls(address));
        calls.and_then(|calls| calls.inspect_err(|error| self.warn_of_damage(error)).ok()).unwrap_or_default()
    }

    /// The functions of the call before a return address, innermost first; never empty.
    pub fn locate(&self, return_address: u64) -> Vec<Located<'_>> {
        let address = return_address.saturating_sub(1);
        let mut calls = self.calls(address);
        if calls.is_empty() {
            calls.push(Call::default());
        }
        let outermost = calls.len() - 1;
        let located = calls.into_iter().enumerate().map(|(index, call)| {
            let function = self.function_name(&call, (index == outermost).then_some(address));
            let role = match role::of(function.as_deref(), call.file, &self.name) {
                Role::User if call.entry.is_some_and(is_implicit_copy) => Role::Library,
                Role::Library if function.is_none() && self.starts_program(return_address) => Role::Root,
                role => role,
            };
            Located { function, call, role }
        });
        located.collect()
    }

    /// `address` is given for a function that was not inlined, and so may have a symbol.
    fn function_name(&self, call: &Call, address: Option<u64>) -> Option<String> {
        let symbol = || Some(self.functions().covering(address?)?.name());
        let Some(name) = call.symbol.as_deref().map(String::from_utf8_lossy) else {
            let generated = self.module.identity == Identity::Generated;
            return symbol()
                .map(|symbol| if generated { symbol.into_owned() } else { names::demangle(&symbol) });
        };
        let language = call.entry.map(Entry::language);
        if language == Some(Language::C) {
            return Some(names::demangle(&name));
        }
        // Line tables have no linkage names, and gcc gives none to what is local to a file.
        let demangled = names::demangled(&name).or_else(|| names::demangled(&symbol()?));
        Some(demangled.unwrap_or_else(|| match language {
            Some(Language::Rust) => names::tidy_rust(&name),
            _ => names::tidy_cpp(call.entry.and_then(Entry::qualified_name).as_deref().unwrap_or(&name)),
        }))
    }

    /// Whether the call before a return address is the one that runs `main` or a thread's function.
    fn starts_program(&self, return_address: u64) -> bool {
        let is_exit =
            |target| self.functions().covering(target).is_some_and(|symbol| symbol.name() == "exit");
        self.instruction_set().is_some_and(|set| {
            set.follows_entry_point(&|address| self.code(address), return_address, &is_exit)
        })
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
        let file = self.loaded_file.as_ref().filter(|_| self.warning.get().is_none())?;
        let remedy = if name.starts_with("libc.so") || name.starts_with("ld-linux") {
            "install libc6-dbg or glibc-debuginfo, or set DEBUGINFOD_URLS"
        } else if locate::is_system(self.module.path()) {
            "install its -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS"
        } else if file.built_by_rustc() {
            "build it with CARGO_PROFILE_RELEASE_DEBUG=true (rustc -g), unstripped, to see lines and types"
        } else {
            "build it with -g, unstripped, to see lines and types"
        };
        let lack = match self.files().any(|file| file.has_section(".symtab")) {
            false => "is stripped",
            true if self.debug_info.is_some() => "has code without debug info",
            true => "has no debug info",
        };
        Some(format!("{name} {lack}; {remedy}"))
    }
}

/// The symbol table that Fedora and its relatives compress into a stripped binary.
fn embedded_symbols(file: &Elf) -> anyhow::Result<Elf> {
    let mut inflated = Vec::new();
    lzma_rs::xz_decompress(&mut &*file.section(".gnu_debugdata")?, &mut inflated)?;
    Ok(Elf::parse(bytes::owned(inflated))?)
}

/// The symbols that the loader looks up for a file, by the slot in which it puts each one's address.
fn imports(file: &Elf) -> Option<FxHashMap<u64, String>> {
    let object = file.object().ok()?;
    let symbols = object.dynamic_symbol_table()?;
    let imports = object.dynamic_relocations()?.filter_map(|(slot, relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        Some((slot, symbols.symbol_by_index(index).ok()?.name().ok()?.to_owned()))
    });
    Some(imports.collect())
}

/// A constructor or an assignment that the compiler wrote has the line of its class, not of its use.
fn is_implicit_copy(function: Entry) -> bool {
    function.flag(gimli::DW_AT_artificial)
        && (function.constructed().is_some() || function.name().is_some_and(|name| name == "operator="))
}
