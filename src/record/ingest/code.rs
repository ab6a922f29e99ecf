//! One process image's modules, and what its agent's stack ids stand for.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::recording::OpenRecording;
use super::stack_tree::StackKey;
use crate::record::modules::{LoadedModule, ModuleKey, ModuleTable};
use crate::wire::message::{Message, NodeRef};

/// Threads that define nodes at the same time publish them out of order, but not by more than this.
const MAX_NODES_AHEAD: usize = 1 << 16;

/// What the recorder knows of the code in one process.
#[derive(Default)]
pub struct ProcessCode {
    pid: u32,
    /// As the process itself sees it, in its own namespace.
    own_pid: u32,
    /// The address of the malloc beneath the hook; 0 until the agent has said.
    allocator: u64,
    /// The latest comes last, and wins.
    modules: Vec<LoadedModule>,
    executable: PathBuf,
    /// By the agent's table and node.
    nodes: [Vec<StackKey>; 2],
}

impl ProcessCode {
    pub(super) fn new(pid: u32) -> Self {
        let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        Self { pid, own_pid: pid, executable, ..Self::default() }
    }

    /// Takes what the agent says of itself as it starts.
    pub(super) fn introduce(&mut self, own_pid: u32, allocator: u64) {
        (self.own_pid, self.allocator) = (own_pid, allocator);
    }

    /// The pid as the process itself sees it, in its own namespace.
    pub fn own_pid(&self) -> u32 {
        self.own_pid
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
                    _ => (recording.modules_mut().generated(self.own_pid), 0),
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
    pub(super) fn survey(&mut self, table: &mut ModuleTable) {
        let mut unknown = table.survey(self.pid);
        unknown.retain(|found| !self.modules.iter().any(|it| it.key == found.key && it.bias == found.bias));
        self.modules.splice(..0, unknown);
        self.inspect_modules(table);
    }

    /// The modules that could have an allocator of their own: all but the library whose malloc is hooked.
    /// Each comes with whether it is the executable.
    pub(super) fn allocator_suspects(&self, table: &ModuleTable) -> Vec<(ModuleKey, bool)> {
        let suspect = |loaded: &LoadedModule| {
            let is_executable = table.path(loaded.key) == self.executable;
            (is_executable || !loaded.range.contains(&self.allocator)).then_some((loaded.key, is_executable))
        };
        self.modules.iter().filter(|_| self.allocator != 0).filter_map(suspect).collect()
    }

    /// Has those modules searched for allocators.
    pub(super) fn inspect_modules(&self, table: &mut ModuleTable) {
        for (module, is_executable) in self.allocator_suspects(table) {
            table.inspect(module, is_executable);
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
            .or_else(|| table.at_path(path, build_id))
            .or_else(|| among(&table.survey(self.pid), table))
            .unwrap_or_else(|| table.unreadable(path, build_id));
        self.modules.retain(|other| other.range.end <= range.start || range.end <= other.range.start);
        self.modules.push(LoadedModule { key, range, bias });
        Some(())
    }
}
