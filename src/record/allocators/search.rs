//! Tells from a module's file whether it has an allocator, and how to make that allocator's calls visible.

use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use super::binary::{KnownSymbol, SearchedBinary};
use super::calls::CallGraph;
use super::debug_file;
use super::names::{Family, MESSAGE_BYTES, Messages, NameMeaning};
use super::plan::{self, EntryPoint, PatchPlan};
use crate::allocators::{Shape, is_host_library};
use crate::format::{Allocator, Module, WhyUnseen};
use crate::module_kind::ModuleKind;
use crate::process::patch::Patch;
use crate::record::modules::ModuleFile;

/// A symbol table of this size takes about a millisecond to search.
const SMALL_TABLE_BYTES: u64 = 512 << 10;

/// An allocator in a module.
#[derive(Debug)]
pub struct FoundAllocator {
    /// If the module has several allocators, this is the first.
    pub allocator: Allocator,
    pub is_rust: bool,
    pub plan: Result<Arc<PatchPlan>, WhyUnseen>,
    /// The module exports the names by which the agent hooks a library that is there from the start.
    pub is_shared: bool,
}

/// What has been learnt of one file. Each part is worked out once, by whichever thread needs it first.
#[derive(Default)]
pub struct SearchResults {
    by_symbols: OnceLock<SymbolFindings>,
    by_messages: OnceLock<Option<FoundAllocator>>,
    for_stored_pointers: OnceLock<Vec<Patch>>,
}

#[derive(Default)]
struct SymbolFindings {
    found: Option<FoundAllocator>,
    /// The module is stripped and has no debug file, so the symbols are only those that it exports.
    may_hide_more: bool,
}

impl SearchResults {
    pub fn found_by_symbols(&self) -> Option<&FoundAllocator> {
        self.by_symbols.get()?.found.as_ref()
    }

    /// The result of the whole search, or `None` until [`AllocatorSearch::finish`] has returned.
    pub fn found(&self) -> Option<Option<&FoundAllocator>> {
        let by_messages = self.by_messages.get()?;
        Some(by_messages.as_ref().or(self.found_by_symbols()))
    }
}

/// The search of one module. It can be sent to another thread.
pub struct AllocatorSearch {
    module: Module,
    file: Option<Arc<ModuleFile>>,
    results: Arc<SearchResults>,
}

impl AllocatorSearch {
    pub fn new(module: Module, file: Option<Arc<ModuleFile>>, results: Arc<SearchResults>) -> Self {
        Self { module, file, results }
    }

    /// Searches the module's symbols. This is the only part of the search that a program is kept waiting for.
    pub fn by_symbols(&self) -> Option<&FoundAllocator> {
        let search =
            || self.with_binary(|binary| Some(search_symbols(&self.module, binary))).unwrap_or_default();
        self.results.by_symbols.get_or_init(search).found.as_ref()
    }

    /// Whether a program should wait for [`Self::by_symbols`] even though its agent saw no sign of an allocator in
    /// the module. It should if the search is quick, or if the module exports an allocator.
    pub fn is_worth_a_wait(&self) -> bool {
        let is_worth = |binary: &SearchedBinary| {
            let is_small = binary.symbol_table_bytes().is_some_and(|bytes| bytes <= SMALL_TABLE_BYTES);
            Some(is_small || examine(binary, &binary.exported_symbols(), false, false).is_some())
        };
        self.results.by_symbols.get().is_some() || self.with_binary(is_worth) == Some(true)
    }

    /// Completes the search. If the symbols are missing, this reads all the module's constants, which may be slow.
    pub fn finish(&self) {
        self.by_symbols();
        let may_hide_more = self.results.by_symbols.get().is_some_and(|findings| findings.may_hide_more);
        self.results.by_messages.get_or_init(|| {
            if may_hide_more {
                self.with_binary(|binary| search_messages(&self.module, binary))
            } else {
                None
            }
        });
    }

    /// Patches by which a hooked allocator reports its frees even when it is called through a pointer that
    /// was stored before the hooks were in place.
    pub fn patches_for_stored_pointers(&self) -> &[Patch] {
        let patches = |binary: &SearchedBinary| {
            let symbols = binary.exported_symbols();
            let entries = distinct(symbols.iter().filter_map(|symbol| match symbol.meaning {
                NameMeaning::Entry(_, Shape::Release) => Some(EntryPoint { symbol, shape: Shape::Release }),
                _ if symbol.name == "realloc" => Some(EntryPoint { symbol, shape: Shape::ResizeUncounted }),
                _ => None,
            }));
            Some(plan::plan(binary, &symbols, &entries, false).ok()?.patches)
        };
        self.results.for_stored_pointers.get_or_init(|| self.with_binary(patches).unwrap_or_default())
    }

    /// If the module is the loader, returns the patch that makes it report each change to its list of modules.
    pub fn patch_for_loading(&self) -> Option<Patch> {
        self.with_binary(|binary| plan::notification(binary, &binary.exported_symbols()))
    }

    /// Returns the addresses of the module's variables, if the module may be using `memrec::Recorded`.
    pub fn data_if_client(&self) -> Option<std::ops::Range<u64>> {
        self.with_binary(|binary| {
            if !binary.imports("dlerror") {
                return None;
            }
            let (start, bytes) = binary.section(".data")?;
            Some(start..start + bytes.len() as u64)
        })
    }

    fn with_binary<T>(&self, read: impl FnOnce(&SearchedBinary) -> Option<T>) -> Option<T> {
        self.file.as_ref()?.with(|file| SearchedBinary::with(file, read))?
    }
}

/// The symbols in a stripped module's separate debug file, if it has one.
fn separate_symbols(module: &Module, binary: &SearchedBinary) -> Option<Vec<KnownSymbol>> {
    let file = debug_file::open(module, binary)?;
    SearchedBinary::with(&file, |debug| if debug.is_stripped() { None } else { Some(debug.symbols()) })
}

fn search_symbols(module: &Module, binary: &SearchedBinary) -> SymbolFindings {
    let kind = ModuleKind::of(module.path());
    if matches!(kind, ModuleKind::Loader | ModuleKind::CppRuntime) {
        return SymbolFindings::default();
    }
    if kind == ModuleKind::Valgrind {
        return SymbolFindings { found: Some(unsupported(Allocator::Valgrind, false)), may_hide_more: false };
    }
    let is_libc = kind == ModuleKind::Libc;
    let mut symbols = binary.symbols();
    let mut may_hide_more = false;
    // libc exports every entry that it has, so its debug file is not needed.
    if binary.is_stripped() && !is_libc {
        match separate_symbols(module, binary) {
            Some(separate) => symbols.extend(separate),
            None => may_hide_more = true,
        }
    }

    let exports = |name: &CStr| {
        symbols.iter().any(|symbol| symbol.is_exported && symbol.name.as_bytes() == name.to_bytes())
    };
    let is_shared = [c"malloc", c"mi_malloc", c"tc_malloc"].into_iter().any(exports)
        && !is_host_library(&module.path, exports);
    if let Some(allocator) = unsupported_allocator(binary, &symbols) {
        return SymbolFindings { found: Some(unsupported(allocator, is_shared)), may_hide_more: false };
    }
    // Python 3.13 carries mimalloc, but only its free-threaded build uses that unasked.
    let has = |meaning| symbols.iter().any(|symbol| symbol.meaning == meaning);
    if has(NameMeaning::Python { free_threaded: false }) && !has(NameMeaning::Python { free_threaded: true })
    {
        symbols.retain(|symbol| !matches!(symbol.meaning, NameMeaning::Entry(Family::Mimalloc, _)));
        return SymbolFindings { found: examine(binary, &symbols, is_libc, is_shared), may_hide_more: false };
    }
    let found = examine(binary, &symbols, is_libc, is_shared);
    // A known allocator has entries that a module need not export, and a missed `free` would invent leaks.
    let is_special_free =
        |name: &str| ["sdallocx", "mi_free", "tc_free"].iter().any(|end| name.ends_with(end));
    let exports_all = symbols.iter().any(|symbol| is_special_free(&symbol.name));
    match found {
        Some(found) if may_hide_more && !exports_all => {
            let hidden = search_messages(module, binary).map(|hidden| FoundAllocator { is_shared, ..hidden });
            SymbolFindings { found: hidden.or(Some(found)), may_hide_more: false }
        }
        found => SymbolFindings { may_hide_more: may_hide_more && found.is_none(), found },
    }
}

/// Looks for the signs of an allocator that cannot be patched.
fn unsupported_allocator(binary: &SearchedBinary, symbols: &[KnownSymbol]) -> Option<Allocator> {
    if binary.section(".go.buildinfo").is_some() {
        return Some(Allocator::Go);
    }
    symbols.iter().find_map(|symbol| match symbol.meaning {
        NameMeaning::Unsupported(allocator) => Some(allocator),
        _ => None,
    })
}

fn unsupported(allocator: Allocator, is_shared: bool) -> FoundAllocator {
    FoundAllocator { allocator, is_rust: false, plan: Err(WhyUnseen::Unsupported), is_shared }
}

/// Keeps one entry for each address, so that a function with several names is patched once.
fn distinct<'a>(entries: impl Iterator<Item = EntryPoint<'a>>) -> Vec<EntryPoint<'a>> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.symbol.code.start);
    entries.dedup_by_key(|entry| entry.symbol.code.start);
    entries
}

/// Lists the entries that belong to an allocator, each with its family.
fn entries_among(symbols: &[KnownSymbol]) -> Vec<(Family, EntryPoint<'_>)> {
    // mimalloc destroys heaps of its own too, but only those that the program makes hold the program's blocks.
    let makes_heaps = symbols.iter().any(|symbol| symbol.meaning == NameMeaning::HeapMaker);
    let mut entries = Vec::new();
    for symbol in symbols {
        if let NameMeaning::Entry(family, shape) = symbol.meaning
            && has_family(symbols, family)
            && (makes_heaps || shape != Shape::DestroyHeap)
        {
            entries.push((family, EntryPoint { symbol, shape }));
        }
    }
    entries
}

/// Whether a family's main entries are there. A lone function called `free` or `strdup` is not an allocator.
fn has_family(symbols: &[KnownSymbol], family: Family) -> bool {
    let members =
        symbols.iter().filter(|symbol| matches!(symbol.meaning, NameMeaning::Entry(own, _) if own == family));
    let mut names = members.map(|symbol| symbol.name.as_str());
    match family {
        Family::Malloc("") => names.any(|name| ["malloc", "mallocx"].contains(&name)),
        Family::Mimalloc => names.any(|name| name.starts_with("mi_")),
        Family::Operators => names.any(|name| name.starts_with("_Zn")),
        Family::Malloc(_) | Family::Tcmalloc => true,
    }
}

/// The well-known allocator that an entry's name points to, if any.
fn known_allocator(family: Family, name: &str, is_libc: bool) -> Option<Allocator> {
    match family {
        Family::Malloc("") if is_libc => Some(Allocator::Glibc),
        Family::Malloc("") if name.ends_with("allocx") => Some(Allocator::Jemalloc),
        Family::Malloc("") | Family::Operators => None,
        Family::Malloc(_) => Some(Allocator::Jemalloc),
        Family::Mimalloc => Some(Allocator::Mimalloc),
        Family::Tcmalloc => Some(Allocator::Tcmalloc),
    }
}

/// Tells which allocator the symbols show, if any, and plans its patches.
fn examine(
    binary: &SearchedBinary,
    symbols: &[KnownSymbol],
    is_libc: bool,
    is_shared: bool,
) -> Option<FoundAllocator> {
    let present = entries_among(symbols);
    let known =
        present.iter().find_map(|(family, entry)| known_allocator(*family, &entry.symbol.name, is_libc));
    let entries = distinct(present.iter().map(|&(_, entry)| entry));
    let allocator = if let Some(known) = known {
        known
    } else if present.iter().any(|&(family, _)| family != Family::Operators) {
        Allocator::OwnMalloc
    } else if entries.is_empty() || only_wrap_malloc(binary, symbols, &entries) {
        return None;
    } else {
        Allocator::OwnOperatorNew
    };
    // A known allocator with no entry that frees must have had those entries inlined or renamed.
    if known.is_some() && entries.iter().all(|entry| entry.shape != Shape::Release) {
        return Some(FoundAllocator { is_rust: binary.is_rust(), ..unsupported(allocator, is_shared) });
    }
    let plan = plan::plan(binary, symbols, &entries, known.is_none());
    Some(FoundAllocator {
        allocator,
        is_rust: binary.is_rust(),
        plan: plan.map(Arc::new).map_err(|function| WhyUnseen::Unpatchable { function }),
        is_shared,
    })
}

/// Whether `operator new` always calls malloc, as the standard one and most replacements do. The hooks then see its
/// blocks without any patch.
fn only_wrap_malloc(binary: &SearchedBinary, symbols: &[KnownSymbol], operators: &[EntryPoint]) -> bool {
    let mut graph = CallGraph::new(binary, symbols);
    let mut plain = operators.iter().filter(|entry| ["_Znwm", "_Znam"].contains(&&*entry.symbol.name));
    plain.all(|entry| graph.is_wrapper(entry.symbol.code.start))
}

/// Recognizes a well-known allocator in a stripped module by the messages among its constants.
fn search_messages(module: &Module, binary: &SearchedBinary) -> Option<FoundAllocator> {
    // Each of these allocators gives memory back with madvise, which few other modules call.
    if !binary.imports("madvise") {
        return None;
    }
    let mut messages = Messages::default();
    binary.read_in_pieces(".rodata", MESSAGE_BYTES, |_, piece| messages.look_in(piece))?;
    let allocator = messages.allocator()?;
    let debug_file = debug_file::places(module, binary).first().map(|path| path.display().to_string());
    Some(FoundAllocator {
        allocator,
        is_rust: binary.is_rust(),
        plan: Err(WhyUnseen::Stripped { debug_file }),
        is_shared: false,
    })
}
