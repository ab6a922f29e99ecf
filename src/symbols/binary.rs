//! One opened module: its symbols, its debug info, and what is wrong with them.

use std::cell::OnceCell;
use std::rc::Rc;

use object::{
    Object, ObjectSymbol, ObjectSymbolTable, Relocation, RelocationTarget, SymbolIndex, SymbolKind,
};
use rustc_hash::FxHashMap;

use super::dwarf::{Call, DebugInfo};
use super::elf::Elf;
use super::entry::{Entry, Language};
use super::find::{Finder, Found};
use super::symtab::SymbolTable;
use super::{Role, cache, names, role};
use crate::format::{Identity, Module};

pub struct Binary {
    module: Module,
    pub name: Rc<str>,
    image: Option<Elf<'static>>,
    /// Further sources of symbols: the separate debug file and `.gnu_debugdata`.
    companions: Vec<Elf<'static>>,
    debug_info: Option<DebugInfo>,
    functions: OnceCell<SymbolTable>,
    variables: OnceCell<SymbolTable>,
    imports: OnceCell<FxHashMap<u64, SymbolIndex>>,
    /// The first thing that went wrong.
    warning: OnceCell<String>,
}

/// One function at a return address.
pub struct Located {
    pub function: Option<String>,
    pub call: Call,
    pub role: Role,
}

impl Binary {
    pub fn open(module: &Module, finder: &Rc<Finder>) -> Self {
        let mut binary = Self {
            module: module.clone(),
            name: module.path().file_name().unwrap_or(module.path().as_os_str()).to_string_lossy().into(),
            image: None,
            companions: Vec::new(),
            debug_info: None,
            functions: OnceCell::new(),
            variables: OnceCell::new(),
            imports: OnceCell::new(),
            warning: OnceCell::new(),
        };
        if module.identity == Identity::Generated {
            binary.functions =
                finder.perf_map(module).map(SymbolTable::of_perf_map).unwrap_or_default().into();
        } else {
            binary.load(finder);
        }
        binary
    }

    fn load(&mut self, finder: &Rc<Finder>) {
        let fault = match finder.binary(&self.module) {
            Found::File(file) => {
                self.image = Some(*file);
                None
            }
            _ if self.module.identity == Identity::Unknown => {
                Some("has no build id and could not be read when it was recorded")
            }
            Found::Damaged(_) => Some("is damaged"),
            Found::Changed => Some("has changed since it was recorded"),
            Found::Nothing => Some("is missing"),
        };
        if !self.image.as_ref().is_some_and(Elf::has_dwarf) {
            match finder.debug_file(&self.module, self.image.as_ref()) {
                Found::File(file) => self.companions.push(*file),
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
            .map(|file| DebugInfo::load(file, &self.module, finder));
        match loaded {
            Some(Ok(debug_info)) => self.debug_info = Some(debug_info),
            Some(Err(error)) => self.warn_of_damage(&error),
            None => {}
        }
        match self.image.as_ref().filter(|image| image.has_section(".gnu_debugdata")).map(embedded_symbols) {
            Some(Ok(file)) => self.companions.push(file),
            Some(Err(error)) => self.warn_of_damage(&error),
            None => {}
        }
    }

    fn files(&self) -> impl Iterator<Item = &Elf<'static>> {
        self.image.iter().chain(&self.companions)
    }

    fn warn_of_damage(&self, cause: &dyn std::fmt::Display) {
        self.warning.get_or_init(|| {
            let path = self.module.path().display();
            format!("the debug info of {path} is damaged or incomplete ({cause}); rebuild or reinstall it to see its lines")
        });
    }

    pub fn warning(&self) -> Option<String> {
        self.warning.get().cloned().or_else(|| {
            let (missing, name) = (self.debug_info.as_ref()?.missing_split.get()?.display(), &self.name);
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
    pub fn import(&self, slot: u64) -> Option<String> {
        let image = &self.image.as_ref()?.object;
        let imports = self.imports.get_or_init(|| {
            let relocations = image.dynamic_relocations().into_iter().flatten();
            let symbol = |(slot, relocation): (u64, Relocation)| match relocation.target() {
                RelocationTarget::Symbol(index) => Some((slot, index)),
                _ => None,
            };
            relocations.filter_map(symbol).collect()
        });
        Some(
            image.dynamic_symbol_table()?.symbol_by_index(*imports.get(&slot)?).ok()?.name().ok()?.to_owned(),
        )
    }

    /// The machine code from an address on.
    pub fn code(&self, address: u64) -> &'static [u8] {
        self.image.as_ref().map_or(&[], |image| image.loaded(address))
    }

    /// What DWARF says of the instruction at an address, innermost first.
    pub fn calls(&self, address: u64) -> Vec<Call> {
        let calls = self.debug_info.as_ref().map(|debug_info| debug_info.calls(address));
        calls.and_then(|calls| calls.inspect_err(|error| self.warn_of_damage(error)).ok()).unwrap_or_default()
    }

    /// The functions of the call before a return address, innermost first; never empty.
    pub fn locate(&self, return_address: u64) -> Vec<Located> {
        let address = return_address.saturating_sub(1);
        let mut calls = self.calls(address);
        if calls.is_empty() {
            calls.push(Call { symbol: None, file: None, line: None, entry: None });
        }
        let outermost = calls.len() - 1;
        let locate = |(index, call): (usize, Call)| {
            let function = self.function_name(&call, (index == outermost).then_some(address));
            let role = match role::of(function.as_deref(), call.file, &self.name) {
                Role::User if call.entry.is_some_and(is_implicit_copy) => Role::Library,
                Role::Library if function.is_none() && self.starts_program(return_address) => Role::Root,
                role => role,
            };
            Located { function, call, role }
        };
        calls.into_iter().enumerate().map(locate).collect()
    }

    /// `address` is given for a function that was not inlined, and so may have a symbol.
    fn function_name(&self, call: &Call, address: Option<u64>) -> Option<String> {
        let symbol = || Some(self.functions().covering(address?)?.name());
        let Some(name) = call.symbol.map(String::from_utf8_lossy) else {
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

    fn starts_program(&self, return_address: u64) -> bool {
        let calls_exit = |distance: i32| {
            let target = return_address.wrapping_add_signed(7 + i64::from(distance));
            self.functions().covering(target).is_some_and(|symbol| symbol.name() == "exit")
        };
        // The compiler may have moved what follows the call elsewhere.
        let next = match *self.code(return_address) {
            [0xe9, a, b, c, d, ..] => {
                return_address.wrapping_add_signed(5 + i64::from(i32::from_le_bytes([a, b, c, d])))
            }
            _ => return_address,
        };
        role::follows_entry_point(self.code(next), calls_exit)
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
        let image = self.image.as_ref().filter(|_| self.warning.get().is_none())?;
        let remedy = if name.starts_with("libc.so") || name.starts_with("ld-linux") {
            "install libc6-dbg or glibc-debuginfo, or set DEBUGINFOD_URLS"
        } else if cache::is_system(self.module.path()) {
            "install its -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS"
        } else if image.built_by_rustc() {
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
fn embedded_symbols(image: &Elf<'static>) -> anyhow::Result<Elf<'static>> {
    let mut bytes = Vec::new();
    lzma_rs::xz_decompress(&mut image.section(".gnu_debugdata")?, &mut bytes)?;
    Ok(Elf::parse(bytes.leak())?)
}

/// A constructor or an assignment that the compiler wrote has the line of its class, not of its use.
fn is_implicit_copy(function: Entry) -> bool {
    function.flag(gimli::DW_AT_artificial)
        && (function.constructed().is_some() || function.name().is_some_and(|name| name == "operator="))
}
