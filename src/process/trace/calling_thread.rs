//! Gives access to what the arguments of a thread's system call refer to.

use crate::process::descriptor::Descriptor;
use crate::process::memory::ProcessMemory;
use crate::process::{Pid, Tid};

/// A thread that has made a system call.
pub struct CallingThread {
    pub pid: Pid,
    pub tid: Tid,
}

impl CallingThread {
    pub fn memory(&self) -> Option<ProcessMemory> {
        ProcessMemory::open(self.tid).ok()
    }

    /// Takes an argument of the call as a file descriptor.
    pub fn descriptor(&self, argument: u64) -> Descriptor {
        Descriptor { pid: self.pid, tid: self.tid, number: argument as u32 }
    }
}
