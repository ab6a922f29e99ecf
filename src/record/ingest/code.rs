//! One process image's modules, and what its agent's stack ids stand for.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::recording::OpenRecording;
use super::stack_tree::StackKey;
use crate::format::GapProcess;
use crate::module_kind::ModuleKind;
use crate::process::Pid;
use crate::process::maps::Mapping;
use crate::process::root::Root;
use crate::record::modules::{LoadedModule, ModuleKey, ModuleTable, Sighting};
use crate::wire::message::{Message, NodeRef};

/// Threads that define nodes at the same time publish them out of order, but not by more than this.
const MAX_NODES_AHEAD: usize = 1 << 16;

/// What the recorder knows of the code in one process.
#[derive(Default)]
pub struct ProcessCode {
    pid: Pid,
    /// As the process itself sees it, in its own namespace.
    own_pid: u32,
    /// The address of the malloc beneath the hook; 0 until the agent has said.
    allocator: u64,
    /// The latest comes last, and wins.
    modules: Vec<LoadedModule>,
    executable: PathBuf,
    /// It is in a container or a chroot, so a path that it names is not one for the recorder to open.
    has_own_root: bool,
    /// `None` until the agent has introduced itself.
    introduced_as: Option<GapProcess>,
    /// With their biases, the modules that have been passed on to be searched for allocators.
    sighted: FxHashSet<(ModuleKey, u64)>,
    /// By the agent's table and node.
    nodes: [Vec<StackKey>; 2],
}

impl ProcessCode {
    pub(super) fn new(pid: Pid) -> Self {
        let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        Self {
            pid,
            own_pid: pid.0,
            executable,
            has_own_root: Root::foreign(pid).is_some(),
            ..Self::default()
        }
    }

    /// Takes what the agent says of itself as it starts.
    pub(super) fn introduce(
        &mut self,
        process: GapProcess,
        own_pid: u32,
        allocator: u64,
        forked: bool,
        table: &mut ModuleTable,
    ) {
        (self.introduced_as, self.own_pid, self.allocator) = (Some(process), own_pid, allocator);
        self.report_sightings(table, Some(forked));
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

    /// Takes a message about stacks or modules. `None` if no agent would have sent it.
    pub(super) fn apply(
        &mut self,
        message: Message,
        text: &[u8],
        recording: &mut OpenRecording,
    ) -> Option<()> {
        let (node, stack) = match message {
            Message::Root { node, cut } => (node, if cut { StackKey::CUT } else { StackKey::EMPTY }),
            Message::Frame { node, caller, return_address, in_module } => {
                let (module, bias) = match self.module_at(return_address.wrapping_sub(1)) {
                    Some(loaded) if in_module => (loaded.key, loaded.bias),
                    _ => (recording.modules_mut().generated(self.own_pid, self.has_own_root), 0),
                };
                let address = return_address.wrapping_sub(bias);
                (node, recording.stacks_mut().call(self.stack(caller), module, address))
            }
            Message::Label { node, caller } => {
                (node, recording.stacks_mut().label(self.stack(caller), &String::from_utf8_lossy(text)))
            }
            Message::TableRetired { table } => {
                self.nodes[table] = Vec::new();
                return Some(());
            }
            Message::Module { start, end } => {
                return self.announce(start..end, text, recording.modules_mut());
            }
            _ => return None,
        };
        let (nodes, index) = (&mut self.nodes[node.table()], node.index() as usize);
        (index <= nodes.len() + MAX_NODES_AHEAD).then(|| {
            nodes.resize(nodes.len().max(index + 1), StackKey::OVERFLOW);
            nodes[index] = stack;
        })
    }

    #[inline(always)]
    pub(super) fn stack(&self, node: NodeRef) -> StackKey {
        self.nodes[node.table()].get(node.index() as usize).copied().unwrap_or(StackKey::OVERFLOW)
    }

    pub(super) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackKey> {
        self.nodes.iter_mut().flatten()
    }

    /// Takes in the modules that the process has mapped now. What the agent has announced stands, since
    /// the queue may still hold frames of a module that has been replaced meanwhile.
    pub(super) fn survey(&mut self, mappings: &[Mapping], table: &mut ModuleTable) {
        let mut unknown = table.modules_among(self.pid, mappings);
        unknown.retain(|found| !self.modules.iter().any(|it| it.key == found.key && it.bias == found.bias));
        // A process has one loader, so another means that it has called exec, and these modules are not its own.
        let is_loader = |module: &LoadedModule| table.kind(module.key) == ModuleKind::Loader;
        if self.modules.iter().any(is_loader) && unknown.iter().any(is_loader) {
            return;
        }
        self.modules.splice(..0, unknown);
        self.put_permanent_first(table);
        self.report_sightings(table, None);
    }

    /// The kernel maps the executable and the loader, and leaves the holes between their segments free. A
    /// library may thus lie within one of them, and must win.
    fn is_permanent(&self, module: &LoadedModule, table: &ModuleTable) -> bool {
        self.is_executable(module, table) || table.kind(module.key) == ModuleKind::Loader
    }

    fn put_permanent_first(&mut self, table: &ModuleTable) {
        let mut modules = std::mem::take(&mut self.modules);
        modules.sort_by_cached_key(|module| !self.is_permanent(module, table));
        self.modules = modules;
    }

    pub fn is_executable(&self, module: &LoadedModule, table: &ModuleTable) -> bool {
        table.path(module.key) == self.executable
    }

    /// Has the modules that are new searched for allocators. `start` says whether the process was forked, if
    /// its agent has only just started.
    fn report_sightings(&mut self, table: &mut ModuleTable, start: Option<bool>) {
        let Some(process) = &self.introduced_as else { return };
        for module in &self.modules {
            let is_library_at_start = start.is_some() && !self.is_executable(module, table);
            // The hooked malloc is in plain sight, and the agent says if libc's is called behind it.
            let is_libc = table.is_libc(module.key);
            let needs_no_search = is_library_at_start && (is_libc || module.range.contains(&self.allocator));
            if self.sighted.insert((module.key, module.bias)) && !needs_no_search {
                let (process, module) = (process.clone(), module.clone());
                table.note_sighting(Sighting {
                    process,
                    module,
                    is_library_at_start,
                    is_inherited: start == Some(true),
                });
            }
        }
    }

    /// `text` holds the bias, the build id's length, the build id, and the path.
    fn announce(&mut self, range: Range<u64>, text: &[u8], table: &mut ModuleTable) -> Option<()> {
        let (bias, rest) = text.split_first_chunk().map(|(bias, rest)| (u64::from_le_bytes(*bias), rest))?;
        let (build_id, path) =
            rest.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()))?;
        let path = if path.is_empty() { &self.executable } else { Path::new(OsStr::from_bytes(path)) };
        let among = |all: &[LoadedModule], table: &ModuleTable| {
            all.iter().find(|it| it.bias == bias && table.has_build_id(it.key, build_id)).map(|it| it.key)
        };
        // Without a build id, only the path tells a library from the one that was there before it.
        let is_unmistakable = !build_id.is_empty() || path == self.executable;
        let key = among(&self.modules, table)
            .filter(|_| is_unmistakable)
            .or_else(|| if self.has_own_root { None } else { table.at_path(path, build_id) })
            .or_else(|| among(&table.survey(self.pid), table))
            .unwrap_or_else(|| table.unreadable(path, build_id));
        let new = LoadedModule { key, range, bias };
        let stays = |other: &&LoadedModule| {
            let is_apart = other.range.end <= new.range.start || new.range.end <= other.range.start;
            is_apart || self.is_permanent(other, table) != self.is_permanent(&new, table)
        };
        self.modules = self.modules.iter().filter(stays).chain([&new]).cloned().collect();
        self.put_permanent_first(table);
        Some(())
    }
}
