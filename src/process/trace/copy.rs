//! Has a held process fork, so that its memory can be read while it runs on.
//!
//! A borrowed thread starts a helper process that shares its memory, and waits for it. The helper closes its
//! descriptors, forks the copy and exits. Neither fork goes through libc or sends SIGCHLD. The copy is thus
//! an orphan from the start, which the program cannot wait for and need not reap.
//!
//! The copy exits by itself after half a second, unless memrec has stopped it by then. A stopped copy exits
//! as soon as memrec lets go of it or dies. It is never killed, since some supervisors take any child's crash
//! for a worker's.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::borrowed::Borrowed;
use super::held::HeldThread;
use super::tracee::{PATIENCE, Tracee};
use crate::arch::native::detour::Detours;
use crate::arch::system_call::fork;
use crate::process::memory::ProcessMemory;
use crate::process::seccomp::ThreadFilters;
use crate::process::status::{self, Status};
use crate::process::{Pid, Tid};
use crate::seccomp::{ANY, Call};

/// The system calls that the borrowed thread, the helper and the copy make.
const CALLS: &[Call] = &[
    Call::new("prctl", libc::SYS_prctl, &[libc::PR_GET_CHILD_SUBREAPER as u64, ANY]),
    Call::new("clone", libc::SYS_clone, &[fork::HELPER_FLAGS, 0, 0, 0, 0, ANY]),
    Call::new("wait4", libc::SYS_wait4, &[ANY, 0, fork::WAIT_FLAGS]),
    Call::new("getpid", libc::SYS_getpid, &[]),
    Call::new("close_range", libc::SYS_close_range, &[0, u32::MAX as u64, libc::CLOSE_RANGE_UNSHARE as u64]),
    Call::new("clone", libc::SYS_clone, &[fork::COPY_FLAGS, 0, ANY]),
    Call::new("clock_nanosleep", libc::SYS_clock_nanosleep, &[libc::CLOCK_MONOTONIC as u64, 0, ANY]),
    Call::new("exit_group", libc::SYS_exit_group, &[]),
];

/// A forked copy that stands still. It ends when this is dropped.
pub struct ForkedCopy<'a> {
    pid: Pid,
    /// This is `None` only while the copy is being dropped.
    tracee: Option<Tracee<'a>>,
}

impl<'a> ForkedCopy<'a> {
    /// The calls that the process's seccomp filter has to allow.
    pub fn calls() -> impl Iterator<Item = &'static Call> {
        CALLS.iter().chain(Borrowed::CALLS)
    }

    /// Forks a copy of the process, all of whose `threads` must be held. After an error, one of them may be
    /// running again.
    pub fn of(threads: &mut [HeldThread<'a>], memory: &ProcessMemory) -> Result<Self> {
        let thread =
            threads.iter_mut().find(|thread| thread.can_be_borrowed(memory) && thread.comes_back_whole());
        let thread = thread.context("none of its threads can be borrowed")?;
        let process = thread.process;
        let tid = thread.tid();
        ThreadFilters::of(tid).allow(Self::calls())?;
        ensure!(has_children_in_own_namespaces(tid), "its next child is to begin a namespace");

        let mut borrowed = Borrowed::new(thread, Vec::new(), memory)?;
        ensure!(!borrowed.is_subreaper()?, "the copy would become its child");
        let (inner_pid, detours) = borrowed.fork()?;
        drop(borrowed);

        let pid = outer_pid(inner_pid, tid).context("the copy is out of sight")?;
        let mut tracee = process.seize(pid.first_thread())?;
        tracee.interrupt()?;
        tracee.await_stop(|waited| waited > PATIENCE)?;
        send_to_exit(&mut tracee, detours)?;
        // If memory runs out after all, the kernel is to take the copy and not the program.
        fs::write(format!("/proc/{pid}/oom_score_adj"), "1000").ok();
        Ok(Self { pid, tracee: Some(tracee) })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Whether the copy is still stopped, and has not been killed. Any ptrace request fails otherwise.
    pub fn is_intact(&self) -> bool {
        self.tracee.as_ref().is_some_and(|tracee| tracee.signal_mask().is_ok())
    }
}

impl Drop for ForkedCopy<'_> {
    /// Lets the copy exit, and waits until its memory has been returned, so that the next scan does not count
    /// it.
    fn drop(&mut self) {
        self.tracee = None;
        let began = Instant::now();
        while Status::of(self.pid).is_alive() && began.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Sets the stopped copy's registers so that it exits as soon as it runs.
fn send_to_exit(copy: &mut Tracee, detours: Detours) -> Result<()> {
    let registers = detours.exit_of_copy(*copy.registers()).context("the copy has ended")?;
    Ok(copy.set_registers(registers)?)
}

/// Whether a child of the thread would be in the thread's own namespaces. After `unshare` it would not: the
/// first child would become a namespace's init, and its exit would end that namespace.
fn has_children_in_own_namespaces(tid: Tid) -> bool {
    let link = |name: &str| fs::read_link(format!("/proc/{tid}/ns/{name}")).ok();
    link("pid") == link("pid_for_children") && link("time") == link("time_for_children")
}

/// Returns memrec's pid for the process that the thread `neighbour` knows as `inner_pid`.
fn outer_pid(inner_pid: u32, neighbour: Tid) -> Option<Pid> {
    let namespace = status::pid_namespace(neighbour);
    if namespace == status::pid_namespace(Pid::this()) {
        return Some(Pid(inner_pid));
    }
    let is_wanted =
        |&pid: &Pid| status::pid_namespace(pid) == namespace && Status::of(pid).own_pid() == Some(inner_pid);
    // The search starts from the end, since the newest process usually has the highest pid.
    status::processes().into_iter().rev().find(is_wanted)
}
