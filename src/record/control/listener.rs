//! The recorder's end of `memrec ctl`. It never waits for a client, and needs no thread for one.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use super::command::Reply;
use super::remote::{ERROR_PREFIX, socket_name};
use crate::process::Pid;
use crate::record::ingest::listen;

/// With more clients than this that have yet to finish their command, the oldest is dropped.
const MAX_UNFINISHED: usize = 16;
/// How much is read from a client. This is far more than any command, so that an overlong one gets an error reply.
const MAX_COMMAND_BYTES: u64 = 1 << 20;

/// The socket at which a recorder takes commands. Its descriptor is readable while there is input.
pub struct RemoteListener {
    /// There is a socket for each process that has been entered, and its name tells `memrec ctl` that process's pid.
    listeners: Vec<UnixListener>,
    readable: Epoll,
    /// The clients whose commands are incomplete, each with what it has sent so far. The oldest comes first.
    unfinished: VecDeque<(UnixStream, Vec<u8>)>,
}

impl RemoteListener {
    pub fn bind(attached: &[Pid], random: u64) -> io::Result<Self> {
        let readable = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let mut listeners = Vec::new();
        let pids = if attached.is_empty() { &[Pid(0)] } else { attached };
        for &pid in pids {
            let listener = listen(&socket_name(pid, random))?;
            readable.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            listeners.push(listener);
        }
        Ok(Self { listeners, readable, unfinished: VecDeque::new() })
    }

    /// Returns the commands that have arrived whole.
    pub fn receive(&mut self) -> Vec<(Client, Vec<u8>)> {
        while let Some((stream, _)) = self.listeners.iter().find_map(|listener| listener.accept().ok()) {
            self.admit(stream);
        }
        let mut commands = Vec::new();
        for (stream, mut line) in std::mem::take(&mut self.unfinished) {
            // A client ends its command by shutting down its side of the stream.
            let room = MAX_COMMAND_BYTES - line.len() as u64;
            match (&stream).take(room).read_to_end(&mut line) {
                Ok(_) if self.readable.delete(&stream).is_ok() => commands.push((Client(stream), line)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.unfinished.push_back((stream, line))
                }
                _ => {}
            }
        }
        let excess = self.unfinished.len().saturating_sub(MAX_UNFINISHED);
        self.unfinished.drain(..excess);
        commands
    }

    fn admit(&mut self, stream: UnixStream) {
        let uid = getsockopt(&stream, sockopt::PeerCredentials).map(|peer| peer.uid());
        if uid != Ok(0) && uid != Ok(geteuid().as_raw()) {
            Client(stream).reply(Err("only the recording's owner and root may steer it".into()));
            return;
        }
        let is_watched = stream.set_nonblocking(true).is_ok()
            && self.readable.add(&stream, EpollEvent::new(EpollFlags::EPOLLIN, 0)).is_ok();
        if is_watched {
            self.unfinished.push_back((stream, Vec::new()));
        }
    }
}

impl AsFd for RemoteListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.readable.0.as_fd()
    }
}

/// A `memrec ctl` that is waiting for its reply.
pub struct Client(UnixStream);

impl Client {
    pub fn reply(mut self, reply: Reply) {
        let text = match reply {
            Ok(text) => text.unwrap_or_default(),
            Err(reason) => format!("{ERROR_PREFIX}{reason}"),
        };
        self.0.write_all(format!("{text}\n").as_bytes()).ok();
    }
}
