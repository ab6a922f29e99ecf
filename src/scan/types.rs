//! The debug info of a process's modules. It is opened before the process is held, unless that is about to end.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::room::Room;
use super::snapshot::ModuleMap;
use crate::address::Address;
use crate::format::{self, Identity, ModuleAddress, ModuleId};
use crate::image::{self, Image, PageCache};
use crate::module_kind::ModuleKind;
use crate::symbols::fields::{self, Fields};
use crate::symbols::{self, ModuleHandle, Search, Symbolizer};

/// The opened debug info. One thread opens it, and the thread that holds the process uses it.
pub struct Types(Mutex<Opened>);

/// A module is known by its start, its path and its build id.
type ModuleIdentity = (Address, PathBuf, Option<Vec<u8>>);

struct Opened {
    symbolizer: Symbolizer,
    handles: FxHashMap<ModuleIdentity, Option<ModuleHandle>>,
}

// SAFETY: a `Symbolizer` is not `Send` only because it has `Rc`s among its parts. It makes all of those itself, and
// only `Types::with` lends it to other code. The closure and the result of that method are `Send`, so no `Rc` is
// carried in or out. All the `Rc`s therefore move between threads together.
unsafe impl Send for Opened {}

impl Default for Types {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Types {
    /// Debug files are also looked for under `symfs`.
    pub fn new(symfs: Option<PathBuf>) -> Self {
        let symbolizer = Symbolizer::offline(Search { symfs, recordings: Vec::new() });
        Self(Mutex::new(Opened { symbolizer, handles: FxHashMap::default() }))
    }

    /// Leaves out, from now on, any debug info that would take more than half of `room`.
    pub fn limit_to(&self, room: Room) {
        self.lock().symbolizer.limit_memory(room.bytes / 2);
    }

    /// Opens and indexes some modules now. Any other module is opened when the walk begins, and indexed only as far as
    /// the walk needs.
    pub fn prepare(&self, modules: &image::Modules) {
        let mut opened = self.lock();
        for module in modules.iter() {
            if let Some(handle) = opened.handle(module) {
                opened.symbolizer.fields().prepare(handle);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Opened> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `work` with the types of an image's modules, and with the image as those types read it.
    pub(super) fn with<T: Send>(
        &self,
        image: &Image,
        modules: &ModuleMap,
        work: impl FnOnce(&mut Fields, &Debuggee) -> T + Send,
    ) -> T {
        let mut opened = self.lock();
        let cache = RefCell::new(PageCache::new(image));
        let read = |address, bytes: &mut [u8]| cache.borrow_mut().read(address, bytes);
        let mut process = Debuggee { read: &read, reads: Cell::new(0), modules, known: FxHashMap::default() };
        for module in image.modules.iter() {
            if let Some(at) = modules.locate(module.range.start) {
                let known = OpenedModule { handle: opened.handle(module), is_glibc: module.kind.is_glibc() };
                process.known.insert(at.module, known);
            }
        }
        work(&mut opened.symbolizer.fields(), &process)
    }
}

impl Opened {
    /// Returns a module's handle, and opens the module if this is its first use.
    fn handle(&mut self, module: &image::Module) -> Option<ModuleHandle> {
        let key = (module.range.start, module.path().to_owned(), module.build_id.clone());
        *self.handles.entry(key).or_insert_with(|| open(&mut self.symbolizer, module))
    }
}

/// Opens a module's debug info, unless the module is one whose types a scan does without.
fn open(symbolizer: &mut Symbolizer, module: &image::Module) -> Option<ModuleHandle> {
    // glibc's debug info takes long to inflate, and its pointers are the least trusted anyway.
    let is_libm = module.path().file_name().is_some_and(|name| name.as_bytes().starts_with(b"libm.so"));
    if module.is_vdso() || is_libm || !matches!(module.kind, ModuleKind::Other | ModuleKind::CppRuntime) {
        return None;
    }
    let identity = match &module.build_id {
        Some(id) => Identity::BuildId(id.clone()),
        None => {
            let bytes = module.file()?;
            Identity::Content { length: bytes.len() as u64, crc: crc32fast::hash(bytes) }
        }
    };
    let described = format::Module { path: module.path().as_os_str().as_bytes().to_vec(), identity };
    let handle = symbolizer.module_in_file(&described, module.open());
    symbolizer.fields().load_split_units(handle);
    Some(handle)
}

struct OpenedModule {
    handle: Option<ModuleHandle>,
    is_glibc: bool,
}

/// An image's memory and modules, in the form in which the code for debug info asks for them.
pub struct Debuggee<'a> {
    read: &'a dyn Fn(Address, &mut [u8]) -> Option<()>,
    reads: Cell<u64>,
    modules: &'a ModuleMap,
    known: FxHashMap<ModuleId, OpenedModule>,
}

impl Debuggee<'_> {
    /// Translates an address into the symbolizer's terms, if its module has been opened.
    pub fn in_symbols(
        &self,
        ModuleAddress { module, address }: ModuleAddress,
    ) -> Option<symbols::CodeAddress> {
        Some(symbols::CodeAddress { module: self.known.get(&module)?.handle?, address })
    }

    /// How many times the memory has been read so far.
    pub fn reads(&self) -> u64 {
        self.reads.get()
    }

    pub fn is_glibc(&self, module: ModuleId) -> bool {
        self.known.get(&module).is_some_and(|known| known.is_glibc)
    }
}

impl fields::DebuggeeMemory for Debuggee<'_> {
    fn number(&self, address: u64, bytes: u64) -> Option<u64> {
        self.reads.update(|reads| reads + 1);
        let mut word = [0; 8];
        address.checked_add(bytes)?;
        (self.read)(Address(address), word.get_mut(..bytes as usize)?)?;
        Some(u64::from_le_bytes(word))
    }

    fn locate(&self, address: u64) -> Option<symbols::CodeAddress> {
        self.in_symbols(self.modules.locate(Address(address))?)
    }
}
