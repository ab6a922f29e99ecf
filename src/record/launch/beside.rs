//! `--daemonize`: the command takes over the process that was started, and the recorder works from the side.
//!
//! The recorder is a grandchild whose parent has ended, so the command has no child that it does not know of.

#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Result;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, dup2_stdin, dup2_stdout, fork, setsid};

use super::command;
use crate::process::Pid;
use crate::record::limits::cannot;

/// The recorder's end of its link to the process that was started.
pub struct StartedProcess {
    pub pid: Pid,
    link: UnixStream,
}

/// The error for a command that was not run, when the other of the two processes has already printed the reason.
#[derive(Debug)]
pub struct AlreadyReported;

impl std::fmt::Display for AlreadyReported {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the command was not run")
    }
}

impl std::error::Error for AlreadyReported {}

/// Forks the recorder, and returns in that new process, which keeps stderr and the descriptors in `kept`.
///
/// The calling process must have only one thread. It goes on to execute the command, and returns only with an error.
pub fn fork_recorder(words: &[OsString], kept: &[i32]) -> Result<StartedProcess> {
    let pid = Pid::this();
    let inherited = open_descriptors();
    let (link, commands_end) = UnixStream::pair().map_err(|error| cannot("start the recorder", error))?;
    // SAFETY: the process has only one thread, so its child inherits no lock that is held.
    let fork = || unsafe { fork() }.map_err(|errno| cannot("start the recorder", errno));
    if let ForkResult::Parent { child } = fork()? {
        drop(link);
        waitpid(child, None).ok();
        return Err(become_command(words, commands_end));
    }
    if fork()?.is_parent() {
        // SAFETY: `_exit` takes only a number. This intermediate process has nothing to flush.
        unsafe { libc::_exit(0) };
    }
    // The recorder leaves the session, since the terminal's signals are meant for the command.
    setsid().ok();
    // The peer of an inherited pipe or socket must see it close when the command closes it.
    for descriptor in inherited {
        if descriptor > libc::STDERR_FILENO && !kept.contains(&descriptor) {
            // SAFETY: the descriptor was open before memrec began, so no Rust value owns it.
            unsafe { libc::close(descriptor) };
        }
    }
    // stdin and stdout are replaced by the root folder, since a container may have no /dev/null.
    let nothing = File::open("/")?;
    dup2_stdin(&nothing)?;
    dup2_stdout(&nothing)?;
    Ok(StartedProcess { pid, link })
}

fn open_descriptors() -> Vec<i32> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let mut descriptors: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // The list includes the descriptor through which the folder was read, and that one is closed by now.
    descriptors.retain(|descriptor| fs::read_link(format!("/proc/self/fd/{descriptor}")).is_ok());
    descriptors
}

/// Waits until the recorder is ready, and then executes the command. The recorder sends its pid, the name of its
/// socket and the library's path, separated by NULs.
fn become_command(words: &[OsString], mut link: UnixStream) -> anyhow::Error {
    let mut message = Vec::new();
    link.read_to_end(&mut message).ok();
    let [recorder, socket, library] = Vec::from_iter(message.split(|&byte| byte == 0))[..] else {
        return AlreadyReported.into();
    };
    let recorder: libc::c_ulong = String::from_utf8_lossy(recorder).parse().unwrap_or(0);
    // Yama lets only ancestors trace a process, unless the process names its tracer. Without Yama this call fails.
    // SAFETY: PR_SET_PTRACER takes a number, and touches no memory.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, recorder) };
    let library = Path::new(OsStr::from_bytes(library));
    let not_run = command::exec(words, library, &String::from_utf8_lossy(socket));
    // Any byte tells the recorder that the exec has failed.
    link.write_all(b"!").ok();
    not_run.into()
}

impl StartedProcess {
    /// Tells the process to execute the command, and returns whether it could. If not, it prints the reason itself.
    pub fn run_command(mut self, library: &Path, socket: &str) -> Result<bool> {
        let pid = std::process::id().to_string();
        let message = [pid.as_bytes(), socket.as_bytes(), library.as_os_str().as_bytes()].join(&0);
        self.link.write_all(&message)?;
        self.link.shutdown(Shutdown::Write)?;
        // A successful exec closes the other end, with nothing written.
        Ok(self.link.read(&mut [0])? == 0)
    }
}
