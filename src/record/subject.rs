//! The command or process that the recording is of, and when it is over.

use std::io::{self, Write};

use nix::errno::Errno;
use nix::sys::signal::{self, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;

use crate::target::status;

/// How a command ended.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Exited(u8),
    Signalled(i32),
}

pub struct Watched {
    pub pid: u32,
    pub name: String,
    pub attached: bool,
    pub end: Option<End>,
    /// The recorder is a subreaper, so this holds as long as any descendant lives.
    pub has_children: bool,
}

impl Watched {
    pub fn new(pid: u32, name: String, attached: bool) -> Self {
        Self { pid, name, attached, end: None, has_children: !attached }
    }

    /// Only the command is signalled, and only until it has been reaped, so the pid is still its own.
    pub fn signal(&self, which: Signal) {
        if !self.attached && self.end.is_none() {
            signal::kill(Pid::from_raw(self.pid as i32), which).ok();
        }
    }

    #[allow(unsafe_code)]
    pub fn reap(&mut self) {
        while !self.attached {
            let mut status = 0;
            // SAFETY: the status is writable. nix's wrapper would lose a death by a real-time signal.
            match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
                0 => break,
                -1 => return self.has_children = Errno::last() != Errno::ECHILD,
                pid if pid as u32 != self.pid => {}
                _ if libc::WIFEXITED(status) => self.end = Some(End::Exited(libc::WEXITSTATUS(status) as u8)),
                _ if libc::WIFSIGNALED(status) => self.end = Some(End::Signalled(libc::WTERMSIG(status))),
                _ => {}
            }
        }
    }

    /// Stays with a command that outlives its recording, and returns the status to exit with.
    pub fn outlast(mut self, signals: &SignalFd) -> u8 {
        loop {
            self.reap();
            match self.end {
                Some(End::Exited(status)) => return status,
                Some(End::Signalled(signal)) => return 128 + signal as u8,
                None if self.attached => return 0,
                None => {}
            }
            let mut readable =
                [nix::poll::PollFd::new(std::os::fd::AsFd::as_fd(signals), nix::poll::PollFlags::POLLIN)];
            nix::poll::poll(&mut readable, None::<u8>).ok();
            while let Some((which, sent_by_process)) = next_signal(signals) {
                if is_for_command(which, sent_by_process) {
                    self.signal(which);
                }
            }
        }
    }

    /// What became of it, as the start of a sentence.
    pub fn outcome(&self, is_alive: bool) -> String {
        let what = match self.end {
            Some(End::Exited(status)) => format!("exited {status}"),
            Some(End::Signalled(signal)) => {
                format!(
                    "was ended by {}",
                    Signal::try_from(signal).map_or(format!("signal {signal}"), |it| it.to_string())
                )
            }
            None if is_alive => "runs on; finished recording".into(),
            None => "ended".into(),
        };
        format!("{} {what}", self.name)
    }

    pub fn say_what_is_left(&self) {
        let left = status::children(std::process::id());
        let mut names: Vec<_> =
            left.iter().take(3).map(|&pid| format!("{} (pid {pid})", status::name(pid))).collect();
        if left.len() > names.len() {
            names.push(format!("{} more", left.len() - names.len()));
        }
        let text = format!(
            "memrec: {}; still recording {}. Stop with Ctrl-C or `memrec ctl finish -p {}`; \
             --no-wait does not wait",
            self.outcome(false),
            if names.is_empty() { "what it started".into() } else { names.join(", ") },
            std::process::id(),
        );
        writeln!(io::stderr(), "{}", text.replace(char::is_control, " ")).ok();
    }
}

/// A signal, and whether a process sent it rather than the terminal.
pub fn next_signal(signals: &SignalFd) -> Option<(Signal, bool)> {
    let info = signals.read_signal().ok()??;
    Some((Signal::try_from(info.ssi_signo as i32).ok()?, info.ssi_code <= 0))
}

/// The terminal's signals reach the command by themselves.
pub fn is_for_command(signal: Signal, sent_by_process: bool) -> bool {
    signal == Signal::SIGTERM || sent_by_process && [Signal::SIGHUP, Signal::SIGUSR1].contains(&signal)
}
