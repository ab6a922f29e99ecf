//! Finds the files that describe a module. It looks in archives, under `--symfs`, at the recorded path, in
//! the cache and on debuginfod servers, in that order. A file is used only if it comes from the recorded
//! build.

mod cache;
mod debuginfod;
mod keep;
mod paths;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use self::debuginfod::Servers;
pub use self::keep::keep;
use self::paths::{by_build_id, linked_debug_files, under};
pub use self::paths::{hex, is_system, stored_name};
use super::bytes::{self, Bytes};
use super::elf::{Elf, SharedLink};
use crate::format::attachments::Attachments;
use crate::format::{Identity, Module};

/// Where to look for binaries and debug info.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub symfs: Option<PathBuf>,
    /// The recordings being read, which carry their binaries if they are archives.
    pub recordings: Vec<PathBuf>,
}

pub struct Locator {
    search: Search,
    attachments: OnceCell<Attachments>,
    servers: Servers,
    /// How many more bytes of memory debug info may take.
    pub memory_left: Cell<u64>,
    /// The files that a caller has opened for us, by the names that they would have in an archive.
    provided: RefCell<BTreeMap<String, Bytes>>,
    /// The files that searches have returned, by the names that they would have in an archive.
    used: RefCell<BTreeMap<String, Bytes>>,
}

/// The outcome of a search for an ELF file.
pub enum SearchResult {
    File(Elf),
    /// The file at this path is no valid ELF file, and no better one was found.
    Damaged(PathBuf),
    /// Only files of another build were found.
    Changed,
    Nothing,
}

impl SearchResult {
    pub fn file(self) -> Option<Elf> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}

/// Where the binary that had this path and build id may be: under `--symfs`, where it was, or in the cache.
pub fn binary_places(path: &Path, build_id: &[u8], symfs: Option<&Path>) -> Vec<PathBuf> {
    let cached = cache::find(&hex(build_id)).map(|cached| cached.path);
    places(path.to_owned(), symfs).chain(cached).collect()
}

/// Where to look for a file: at its path under `--symfs`, by its name alone under `--symfs`, and at the path
/// itself.
fn places(path: PathBuf, symfs: Option<&Path>) -> impl Iterator<Item = PathBuf> + use<> {
    let name = path.file_name().unwrap_or_default();
    let moved = symfs.map(|root| [under(root, &path), root.join(name)]);
    moved.into_iter().flatten().chain([path])
}

fn build_id(module: &Module) -> Option<&[u8]> {
    match &module.identity {
        Identity::BuildId(id) => Some(id),
        _ => None,
    }
}

impl Locator {
    pub fn new(search: Search) -> Self {
        Self {
            search,
            attachments: OnceCell::new(),
            servers: Servers::from_environment(),
            memory_left: Cell::new(u64::MAX),
            provided: RefCell::default(),
            used: RefCell::default(),
        }
    }

    /// Every file that has been used, by the name that an archive gives it.
    pub fn used_files(&self) -> BTreeMap<String, Bytes> {
        self.used.borrow().clone()
    }

    /// One sentence for each server that has failed.
    pub fn warnings(&self) -> Vec<String> {
        self.servers.warnings()
    }

    pub fn forget_servers(&self) {
        self.servers.forget();
    }

    /// Makes later searches use these bytes for a module's file.
    pub fn provide(&self, module: &Module, bytes: Bytes) {
        self.provided.borrow_mut().extend(stored_name(&module.identity).map(|name| (name, bytes)));
    }

    fn attached(&self, name: &str) -> Option<Bytes> {
        if let Some(provided) = self.provided.borrow().get(name) {
            return Some(provided.clone());
        }
        self.attachments.get_or_init(|| Attachments::of(&self.search.recordings)).read(name).map(bytes::owned)
    }

    fn places(&self, path: PathBuf) -> impl Iterator<Item = PathBuf> + use<> {
        places(path, self.search.symfs.as_deref())
    }

    /// A file that nothing identifies but its path. `name` is its name in archives.
    pub fn text_file(&self, name: &str, path: &Path) -> Option<Bytes> {
        self.attached(name).or_else(|| self.places(path.to_owned()).find_map(|path| bytes::read(&path).ok()))
    }

    /// Finds the first file that is `wanted` and has DWARF, or else the longest file that is wanted. `name`
    /// is the file's name in archives and in the cache. Servers are asked for `build_id` if all else fails.
    pub fn elf(
        &self,
        name: &str,
        paths: impl IntoIterator<Item = PathBuf>,
        build_id: Option<&[u8]>,
        wanted: impl Fn(&Elf) -> bool,
    ) -> SearchResult {
        // The candidates are opened lazily, so that no server is asked once a good file has been found.
        let cached = std::iter::once_with(|| Some(cache::find(name)?.path));
        let fetched = std::iter::once_with(|| self.servers.fetch(build_id?));
        let paths =
            paths.into_iter().flat_map(|path| self.places(path)).chain(cached.chain(fetched).flatten());
        let attached = self.attached(name).map(|bytes| (PathBuf::from(name), bytes));
        let files = paths.filter_map(|path| bytes::read(&path).ok().map(|bytes| (path, bytes)));

        let mut best = SearchResult::Nothing;
        for (path, bytes) in attached.into_iter().chain(files) {
            best = match (Elf::parse(bytes), best) {
                (Ok(file), SearchResult::File(best))
                    if !file.has_dwarf() && file.bytes().len() <= best.bytes().len() =>
                {
                    SearchResult::File(best)
                }
                (Ok(file), _) if wanted(&file) => SearchResult::File(file),
                (Ok(_), SearchResult::Nothing) => SearchResult::Changed,
                (Err(_), SearchResult::Nothing | SearchResult::Changed) => SearchResult::Damaged(path),
                (_, best) => best,
            };
            if matches!(&best, SearchResult::File(file) if file.has_dwarf()) {
                break;
            }
        }
        if let SearchResult::File(file) = &best {
            self.used.borrow_mut().insert(name.to_owned(), file.bytes().clone());
        }
        best
    }

    pub fn binary(&self, module: &Module) -> SearchResult {
        let Some(key) = stored_name(&module.identity) else { return SearchResult::Nothing };
        self.elf(&key, [module.path().to_owned()], None, |file| file.has_identity(&module.identity))
    }

    /// The separate debug file of a module, which a build id can find even when the binary is gone.
    pub fn debug_file(&self, module: &Module, binary: Option<&Elf>) -> SearchResult {
        let Some(key) = stored_name(&module.identity) else { return SearchResult::Nothing };
        let build_id = build_id(module);
        let linked = binary.map(|binary| linked_debug_files(binary, module.path())).unwrap_or_default();
        let paths = build_id.and_then(by_build_id).into_iter().chain(linked);
        self.elf(&format!("{key}.debug"), paths, build_id, |file| match binary {
            Some(binary) => file.is_debug_file_of(binary),
            None => file.has_identity(&module.identity),
        })
    }

    /// The file into which dwz moved what several debug files share.
    pub fn shared_debug_file(&self, module: &Module, link: &SharedLink) -> SearchResult {
        // A relative link starts from the folder of the debug file, wherever that file was installed.
        let installed_path = build_id(module).and_then(by_build_id);
        let installed = installed_path.into_iter().flat_map(|path| self.places(path));
        let installed = installed.filter_map(|path| path.canonicalize().ok());
        let debug_files = [module.path().to_owned()].into_iter().chain(installed);
        let id = &link.id[..];
        let paths = debug_files.map(|file| file.with_file_name("").join(&link.path)).chain(by_build_id(id));
        self.elf(&format!("{}.debug", hex(id)), paths, Some(id), |file| {
            file.debug_id().as_deref() == Some(id)
        })
    }

    /// The list of generated functions that a JIT compiler wrote.
    pub fn perf_map(&self, module: &Module) -> Option<Bytes> {
        let name = format!("map:{}", module.path().display());
        let bytes = self.text_file(&name, module.path())?;
        self.used.borrow_mut().insert(name, bytes.clone());
        Some(bytes)
    }
}
