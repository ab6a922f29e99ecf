//! Holds another process's threads with ptrace, and lets them go as they were.
//!
//! All tracing happens on a thread that ends with its task. When that thread ends, the kernel detaches from
//! whatever it still traces. There is no other way to let go of a thread that would not stop, or that has
//! ended meanwhile.

mod borrowed;
mod calling_thread;
mod copy;
mod detours;
mod gather;
mod held;
mod postponed;
mod rest;
mod resume;
mod traced;
mod tracee;
mod turn;
mod waiting;

use std::cell::Cell;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Result};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::gettid;

pub use borrowed::{Borrowed, is_asked_to_end};
pub use copy::ForkedCopy;
use gather::{IfStuck, gather};
pub use held::HeldThread;
use traced::TracedProcess;
use turn::Turn;

use crate::process::{Pid, Tid};

/// The shortest time between two looks for traced threads that have ended.
const REAPING_PERIOD: Duration = Duration::from_millis(50);
/// The pause between two looks is also at least this many times as long as a look takes. With thousands of
/// threads, the looks would otherwise take the time that the tracer needs.
const REAPING_PAUSE_FACTOR: u32 = 20;

/// The right to trace the threads of one process. It exists only on the tracer's own thread.
pub struct Tracer<'a> {
    process: TracedProcess<'a>,
    turn: Cell<Option<Turn>>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Tracer<'_> {
    /// Runs `work` on a new thread. Once this returns, no thread of the process is traced.
    pub fn run<T: Send>(pid: Pid, work: impl FnOnce(&Tracer) -> Result<T> + Send) -> Result<T> {
        Self::run_beside(pid, work, REAPING_PERIOD, || {})
    }

    /// Does what [`Self::run`] does, while the calling thread calls `meanwhile` once in every `period`.
    pub fn run_beside<T: Send>(
        pid: Pid,
        work: impl FnOnce(&Tracer) -> Result<T> + Send,
        period: Duration,
        mut meanwhile: impl FnMut(),
    ) -> Result<T> {
        let turn = Turn::wait_for(pid);
        let seized = &Mutex::default();
        // Nothing is sent on this channel. It disconnects when the tracer's thread ends, even by a panic.
        let (running, ended) = mpsc::channel::<()>();
        let trace = move || {
            let _running = running;
            let process = TracedProcess::new(pid, seized);
            let tracer = Tracer { process, turn: Cell::new(Some(turn)), _stays_on_its_thread: PhantomData };
            let result = work(&tracer);
            // The turn is handed back, so that it lasts until the kernel has let go of the tracees.
            (gettid(), result, tracer.turn.take())
        };
        let (tid, result, _turn) = thread::scope(|scope| {
            let tracer = thread::Builder::new().spawn_scoped(scope, trace);
            let tracer = tracer.context("memrec cannot start a thread; raise ulimit -u and ulimit -v")?;
            let mut next_reaping = Instant::now() + REAPING_PERIOD;
            while ended.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                meanwhile();
                let now = Instant::now();
                if now >= next_reaping {
                    seized.lock().unwrap_or_else(PoisonError::into_inner).retain(|&tid| !reap(pid, tid));
                    next_reaping = now + REAPING_PERIOD.max(REAPING_PAUSE_FACTOR * now.elapsed());
                }
            }
            anyhow::Ok(tracer.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))
        })?;
        // A thread can be joined a moment before the kernel has let go of its tracees.
        while Path::new(&format!("/proc/self/task/{tid}")).exists() {
            thread::sleep(Duration::from_micros(20));
        }
        result
    }

    /// Holds every thread that runs the program's code, including those that start meanwhile. `settle` is
    /// called with each stopped thread, and may let it run on for a while. A busy thread is settled before
    /// the next one is stopped.
    ///
    /// As long as some thread cannot be stopped, or not without harm, the others run on. If that lasts for
    /// seconds, this fails with `ETIMEDOUT`.
    pub fn hold_all(
        &self,
        settle: impl FnMut(&mut HeldThread) -> nix::Result<()>,
    ) -> nix::Result<Vec<HeldThread<'_>>> {
        gather(&self.process, IfStuck::Wait, settle)
    }

    /// Does what [`Self::hold_all`] does, but leaves out the threads that are stuck in a system call, as in
    /// `vfork`. Those threads run none of the program's code while the tracer lasts.
    pub fn hold_all_that_stop(
        &self,
        settle: impl FnMut(&mut HeldThread) -> nix::Result<()>,
    ) -> nix::Result<Vec<HeldThread<'_>>> {
        gather(&self.process, IfStuck::LeaveOut, settle)
    }

    /// When the first of the threads that are held now was stopped.
    pub fn held_since(&self) -> Option<Instant> {
        self.process.held_since.get()
    }

    /// Lets another task trace the process while this task goes on. Every thread that this task has asked to
    /// stop must have been let go.
    pub fn end_turn(&self) {
        self.turn.set(None);
    }
}

/// Reaps a traced thread if it has ended, and returns whether it had. An exec in the process waits until that
/// is done, and meanwhile holds a lock that the tracer needs in order to seize the next thread.
fn reap(pid: Pid, tid: Tid) -> bool {
    // The first thread's report is the program's exit status, which the recorder needs.
    if tid == pid.first_thread() {
        return false;
    }
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::__WALL;
    let wait = |flags| waitid(Id::Pid(tid.for_nix()), flags);
    // The report is only looked at first, since it may be of a stop. If that were taken and memrec then died,
    // the thread would lose the signal at which it had stopped.
    let has_ended =
        matches!(wait(flags | WaitPidFlag::WNOWAIT), Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)));
    has_ended && wait(flags).is_ok()
}
