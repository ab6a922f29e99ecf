//! Follows the command or process that is being recorded: passes signals on to it, and learns how it has ended.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{self, Signal};

use super::signals::Signals;
use crate::process::Pid;
use crate::process::status;

/// A shell reports a death by a signal as this plus the signal's number.
const SIGNAL_STATUS_BASE: u8 = 128;
/// How many of the processes that outlive the command are named to the user.
const MAX_NAMED_PROCESSES: usize = 3;

/// How a command ended.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Exited(u8),
    Signalled(i32),
}

/// How the subject is related to the recorder.
#[derive(Clone, Copy, PartialEq)]
enum Relation {
    /// It is the recorder's child.
    Launched,
    /// It was launched with `--daemonize`, so its signals and its status are not the recorder's business.
    Beside,
    /// It was running already.
    Attached,
}

/// The command that the recorder has launched, or the process that it has entered.
pub struct SubjectProcess {
    pid: Pid,
    name: String,
    origin: Relation,
    end: Option<End>,
    /// The recorder adopts orphans, so it has children for as long as any descendant of the command lives.
    has_children: bool,
}

impl SubjectProcess {
    pub fn launched(pid: Pid, name: String) -> Self {
        Self { pid, name, origin: Relation::Launched, end: None, has_children: true }
    }

    pub fn beside(pid: Pid, name: String) -> Self {
        Self { pid, name, origin: Relation::Beside, end: None, has_children: false }
    }

    pub fn attached(pid: Pid) -> Self {
        let name = format!("{} (pid {pid})", status::name(pid));
        Self { pid, name, origin: Relation::Attached, end: None, has_children: false }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_attached(&self) -> bool {
        self.origin == Relation::Attached
    }

    pub fn is_beside(&self) -> bool {
        self.origin == Relation::Beside
    }

    pub fn is_child(&self) -> bool {
        self.origin == Relation::Launched
    }

    /// How the command ended, once it has been reaped. It is known only of a child.
    pub fn end(&self) -> Option<End> {
        self.end
    }

    /// Whether the command, or anything that it started, is still there.
    pub fn has_descendants(&self) -> bool {
        self.has_children
    }

    /// Sends a signal to the command. Nothing is sent once it has been reaped, since its pid may have been reused.
    pub fn signal(&self, which: Signal) {
        if self.is_child() && self.end.is_none() {
            signal::kill(self.pid.for_nix(), which).ok();
        }
    }

    /// Collects the statuses of the children that have ended.
    #[allow(unsafe_code)]
    pub fn reap(&mut self) {
        // __WNOTHREAD keeps this wait from taking the events of threads that the recorder's tracer is waiting for.
        let flags = libc::WNOHANG | libc::__WNOTHREAD;
        while self.is_child() {
            let mut status = 0;
            // nix's wrapper is not used, because it would lose a death by a real-time signal.
            // SAFETY: `status` is writable.
            let reaped = unsafe { libc::waitpid(-1, &mut status, flags) };
            if reaped < 0 {
                self.has_children = Errno::last() != Errno::ECHILD;
            }
            if reaped <= 0 {
                break;
            }
            let is_command = reaped as u32 == self.pid.0;
            if is_command && libc::WIFEXITED(status) {
                self.end = Some(End::Exited(libc::WEXITSTATUS(status) as u8));
            } else if is_command && libc::WIFSIGNALED(status) {
                self.end = Some(End::Signalled(libc::WTERMSIG(status)));
            }
        }
    }

    /// Calls `is_done` until it returns true, and passes signals on meanwhile. `is_done` should sleep briefly.
    /// Once the recorder has been asked to end, this waits no longer than `grace`. Returns false if it gave up.
    pub fn wait_until(
        &mut self,
        signals: &Signals,
        grace: Duration,
        mut is_done: impl FnMut() -> bool,
    ) -> bool {
        let mut asked_at = signals.has_been_terminated().then(Instant::now);
        while !is_done() {
            for received in signals.take() {
                if received.asks_to_end() {
                    asked_at.get_or_insert_with(Instant::now);
                }
                if received.is_for_command() {
                    self.signal(received.signal);
                }
            }
            if asked_at.is_some_and(|time| time.elapsed() > grace) {
                return false;
            }
        }
        true
    }

    /// Stays with a command that outlives its recording, and returns the status to exit with.
    pub fn wait(mut self, signals: &Signals) -> u8 {
        loop {
            self.reap();
            match self.end {
                Some(End::Exited(status)) => return status,
                Some(End::Signalled(signal)) => return SIGNAL_STATUS_BASE + signal as u8,
                None if !self.is_child() => return 0,
                None => {}
            }
            signals.wait();
            for received in signals.take().filter(|received| received.is_for_command()) {
                self.signal(received.signal);
            }
        }
    }

    /// Says what became of the subject, as in "make exited 0".
    pub fn outcome(&self, is_alive: bool) -> String {
        let what = match self.end {
            Some(End::Exited(status)) => format!("exited {status}"),
            Some(End::Signalled(number)) => match Signal::try_from(number) {
                Ok(signal) => format!("was ended by {signal}"),
                Err(_) => format!("was ended by signal {number}"),
            },
            None if is_alive => "runs on; finished recording".into(),
            None => "ended".into(),
        };
        format!("{} {what}", self.name)
    }

    /// Tells the user which processes keep the recording going after the command has ended.
    pub fn say_what_is_left(&self) {
        let left = status::children(Pid::this());
        let mut names: Vec<_> = left
            .iter()
            .take(MAX_NAMED_PROCESSES)
            .map(|&pid| format!("{} (pid {pid})", status::name(pid)))
            .collect();
        if left.len() > names.len() {
            names.push(format!("{} more", left.len() - names.len()));
        }
        let text = format!(
            "memrec: {}; still recording {}. Stop with Ctrl-C or `memrec ctl finish -p {}`; \
             --no-wait does not wait",
            self.outcome(false),
            if names.is_empty() { "what it started".into() } else { names.join(", ") },
            Pid::this(),
        );
        if stderr_has_room(PollTimeout::ZERO) {
            writeln!(io::stderr(), "{}", text.replace(char::is_control, " ")).ok();
        }
    }
}

/// Whether a few lines can be printed without blocking, which would keep the recorder from its signals.
pub fn stderr_has_room(patience: PollTimeout) -> bool {
    poll(&mut [PollFd::new(io::stderr().as_fd(), PollFlags::POLLOUT)], patience) != Ok(0)
}
