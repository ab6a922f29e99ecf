//! What a tracer knows of its process as a whole.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;

use super::calling_thread::CallingThread;
use super::detours::{self, ReplacedBytes};
use super::tracee::Tracee;
use crate::arch::native::detour::Detours;
use crate::process::libraries::Libraries;
use crate::process::memory::ProcessMemory;
use crate::process::status::Status;
use crate::process::{Pid, Tid};

pub struct TracedProcess<'a> {
    pub pid: Pid,
    /// Whether its first thread had a seccomp filter when tracing began.
    pub has_filter: bool,
    /// When the first of the threads that are held now was stopped.
    pub held_since: Cell<Option<Instant>>,
    /// Every thread that has been seized. The thread that started the tracer reaps those of them that end.
    seized: &'a Mutex<HashSet<Tid>>,
    /// Where the detours were when they were last needed.
    detours: Cell<Option<Detours>>,
}

impl<'a> TracedProcess<'a> {
    pub fn new(pid: Pid, seized: &'a Mutex<HashSet<Tid>>) -> Self {
        let has_filter = Status::of(pid).seccomp_mode() != libc::SECCOMP_MODE_DISABLED;
        Self { pid, has_filter, held_since: Cell::new(None), seized, detours: Cell::new(None) }
    }

    /// Begins to trace a thread, without stopping it. Fails with `ESRCH` if the thread has ended.
    pub fn seize(&self, tid: Tid) -> nix::Result<Tracee<'_>> {
        self.seized.lock().unwrap_or_else(PoisonError::into_inner).insert(tid);
        Tracee::seize(tid)
    }

    pub fn caller(&self, tid: Tid) -> CallingThread {
        CallingThread { pid: self.pid, tid }
    }

    /// Puts the detours into the process, unless they are there. If it has written them, it also returns the
    /// bytes that they have replaced.
    pub fn install_detours(&self, memory: &ProcessMemory) -> Result<(Detours, Option<ReplacedBytes>)> {
        if let Some(known) = self.detours.get()
            && detours::is_installed(known, memory)
        {
            return Ok((known, None));
        }
        let (installed, replaced) = detours::install(&Libraries::of(memory.tid())?, memory)?;
        self.detours.set(Some(installed));
        Ok((installed, replaced))
    }
}
