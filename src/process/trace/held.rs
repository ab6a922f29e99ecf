//! One held thread. If it was stopped in a system call, that call goes on when the thread does.

use std::thread;
use std::time::Duration;

use super::resume;
use super::traced::TracedProcess;
use super::tracee::Tracee;
use super::waiting::WaitingCall;
use crate::arch::native::tracee::{FORGETS_ENDED_CALLS, Registers, is_restored_by_detour};
use crate::process::Tid;
use crate::process::memory::ProcessMemory;

/// A thread that takes longer than this to stop again may be stuck. The `gather` module deals with that.
const LONGEST_STOP: Duration = Duration::from_millis(20);

/// A thread that is stopped. It runs on when this is dropped.
pub struct HeldThread<'a> {
    pub(super) process: &'a TracedProcess<'a>,
    pub(super) tracee: Tracee<'a>,
    /// If the stop has ended a system call and memrec has set the thread to go on with it, these are the
    /// registers with which the call ended.
    ended_call: Option<Registers>,
    /// The call in which the thread was waiting when it was last asked to stop, where the kernel would forget
    /// it.
    waiting: Option<WaitingCall>,
}

impl<'a> HeldThread<'a> {
    /// Seizes a thread and asks it to stop. [`Self::await_interruption`] must follow. Fails with `ESRCH` if
    /// the thread has ended.
    pub(super) fn ask_to_stop(process: &'a TracedProcess, tid: Tid) -> nix::Result<Self> {
        let mut held = Self { process, tracee: process.seize(tid)?, ended_call: None, waiting: None };
        held.interrupt()?;
        Ok(held)
    }

    pub fn tid(&self) -> Tid {
        self.tracee.tid()
    }

    pub fn is_stopped(&self) -> bool {
        self.tracee.is_stopped()
    }

    /// The program's own registers, without what memrec has changed to make a system call go on.
    pub fn registers(&self) -> &Registers {
        self.ended_call.as_ref().unwrap_or(self.tracee.registers())
    }

    /// The floating-point and vector registers.
    pub fn extended_state(&self) -> nix::Result<Vec<u8>> {
        self.tracee.extended_state()
    }

    /// Whether the thread is in a system call that goes on when the thread does.
    pub fn is_waiting(&self) -> bool {
        self.ended_call.is_some() || self.registers().system_call().is_some_and(|call| call.will_restart())
    }

    /// Whether the thread may be sent elsewhere and put back. That is not allowed while it is about to take a
    /// signal, nor in a restartable sequence, which the kernel would then fail to restart.
    pub fn can_be_borrowed(&self, memory: &ProcessMemory) -> bool {
        let sequence = self.tracee.restartable_sequence(memory);
        let is_in_sequence = sequence.is_some_and(|code| code.contains(&self.registers().pc()));
        !self.tracee.is_taking_signal() && !is_in_sequence
    }

    /// Whether the thread loses nothing by being borrowed, even if memrec is killed meanwhile. On aarch64 it
    /// can lose something: a call that the kernel has wound back would begin its timeout anew, and would miss
    /// a signal that came meanwhile.
    pub fn comes_back_whole(&self) -> bool {
        if self.is_waiting() {
            return !FORGETS_ENDED_CALLS || self.ended_call.is_some();
        }
        self.extended_state().is_ok_and(|state| is_restored_by_detour(&state))
    }

    /// Whether the processor checks the thread's returns against its calls. A borrowed thread would fail that
    /// check.
    pub fn has_shadow_stack(&self) -> bool {
        self.tracee.has_shadow_stack()
    }

    /// Lets the thread run for about this long, and stops it again. If this fails with `ETIMEDOUT`, the
    /// thread has been asked to stop and has not done so yet.
    pub fn run_for(&mut self, time: Duration) -> nix::Result<()> {
        self.prepare_release()?;
        self.tracee.run()?;
        thread::sleep(time);
        self.interrupt()?;
        self.await_interruption(|waited| waited > LONGEST_STOP)
    }

    fn interrupt(&mut self) -> nix::Result<()> {
        self.waiting = WaitingCall::of(self.tid());
        self.tracee.interrupt()
    }

    /// Waits for the stop that was asked for, and repairs a system call that the stop has ended. `give_up` is
    /// told how long the wait has lasted.
    pub(super) fn await_interruption(&mut self, give_up: impl FnMut(Duration) -> bool) -> nix::Result<()> {
        self.tracee.await_stop(give_up)?;
        if let Some(call) = self.waiting.take()
            && !self.tracee.is_taking_signal()
        {
            self.tracee.set_registers(call.recall(self.tid(), *self.tracee.registers()))?;
        }
        self.ended_call = resume::repair_call(&mut self.tracee, self.process)?;
        Ok(())
    }

    fn prepare_release(&mut self) -> nix::Result<()> {
        match self.ended_call.take() {
            Some(ended) => resume::before_release(&mut self.tracee, ended),
            None => Ok(()),
        }
    }
}

impl Drop for HeldThread<'_> {
    fn drop(&mut self) {
        if self.is_stopped() {
            self.prepare_release().ok();
        }
    }
}
