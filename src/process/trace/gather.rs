//! Stops all the threads of a process, at a moment when that changes nothing and takes little time.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{mem, thread};

use nix::errno::Errno;

use super::held::HeldThread;
use super::traced::TracedProcess;
use super::tracee::PATIENCE;
use super::waiting::Stoppability;
use crate::process::Tid;
use crate::process::status::{self, Status};

/// How long the other threads are kept waiting for one that is stuck in a system call.
const BRIEF_PATIENCE: Duration = Duration::from_millis(20);
/// This many sleeping threads are asked to stop before the first of them is waited for.
const BATCH: usize = 64;
/// The pause between two attempts starts at this length, and grows up to [`BRIEF_PATIENCE`].
const SHORTEST_RETRY: Duration = Duration::from_millis(1);

/// What to do about a thread that is stuck in a system call, as in `vfork`.
#[derive(Clone, Copy, PartialEq)]
pub enum IfStuck {
    /// Let the other threads run until the stuck one has stopped.
    Wait,
    /// Hold the other threads without it.
    LeaveOut,
}

/// Why an attempt has ended without all the threads.
enum Setback {
    /// A later attempt may succeed.
    NotNow,
    Failed(Errno),
}

/// Holds the threads, and passes each to `settle`. Fails with `ETIMEDOUT` if no good moment comes within
/// [`PATIENCE`].
pub fn gather<'a>(
    process: &'a TracedProcess,
    if_stuck: IfStuck,
    settle: impl FnMut(&mut HeldThread) -> nix::Result<()>,
) -> nix::Result<Vec<HeldThread<'a>>> {
    let began = Instant::now();
    let mut gathering = Gathering { process, if_stuck, settle, began, held: Vec::new(), stuck: Vec::new() };
    loop {
        match gathering.attempt() {
            Ok(()) => break,
            Err(Setback::Failed(errno)) => return Err(errno),
            Err(Setback::NotNow) if began.elapsed() > PATIENCE => return Err(Errno::ETIMEDOUT),
            Err(Setback::NotNow) => gathering.held.clear(),
        }
        process.held_since.set(None);
        thread::sleep((began.elapsed() / 16).clamp(SHORTEST_RETRY, BRIEF_PATIENCE));
    }
    if gathering.held.is_empty() && !Status::of(process.pid).is_alive() {
        return Err(Errno::ESRCH);
    }
    // Threads are let go in the order of this list. Reversing it lets the busy ones, which were stopped last,
    // go first.
    gathering.held.reverse();
    Ok(gathering.held)
}

struct Gathering<'a, S> {
    process: &'a TracedProcess<'a>,
    if_stuck: IfStuck,
    settle: S,
    began: Instant,
    held: Vec<HeldThread<'a>>,
    /// The threads that have been asked to stop and have not done so yet. The request cannot be taken back,
    /// so they are kept from one attempt to the next.
    stuck: Vec<HeldThread<'a>>,
}

impl<'a, S: FnMut(&mut HeldThread) -> nix::Result<()>> Gathering<'a, S> {
    /// Holds threads until a listing of the process shows no new one.
    fn attempt(&mut self) -> Result<(), Setback> {
        let asked_before = mem::take(&mut self.stuck);
        let mut seen: HashSet<Tid> = asked_before.iter().map(HeldThread::tid).collect();
        let stopped = self.await_stops(asked_before)?;
        self.settle_and_keep(stopped)?;
        loop {
            let mut fresh = status::tasks(self.process.pid);
            fresh.retain(|&tid| seen.insert(tid));
            if fresh.is_empty() {
                return Ok(());
            }
            self.hold(&fresh)?;
        }
    }

    /// Holds these threads: first the stuck ones, then those that sleep, and last those that run.
    fn hold(&mut self, tids: &[Tid]) -> Result<(), Setback> {
        let mut stuck = Vec::new();
        let mut asleep = Vec::new();
        let mut busy = Vec::new();
        for &tid in tids {
            match Stoppability::of(&self.process.caller(tid)) {
                Stoppability::KernelWork => {}
                Stoppability::DelicateWait => return Err(Setback::NotNow),
                Stoppability::Stuck => stuck.push(tid),
                Stoppability::Asleep => asleep.push(tid),
                Stoppability::Running => busy.push(tid),
            }
        }
        let stopped = self.stop(&stuck)?;
        self.settle_and_keep(stopped)?;
        for batch in asleep.chunks(BATCH) {
            let stopped = self.stop(batch)?;
            let (waiting, woken): (Vec<_>, Vec<_>) = stopped.into_iter().partition(HeldThread::is_waiting);
            // A thread that has woken meanwhile is let go here, and is stopped again with the busy ones.
            busy.extend(woken.into_iter().map(|thread| thread.tid()));
            self.settle_and_keep(waiting)?;
        }
        // Busy threads go one by one, since one that is stopped inside malloc would keep the others from
        // leaving malloc.
        for tid in busy {
            let stopped = self.stop(&[tid])?;
            self.settle_and_keep(stopped)?;
        }
        Ok(())
    }

    /// Asks all these threads to stop, and returns those that have. Threads that have ended are left out.
    fn stop(&mut self, tids: &[Tid]) -> Result<Vec<HeldThread<'a>>, Setback> {
        let mut asked = Vec::new();
        let mut refusal = None;
        for &tid in tids {
            match HeldThread::ask_to_stop(self.process, tid) {
                Ok(thread) => asked.push(thread),
                Err(Errno::ESRCH) => {}
                Err(errno) => refusal = Some(errno),
            }
        }
        let stopped = self.await_stops(asked);
        match refusal {
            Some(errno) => Err(Setback::Failed(errno)),
            None => stopped,
        }
    }

    /// Waits for threads that have been asked to stop. Each is waited for even if another has failed, since
    /// its stop may have ended a system call that needs repair.
    fn await_stops(&mut self, asked: Vec<HeldThread<'a>>) -> Result<Vec<HeldThread<'a>>, Setback> {
        let began = Instant::now();
        let mut stopped = Vec::new();
        let mut failure = None;
        for mut thread in asked {
            let caller = self.process.caller(thread.tid());
            let mut is_stuck = false;
            let give_up = |_| {
                is_stuck =
                    began.elapsed() > BRIEF_PATIENCE && Stoppability::of(&caller) == Stoppability::Stuck;
                is_stuck || began.elapsed() > PATIENCE
            };
            match thread.await_interruption(give_up) {
                Ok(()) => stopped.push(thread),
                Err(Errno::ESRCH) => {}
                Err(Errno::ETIMEDOUT) if is_stuck => self.stuck.push(thread),
                Err(errno) => failure = Some(errno),
            }
        }
        match failure {
            Some(errno) => Err(Setback::Failed(errno)),
            None if self.if_stuck == IfStuck::Wait && !self.stuck.is_empty() => Err(Setback::NotNow),
            None => Ok(stopped),
        }
    }

    /// Settles each of these stopped threads, and adds it to the held ones.
    fn settle_and_keep(&mut self, stopped: Vec<HeldThread<'a>>) -> Result<(), Setback> {
        for mut thread in stopped {
            self.process.held_since.update(|since| since.or_else(|| Some(Instant::now())));
            match (self.settle)(&mut thread) {
                Ok(()) => self.held.push(thread),
                Err(Errno::ESRCH) => {}
                // `settle` has let the thread run, and the thread is slow to stop again.
                Err(Errno::ETIMEDOUT) if !thread.is_stopped() => {
                    let stopped = self.await_stops(vec![thread])?;
                    if self.began.elapsed() > PATIENCE {
                        return Err(Setback::NotNow);
                    }
                    self.settle_and_keep(stopped)?;
                }
                Err(errno) => return Err(Setback::Failed(errno)),
            }
        }
        Ok(())
    }
}
