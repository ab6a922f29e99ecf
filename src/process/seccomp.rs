//! Tells whether a thread's seccomp filters let it make the calls that memrec would have it make.

#![allow(unsafe_code)]

use std::sync::{Mutex, PoisonError};
use std::{fmt, ptr};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};

use super::status::Status;
use super::{Pid, Tid};
use crate::seccomp::{self, ANY, Call, Verdict};

/// What is known of one thread's filters.
pub enum ThreadFilters {
    /// The filters' BPF programs. The list is empty if the thread has no filter.
    Known(Vec<Vec<u64>>),
    /// The thread has as many filters as memrec, so they are taken to be the same ones, as they are within
    /// one container.
    SameAsOwn,
    /// The thread may only read, write and exit.
    Strict,
    /// The thread has filters that memrec may not read.
    Unknown,
}

/// Why a thread must not make some calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objection {
    /// A filter forbids the system call with this name.
    Forbids(&'static str),
    /// The filters cannot be read, so they may forbid anything.
    Unknown,
}

impl fmt::Display for Objection {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Forbids(call) => write!(out, "its seccomp filter forbids the system call {call}"),
            Self::Unknown => write!(out, "it has a seccomp filter that memrec may not read"),
        }
    }
}

impl std::error::Error for Objection {}

impl ThreadFilters {
    /// Reads the filters of a thread, which the calling thread must be holding.
    pub fn of(tid: Tid) -> Self {
        let status = Status::of(tid);
        match status.seccomp_mode() {
            libc::SECCOMP_MODE_DISABLED => Self::Known(Vec::new()),
            libc::SECCOMP_MODE_STRICT => Self::Strict,
            _ if let Ok(programs) = read_programs(tid) => Self::Known(programs),
            _ if has_as_many_filters_as_memrec(&status) => Self::SameAsOwn,
            _ => Self::Unknown,
        }
    }

    /// Succeeds if the thread is known to be allowed to make all of the calls.
    pub fn allow<'a>(&self, calls: impl IntoIterator<Item = &'a Call>) -> Result<(), Objection> {
        for call in calls {
            let worst_accepted = if call.may_fail { Verdict::Fails } else { Verdict::Allowed };
            let verdict = self.judge(call).ok_or(Objection::Unknown)?;
            if verdict > worst_accepted {
                return Err(Objection::Forbids(call.name));
            }
        }
        Ok(())
    }

    /// Whether one of the calls is known to be forbidden. Filters that cannot be read give `false`.
    pub fn forbid(&self, calls: &[Call]) -> bool {
        matches!(self.allow(calls), Err(Objection::Forbids(_)))
    }

    fn judge(&self, call: &Call) -> Option<Verdict> {
        let run =
            |program: &Vec<u64>| seccomp::judge(|at| program.get(at).copied(), call.number, &call.arguments);
        match self {
            Self::Known(programs) => Some(programs.iter().map(run).max().unwrap_or(Verdict::Allowed)),
            Self::SameAsOwn => own_verdict(call),
            Self::Strict => Some(Verdict::Fatal),
            Self::Unknown => None,
        }
    }
}

/// Reads the BPF programs of a held thread. The kernel gives them only to a tracer that has `CAP_SYS_ADMIN`
/// and no filter of its own.
fn read_programs(tid: Tid) -> nix::Result<Vec<Vec<u64>>> {
    const PTRACE_SECCOMP_GET_FILTER: u32 = 0x420c;
    let mut programs = Vec::new();
    let mut buffer = vec![0u64; libc::BPF_MAXINSNS as usize];
    loop {
        // SAFETY: the kernel writes one program to the buffer, which has room for the longest that it
        // accepts.
        let length = unsafe {
            libc::ptrace(
                PTRACE_SECCOMP_GET_FILTER,
                tid.for_nix().as_raw(),
                programs.len(),
                buffer.as_mut_ptr(),
            )
        };
        match Errno::result(length) {
            Ok(length) => programs.push(buffer[..length as usize].to_vec()),
            Err(Errno::ENOENT) => return Ok(programs),
            Err(errno) => return Err(errno),
        }
    }
}

/// Judges these calls ahead of time where that is slow, so that the process need not be held meanwhile. The
/// verdicts are remembered.
pub fn prepare<'a>(pid: Pid, calls: impl IntoIterator<Item = &'a Call>) {
    let status = Status::of(pid);
    if status.seccomp_mode() == libc::SECCOMP_MODE_FILTER && has_as_many_filters_as_memrec(&status) {
        ThreadFilters::SameAsOwn.allow(calls).ok();
    }
}

/// Before Linux 5.9 there is no count of filters, and this only compares whether both have any.
fn has_as_many_filters_as_memrec(status: &Status) -> bool {
    let own = Status::of(Pid::this());
    ["Seccomp", "Seccomp_filters"].iter().all(|field| own.number(field) == status.number(field))
}

/// Finds out what memrec's own filters do with a call. They never change, so each call is tried only once.
fn own_verdict(call: &Call) -> Option<Verdict> {
    static TRIED: Mutex<Vec<(Call, Verdict)>> = Mutex::new(Vec::new());
    let mut tried = TRIED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(_, verdict)) = tried.iter().find(|(earlier, _)| earlier == call) {
        return Some(verdict);
    }
    let verdict = try_in_child(call)?;
    tried.push((*call, verdict));
    Some(verdict)
}

/// The exit status of a trial whose call has failed with one of [`REFUSALS`].
const EXIT_REFUSED: i32 = 1;
/// The errors with which filters usually refuse a call.
const REFUSALS: [Errno; 4] = [Errno::EPERM, Errno::EACCES, Errno::ENOSYS, Errno::EAFNOSUPPORT];

/// Makes the call in a child process, and sees what becomes of it. Returns `None` if memrec cannot fork.
fn try_in_child(call: &Call) -> Option<Verdict> {
    // The child has no exit signal, which hides it from the recorder's wait for its command.
    // SAFETY: without flags, `clone` gives the child a copy of this memory. The child only makes system calls
    // and exits, so it takes no lock that another thread may have held.
    let child = unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) };
    if child == 0 {
        // SAFETY: this is the child, which exists only for this trial.
        unsafe { try_and_exit(call) }
    }
    let child = Pid(Errno::result(child).ok()? as u32);
    Some(match waitpid(child.for_nix(), Some(WaitPidFlag::__WALL)).ok()? {
        WaitStatus::Signaled(_, Signal::SIGSYS, _) => Verdict::Fatal,
        WaitStatus::Exited(_, EXIT_REFUSED) => Verdict::Fails,
        // Any other crash counts as success too: `rt_sigreturn` causes one once it has passed the filter.
        _ => Verdict::Allowed,
    })
}

/// Makes the call, and exits with a status that tells whether it was refused.
///
/// # Safety
/// The call may do anything to this process, so the process must exist only for the trial.
unsafe fn try_and_exit(call: &Call) -> ! {
    // SAFETY: the caller has given up this process, and `prctl` and `_exit` take no pointer.
    unsafe {
        // A filter that kills the process must not leave a core file.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        let is_refused = make_call(call) == -1 && REFUSALS.contains(&Errno::last());
        libc::_exit(if is_refused { EXIT_REFUSED } else { 0 })
    }
}

/// # Safety
/// The call may do anything to this process, so the process must be about to exit.
unsafe fn make_call(call: &Call) -> libc::c_long {
    extern "C" fn end_at_once(_: *mut libc::c_void) -> libc::c_int {
        0
    }
    let [a, b, c, d, e, f] = call.arguments;
    if call.number != libc::SYS_clone {
        // SAFETY: the caller accepts whatever the call does to this process.
        return unsafe { libc::syscall(call.number, a, b, c, d, e, f) };
    }
    let flags = a as i32;
    let mut stack = [0u128; 256];
    // SAFETY: the child may share this memory, so it gets a stack of its own, which lives until the child has
    // been waited for. The caller accepts whatever else the flags do.
    unsafe {
        let child =
            libc::clone(end_at_once, stack.as_mut_ptr_range().end.cast(), flags, ptr::null_mut(), ANY);
        if child > 0 {
            libc::waitpid(child, ptr::null_mut(), libc::__WALL);
        }
        child.into()
    }
}
