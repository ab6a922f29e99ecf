//! A system call in another process, in terms that are the same on every architecture.

/// The system call that a thread was stopped in, or just after.
#[derive(Clone, Copy)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
    pub result: i64,
}

impl SystemCall {
    /// The kernel's `-ERESTARTSYS`, the first of the results with which it marks a call that it will restart.
    const FIRST_RESTART_RESULT: i64 = -512;
    /// The kernel's `-ERESTARTNOHAND`. With this result it runs the call again, unless a signal handler runs
    /// first.
    pub const RESTART_UNLESS_HANDLED: i64 = -514;
    /// The kernel's `-ERESTART_RESTARTBLOCK`. With this result it goes on with a timed wait, through
    /// `restart_syscall`.
    pub const RESUME_TIMED_WAIT: i64 = -516;

    /// Whether the call has failed with `EINTR`.
    pub fn was_interrupted(&self) -> bool {
        self.result == -i64::from(libc::EINTR)
    }

    /// A call has made `progress`, and a second call is doing the rest. Returns what the whole would return
    /// if it ended now, or `None` if the second call has ended by itself without progress.
    pub fn result_so_far(progress: u64, result_of_rest: i64) -> Option<i64> {
        let rest = Self { number: 0, arguments: [0; 6], result: result_of_rest };
        if rest.will_restart() || rest.was_interrupted() {
            Some(if progress == 0 { -i64::from(libc::EINTR) } else { progress as i64 })
        } else if result_of_rest > 0 {
            Some(progress as i64 + result_of_rest)
        } else {
            None
        }
    }

    /// Whether the call was waiting, and goes on when the thread does.
    pub fn will_restart(&self) -> bool {
        (Self::RESUME_TIMED_WAIT..=Self::FIRST_RESTART_RESULT).contains(&self.result)
    }
}

/// The arguments with which a detour forks a copy of a process. Neither `clone` asks for a signal when its
/// child ends.
pub mod fork {
    /// The flags of the `clone` that starts the helper, which forks the copy and then exits.
    pub const HELPER_FLAGS: u64 = (libc::CLONE_VM | libc::CLONE_FILES) as u64;
    /// The flags with which the borrowed thread waits for the helper.
    pub const WAIT_FLAGS: u64 = libc::__WCLONE as u32 as u64;
    /// The flags of the `clone` that forks the copy. The copy's pid is written to the memory that the helper
    /// shares with the process.
    pub const COPY_FLAGS: u64 = libc::CLONE_PARENT_SETTID as u64;
    /// How long the copy waits to be stopped. It is about half a second, in a form that one instruction can
    /// load.
    pub const COPY_WAIT_NANOS: u64 = 1 << 29;
}
