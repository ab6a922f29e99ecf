//! Every module that has been seen. Each is opened at once, since it may be rebuilt or deleted before
//! anything is reported.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Sighting;
use super::file::{FileLocation, ModuleFile};
use super::identity::identify;
use super::loaded::{LoadedModule, ModuleKey};
use super::worker::Worker;
use crate::format::{Encoder, Identity, Module, ModuleId};
use crate::module_kind::ModuleKind;
use crate::process::Pid;
use crate::process::maps::{self, Mapping};
use crate::process::root::RootFolder;
use crate::record::limits::can_stay_open;

/// Identifies a mapped file without opening it.
#[derive(PartialEq, Eq, Hash)]
struct FileStamp {
    device: (u64, u64),
    inode: u64,
    path: PathBuf,
    /// The seconds and nanoseconds of the file's last change. A build may run a program, relink it, and be given
    /// the same inode again.
    changed: Option<(i64, i64)>,
}

impl FileStamp {
    fn of(mapping: &Mapping) -> Self {
        let changed = mapping.name.metadata().ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()));
        Self { device: mapping.device, inode: mapping.inode, path: mapping.name.clone(), changed }
    }
}

/// All that is known of one module.
struct KnownModule {
    module: Module,
    file: Option<Arc<ModuleFile>>,
    /// The root folder of the container that the module is from, if it is from one.
    root: Option<Arc<RootFolder>>,
    /// The addresses that the module spans before it is loaded.
    extent: Range<u64>,
    /// The module's id in the recording's current file, once it has been written there.
    id: Option<ModuleId>,
    /// The module's file has been kept for the reports on the recording's current file.
    is_kept: bool,
    /// The file has been found deleted, and kept again.
    is_deleted: bool,
    /// The module's allocator reports its own blocks, through `memrec::Recorded`.
    is_wrapped: bool,
    /// The functions of the module's allocator, if that has been patched.
    allocator_code: Vec<Range<u64>>,
}

impl KnownModule {
    /// Has `worker` pass the module's file to `keep`, if the file is within reach.
    fn keep_file(&mut self, keep: Keep, worker: &Worker) {
        let Some(file) = self.file.clone() else { return };
        let module = self.module.clone();
        let root = self.root.take();
        worker.run(move || {
            file.with(|file| keep_from(root.as_deref(), keep, &module, file));
        });
    }
}

/// Keeps a module's file for later reports. For a container's module, it is also given a way to open the
/// container's other files.
pub type Keep = fn(&Module, &File, Option<&dyn Fn(&Path) -> io::Result<File>>);

/// Calls `keep` for a module. `root` is the root folder of the module's process, if that differs from memrec's.
pub fn keep_from(root: Option<&RootFolder>, keep: Keep, module: &Module, file: &File) {
    match root {
        Some(root) => keep(module, file, Some(&|path| root.open(path))),
        None => keep(module, file, None),
    }
}

/// The modules of all processes, each once.
pub struct ModuleTable {
    entries: Vec<KnownModule>,
    by_identity: FxHashMap<(Identity, Vec<u8>), ModuleKey>,
    /// The value is `None` for a mapped file that is not a module.
    by_stamp: FxHashMap<FileStamp, Option<ModuleKey>>,
    keep: Keep,
    worker: Worker,
    /// The modules that have yet to be searched for an allocator.
    sightings: Vec<Sighting>,
}

impl ModuleTable {
    pub fn new(keep: Keep) -> Result<Self> {
        Ok(Self {
            entries: Vec::new(),
            by_identity: FxHashMap::default(),
            by_stamp: FxHashMap::default(),
            keep,
            worker: Worker::start()?,
            sightings: Vec::new(),
        })
    }

    pub fn path(&self, key: ModuleKey) -> &Path {
        self.entries[key.0 as usize].module.path()
    }

    /// Lists the modules that a process has mapped now, apart from the agent.
    pub fn survey(&mut self, pid: Pid) -> Vec<LoadedModule> {
        self.modules_among(pid, &maps::read(pid).unwrap_or_default())
    }

    /// Lists the modules among a process's mappings, apart from the agent.
    pub fn modules_among(&mut self, pid: Pid, mappings: &[Mapping]) -> Vec<LoadedModule> {
        let mut loaded = Vec::new();
        for first_mapping in maps::modules(mappings) {
            if first_mapping.kind() == ModuleKind::Agent {
                continue;
            }
            let Some(key) = self.add_mapped(pid, first_mapping) else { continue };
            let extent = &self.entries[key.0 as usize].extent;
            let start = first_mapping.range.start;
            let bias = start.wrapping_sub(extent.start);
            loaded.push(LoadedModule { key, range: start..extent.end.wrapping_add(bias), bias });
        }
        loaded
    }

    /// Returns the key of a mapped file, which is opened and added if it is new.
    fn add_mapped(&mut self, pid: Pid, mapping: &Mapping) -> Option<ModuleKey> {
        let stamp = FileStamp::of(mapping);
        if let Some(&key) = self.by_stamp.get(&stamp) {
            return key;
        }
        let location = FileLocation::Mapped { pid, mapping: mapping.clone() };
        let key = self.add_opened(location.open().ok()?, location);
        if let Some(key) = key {
            self.entries[key.0 as usize].root =
                RootFolder::foreign(pid).filter(|root| can_stay_open(root)).map(Arc::new);
        }
        self.by_stamp.insert(stamp, key);
        key
    }

    fn add_opened(&mut self, file: File, location: FileLocation) -> Option<ModuleKey> {
        let (identity, extent) = identify(&file)?;
        let key = self.intern(location.path(), identity.clone());
        let entry = &mut self.entries[key.0 as usize];
        if entry.file.is_none() {
            entry.file = Some(Arc::new(ModuleFile::new(file, location, identity)));
            entry.extent = extent;
        }
        Some(key)
    }

    fn intern(&mut self, path: &Path, identity: Identity) -> ModuleKey {
        let path = path.as_os_str().as_bytes().to_vec();
        *self.by_identity.entry((identity.clone(), path.clone())).or_insert_with(|| {
            let module = Module { path, identity };
            self.entries.push(KnownModule {
                module,
                file: None,
                root: None,
                extent: 0..0,
                id: None,
                is_kept: false,
                is_deleted: false,
                is_wrapped: false,
                allocator_code: Vec::new(),
            });
            ModuleKey(self.entries.len() as u32 - 1)
        })
    }

    /// Whether the module has this build id. An empty `build_id` matches a module that has none.
    pub fn has_build_id(&self, key: ModuleKey, build_id: &[u8]) -> bool {
        match &self.entries[key.0 as usize].module.identity {
            Identity::BuildId(id) => id == build_id,
            _ => build_id.is_empty(),
        }
    }

    /// The module at a path that an agent has named, if it is still the one with that build id.
    pub fn at_path(&mut self, path: &Path, build_id: &[u8]) -> Option<ModuleKey> {
        let location = FileLocation::Path(path.canonicalize().ok()?);
        let file = location.open().ok()?;
        let key = self.add_opened(file, location)?;
        if self.has_build_id(key, build_id) { Some(key) } else { None }
    }

    /// A module whose file is out of reach; its debug info may still be found by its build id.
    pub fn unreadable(&mut self, path: &Path, build_id: &[u8]) -> ModuleKey {
        let identity =
            if build_id.is_empty() { Identity::Unknown } else { Identity::BuildId(build_id.to_vec()) };
        self.intern(path, identity)
    }

    /// The module that stands for the code that a process has generated.
    /// It is named after the process's perf map. A container's map is not in the host's `/tmp`, so its name gets a
    /// prefix, and readers find it only under `--symfs`.
    pub fn generated(&mut self, own_pid: u32, has_own_root: bool) -> ModuleKey {
        let root = if has_own_root { "/[container]" } else { "" };
        self.intern(format!("{root}/tmp/perf-{own_pid}.map").as_ref(), Identity::Generated)
    }

    /// The module's id in the current file, to which it is written if need be.
    pub fn mention(&mut self, key: ModuleKey, encoder: &mut Encoder) -> ModuleId {
        let entry = &mut self.entries[key.0 as usize];
        *entry.id.get_or_insert_with(|| encoder.module(&entry.module))
    }

    /// Like [`Self::mention`], and also keeps the module's file, because a report will need its symbols.
    pub fn id(&mut self, key: ModuleKey, encoder: &mut Encoder) -> ModuleId {
        let id = self.mention(key, encoder);
        let entry = &mut self.entries[key.0 as usize];
        if !entry.is_kept {
            entry.is_kept = true;
            entry.keep_file(self.keep, &self.worker);
        }
        id
    }

    /// Keeps again the files that have been deleted or replaced. A cache that is short of room takes only those.
    pub fn keep_deleted_files(&mut self) {
        let has_no_name = |file: &File| file.metadata().is_ok_and(|metadata| metadata.nlink() == 0);
        for entry in self.entries.iter_mut().filter(|entry| entry.is_kept && !entry.is_deleted) {
            if matches!(entry.file.as_deref(), Some(ModuleFile::Open(file)) if has_no_name(file)) {
                entry.is_deleted = true;
                entry.keep_file(self.keep, &self.worker);
            }
        }
    }

    /// Closes the files of the modules that no process has loaded, since an open file takes a descriptor and keeps
    /// a deleted file's space. A file is opened again if another process loads it.
    pub fn close_all_but<'a>(&mut self, in_use: impl Iterator<Item = &'a LoadedModule>) {
        self.keep_deleted_files();
        let in_use: FxHashSet<_> = in_use.map(|loaded| loaded.key).collect();
        self.by_stamp.retain(|_, key| key.is_some_and(|key| in_use.contains(&key)));
        for (index, entry) in self.entries.iter_mut().enumerate() {
            if !in_use.contains(&ModuleKey(index as u32)) {
                entry.file = None;
                entry.root = None;
            }
        }
    }

    /// Forgets which modules have been written, since a new file needs them again.
    pub fn begin_file(&mut self) {
        for entry in &mut self.entries {
            entry.id = None;
            entry.is_kept = false;
        }
    }

    /// Whether the name of the module's file begins with `prefix`.
    pub fn has_name(&self, key: ModuleKey, prefix: &str) -> bool {
        self.path(key).file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
    }

    pub fn kind(&self, key: ModuleKey) -> ModuleKind {
        ModuleKind::of(self.path(key))
    }

    pub fn is_libc(&self, key: ModuleKey) -> bool {
        self.kind(key) == ModuleKind::Libc
    }

    /// The module, and its file if that is within reach.
    pub fn contents(&self, key: ModuleKey) -> (&Module, Option<Arc<ModuleFile>>) {
        let entry = &self.entries[key.0 as usize];
        (&entry.module, entry.file.clone())
    }

    /// Runs a job that reads files on another thread, so that draining goes on.
    pub fn in_background(&self, job: impl FnOnce() + Send + 'static) {
        self.worker.run(job);
    }

    pub fn await_background(&self) {
        self.worker.catch_up();
    }

    pub fn note_sighting(&mut self, sighting: Sighting) {
        self.sightings.push(sighting);
    }

    pub fn take_sightings(&mut self) -> Vec<Sighting> {
        std::mem::take(&mut self.sightings)
    }

    /// Notes that the module's own allocator reports its blocks, through `memrec::Recorded`.
    pub fn note_wrapped_allocator(&mut self, key: ModuleKey) {
        self.entries[key.0 as usize].is_wrapped = true;
    }

    pub fn is_wrapped(&self, key: ModuleKey) -> bool {
        self.entries[key.0 as usize].is_wrapped
    }

    /// Notes where in the file the functions of a patched allocator are.
    pub fn note_allocator_code(&mut self, key: ModuleKey, code: Vec<Range<u64>>) {
        self.entries[key.0 as usize].allocator_code = code;
    }

    /// Whether blocks are known to come from an allocator inside the module.
    pub fn has_allocator(&self, key: ModuleKey) -> bool {
        self.is_wrapped(key) || !self.entries[key.0 as usize].allocator_code.is_empty()
    }

    pub fn is_allocator_code(&self, key: ModuleKey, address: u64) -> bool {
        self.entries[key.0 as usize].allocator_code.iter().any(|code| code.contains(&address))
    }
}
