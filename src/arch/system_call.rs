//! A system call in another process, in terms that are the same on every architecture.

/// The system call that a thread was stopped in, or just after.
#[derive(Clone, Copy)]
pub struct SystemCall {
    pub number: i64,
    pub arguments: [u64; 6],
    pub result: i64,
}

impl SystemCall {
    /// Has the kernel run the call again, unless a signal's handler runs first.
    pub const RESTART_UNLESS_HANDLED: i64 = -514;
    /// Has the kernel go on with a timed wait, through `restart_syscall`.
    pub const RESUME_TIMED_WAIT: i64 = -516;

    /// Whether the call was waiting, and goes on when the thread does.
    pub fn will_restart(&self) -> bool {
        (Self::RESUME_TIMED_WAIT..=-512).contains(&self.result)
    }
}
