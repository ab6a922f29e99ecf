//! The signals that the recorder takes in its loop, rather than dying of them.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::process::Pid;
use crate::process::status;

/// The signals that are blocked and read from a descriptor. With SIGXFSZ blocked, a write past the limit on file
/// size fails with an error, and does not kill the recorder.
const TAKEN: [Signal; 8] = {
    use Signal::*;
    [SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ]
};

/// A signal that has reached the recorder.
#[derive(Clone, Copy)]
pub struct ReceivedSignal {
    pub signal: Signal,
    /// The process that sent it; `None` for the terminal.
    sender: Option<Pid>,
}

impl ReceivedSignal {
    /// Whether the recorder must pass the signal on. The terminal's signals reach the command by themselves.
    pub fn is_for_command(self) -> bool {
        match self.signal {
            Signal::SIGTERM => true,
            Signal::SIGHUP | Signal::SIGUSR1 => self.sender.is_some(),
            // A program that signals its whole group, as a shell or `make` may, has had the signal already.
            Signal::SIGINT | Signal::SIGQUIT => self.sender.is_some_and(|sender| !is_descendant(sender)),
            _ => false,
        }
    }

    pub fn asks_to_end(self) -> bool {
        matches!(self.signal, Signal::SIGINT | Signal::SIGTERM)
    }
}

fn is_descendant(pid: Pid) -> bool {
    status::lineage(pid).any(|ancestor| ancestor == Pid::this())
}

/// The queue of signals that wait to be read.
pub struct Signals {
    queue: SignalFd,
    terminated: Cell<bool>,
}

impl Signals {
    /// Blocks the signals in this thread, and so in every thread that it starts later.
    pub fn block() -> nix::Result<Self> {
        let mask = SigSet::from_iter(TAKEN);
        mask.thread_block()?;
        let queue = SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { queue, terminated: Cell::new(false) })
    }

    /// Whether SIGTERM has ever been taken.
    pub fn has_been_terminated(&self) -> bool {
        self.terminated.get()
    }

    /// Takes the signals that are waiting.
    pub fn take(&self) -> impl Iterator<Item = ReceivedSignal> {
        std::iter::from_fn(|| {
            let info = self.queue.read_signal().ok()??;
            let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
            if signal == Signal::SIGTERM {
                self.terminated.set(true);
            }
            let is_from_process = info.ssi_code <= libc::SI_USER;
            let sender = if is_from_process { Some(Pid(info.ssi_pid)) } else { None };
            Some(ReceivedSignal { signal, sender })
        })
    }

    /// Sleeps until there is a signal to take.
    pub fn wait(&self) {
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], None::<u8>).ok();
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
