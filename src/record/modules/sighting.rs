//! The news that a process has loaded a module, which must then be searched for an allocator.

use super::LoadedModule;
use crate::format::GapProcess;

/// A module that has been seen in a process.
#[derive(Clone)]
pub struct Sighting {
    pub process: GapProcess,
    pub module: LoadedModule,
    /// The module is a library that was already loaded when the agent looked for the functions to hook.
    pub is_library_at_start: bool,
    /// The process got the module from its parent in a fork, together with any patches.
    pub is_inherited: bool,
}

impl Sighting {
    /// The sighting of a module that is about to be patched. Neither a hook nor an inherited patch covers it.
    pub fn for_patching(process: GapProcess, module: LoadedModule) -> Self {
        Self { process, module, is_library_at_start: false, is_inherited: false }
    }
}
