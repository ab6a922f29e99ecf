//! A recorded program that allocates on command, so that a test can steer in between.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Done, MEMREC, Sandbox};

/// Only keeps a broken test from hanging.
const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until there is something to read. Returns false if nothing comes.
pub fn await_input(source: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], PATIENCE.as_millis() as u16) == Ok(1)
}

/// What one read gives.
#[track_caller]
pub fn read_some(source: &mut (impl Read + AsFd)) -> Vec<u8> {
    assert!(await_input(source), "nothing to read");
    let mut bytes = vec![0; 4096];
    let length = source.read(&mut bytes).unwrap();
    bytes.truncate(length);
    bytes
}

/// The pids of the processes that a process's first thread has started, the oldest first.
pub fn children(pid: &str) -> Vec<String> {
    let list = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    list.split_whitespace().map(str::to_owned).collect()
}

/// A command that echoes each letter of its input once it has acted on it, as `programs/puppet.c` does.
pub struct Puppet<'a> {
    pub child: Child,
    sandbox: &'a Sandbox,
}

impl<'a> Puppet<'a> {
    pub fn spawn(sandbox: &'a Sandbox, command: &mut Command) -> Self {
        let stderr = std::fs::File::options().create(true).append(true).open(sandbox.path("stderr")).unwrap();
        Self {
            child: command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap(),
            sandbox,
        }
    }

    /// `memrec record OPTIONS -- COMMAND`, once the command is running.
    pub fn record(sandbox: &'a Sandbox, options: &[&str], command: &[&str]) -> Self {
        let mut puppet =
            Self::spawn(sandbox, sandbox.command(MEMREC).arg("record").args(options).arg("--").args(command));
        puppet.step(".");
        puppet
    }

    /// A recorder of every allocation of a running program, once it has attached.
    pub fn attach(sandbox: &'a Sandbox, program: &Puppet) -> Self {
        let mut recorder = Self::spawn(
            sandbox,
            sandbox.command(MEMREC).args(["record", "--sample", "exact", "-p", &program.pid()]),
        );
        eventually("the attach", || {
            assert!(recorder.child.try_wait().unwrap().is_none(), "{}", recorder.stderr());
            recorder.ctl("ping").status == 0
        });
        recorder
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    #[track_caller]
    pub fn step(&mut self, letters: &str) {
        for letter in letters.bytes() {
            self.child.stdin.as_mut().unwrap().write_all(&[letter]).unwrap();
            assert_eq!(read_some(self.child.stdout.as_mut().unwrap()), [letter]);
        }
    }

    pub fn ctl(&self, command: &str) -> Done {
        self.sandbox.memrec(&["ctl", command, "-p", &self.pid()])
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.sandbox.path("stderr")).unwrap()
    }

    /// The status, once the command has ended by itself.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        eventually("the end of the command", || self.child.try_wait().unwrap().is_some());
        let status = self.child.try_wait().unwrap().unwrap();
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
    }

    /// Ends the program by closing its input, even if its recorder is gone.
    #[track_caller]
    pub fn finish(&mut self) -> i32 {
        self.child.stdin = None;
        self.wait()
    }
}

impl Drop for Puppet<'_> {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
