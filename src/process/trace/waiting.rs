//! What a thread is doing, as far as `/proc` tells without stopping it.

use super::calling_thread::CallingThread;
use super::{postponed, rest};
use crate::arch::native::tracee::{FORGETS_ENDED_CALLS, Registers};
use crate::arch::system_call::SystemCall;
use crate::process::status::{Status, ThreadStat};
use crate::process::{Tid, kernel_file};

/// Whether and how a thread can be stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Stoppability {
    /// The thread is a kernel worker. It never runs the program's code, and a stop would make its work for
    /// io_uring fail.
    KernelWork,
    /// The thread is in a call that no signal interrupts, such as `vfork`, and stops only once that call
    /// ends.
    Stuck,
    /// The thread waits in a call whose outcome a stop would change.
    DelicateWait,
    /// The thread waits in a call that can go on after a stop.
    Asleep,
    Running,
}

impl Stoppability {
    pub fn of(caller: &CallingThread) -> Self {
        let Some(stat) = ThreadStat::of(caller.pid, caller.tid) else { return Self::Running };
        if stat.is_kernel_worker {
            return Self::KernelWork;
        }
        let call = || waiting_call(caller.tid).map(|(call, _)| call);
        let is_delicate =
            |call| rest::cannot_be_completed(&call, caller) || postponed::must_expire(&call, caller);
        match stat.state {
            'D' if call().is_some() => Self::Stuck,
            'S' if call().is_some_and(is_delicate) => Self::DelicateWait,
            'S' => Self::Asleep,
            _ => Self::Running,
        }
    }
}

/// Returns the system call in which a thread sleeps, and the address to which that call returns.
fn waiting_call(tid: Tid) -> Option<(SystemCall, u64)> {
    // The file has the call's number in decimal, and then eight words in hexadecimal.
    let line = kernel_file::read(format!("/proc/{tid}/syscall"));
    let mut fields = line.split_whitespace();
    let number = fields.next()?.parse().ok()?;
    let parse_hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let words: Vec<u64> = fields.map(parse_hex).collect::<Option<_>>()?;
    let [arguments @ .., _stack_pointer, pc]: [u64; 8] = words.try_into().ok()?;
    Some((SystemCall { number, arguments, result: SystemCall::RESTART_UNLESS_HANDLED }, pc))
}

/// A note of the system call in which a thread waits, taken before the thread is stopped. It is needed on an
/// architecture whose kernel forgets a call once a stop has ended it.
pub struct WaitingCall {
    first_argument: u64,
    pc: u64,
    /// How often the thread had gone to sleep.
    sleeps: u64,
}

impl WaitingCall {
    /// Returns `None` if the thread is not waiting in a call, or if this architecture needs no note.
    pub fn of(tid: Tid) -> Option<Self> {
        if !FORGETS_ENDED_CALLS {
            return None;
        }
        let sleeps = Status::of(tid).sleeps()?;
        let (call, pc) = waiting_call(tid)?;
        Some(Self { first_argument: call.arguments[0], pc, sleeps })
    }

    /// Adds the call to the registers of the stopped thread, if the stop has ended that very call.
    pub fn recall(&self, tid: Tid, registers: Registers) -> Registers {
        // The stop counts as one sleep. Any further sleep means that the thread has been in another call.
        let is_same_call = registers.pc() == self.pc && Status::of(tid).sleeps() == Some(self.sleeps + 1);
        if is_same_call { registers.after_call(self.first_argument) } else { registers }
    }
}
