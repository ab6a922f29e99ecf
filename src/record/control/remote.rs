//! `memrec ctl`: finds a running recorder and sends it one command.
//!
//! A recorder listens at the abstract socket `memrec-ctl-PID-ATTACHED-RANDOM`. Each side checks who
//! the other is, since such a socket has no permissions.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, process};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use crate::process::Pid;
use crate::process::maps;
use crate::process::status::{self, Status};
use crate::record::own_proc;
use crate::wire::QUEUE_NAME;

const PREFIX: &str = "memrec-ctl-";
pub(super) const ERROR_PREFIX: &str = "error: ";

/// A socket at which a recorder is listening for commands.
struct RecorderSocket {
    name: String,
    pid: Pid,
    /// A process that the recorder records and that is not its child, or 0 if there is none.
    attached: Pid,
}

impl RecorderSocket {
    /// Lists the sockets of all recorders in this network namespace, in the order of their pids.
    fn all() -> Vec<Self> {
        let table = fs::read("/proc/net/unix").unwrap_or_default();
        let parse = |line: &str| {
            let socket = line.rsplit_once(" @")?.1;
            let mut numbers = socket.strip_prefix(PREFIX)?.split('-').map(str::parse);
            Some(Self {
                name: socket.to_owned(),
                pid: numbers.next()?.ok()?,
                attached: numbers.next()?.ok()?,
            })
        };
        let mut all: Vec<_> = String::from_utf8_lossy(&table).lines().filter_map(parse).collect();
        all.sort_by(|a, b| (a.pid, &a.name).cmp(&(b.pid, &b.name)));
        all.dedup_by(|a, b| a.name == b.name);
        all
    }

    /// Connects, and checks that the listener really is the process that the socket's name claims.
    fn connect(&self) -> Option<UnixStream> {
        let address = SocketAddr::from_abstract_name(&self.name).ok()?;
        let stream = UnixStream::connect_addr(&address).ok()?;
        let peer = getsockopt(&stream, sockopt::PeerCredentials).ok()?;
        if peer.pid() as u32 == self.pid.0 { Some(stream) } else { None }
    }

    /// The file that the recorder is writing, which is the one that it holds locked.
    fn output(&self) -> Option<PathBuf> {
        let mut descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.pid)).ok()?.flatten();
        let locked = descriptors
            .find(|entry| fs::read_to_string(entry.path()).is_ok_and(|info| info.contains("FLOCK")))?;
        fs::read_link(Path::new(&format!("/proc/{}/fd", self.pid)).join(locked.file_name())).ok()
    }
}

/// Returns the sockets of the recorder that is `pid` or records it. With no `pid`, the user must have exactly one.
fn find(pid: Option<Pid>) -> Result<Vec<RecorderSocket>> {
    own_proc::enter()?;
    let mut sockets = RecorderSocket::all();
    let recorder = match pid {
        Some(pid) => nearest_recorder(pid, &sockets)?,
        None => only_recorder_of_user(&sockets)?,
    };
    sockets.retain(|socket| socket.pid == recorder);
    Ok(sockets)
}

/// Goes up from `pid` to the first process that is a recorder or has been entered by one, and returns that recorder.
fn nearest_recorder(pid: Pid, sockets: &[RecorderSocket]) -> Result<Pid> {
    for process in status::lineage(pid) {
        if let Some(socket) =
            sockets.iter().find(|socket| socket.attached == process || socket.pid == process)
        {
            return Ok(socket.pid);
        }
    }
    bail!("process {pid} is neither recording nor being recorded; check -p")
}

fn only_recorder_of_user(sockets: &[RecorderSocket]) -> Result<Pid> {
    let mut own: Vec<_> = sockets.iter().map(|socket| socket.pid).collect();
    own.retain(|&pid| Status::of(pid).number("Uid") == Some(geteuid().as_raw().into()));
    own.dedup();
    match own[..] {
        [] => bail!("you have no recording running; start one with `memrec record`"),
        [only] => Ok(only),
        _ => bail!("you have {} recordings running; pick one with -p, from {own:?}", own.len()),
    }
}

/// Sends a command to a recorder, and returns the text of its reply. For most commands that is empty.
pub fn send(pid: Option<Pid>, command: &str) -> Result<String> {
    let mut stream =
        find(pid)?.iter().find_map(RecorderSocket::connect).context("the recording has just ended")?;
    // A recorder that refuses this user has replied and closed already, so a failure to write is not an error.
    let _ = stream.write_all(command.as_bytes()).and_then(|()| stream.shutdown(Shutdown::Write));
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok();
    ensure!(reply.ends_with('\n'), "the recording ended before it answered");
    if let Some(reason) = reply.strip_prefix(ERROR_PREFIX) {
        bail!("{}", reason.trim_end());
    }
    Ok(reply.trim_end().to_owned())
}

/// The file that a recorder is writing. `pid` picks the recorder, as it does for [`send`].
pub fn output_of(pid: Option<Pid>) -> Result<PathBuf> {
    find(pid)?
        .iter()
        .find_map(RecorderSocket::output)
        .context("that recording is another user's, or is not going to a file")
}

/// The pid of the recorder that is writing a file.
pub fn writer_of(file: &Path) -> Option<Pid> {
    let file = file.canonicalize().ok()?;
    own_proc::enter().ok()?;
    let socket = RecorderSocket::all().into_iter().find(|socket| socket.output().as_ref() == Some(&file))?;
    Some(socket.pid)
}

/// The recorder that has attached to a process, or launched it and is still recording.
pub(in crate::record) fn recorder_of(pid: Pid) -> Option<Pid> {
    let recorder = find(Some(pid)).ok()?.first()?.pid;
    if recorder == pid {
        return None;
    }
    let has_queue = maps::read(pid).ok()?.iter().any(|mapping| mapping.is_memfd(QUEUE_NAME));
    if has_queue { Some(recorder) } else { None }
}

/// The name of this recorder's socket.
pub(super) fn socket_name(attached: Pid, random: u64) -> String {
    format!("{PREFIX}{}-{attached}-{random:x}", process::id())
}
