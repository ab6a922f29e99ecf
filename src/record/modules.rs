//! The files that recorded processes have loaded. Each is opened as soon as it is seen, since it may
//! be rebuilt or deleted before anything is reported.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, elf};
use rustc_hash::{FxHashMap, FxHashSet};

use super::allocators;
use crate::format::{Encoder, Identity, Module, ModuleId};
use crate::target::maps::{self, Mapping, open_regular};
use crate::wire::LIBRARY_PREFIX;

/// An index into [`Modules`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleKey(u32);

/// A module in one process.
#[derive(Clone, Debug)]
pub struct Loaded {
    pub key: ModuleKey,
    pub range: Range<u64>,
    pub bias: u64,
}

struct Entry {
    module: Module,
    file: Option<Arc<File>>,
    /// The addresses that it spans before it is loaded.
    extent: Range<u64>,
    in_file: Option<ModuleId>,
    inspected: bool,
}

/// Keeps a module's file for later reports.
pub type Keep = fn(&Module, &File);
/// A module, and the allocator that is linked into it.
pub type Suspect = (ModuleKey, &'static str);
type Job = Box<dyn FnOnce() + Send>;

pub struct Modules {
    entries: Vec<Entry>,
    by_identity: FxHashMap<(Identity, Vec<u8>), ModuleKey>,
    by_inode: FxHashMap<(u64, PathBuf, i64), Option<ModuleKey>>,
    keep: Keep,
    /// Reading and copying large files happens beside the draining.
    worker: Option<(Sender<Job>, JoinHandle<()>)>,
    allocators: (Sender<Suspect>, Receiver<Suspect>),
}

impl Modules {
    pub fn new(keep: Keep) -> Self {
        let (by_identity, by_inode) = Default::default();
        Self { entries: Vec::new(), by_identity, by_inode, keep, worker: None, allocators: mpsc::channel() }
    }

    pub fn path(&self, key: ModuleKey) -> &Path {
        self.entries[key.0 as usize].module.path()
    }

    /// What a process has mapped now.
    pub fn survey(&mut self, pid: u32) -> Vec<Loaded> {
        let mappings = maps::read(pid).unwrap_or_default();
        let loaded =
            maps::modules(&mappings).filter(|first| !first.is_file(LIBRARY_PREFIX)).filter_map(|first| {
                let key = self.mapped(pid, first)?;
                let extent = &self.entries[key.0 as usize].extent;
                let bias = first.range.start.wrapping_sub(extent.start);
                Some(Loaded { key, range: first.range.start..extent.end.wrapping_add(bias), bias })
            });
        loaded.collect()
    }

    fn mapped(&mut self, pid: u32, mapping: &Mapping) -> Option<ModuleKey> {
        // A build may run a program, relink it and be given the same inode again.
        let changed = mapping
            .name
            .metadata()
            .map_or(0, |it| it.ctime().wrapping_mul(1_000_000_000).wrapping_add(it.ctime_nsec()));
        let place = (mapping.inode, mapping.name.clone(), changed);
        if let Some(&key) = self.by_inode.get(&place) {
            return key;
        }
        let key = mapping.open(pid).ok().and_then(|file| self.opened(&mapping.name, file));
        self.by_inode.insert(place, key);
        key
    }

    fn opened(&mut self, path: &Path, file: File) -> Option<ModuleKey> {
        let (build_id, extent) = describe(&file)?;
        let identity = match build_id {
            Some(id) => Identity::BuildId(id),
            None => content(&file)?,
        };
        let key = self.intern(path, identity);
        let entry = &mut self.entries[key.0 as usize];
        if entry.file.is_none() {
            (entry.file, entry.extent) = (Some(Arc::new(file)), extent);
        }
        Some(key)
    }

    fn intern(&mut self, path: &Path, identity: Identity) -> ModuleKey {
        let path = path.as_os_str().as_bytes().to_vec();
        *self.by_identity.entry((identity.clone(), path.clone())).or_insert_with(|| {
            let module = Module { path, identity };
            self.entries.push(Entry { module, file: None, extent: 0..0, in_file: None, inspected: false });
            ModuleKey(self.entries.len() as u32 - 1)
        })
    }

    pub fn has_build_id(&self, key: ModuleKey, build_id: &[u8]) -> bool {
        match &self.entries[key.0 as usize].module.identity {
            Identity::BuildId(id) => id == build_id,
            _ => build_id.is_empty(),
        }
    }

    /// The module at a path that an agent has named, if it is still the one with that build id.
    pub fn at_path(&mut self, path: &Path, build_id: &[u8]) -> Option<ModuleKey> {
        let path = path.canonicalize().ok()?;
        self.opened(&path, open_regular(&path).ok()?).filter(|&key| self.has_build_id(key, build_id))
    }

    /// A module whose file is out of reach; its debug info may still be found by its build id.
    pub fn unreadable(&mut self, path: &Path, build_id: &[u8]) -> ModuleKey {
        self.intern(
            path,
            if build_id.is_empty() { Identity::Unknown } else { Identity::BuildId(build_id.to_vec()) },
        )
    }

    pub fn generated(&mut self, pid: u32) -> ModuleKey {
        self.intern(format!("/tmp/perf-{pid}.map").as_ref(), Identity::Generated)
    }

    /// The module's id in the current file. One that is written is also kept.
    pub fn id(&mut self, key: ModuleKey, encoder: &mut Encoder) -> ModuleId {
        let entry = &mut self.entries[key.0 as usize];
        if let Some(id) = entry.in_file {
            return id;
        }
        let id = *entry.in_file.insert(encoder.module(&entry.module));
        if let Some(file) = entry.file.clone() {
            let (module, keep) = (entry.module.clone(), self.keep);
            self.in_background(Box::new(move || keep(&module, &file)));
        }
        id
    }

    /// An open file takes a descriptor, and keeps a deleted file's space. One that is closed is opened
    /// again if another process loads it.
    pub fn close_all_but<'a>(&mut self, in_use: impl Iterator<Item = &'a Loaded>) {
        let in_use: FxHashSet<_> = in_use.map(|loaded| loaded.key).collect();
        self.by_inode.retain(|_, key| key.is_some_and(|key| in_use.contains(&key)));
        for (_, entry) in
            (0..).zip(&mut self.entries).filter(|(index, _)| !in_use.contains(&ModuleKey(*index)))
        {
            entry.file = None;
        }
    }

    pub fn begin_file(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.in_file = None);
    }

    /// Has the module searched for an allocator, once.
    pub fn inspect(&mut self, key: ModuleKey, is_executable: bool) {
        let entry = &mut self.entries[key.0 as usize];
        let Some(file) = entry.file.clone().filter(|_| !std::mem::replace(&mut entry.inspected, true)) else {
            return;
        };
        let found = self.allocators.0.clone();
        self.in_background(Box::new(move || {
            allocators::linked_into(&file, is_executable).map(|allocator| found.send((key, allocator)));
        }));
    }

    /// The allocators that have been found since the last call.
    pub fn allocators(&self) -> impl Iterator<Item = Suspect> {
        self.allocators.1.try_iter()
    }

    fn in_background(&mut self, job: Job) {
        let (jobs, _) = self.worker.get_or_insert_with(|| {
            let (jobs, queue) = mpsc::channel::<Job>();
            (jobs, thread::spawn(move || queue.into_iter().for_each(|job| job())))
        });
        jobs.send(job).ok();
    }

    pub fn await_background(&mut self) {
        if let Some((jobs, worker)) = self.worker.take() {
            drop(jobs);
            worker.join().ok();
        }
    }
}

fn content(file: &File) -> Option<Identity> {
    { file }.rewind().ok()?;
    let (mut reader, mut hasher, mut length) =
        (BufReader::with_capacity(1 << 16, file), crc32fast::Hasher::new(), 0);
    while let bytes @ [_, ..] = reader.fill_buf().ok()? {
        hasher.update(bytes);
        let read = bytes.len();
        length += read as u64;
        reader.consume(read);
    }
    Some(Identity::Content { length, crc: hasher.finalize() })
}

/// The build id, and the pages that the file spans when it is loaded at 0.
fn describe(file: &File) -> Option<(Option<Vec<u8>>, Range<u64>)> {
    let (data, endian) = (&ReadCache::new(file), LittleEndian);
    let headers = elf::FileHeader64::<LittleEndian>::parse(data).ok()?.program_headers(endian, data).ok()?;
    let loads = headers.iter().filter(|header| header.p_type(endian) == elf::PT_LOAD);
    let spans = loads
        .map(|load| load.p_vaddr(endian) & !4095..load.p_vaddr(endian).saturating_add(load.p_memsz(endian)));
    let extent = spans.reduce(|all, next| all.start..next.end)?;
    let notes =
        headers.iter().filter_map(|header| header.notes(endian, data).ok()?).flatten().map_while(Result::ok);
    let mut ids =
        notes.filter(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID);
    Some((ids.next().map(|note| note.desc().to_vec()), extent))
}
