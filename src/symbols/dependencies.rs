//! Tells a binary's own code from the code of the packages that it depends on.

use std::cell::OnceCell;
use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use super::bytes::Bytes;
use super::dwarf::DebugInfo;
use super::names;
use super::packages::{self, Package};
use super::symtab::SymbolTable;

/// Matches the source paths of dependencies that Rust keeps for panic messages, even without debug info.
static PANIC_PATHS: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    regex::bytes::Regex::new(r"(?-u)/(registry/src|git/checkouts)/[^/\x00]+/[^/\x00]+/")
        .expect("the pattern is constant")
});

/// The parts of a binary that tell where its code comes from.
pub trait Code {
    fn functions(&self) -> &SymbolTable;
    fn debug_info(&self) -> Option<&DebugInfo>;
    fn constants(&self) -> Bytes;
}

/// What is known about one binary's dependencies. Each field is worked out on first use.
#[derive(Default)]
pub struct Dependencies {
    main_crate: OnceCell<Option<MainCrate>>,
    /// The names of the crates, with underscores as in Rust's paths.
    crates: OnceCell<FxHashSet<String>>,
}

/// The crate that has `main`. It is the program's own even if it was built from a registry.
struct MainCrate {
    name: String,
    package_folder: Option<String>,
}

impl MainCrate {
    fn find(binary: &impl Code) -> Option<Self> {
        // `main` is mangled as `4main`. Testing for that saves demangling every symbol.
        let mut candidates = binary.functions().iter().filter(|symbol| symbol.name().contains("4main"));
        candidates.find_map(|symbol| {
            let function = names::demangled(&symbol.name())?;
            let name = function.strip_suffix("::main").filter(|name| !name.contains(':'))?.to_owned();
            let calls =
                binary.debug_info().and_then(|info| info.calls(symbol.start).ok()).unwrap_or_default();
            let package = calls.last().and_then(|call| packages::of(call.file?));
            Some(Self { name, package_folder: package.map(|package| package.folder.to_owned()) })
        })
    }
}

impl Dependencies {
    /// The package that a source file belongs to, unless it is the program's own.
    pub fn package_of<'a>(&self, binary: &impl Code, file: &'a str) -> Option<Package<'a>> {
        let package = packages::of(file)?;
        let own_folder = self.main_crate(binary).and_then(|main| main.package_folder.as_deref());
        if own_folder == Some(package.folder) { None } else { Some(package) }
    }

    /// Whether the outermost part of a Rust path names a crate that the program depends on.
    pub fn has_crate(&self, binary: &impl Code, name: &str) -> bool {
        self.crates.get_or_init(|| self.list_crates(binary)).contains(name)
    }

    fn main_crate(&self, binary: &impl Code) -> Option<&MainCrate> {
        self.main_crate.get_or_init(|| MainCrate::find(binary)).as_ref()
    }

    fn list_crates(&self, binary: &impl Code) -> FxHashSet<String> {
        let mut crates = FxHashSet::default();
        let mut add = |folder: &str| {
            let file = format!("{folder}/lib.rs");
            crates.extend(self.package_of(binary, &file).map(|package| package.name.replace('-', "_")));
        };
        for path in PANIC_PATHS.find_iter(&binary.constants()) {
            add(&String::from_utf8_lossy(path.as_bytes()));
        }
        if let Some(debug_info) = binary.debug_info() {
            debug_info.visit_source_folders(add);
        }
        if let Some(main_crate) = self.main_crate(binary) {
            crates.remove(&main_crate.name);
        }
        crates
    }
}
