//! One process's modules, and the stacks that its agent's node numbers stand for.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::merge::Scribbled;
use super::recording::OpenRecording;
use super::stack_tree::StackKey;
use crate::format::GapProcess;
use crate::module_kind::ModuleKind;
use crate::process::Pid;
use crate::process::maps::Mapping;
use crate::process::root::RootFolder;
use crate::record::modules::{LoadedModule, ModuleKey, ModuleTable, Sighting};
use crate::wire::message::{Message, NodeRef};

/// Threads that define nodes at the same time publish them out of order, but not by more than this.
const MAX_NODES_AHEAD: usize = 1 << 16;

/// What the recorder knows of the code in one process.
#[derive(Default)]
pub struct ProcessCode {
    pid: Pid,
    /// The pid as the process itself sees it, which names its perf map.
    own_pid: u32,
    /// The address of the malloc beneath the hook. It is 0 until the agent has introduced itself.
    allocator: u64,
    /// Where modules overlap, an address belongs to the later one.
    modules: Vec<LoadedModule>,
    executable: PathBuf,
    /// The process is in a container or a chroot, so the recorder must not open the paths that it names.
    has_own_root: bool,
    /// This is `None` until the agent has introduced itself.
    introduced_as: Option<GapProcess>,
    /// The modules that have been considered for a search for allocators, each with its bias.
    sighted: FxHashSet<(ModuleKey, u64)>,
    /// The stack of each node in the agent's two tables.
    nodes: [Vec<StackKey>; 2],
}

/// When modules are found in a process.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FoundAt {
    /// The agent has just started, in a process that is no fork.
    Start,
    /// The agent has just started, in a forked child.
    Fork,
    Survey,
}

/// The text of a [`Message::Module`].
struct ModuleText<'a> {
    bias: u64,
    build_id: &'a [u8],
    /// This is empty for the executable.
    path: &'a [u8],
}

impl<'a> ModuleText<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let (bias, rest) = text.split_first_chunk()?;
        let (&build_id_length, rest) = rest.split_first()?;
        let (build_id, path) = rest.split_at_checked(build_id_length.into())?;
        Some(Self { bias: u64::from_le_bytes(*bias), build_id, path })
    }

    /// Finds the module that has this bias and build id.
    fn find_among(&self, modules: &[LoadedModule], table: &ModuleTable) -> Option<ModuleKey> {
        let matches = |module: &&LoadedModule| {
            module.bias == self.bias && table.has_build_id(module.key, self.build_id)
        };
        modules.iter().find(matches).map(|module| module.key)
    }
}

impl ProcessCode {
    pub(super) fn new(pid: Pid) -> Self {
        Self {
            pid,
            own_pid: pid.0,
            executable: fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default(),
            has_own_root: RootFolder::foreign(pid).is_some(),
            ..Self::default()
        }
    }

    /// Takes in what the agent says of itself as it starts.
    pub(super) fn introduce(
        &mut self,
        process: GapProcess,
        own_pid: u32,
        allocator: u64,
        is_forked: bool,
        table: &mut ModuleTable,
    ) {
        self.introduced_as = Some(process);
        self.own_pid = own_pid;
        self.allocator = allocator;
        self.report_sightings(table, if is_forked { FoundAt::Fork } else { FoundAt::Start });
    }

    /// The address of the malloc beneath the hook.
    pub fn allocator(&self) -> u64 {
        self.allocator
    }

    pub fn modules(&self) -> &[LoadedModule] {
        &self.modules
    }

    pub fn module_at(&self, address: u64) -> Option<&LoadedModule> {
        self.modules.iter().rfind(|loaded| loaded.range.contains(&address))
    }

    pub fn is_executable(&self, module: &LoadedModule, table: &ModuleTable) -> bool {
        table.path(module.key) == self.executable
    }

    #[inline(always)]
    pub(super) fn stack(&self, node: NodeRef) -> StackKey {
        self.nodes[node.table()].get(node.index() as usize).copied().unwrap_or(StackKey::OVERFLOW)
    }

    pub(super) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackKey> {
        self.nodes.iter_mut().flatten()
    }

    /// Applies a message about stacks or modules.
    pub(super) fn apply(
        &mut self,
        message: Message,
        text: &[u8],
        recording: &mut OpenRecording,
    ) -> Result<(), Scribbled> {
        match message {
            Message::Root { node, cut } => {
                self.define(node, if cut { StackKey::CUT } else { StackKey::EMPTY })
            }
            Message::Frame { node, caller, return_address, in_module } => {
                // A call at the very end of a module returns to the address after it.
                let (module, bias) = match self.module_at(return_address.wrapping_sub(1)) {
                    Some(loaded) if in_module => (loaded.key, loaded.bias),
                    _ => (recording.modules_mut().generated(self.own_pid, self.has_own_root), 0),
                };
                let address = return_address.wrapping_sub(bias);
                let stack = recording.stacks_mut().call(self.stack(caller), module, address);
                self.define(node, stack)
            }
            Message::Label { node, caller } => {
                let stack = recording.stacks_mut().label(self.stack(caller), &String::from_utf8_lossy(text));
                self.define(node, stack)
            }
            Message::TableRetired { table } => {
                self.nodes[table] = Vec::new();
                Ok(())
            }
            Message::Module { start, end } => {
                let text = ModuleText::parse(text).ok_or(Scribbled)?;
                self.add_announced_module(start..end, &text, recording.modules_mut());
                Ok(())
            }
            _ => Err(Scribbled),
        }
    }

    fn define(&mut self, node: NodeRef, stack: StackKey) -> Result<(), Scribbled> {
        let nodes = &mut self.nodes[node.table()];
        let index = node.index() as usize;
        if index > nodes.len() + MAX_NODES_AHEAD {
            return Err(Scribbled);
        }
        if index >= nodes.len() {
            nodes.resize(index + 1, StackKey::OVERFLOW);
        }
        nodes[index] = stack;
        Ok(())
    }

    /// Adds a module that the agent has announced. It replaces the modules that it overlaps.
    fn add_announced_module(&mut self, range: Range<u64>, text: &ModuleText, table: &mut ModuleTable) {
        let new = LoadedModule { key: self.identify(text, table), range, bias: text.bias };
        let is_new_permanent = self.is_permanent(&new, table);
        let mut modules = std::mem::take(&mut self.modules);
        modules.retain(|old| {
            let is_apart = old.range.end <= new.range.start || new.range.end <= old.range.start;
            is_apart || self.is_permanent(old, table) != is_new_permanent
        });
        modules.push(new);
        self.modules = modules;
        self.put_permanent_first(table);
    }

    /// Finds an announced module in the table, or adds it there. The cheapest ways are tried first.
    fn identify(&self, text: &ModuleText, table: &mut ModuleTable) -> ModuleKey {
        let path =
            if text.path.is_empty() { &self.executable } else { Path::new(OsStr::from_bytes(text.path)) };
        // Without a build id, only the path tells a library from the one that was loaded at the same place
        // before it.
        let is_unmistakable = !text.build_id.is_empty() || path == self.executable;
        if is_unmistakable && let Some(key) = text.find_among(&self.modules, table) {
            return key;
        }
        if !self.has_own_root
            && let Some(key) = table.at_path(path, text.build_id)
        {
            return key;
        }
        let mapped_now = table.survey(self.pid);
        text.find_among(&mapped_now, table).unwrap_or_else(|| table.unreadable(path, text.build_id))
    }

    /// Takes in the modules that the process has mapped now. Those that the agent has announced take
    /// precedence, since the queue may still hold frames of a module that has been replaced meanwhile.
    pub(super) fn survey(&mut self, mappings: &[Mapping], table: &mut ModuleTable) {
        let is_known = |found: &LoadedModule| {
            self.modules.iter().any(|known| known.key == found.key && known.bias == found.bias)
        };
        let mut new_modules = table.modules_among(self.pid, mappings);
        new_modules.retain(|found| !is_known(found));
        // A second loader means that the process has called exec, and that these are the next program's
        // modules.
        let is_loader = |module: &LoadedModule| table.kind(module.key) == ModuleKind::Loader;
        if self.modules.iter().any(is_loader) && new_modules.iter().any(is_loader) {
            return;
        }
        self.modules.splice(..0, new_modules);
        self.put_permanent_first(table);
        self.report_sightings(table, FoundAt::Survey);
    }

    /// Whether a module is one of the two that the kernel maps: the executable or the loader.
    fn is_permanent(&self, module: &LoadedModule, table: &ModuleTable) -> bool {
        self.is_executable(module, table) || table.kind(module.key) == ModuleKind::Loader
    }

    /// The kernel leaves the holes between a permanent module's segments free, so a library may lie in one.
    /// The library must then come later in the list, to be found at its addresses.
    fn put_permanent_first(&mut self, table: &ModuleTable) {
        let mut modules = std::mem::take(&mut self.modules);
        modules.sort_by_cached_key(|module| !self.is_permanent(module, table));
        self.modules = modules;
    }

    /// Has the modules that are new searched for allocators.
    fn report_sightings(&mut self, table: &mut ModuleTable, found_at: FoundAt) {
        let Some(process) = &self.introduced_as else { return };
        for module in &self.modules {
            let is_new = self.sighted.insert((module.key, module.bias));
            if !is_new {
                continue;
            }
            let is_library_at_start = found_at != FoundAt::Survey && !self.is_executable(module, table);
            // The hooks cover the library with the malloc beneath them, and the agent reports calls to libc's
            // malloc that go around that one.
            if is_library_at_start && (table.is_libc(module.key) || module.range.contains(&self.allocator)) {
                continue;
            }
            table.note_sighting(Sighting {
                process: process.clone(),
                module: module.clone(),
                is_library_at_start,
                is_inherited: found_at == FoundAt::Fork,
            });
        }
    }
}
