//! The pipes of `--control`, which work as perf's do. The recorder never blocks on them, whatever their other ends do.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::geteuid;

use super::command::Reply;
use crate::record::options::ControlPipe;

/// When this many replies are unsent, nobody is reading them, and the oldest is dropped.
const MAX_UNSENT: usize = 4096;
/// One read can take more than a pipe holds, so it never ends in the middle of a command.
const READ_BYTES: usize = 1 << 20;
/// memrec's copy of an inherited descriptor gets at least this number, clear of those that a user would name.
const LOWEST_COPY: i32 = 64;

/// The two ends that `--control` names. Its descriptor is the one that commands come from.
pub struct Pipe {
    commands: File,
    replies: Option<File>,
    lines: VecDeque<Vec<u8>>,
    /// A command has not been answered yet. The others wait, so that replies come in order.
    awaits_reply: bool,
    unsent: VecDeque<Vec<u8>>,
    buffer: Vec<u8>,
}

impl Pipe {
    pub fn open(pipe: &ControlPipe) -> Result<Self> {
        let (commands, replies) = match pipe {
            ControlPipe::Fifos(commands, replies) => {
                ensure!(
                    Some(commands) != replies.as_ref(),
                    "--control needs two different pipes for commands and replies"
                );
                (open_fifo(commands)?, replies.as_deref().map(open_fifo).transpose()?)
            }
            ControlPipe::Descriptors(commands, replies) => {
                (duplicate(*commands)?, replies.map(duplicate).transpose()?)
            }
        };
        Ok(Self {
            commands,
            replies,
            lines: VecDeque::new(),
            awaits_reply: false,
            unsent: VecDeque::new(),
            buffer: vec![0; READ_BYTES],
        })
    }

    /// Reads what is waiting. Returns false once there can be no more.
    pub fn receive(&mut self) -> bool {
        match self.commands.read(&mut self.buffer) {
            Ok(0) => false,
            Ok(length) => {
                self.lines.extend(split_commands(&self.buffer[..length]).map(<[u8]>::to_vec));
                true
            }
            Err(error) => error.kind() == std::io::ErrorKind::WouldBlock,
        }
    }

    /// The next command, once the one before has had its reply.
    pub fn next_command(&mut self) -> Option<Vec<u8>> {
        if self.awaits_reply {
            return None;
        }
        let line = self.lines.pop_front()?;
        self.awaits_reply = true;
        Some(line)
    }

    pub fn reply(&mut self, reply: Reply) {
        self.awaits_reply = false;
        if self.unsent.len() == MAX_UNSENT {
            self.unsent.pop_front();
        }
        self.unsent.push_back(match reply {
            Ok(None) => b"ack\n\0".to_vec(),
            Ok(Some(line)) => format!("{line}\nack\n\0").into(),
            Err(reason) => format!("error: {reason}\n").into(),
        });
        self.send_replies();
    }

    /// Sends the replies that there is room for.
    pub fn send_replies(&mut self) {
        let Some(replies) = &mut self.replies else {
            self.unsent.clear();
            return;
        };
        while !self.unsent.is_empty()
            && has_room(replies)
            && let Some(mut reply) = self.unsent.pop_front()
        {
            // A pipe that has room takes this much without blocking.
            reply.truncate(libc::PIPE_BUF);
            replies.write_all(&reply).ok();
        }
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.commands.as_fd()
    }
}

fn has_room(pipe: &File) -> bool {
    poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
}

/// A command ends at a newline, a NUL or the end of a write. C programs send a NUL after the newline.
fn split_commands(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_end = |byte: &u8| b"\n\0".contains(byte);
    bytes
        .split_inclusive(is_end)
        .filter(|line| *line != b"\0")
        .map(move |line| line.split(is_end).next().unwrap_or_default())
}

/// Opens a FIFO for both reading and writing, so that the other end may come and go.
fn open_fifo(path: &Path) -> Result<File> {
    let name = path.display();
    let metadata = path
        .metadata()
        .with_context(|| format!("cannot open the control pipe {name} (make it with mkfifo)"))?;
    ensure!(
        metadata.file_type().is_fifo(),
        "the control pipe {name} is not a FIFO; remove it and run mkfifo"
    );
    let sudoer = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    let has_trusted_owner = [Some(0), Some(geteuid().as_raw()), sudoer].contains(&Some(metadata.uid()));
    let is_private = has_trusted_owner && metadata.mode() & libc::S_IWOTH == 0;
    ensure!(is_private, "other users can write to the control pipe {name}; make it with mkfifo -m 600");
    File::options()
        .read(true)
        .write(true)
        .open(path)
        .with_context(|| format!("cannot open the control pipe {name}"))
}

/// Copies an inherited descriptor. The original stays open for the program, which may steer through it, as under perf.
fn duplicate(descriptor: i32) -> Result<File> {
    // SAFETY: F_DUPFD_CLOEXEC takes only numbers, and fails if the descriptor is not open.
    let copy = Errno::result(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, LOWEST_COPY) });
    let copy = copy.with_context(|| {
        format!("--control needs descriptor {descriptor} to be open, as with `exec {descriptor}<>FIFO`")
    })?;
    // SAFETY: the copy has just been opened, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(copy) })
}
