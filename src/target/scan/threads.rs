//! Stops a process at a moment when none of its threads is inside a hook.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;

use super::Target;
use super::memory::Memory;
use crate::arch::native::dwarf::STACK_POINTER;
use crate::arch::native::tracee::RED_ZONE;
use crate::target::status::{self, Status};
use crate::target::trace::{Held, Tracer};
use crate::wire::mailbox::CallerState;
use crate::wire::thread::{INSIDE_OFFSET, PAUSE_ON_LEAVING};

/// How often one thread is let run before all are.
const NUDGES: u64 = 100;

pub struct ThreadRoots {
    pub thread_pointer: u64,
    /// The lowest stack address in use.
    pub stack: u64,
    /// Nothing below that is live. It is known of the caller, and assumed of a held thread.
    pub on_own_stack: bool,
    pub registers: Vec<u64>,
}

/// The process runs on when this is dropped.
pub struct Stopped<'a> {
    pub threads: Vec<ThreadRoots>,
    /// A thread through which `/proc` shows the memory; the first may have exited.
    pub live_thread: u32,
    pub memory: Memory,
    _held: Vec<Held<'a>>,
}

impl<'a> Stopped<'a> {
    /// `None` if a thread would not leave its hook.
    pub fn outside_hooks(tracer: &'a Tracer, target: &Target) -> Result<Option<Self>> {
        let mut alive = status::threads(target.pid);
        if !Status::of(target.pid).is_alive() {
            alive.retain(|&tid| tid != target.pid);
        }
        let live_thread = *alive.first().context("it has ended")?;
        let memory = Memory::open(live_thread)
            .context("its memory cannot be read, as after a change of user; record it as root")?;
        let flag = |thread_pointer: u64| {
            thread_pointer.wrapping_add_signed(target.thread_state).wrapping_add(INSIDE_OFFSET)
        };
        // A thread that libc did not start has no such state, and anything may be in its place.
        let inside = |thread_pointer| {
            memory
                .words(flag(thread_pointer))
                .is_some_and(|[word]| [1, PAUSE_ON_LEAVING].contains(&(word as u8)))
        };
        if target.caller.is_some_and(|caller| inside(caller.thread_pointer)) {
            bail!("it was inside the allocator at the time");
        }
        // A lone thread that is waiting for the scan needs no holding.
        if let (Some(caller), 1) = (&target.caller, alive.len()) {
            return Ok(Some(Self { threads: vec![caller.into()], live_thread, memory, _held: Vec::new() }));
        }
        let settle = |thread: &mut Held| {
            for attempt in 1..=NUDGES {
                if !inside(thread.registers().thread_pointer()) {
                    return Ok(());
                }
                memory.write(flag(thread.registers().thread_pointer()), PAUSE_ON_LEAVING).ok();
                thread.run_for(Duration::from_micros(20 * attempt))?;
            }
            Err(Errno::EAGAIN)
        };
        let held = match tracer.hold_all(settle) {
            Ok(held) => held,
            Err(Errno::EAGAIN) => return Ok(None),
            Err(Errno::ESRCH) => bail!("it has ended"),
            Err(Errno::ETIMEDOUT) => bail!("a thread would not stop; scan again"),
            Err(error) => bail!(
                "its threads cannot be held, since ptrace was refused ({}); end any debugger, or \
                 allow ptrace, as with docker run --cap-add SYS_PTRACE",
                error.desc()
            ),
        };
        let roots = |thread: &Held| match &target.caller {
            Some(caller) if caller.thread_pointer == thread.registers().thread_pointer() => caller.into(),
            _ => ThreadRoots::from(thread),
        };
        Ok(Some(Self {
            threads: held.iter().map(roots).collect(),
            live_thread: held.first().context("it has ended")?.tid(),
            memory,
            _held: held,
        }))
    }
}

impl From<&CallerState> for ThreadRoots {
    fn from(caller: &CallerState) -> Self {
        Self {
            thread_pointer: caller.thread_pointer,
            stack: caller.stack_pointer,
            on_own_stack: caller.on_own_stack,
            registers: caller.registers.to_vec(),
        }
    }
}

impl From<&Held<'_>> for ThreadRoots {
    fn from(thread: &Held) -> Self {
        let it = thread.registers();
        let mut registers: Vec<_> =
            it.general().filter(|&(register, _)| register != STACK_POINTER).map(|(_, value)| value).collect();
        // No vector register lives across a call into libc, and what is left in them would hide leaks.
        if it.system_call().is_none() {
            let state = thread.extended_state().unwrap_or_default();
            registers.extend(state.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        }
        Self {
            thread_pointer: it.thread_pointer(),
            stack: it.stack_pointer().saturating_sub(RED_ZONE),
            on_own_stack: true,
            registers,
        }
    }
}
