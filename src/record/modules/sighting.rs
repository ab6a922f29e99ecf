//! That a process has loaded a module, which must then be searched for an allocator.

use super::LoadedModule;
use crate::format::GapProcess;

#[derive(Clone)]
pub struct Sighting {
    pub process: GapProcess,
    pub module: LoadedModule,
    /// It is a library that was there when the agent looked for the functions to hook.
    pub is_library_at_start: bool,
    /// The process was forked with it, and with any patches in it.
    pub is_inherited: bool,
}

impl Sighting {
    /// A module whose allocator, if it has one, is known to pass no hook.
    pub fn asked_about(process: GapProcess, module: LoadedModule) -> Self {
        Self { process, module, is_library_at_start: false, is_inherited: false }
    }
}
