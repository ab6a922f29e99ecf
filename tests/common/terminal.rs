//! A pseudo-terminal, at which a test types and reads.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use nix::unistd::{Pid, tcgetpgrp};

use super::puppet::{await_input, read_some};

pub struct Terminal {
    users_end: File,
    programs_end: OwnedFd,
}

impl Terminal {
    pub fn new() -> Self {
        let ends = nix::pty::openpty(None, None).unwrap();
        Self { users_end: ends.master.into(), programs_end: ends.slave }
    }

    pub fn spawn(&self, command: &mut Command) -> Child {
        let end = || self.programs_end.try_clone().unwrap();
        command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap()
    }

    /// Types `keys`, waits for `answer` to appear, and returns all that has appeared meanwhile.
    #[track_caller]
    pub fn converse(&mut self, keys: &str, answer: &str) -> String {
        self.users_end.write_all(keys.as_bytes()).unwrap();
        let mut screen = String::new();
        while !screen.contains(answer) {
            assert!(await_input(&self.users_end), "{keys:?} brought no {answer:?}, only {screen:?}");
            screen += &String::from_utf8_lossy(&read_some(&mut self.users_end));
        }
        screen
    }

    /// The first process of the job that has the terminal.
    pub fn foreground_job(&self) -> Pid {
        tcgetpgrp(&self.users_end).unwrap()
    }
}
