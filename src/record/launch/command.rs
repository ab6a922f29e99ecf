//! Starts the command as it would have started without memrec, apart from a few environment variables.

#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, io};

use nix::unistd::{AccessFlags, access};

use super::{execs, inherited};
use crate::module_kind::ModuleKind;
use crate::process::Pid;
use crate::record::limits::remedy;
use crate::wire::{ASAN_OPTIONS, SOCKET_VARIABLE, rejects_agent};

/// The error for a command that could not be executed.
#[derive(Debug)]
pub struct NotRun {
    program: OsString,
    error: io::Error,
}

impl NotRun {
    /// The exit status that a shell would give for this error.
    pub fn status(&self) -> u8 {
        if self.error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for NotRun {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let path = Path::new(&self.program);
        let advice = match self.error.kind() {
            io::ErrorKind::NotFound if is_bare_name(&self.program) && path.is_file() => {
                format!("write ./{} to run the one here", path.display())
            }
            io::ErrorKind::NotFound if path.is_file() => "the interpreter that it names is missing".into(),
            io::ErrorKind::NotFound => "check its name and PATH".into(),
            _ => remedy(&self.error).unwrap_or("name an executable file").into(),
        };
        write!(out, "cannot run {}: {}; {advice}", path.display(), self.error)
    }
}

impl std::error::Error for NotRun {}

/// Whether a program's name has no slash, and is therefore looked up in `PATH`.
fn is_bare_name(program: &OsStr) -> bool {
    !program.as_bytes().contains(&b'/')
}

/// The file that `execvp` would run.
pub fn locate(program: &OsStr) -> PathBuf {
    if is_bare_name(program)
        && let Some(folders) = env::var_os("PATH")
    {
        for folder in env::split_paths(&folders) {
            let path = folder.join(program);
            if path.is_file() && access(&path, AccessFlags::X_OK).is_ok() {
                return path;
            }
        }
    }
    program.into()
}

/// Runs the command as a child, and returns its pid.
pub fn spawn(words: &[OsString], library: &Path, socket: &str) -> Result<Pid, NotRun> {
    let child = command(words, library, socket).spawn();
    child.map(|child| Pid(child.id())).map_err(|error| NotRun { program: words[0].clone(), error })
}

/// Makes this process the command. It returns only if it cannot.
pub fn exec(words: &[OsString], library: &Path, socket: &str) -> NotRun {
    NotRun { program: words[0].clone(), error: command(words, library, socket).exec() }
}

fn command(words: &[OsString], library: &Path, socket: &str) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command.env(SOCKET_VARIABLE, socket);
    command.env("LD_PRELOAD", preload_list(&words[0], library));
    command.env("ASAN_OPTIONS", asan_options());
    // SAFETY: `restore` makes only system calls, which are allowed between fork and exec.
    unsafe { command.pre_exec(inherited::restore) };
    command
}

/// The command's `LD_PRELOAD`: the agent, unless the program cannot load it, and then the user's own libraries.
fn preload_list(program: &OsStr, agent: &Path) -> OsString {
    let mut libraries = Vec::new();
    if !rejects_agent(&execs::head_of(&locate(program))) {
        libraries.push(agent.as_os_str());
    }
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    for library in inherited.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes) {
        // The agent of an outer recorder is left out, since it may be of another version.
        if !library.is_empty() && ModuleKind::of(library) != ModuleKind::Agent {
            libraries.push(library);
        }
    }
    libraries.join(OsStr::new(":"))
}

/// The command's `ASAN_OPTIONS`: those that the agent needs, and then the user's own, which take precedence.
fn asan_options() -> OsString {
    let mut options = OsStr::from_bytes(ASAN_OPTIONS.to_bytes()).to_owned();
    if let Some(inherited) = env::var_os("ASAN_OPTIONS") {
        options.push(":");
        options.push(inherited);
    }
    options
}
