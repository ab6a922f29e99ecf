//! Finds the files that describe a module: in archives, under `--symfs`, where they were, in the
//! cache and on debuginfod servers, in that order. None is used unless it is of the same build.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::debuginfod::Servers;
use super::elf::{self, Elf};
use super::{Search, cache};
use crate::format::attachments::Attachments;
use crate::format::{Identity, Module};

const DEBUG_ROOT: &str = "/usr/lib/debug";

pub struct Finder {
    search: Search,
    attachments: OnceCell<Attachments>,
    pub servers: Servers,
    /// Every file that was used, by the name that an archive gives it.
    pub used: RefCell<BTreeMap<String, &'static [u8]>>,
}

/// What a search came to.
pub enum Found {
    File(Box<Elf<'static>>),
    Damaged(PathBuf),
    /// The only files there are of another build.
    Changed,
    Nothing,
}

impl Found {
    pub fn file(self) -> Option<Elf<'static>> {
        if let Self::File(file) = self { Some(*file) } else { None }
    }
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Where a binary's `.gnu_debuglink` may lead.
pub fn linked_debug_files(binary: &Elf, path: &Path) -> Vec<PathBuf> {
    let (Ok(Some((name, _))), Some(folder)) = (binary.object.gnu_debuglink(), path.parent()) else {
        return Vec::new();
    };
    let folders = [folder.to_owned(), folder.join(".debug"), under(Path::new(DEBUG_ROOT), folder)];
    folders.map(|folder| folder.join(path_of(name))).into()
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", cache::hex(first), cache::hex(rest)).into())
}

impl Finder {
    pub fn new(search: Search) -> Self {
        Self {
            search,
            attachments: OnceCell::new(),
            servers: Servers::from_environment(),
            used: RefCell::default(),
        }
    }

    pub fn attached(&self, name: &str) -> Option<&'static [u8]> {
        Some(self.attachments.get_or_init(|| Attachments::of(&self.search.recordings)).read(name)?.leak())
    }

    /// A path under `--symfs`, its file name there, and the path itself.
    pub fn places(&self, path: PathBuf) -> impl Iterator<Item = PathBuf> + use<> {
        let name = path.file_name().unwrap_or_default();
        let moved = self.search.symfs.as_ref().map(|root| [under(root, &path), root.join(name)]);
        moved.into_iter().flatten().chain([path])
    }

    /// The first file that is `wanted` and has DWARF, or else the longest that is wanted. `name` is
    /// its name in archives and in the cache; servers are asked for `build_id` if all else fails.
    pub fn elf(
        &self,
        name: &str,
        paths: impl IntoIterator<Item = PathBuf>,
        build_id: Option<&[u8]>,
        wanted: impl Fn(&Elf<'static>) -> bool,
    ) -> Found {
        let cached = std::iter::once_with(|| Some(cache::find(name)?.0));
        let fetched = std::iter::once_with(|| self.servers.fetch(build_id?));
        let paths =
            paths.into_iter().flat_map(|path| self.places(path)).chain(cached.chain(fetched).flatten());
        let attached = self.attached(name).map(|bytes| (PathBuf::from(name), bytes));
        let files = paths.filter_map(|path| elf::read(&path).ok().map(|bytes| (path, bytes)));

        let mut best = Found::Nothing;
        for (path, bytes) in attached.into_iter().chain(files) {
            best = match (Elf::parse(bytes), best) {
                (Ok(file), best) if wanted(&file) => match best {
                    Found::File(best) if !file.has_dwarf() && best.bytes.len() >= bytes.len() => {
                        Found::File(best)
                    }
                    _ => Found::File(Box::new(file)),
                },
                (Ok(_), Found::Nothing) => Found::Changed,
                (Err(_), Found::Nothing | Found::Changed) => Found::Damaged(path),
                (_, best) => best,
            };
            if matches!(&best, Found::File(file) if file.has_dwarf()) {
                break;
            }
        }
        if let Found::File(file) = &best {
            self.used.borrow_mut().insert(name.to_owned(), file.bytes);
        }
        best
    }

    pub fn binary(&self, module: &Module) -> Found {
        let Some(key) = cache::key(&module.identity) else { return Found::Nothing };
        self.elf(&key, [module.path().to_owned()], None, |file| file.is(&module.identity))
    }

    /// The separate debug file of a module, which a build id can find even when the binary is gone.
    pub fn debug_file(&self, module: &Module, binary: Option<&Elf>) -> Found {
        let Some(key) = cache::key(&module.identity) else { return Found::Nothing };
        let build_id = match &module.identity {
            Identity::BuildId(id) => Some(&id[..]),
            _ => None,
        };
        let linked = binary.map(|binary| linked_debug_files(binary, module.path())).unwrap_or_default();
        let paths = build_id.and_then(by_build_id).into_iter().chain(linked);
        self.elf(&format!("{key}.debug"), paths, build_id, |file| match binary {
            Some(binary) => file.describes(binary),
            None => file.is(&module.identity),
        })
    }

    /// The file into which dwz moved what several debug files share.
    pub fn shared_debug_file(&self, module: &Module, link: &Path, id: &[u8]) -> Found {
        // A relative link counts from the debug file, wherever that was installed.
        let own = match &module.identity {
            Identity::BuildId(id) => by_build_id(id),
            _ => None,
        };
        let installed =
            own.into_iter().flat_map(|own| self.places(own)).filter_map(|own| own.canonicalize().ok());
        let beside = [module.path().to_owned()].into_iter().chain(installed);
        let paths = beside.map(|file| file.with_file_name("").join(link)).chain(by_build_id(id));
        self.elf(&format!("{}.debug", cache::hex(id)), paths, Some(id), |file| file.build_id() == Some(id))
    }

    /// The list of generated functions that a JIT compiler wrote.
    pub fn perf_map(&self, module: &Module) -> Option<&'static [u8]> {
        let name = format!("map:{}", module.path().display());
        let on_disk = || self.places(module.path().to_owned()).find_map(|path| elf::read(&path).ok());
        let bytes = self.attached(&name).or_else(on_disk)?;
        self.used.borrow_mut().insert(name, bytes);
        Some(bytes)
    }
}
