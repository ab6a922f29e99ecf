//! Holds a process at a moment when one of its threads can load a library.
//!
//! That thread must be outside malloc, since loading would take malloc's lock a second time. And every thread
//! must be outside the loader, since a thread that has the loader's lock may be waiting for something that
//! the borrowed thread holds. The borrowed thread must also be one that libc made.

use std::ops::Range;
use std::ptr;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::errno::Errno;

use crate::arch::native::PROCESSOR;
use crate::arch::native::tracee::LEGACY_WAITS;
use crate::module_kind::ModuleKind;
use crate::process::libraries::{Libraries, Library};
use crate::process::memory::ProcessMemory;
use crate::process::status::Status;
use crate::process::trace::{HeldThread, Tracer};
use crate::process::unwind::{self, UnwoundFrame};

/// A busy thread is let run this many times, for [`NUDGE`] each, before it is held wherever it is.
const MAX_NUDGES: u32 = 8;
const NUDGE: Duration = Duration::from_micros(30);

/// A thread that waits in one of these system calls does so for the program. Neither libc's malloc nor its
/// loader makes them.
const PLAIN_WAITS: [i64; 28] = {
    use libc::*;
    [
        SYS_read,
        SYS_readv,
        SYS_write,
        SYS_writev,
        SYS_ppoll,
        SYS_pselect6,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_accept,
        SYS_accept4,
        SYS_connect,
        SYS_sendto,
        SYS_sendmsg,
        SYS_sendfile,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_wait4,
        SYS_waitid,
        SYS_rt_sigsuspend,
        SYS_rt_sigtimedwait,
        SYS_msgrcv,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_io_uring_enter,
        SYS_restart_syscall,
    ]
};

/// What a thread's stack shows it to be doing.
#[derive(Clone, Copy, PartialEq)]
enum ThreadActivity {
    /// The thread may have the loader's lock, so no thread can load a library.
    Loading,
    /// The thread may have a lock of malloc's or libc's, or cannot be borrowed for another reason.
    MayHoldLock,
    /// The thread can load a library.
    Safe,
}

/// A process that is held at a safe moment.
pub struct SafePoint<'a> {
    /// The thread that can load a library.
    pub thread: HeldThread<'a>,
    pub others: Vec<HeldThread<'a>>,
}

/// The facts about one process from which a safe moment can be recognized.
pub struct SafePointFinder<'a> {
    libraries: &'a Libraries,
    memory: &'a ProcessMemory,
    /// The agent, and the libraries that have a malloc.
    allocators: Vec<&'a Library>,
    /// The code of allocators that are linked into other modules, as far as that is known.
    allocator_code: &'a [Range<u64>],
    /// Whether the executable has a malloc whose extent is not known. Any of its code may then be part of
    /// that malloc.
    has_own_malloc: bool,
    /// The address of `dl_iterate_phdr`, which calls the program with the loader's lock held.
    iterate_modules: Option<u64>,
    /// The addresses of `fork` and `exit`, which call the program's handlers with other locks held.
    locked_callers: [Option<u64>; 2],
    /// The address of `syscall`, the one function of libc that is known to hold no lock.
    raw_system_call: Option<u64>,
}

impl<'a> SafePointFinder<'a> {
    pub fn new(
        libraries: &'a Libraries,
        memory: &'a ProcessMemory,
        allocator_code: &'a [Range<u64>],
    ) -> Self {
        let has_malloc = |library: &Library| library.function("malloc").is_some();
        let is_allocator = |library: &&Library| {
            let replaces_malloc =
                || library.file_name_starts_with("lib") && !library.is_libc() && has_malloc(library);
            library.kind() == ModuleKind::Agent || replaces_malloc()
        };
        let own_malloc = libraries.executable().and_then(|executable| executable.function("malloc"));
        Self {
            libraries,
            memory,
            allocators: libraries.iter().filter(is_allocator).collect(),
            allocator_code,
            has_own_malloc: own_malloc
                .is_some_and(|malloc| !allocator_code.iter().any(|code| code.contains(&malloc))),
            iterate_modules: libraries.libc_function("dl_iterate_phdr"),
            locked_callers: ["fork", "exit"].map(|name| libraries.libc_function(name)),
            raw_system_call: libraries.libc_function("syscall"),
        }
    }

    /// Holds the process. Returns `None`, and lets it go again, if this is not a safe moment.
    pub fn hold<'t>(&self, tracer: &'t Tracer) -> Result<Option<SafePoint<'t>>> {
        let mut chosen = None;
        let settle = |thread: &mut HeldThread| {
            // A thread is seen again if the tracer has let all threads go and started over. An earlier choice
            // of it no longer holds.
            if chosen == Some(thread.tid()) {
                chosen = None;
            }
            for nudges_left in (0..=MAX_NUDGES).rev() {
                let may_move = nudges_left > 0 && !thread.is_waiting();
                match self.activity(thread) {
                    ThreadActivity::Loading if !may_move => return Err(Errno::EAGAIN),
                    ThreadActivity::MayHoldLock if !may_move || chosen.is_some() => break,
                    ThreadActivity::Safe => {
                        if chosen.is_none() && self.is_made_by_libc(thread) {
                            chosen = Some(thread.tid());
                        }
                        break;
                    }
                    ThreadActivity::Loading | ThreadActivity::MayHoldLock => thread.run_for(NUDGE)?,
                }
            }
            Ok(())
        };
        let mut others = match tracer.hold_all_that_stop(settle) {
            Ok(threads) => threads,
            Err(Errno::EAGAIN | Errno::ETIMEDOUT) => return Ok(None),
            Err(Errno::ESRCH) => bail!("it has ended"),
            Err(_) => bail!("permission to trace it was refused; {}", super::PERMISSION),
        };
        let Some(index) = others.iter().position(|thread| Some(thread.tid()) == chosen) else {
            return Ok(None);
        };
        let thread = others.swap_remove(index);
        Ok(Some(SafePoint { thread, others }))
    }

    /// Whether the thread's whole stack is known, and has no frame of the agent's.
    pub fn is_clear_of_agent(&self, thread: &HeldThread) -> bool {
        self.frames(thread).all(|frame| {
            frame.function.is_some()
                && frame.library.is_some_and(|library| library.kind() != ModuleKind::Agent)
        })
    }

    /// A thread from a bare `clone` cannot call libc: it has no thread-locals, or it has another thread's. libc's
    /// own threads have their id in the descriptor at their thread pointer.
    fn is_made_by_libc(&self, thread: &HeldThread) -> bool {
        let status = Status::of(thread.tid());
        // Before glibc 2.34, the first thread's descriptor has the id only if libpthread is loaded.
        if status.process().is_some_and(|process| process.first_thread() == thread.tid()) {
            return true;
        }
        let Range { start, end } = PROCESSOR.descriptor;
        let address = thread.registers().thread_pointer().wrapping_add_signed(start);
        let descriptor = self.memory.words_up_to(address, (end - start) as usize / size_of::<u64>());
        // The id's offset depends on the release, but it is always the lower half of a word.
        status.own_pid().is_some_and(|id| descriptor.iter().any(|&word| word as u32 == id))
    }

    fn frames(&self, thread: &HeldThread) -> impl Iterator<Item = UnwoundFrame<'a>> {
        unwind::frames(self.libraries, thread.into(), |address| self.memory.word(address))
    }

    fn activity(&self, thread: &HeldThread) -> ThreadActivity {
        let frames: Vec<_> = self.frames(thread).collect();
        if frames.iter().any(|frame| self.may_hold_loader_lock(frame)) {
            return ThreadActivity::Loading;
        }
        let is_at_safe_place = is_in_plain_wait(thread) || self.runs_plain_code(&frames);
        if is_at_safe_place
            && thread.can_be_borrowed(self.memory)
            && !frames.iter().any(|frame| self.may_hold_other_lock(frame))
        {
            ThreadActivity::Safe
        } else {
            ThreadActivity::MayHoldLock
        }
    }

    fn may_hold_loader_lock(&self, frame: &UnwoundFrame) -> bool {
        frame.library.is_some_and(Library::is_loader) || is_in(frame, self.iterate_modules)
    }

    fn may_hold_other_lock(&self, frame: &UnwoundFrame) -> bool {
        let is_allocator =
            |library: &Library| self.allocators.iter().any(|&allocator| ptr::eq(allocator, library));
        // A signal may have interrupted anything.
        frame.is_signal
            || self.allocator_code.iter().any(|code| code.contains(&frame.pc))
            || self.locked_callers.iter().any(|&function| is_in(frame, function))
            || frame.library.is_some_and(is_allocator)
    }

    /// Whether the innermost frame is known to be outside both libc and the executable's own malloc.
    fn runs_plain_code(&self, frames: &[UnwoundFrame]) -> bool {
        // The vDSO works for its caller, so the caller is what counts.
        let is_in_vdso = |frame: &UnwoundFrame| {
            frame.library.is_some_and(|library| library.file_name_starts_with("[vdso]"))
        };
        let Some(innermost) = frames.iter().find(|frame| !is_in_vdso(frame)) else { return false };
        // If the walk cannot get past this frame, anything may be its caller.
        let has_known_caller = innermost.cfa.is_some();
        let is_in_libc =
            innermost.library.is_some_and(Library::is_libc) && !is_in(innermost, self.raw_system_call);
        has_known_caller && !is_in_libc && !self.has_own_malloc
    }
}

/// Whether the frame belongs to the function that begins at this address, if the process has that function.
fn is_in(frame: &UnwoundFrame, function: Option<u64>) -> bool {
    function.is_some() && frame.function == function
}

/// Whether the thread waits in a system call on behalf of the program, and not for one of libc's own locks.
fn is_in_plain_wait(thread: &HeldThread) -> bool {
    let Some(call) = thread.registers().system_call() else { return false };
    // libc's own locks wait with `FUTEX_WAIT`. Conditions, semaphores and joins use `FUTEX_WAIT_BITSET`.
    let futex_operation = call.arguments[1] as i32 & libc::FUTEX_CMD_MASK;
    let is_on_condition = call.number == libc::SYS_futex && futex_operation == libc::FUTEX_WAIT_BITSET;
    thread.is_waiting()
        && (is_on_condition || PLAIN_WAITS.contains(&call.number) || LEGACY_WAITS.contains(&call.number))
}
