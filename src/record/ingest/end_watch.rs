//! Tells when a process has ended, even when no descriptor can be spared for it.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::process::{Pid, kernel_file};
use crate::record::limits::can_stay_open;

/// How the end of one process is noticed.
pub enum EndWatch {
    /// The descriptor becomes readable when the process ends.
    Pidfd(OwnedFd),
    /// `/proc` has to be asked. The start time tells the process from a later one with the same pid.
    Polled { pid: Pid, started: u64 },
}

impl EndWatch {
    /// Returns `None` if the process has gone already.
    pub fn new(pid: Pid) -> Option<Self> {
        if let Ok(pidfd) = open_pidfd(pid)
            && can_stay_open(&pidfd)
        {
            return Some(Self::Pidfd(pidfd));
        }
        let started = start_time(pid).ok().flatten()?;
        Some(Self::Polled { pid, started })
    }

    pub fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Pidfd(pidfd) = self { Some(pidfd.as_fd()) } else { None }
    }

    pub fn has_ended(&self) -> bool {
        match self {
            Self::Pidfd(pidfd) => {
                let mut descriptors = [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)];
                poll(&mut descriptors, PollTimeout::ZERO) == Ok(1)
            }
            Self::Polled { pid, started } => start_time(*pid).is_ok_and(|now| now != Some(*started)),
        }
    }
}

fn open_pidfd(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: `pidfd_open` takes two integers and touches no memory.
    let descriptor = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.0, 0) })?;
    // SAFETY: the descriptor has just been opened, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
}

/// Returns when the process began, in ticks since boot, or `None` if all its threads have ended. An error,
/// such as a lack of descriptors, says nothing about the process.
fn start_time(pid: Pid) -> io::Result<Option<u64>> {
    // The fields are numbered as in proc_pid_stat(5).
    const STATE: usize = 3;
    const THREAD_COUNT: usize = 20;
    const START_TIME: usize = 22;

    let stat = match kernel_file::read_bytes(format!("/proc/{pid}/stat")) {
        Ok(stat) => stat,
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => return Ok(None),
        Err(error) => return Err(error),
    };
    let stat = String::from_utf8_lossy(&stat);
    // The field before the state is the name, in parentheses, which may contain anything.
    let Some((_, after_name)) = stat.rsplit_once(") ") else { return Ok(None) };
    let field = |number: usize| after_name.split(' ').nth(number - STATE);

    // The state is that of the first thread, which may end before the others.
    if matches!(field(STATE), Some("Z" | "X")) && matches!(field(THREAD_COUNT), Some("0" | "1")) {
        return Ok(None);
    }
    Ok(field(START_TIME).and_then(|ticks| ticks.parse().ok()))
}
