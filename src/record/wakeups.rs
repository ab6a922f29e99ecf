//! Everything that the recorder's loop sleeps on.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::allocators::PatchOutcome;
use super::control::{Client, Pipe, RemoteListener, Reply, Requester};
use super::inbox::{Inbox, InboxSender};
use super::ingest::RegistrationListener;
use super::launch::{ReceivedSignal, Signals};
use super::limits::{cannot, ensure_free_descriptors};
use super::scans::ScanProgress;
use crate::format::ProcessId;

const MAX_EVENTS_PER_WAIT: usize = 64;

/// Something for the loop to deal with.
pub enum Wakeup {
    ProcessEnded(ProcessId),
    /// Processes are waiting for their queues.
    Registrations,
    Signal(ReceivedSignal),
    RemoteCommand(Client, Vec<u8>),
    /// The effect of a command has reached the file, so its reply can be sent.
    Written(Requester, Reply),
    Scan(ScanProgress),
    Patched(PatchOutcome),
}

/// Tells which descriptor epoll has found ready. A value that fits in 32 bits is the id of a process that has ended.
#[derive(Clone, Copy)]
#[repr(u64)]
enum Token {
    Signals = 1 << 32,
    Registrations,
    Remotes,
    Inbox,
    Pipe,
}

/// The recorder's descriptors, and the set in which it waits for them.
pub struct Wakeups {
    epoll: Epoll,
    inbox: Inbox<Wakeup>,
    signals: Signals,
    registrations: RegistrationListener,
    remotes: RemoteListener,
    pipe: Option<Pipe>,
}

impl Wakeups {
    pub fn new(
        signals: Signals,
        registrations: RegistrationListener,
        remotes: RemoteListener,
        pipe: Option<Pipe>,
    ) -> Result<Self> {
        let create = || {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            let inbox = Inbox::new()?;
            let wakeups = Self { epoll, inbox, signals, registrations, remotes, pipe };
            wakeups.watch(&wakeups.signals, Token::Signals as u64)?;
            wakeups.watch(&wakeups.registrations, Token::Registrations as u64)?;
            wakeups.watch(&wakeups.remotes, Token::Remotes as u64)?;
            wakeups.watch(&wakeups.inbox, Token::Inbox as u64)?;
            nix::Result::Ok(wakeups)
        };
        let wakeups = create().map_err(|errno| cannot("wait for events", errno))?;
        ensure_free_descriptors(&wakeups.signals)?;
        if let Some(pipe) = &wakeups.pipe {
            wakeups
                .watch(pipe, Token::Pipe as u64)
                .context("--control needs a pipe or a socket to read commands from")?;
        }
        Ok(wakeups)
    }

    fn watch(&self, source: impl AsFd, token: u64) -> nix::Result<()> {
        self.epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, token))
    }

    /// Reports the process's end, for as long as `pidfd` stays open.
    pub fn watch_process(&self, process: ProcessId, pidfd: impl AsFd) -> nix::Result<()> {
        self.watch(pidfd, process.0.into())
    }

    /// Lets another thread wake the loop.
    pub fn sender(&self) -> InboxSender<Wakeup> {
        self.inbox.sender()
    }

    /// Sleeps until something happens, or for `timeout`. The ends of processes come first.
    pub fn wait(&mut self, timeout: Duration) -> Vec<Wakeup> {
        let mut events = [EpollEvent::empty(); MAX_EVENTS_PER_WAIT];
        let millis = u16::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(u16::MAX);
        let count = self.epoll.wait(&mut events, millis).unwrap_or(0);
        let tokens = || events[..count].iter().map(EpollEvent::data);
        let is_ready = |token: Token| tokens().any(|ready| ready == token as u64);

        let ended = tokens().filter_map(|token| u32::try_from(token).ok());
        let mut wakeups: Vec<_> = ended.map(|id| Wakeup::ProcessEnded(ProcessId(id))).collect();
        if is_ready(Token::Registrations) {
            wakeups.push(Wakeup::Registrations);
        }
        if is_ready(Token::Remotes) {
            let commands = self.remotes.receive().into_iter();
            wakeups.extend(commands.map(|(client, line)| Wakeup::RemoteCommand(client, line)));
        }
        if is_ready(Token::Pipe)
            && let Some(pipe) = &mut self.pipe
        {
            let is_open = pipe.receive();
            if !is_open {
                self.epoll.delete(&*pipe).ok();
            }
        }
        if is_ready(Token::Inbox) {
            wakeups.extend(self.inbox.take());
        }
        if is_ready(Token::Signals) {
            wakeups.extend(self.signals.take().map(Wakeup::Signal));
        }
        wakeups
    }

    /// Takes what other threads have sent, without waiting.
    pub fn take_sent(&self) -> Vec<Wakeup> {
        self.inbox.take()
    }

    pub fn signals(&self) -> &Signals {
        &self.signals
    }

    pub fn registrations(&self) -> &RegistrationListener {
        &self.registrations
    }

    /// The control pipe, if there is one.
    pub fn pipe(&mut self) -> Option<&mut Pipe> {
        self.pipe.as_mut()
    }

    /// Closes everything but the signals, which a command that outlives its recording still needs.
    pub fn into_signals(self) -> Signals {
        self.signals
    }
}
