//! Stops a process at a moment when none of its threads is inside a hook or inside malloc.

use std::time::Duration;

use nix::errno::Errno;

use super::LiveProcess;
use crate::address::Address;
use crate::arch::native::PROCESSOR;
use crate::cfi::FrameState;
use crate::format::ScanFailure;
use crate::image::Thread;
use crate::process::Tid;
use crate::process::agent_thread::AgentThread;
use crate::process::memory::ProcessMemory;
use crate::process::status::{self, Status};
use crate::process::trace::{ForkedCopy, HeldThread, Tracer};
use crate::wire::mailbox::CallerState;

/// How often one thread is let run briefly to leave a hook or malloc, before the whole attempt is given up.
const NUDGES: u64 = 100;
/// Each nudge lets the thread run this much longer than the previous one.
const NUDGE_STEP_MICROS: u64 = 20;
/// All of glibc's malloc lies within this many bytes of the function of that name. Some other code lies there too,
/// and a thread in that code merely gets a nudge that it did not need.
const MALLOC_CODE_BYTES: u64 = 32 << 10;

/// A process whose threads all stand still.
pub struct Stopped<'a> {
    caller: Option<CallerState>,
    memory: ProcessMemory,
    /// This is empty if the process's only thread is waiting for the scan, and so need not be traced.
    held: Vec<HeldThread<'a>>,
}

impl<'a> Stopped<'a> {
    /// Fails with [`ScanFailure::StayedInAllocator`] if a thread would not leave a hook or malloc.
    pub fn new(tracer: &'a Tracer, target: &LiveProcess) -> Result<Self, ScanFailure> {
        let mut alive = status::threads(target.pid);
        if !Status::of(target.pid).is_alive() {
            alive.retain(|&tid| tid != target.pid.first_thread());
        }
        let memory = open(*alive.first().ok_or(ScanFailure::Ended)?)?;
        let in_hook = |thread_pointer| {
            let state = AgentThread::at(&memory, thread_pointer, target.thread_state?);
            state.filter(AgentThread::is_in_hook)
        };
        if target.caller.is_some_and(|caller| in_hook(caller.thread_pointer).is_some()) {
            return Err(ScanFailure::AskedFromAllocator);
        }
        if target.caller.is_some() && alive.len() == 1 {
            return Ok(Self { caller: target.caller, memory, held: Vec::new() });
        }
        let settle = |thread: &mut HeldThread| {
            for attempt in 1..=NUDGES {
                if let Some(state) = in_hook(thread.registers().thread_pointer()) {
                    state.ask_to_pause();
                } else if !target.avoid_malloc.is_some_and(|malloc| may_be_in_malloc(thread, malloc)) {
                    return Ok(());
                }
                thread.run_for(Duration::from_micros(NUDGE_STEP_MICROS * attempt))?;
            }
            Err(Errno::EAGAIN)
        };
        let held = tracer.hold_all(settle).map_err(|errno| match errno {
            Errno::EAGAIN => ScanFailure::StayedInAllocator,
            Errno::ESRCH => ScanFailure::Ended,
            Errno::ETIMEDOUT => ScanFailure::WouldNotStop,
            errno => ScanFailure::PtraceRefused { errno: errno as i32 },
        })?;
        // The thread through which the memory was opened may have ended since.
        let memory = open(held.first().ok_or(ScanFailure::Ended)?.tid())?;
        Ok(Self { caller: target.caller, memory, held })
    }

    /// Returns a live thread, through which `/proc` shows the process.
    pub fn tid(&self) -> Tid {
        self.memory.tid()
    }

    pub fn threads(&self) -> Vec<Thread> {
        if self.held.is_empty() {
            return self.caller.iter().map(|caller| waiting_thread(caller, &self.memory)).collect();
        }
        let describe = |thread: &HeldThread| match &self.caller {
            Some(caller) if caller.thread_pointer == thread.registers().thread_pointer() => {
                waiting_thread(caller, &self.memory)
            }
            _ => held_thread(thread),
        };
        self.held.iter().map(describe).collect()
    }

    /// Has the process fork a copy of itself. Returns `None` if it cannot.
    pub fn fork(&mut self) -> Option<ForkedCopy<'a>> {
        ForkedCopy::of(&mut self.held, &self.memory).ok()
    }

    /// Whether all threads are still stopped. A thread that was sent to fork may have been left to return by itself.
    pub fn stands_still(&self) -> bool {
        self.held.iter().all(HeldThread::is_stopped)
    }

    /// Whether holding the process again could find it in another state.
    pub fn may_change(&self) -> bool {
        !self.held.is_empty()
    }
}

/// Describes the thread that waits for the scan, by the registers that it had when it called the agent.
fn waiting_thread(caller: &CallerState, memory: &ProcessMemory) -> Thread {
    let return_address = memory.word(caller.stack_pointer.wrapping_sub(8)).unwrap_or(0);
    Thread {
        thread_pointer: Address(caller.thread_pointer),
        lowest_in_use: Address(caller.stack_pointer),
        is_on_own_stack: caller.on_own_stack,
        is_waiting: true,
        futex: None,
        registers: [&caller.registers[..], &[caller.stack_pointer, caller.thread_pointer]].concat(),
        innermost: FrameState::in_call(
            PROCESSOR.abi,
            return_address,
            caller.stack_pointer,
            &caller.registers,
        ),
    }
}

fn held_thread(thread: &HeldThread) -> Thread {
    let state = thread.registers();
    let mut registers = Vec::from_iter(state.general().map(|(_, value)| value));
    registers.push(state.thread_pointer());
    let call = state.system_call();
    // A thread in a system call keeps nothing in its vector registers, and their old contents would hide leaks.
    if call.is_none() {
        let extended = thread.extended_state().unwrap_or_default();
        registers.extend(extended.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    }
    let futex_call = call.filter(|call| call.number == PROCESSOR.futex_call);
    Thread {
        thread_pointer: Address(state.thread_pointer()),
        lowest_in_use: (Address(state.stack_pointer()) - PROCESSOR.red_zone).align_down(8),
        is_on_own_stack: true,
        is_waiting: call.is_some_and(|call| !PROCESSOR.memory_calls.contains(&call.number)),
        futex: futex_call.map(|call| Address(call.arguments[0])),
        registers,
        innermost: thread.into(),
    }
}

fn open(tid: Tid) -> Result<ProcessMemory, ScanFailure> {
    ProcessMemory::open(tid)
        .map_err(|error| ScanFailure::Unreadable { errno: error.raw_os_error().unwrap_or(libc::EIO) })
}

/// Whether a thread may be inside malloc. No hook marks a thread whose call is not sampled, so its registers must
/// tell. A thread that waits for an arena's lock is not caught here, but the census then sees that the lock is taken.
fn may_be_in_malloc(thread: &HeldThread, malloc: Address) -> bool {
    let registers = thread.registers();
    match registers.system_call() {
        Some(call) if PROCESSOR.memory_calls.contains(&call.number) => true,
        // In the newest glibc, the code from which threads wait lies near malloc.
        Some(_) if thread.is_waiting() => false,
        _ => registers.pc().abs_diff(malloc.0) < MALLOC_CODE_BYTES,
    }
}
