//! One process image's modules, and what its agent's stack ids stand for.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::ledger::Ledger;
use super::modules::{Loaded, Modules};
use super::stacks::Stack;
use crate::wire::message::{Message, NodeRef};

/// Threads that define nodes at the same time publish them out of order, but not by more than this.
const MAX_NODES_AHEAD: usize = 1 << 16;

#[derive(Default)]
pub struct Code {
    pid: u32,
    /// As the process itself sees it, in its own namespace.
    pub own_pid: u32,
    /// The address of the malloc beneath the hook.
    pub allocator: u64,
    /// The latest comes last, and wins.
    pub modules: Vec<Loaded>,
    pub executable: PathBuf,
    /// By the agent's table and node.
    nodes: [Vec<Stack>; 2],
}

impl Code {
    pub fn new(pid: u32) -> Self {
        Self { pid, own_pid: pid, ..Self::default() }
    }

    /// Takes a message about stacks or modules. `None` if no agent would have sent it.
    pub fn apply(&mut self, message: Message, text: &[u8], ledger: &mut Ledger) -> Option<()> {
        let (node, stack) = match message {
            Message::Root { node, cut } => (node, if cut { Stack::CUT } else { Stack::EMPTY }),
            Message::Frame { node, caller, return_address, in_module } => {
                let loaded = self.module_at(return_address.wrapping_sub(1)).filter(|_| in_module);
                let (module, bias) = loaded
                    .map_or_else(|| (ledger.modules.generated(self.own_pid), 0), |it| (it.key, it.bias));
                (node, ledger.stacks.call(self.stack(caller), module, return_address.wrapping_sub(bias)))
            }
            Message::Label { node, caller } => {
                (node, ledger.stacks.label(self.stack(caller), String::from_utf8_lossy(text).into()))
            }
            Message::TableRetired { table } => {
                self.nodes[table] = Vec::new();
                return Some(());
            }
            Message::Module { start, end } => return self.announce(start..end, text, ledger),
            _ => return None,
        };
        let (nodes, index) = (&mut self.nodes[node.table()], node.index() as usize);
        (index <= nodes.len() + MAX_NODES_AHEAD).then(|| {
            nodes.resize(nodes.len().max(index + 1), Stack::OVERFLOW);
            nodes[index] = stack;
        })
    }

    #[inline(always)]
    pub fn stack(&self, node: NodeRef) -> Stack {
        self.nodes[node.table()].get(node.index() as usize).copied().unwrap_or(Stack::OVERFLOW)
    }

    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut Stack> {
        self.nodes.iter_mut().flatten()
    }

    pub fn module_at(&self, address: u64) -> Option<&Loaded> {
        self.modules.iter().rfind(|loaded| loaded.range.contains(&address))
    }

    /// The library that holds the hooked malloc is an allocator in plain sight.
    pub fn inspect_modules(&self, ledger: &mut Ledger) {
        for loaded in self.modules.iter().filter(|_| self.allocator != 0) {
            let is_executable = ledger.modules.path(loaded.key) == self.executable;
            if is_executable || !loaded.range.contains(&self.allocator) {
                ledger.modules.inspect(loaded.key, is_executable);
            }
        }
    }

    fn announce(&mut self, range: Range<u64>, text: &[u8], ledger: &mut Ledger) -> Option<()> {
        let (bias, rest) = text.split_first_chunk().map(|(bias, rest)| (u64::from_le_bytes(*bias), rest))?;
        let (build_id, path) =
            rest.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()))?;
        let path = if path.is_empty() { &self.executable } else { Path::new(OsStr::from_bytes(path)) };
        let modules = &mut ledger.modules;
        let surveyed = |all: &[Loaded], modules: &Modules| {
            all.iter().find(|it| it.bias == bias && modules.has_build_id(it.key, build_id)).map(|it| it.key)
        };
        // Without a build id, only the path tells a library from the one that was there before it.
        let key = surveyed(&self.modules, modules)
            .filter(|_| !build_id.is_empty() || path == self.executable)
            .or_else(|| modules.at_path(path, build_id))
            .or_else(|| surveyed(&modules.survey(self.pid), modules))
            .unwrap_or_else(|| modules.unreadable(path, build_id));
        self.modules.retain(|other| other.range.end <= range.start || range.end <= other.range.start);
        self.modules.push(Loaded { key, range, bias });
        Some(())
    }
}
