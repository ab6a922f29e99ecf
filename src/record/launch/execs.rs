//! Notices the programs that run without the agent, such as static ones.
//!
//! An agent announces each program that its process is about to execute. If that program never registers, the
//! recording gets a gap that names it.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use object::read::ReadCache;
use object::read::elf::{ElfFile64, ProgramHeader};
use rustc_hash::FxHashMap;

use crate::format::{Gap, GapCause, GapProcess, Obstacle};
use crate::module_kind::ModuleKind;
use crate::process::Pid;
use crate::process::maps::open_regular;
use crate::process::status::Status;
use crate::wire::rejects_agent;

/// How far apart an announcement and its registration may be. A pid is not reused within this time.
const PATIENCE: Duration = Duration::from_secs(10);
/// A program that was announced this shortly before the recording ends may simply not have registered yet.
const STARTUP_TIME: Duration = Duration::from_millis(100);
/// How much of a program's file is read to tell its kind.
const HEAD_BYTES: u64 = 1024;
const ELF32_MAGIC: &[u8] = b"\x7fELF\x01";

/// The programs that have been announced and have yet to register.
///
/// An announcement and its registration may be seen in either order. They are matched by the pid that the process
/// has in its own namespace, which a process in another namespace may have too. Where the pid leaves that open, the
/// program's file decides: a static program, for one, cannot be what has registered.
#[derive(Default)]
pub struct ExpectedPrograms {
    /// The key is the pid that the agent has given, which is that in the process's own namespace.
    expected: FxHashMap<Pid, ExpectedProgram>,
    /// The recent registrations, with the same kind of key. Their announcements may still arrive.
    registered: FxHashMap<Pid, Instant>,
    /// The gaps of the programs whose pid has been announced again, in another namespace.
    displaced: Vec<Gap>,
    shells: Vec<ExpectedShell>,
}

struct ExpectedProgram {
    path: PathBuf,
    announced: Instant,
    /// Its pid in the recorder's namespace, if that is known.
    outer_pid: Option<Pid>,
}

/// A shell that libc starts for `system` or `popen`, and whose pid is not known.
struct ExpectedShell {
    parent: Pid,
    announced: Instant,
    /// What to report if the shell never registers.
    unreached: GapCause,
}

impl ExpectedPrograms {
    /// Notes an announcement. `seen_in_order` says that the program cannot have registered yet, as when a process
    /// announces its own exec.
    pub fn expect(&mut self, pid: Pid, outer_pid: Option<Pid>, path: PathBuf, seen_in_order: bool) {
        if !seen_in_order && self.registered.contains_key(&pid) {
            // In the recorder's own namespace, that registration is taken to be this program's.
            let is_in_own_namespace = outer_pid == Some(pid);
            if is_in_own_namespace || could_load_agent(&path) {
                return;
            }
        }
        let program = ExpectedProgram { path, announced: Instant::now(), outer_pid };
        let Some(earlier) = self.expected.insert(pid, program) else { return };
        let is_same_process = outer_pid.is_some() && earlier.outer_pid == outer_pid;
        if !is_same_process && !could_load_agent(&earlier.path) {
            self.displaced.push(not_entered(earlier.outer_pid.unwrap_or(pid), &earlier.path));
        }
    }

    pub fn expect_shell(&mut self, parent: Pid, unreached: GapCause) {
        self.shells.push(ExpectedShell { parent, announced: Instant::now(), unreached });
    }

    /// Notes that a shell has registered. `parent` is `None` if the parent is not a recorded process, as when the
    /// shell has been orphaned.
    pub fn shell_registered(&mut self, pid: Pid, parent: Option<Pid>) {
        // A shell that was announced with its pid is not one of those that libc starts.
        if self.expected.contains_key(&pid) {
            return;
        }
        let could_be = |shell: &ExpectedShell| match parent {
            Some(parent) => shell.parent == parent,
            None => !Status::of(shell.parent).is_alive(),
        };
        if let Some(index) = self.shells.iter().rposition(could_be) {
            self.shells.remove(index);
        }
    }

    /// Takes an announcement back, because the exec has failed.
    pub fn retract(&mut self, pid: Pid) {
        self.expected.remove(&pid);
    }

    pub fn registered(&mut self, pid: Pid) {
        self.expected.remove(&pid);
        self.registered.insert(pid, Instant::now());
    }

    /// Returns a gap for each program that has failed to register in time. With `at_end`, none gets more time.
    pub fn overdue(&mut self, at_end: bool) -> Vec<Gap> {
        self.registered.retain(|_, when| when.elapsed() < PATIENCE);
        let is_overdue = |announced: Instant| at_end || announced.elapsed() > PATIENCE;
        let is_starting =
            |pid, announced: Instant| announced.elapsed() < STARTUP_TIME && Status::of(pid).is_alive();
        let mut gaps = std::mem::take(&mut self.displaced);
        for (pid, program) in self.expected.extract_if(|_, program| is_overdue(program.announced)) {
            if !program.outer_pid.is_some_and(|pid| is_starting(pid, program.announced)) {
                gaps.push(not_entered(program.outer_pid.unwrap_or(pid), &program.path));
            }
        }
        for shell in self.shells.extract_if(.., |shell| is_overdue(shell.announced)) {
            if !is_starting(shell.parent, shell.announced) {
                gaps.push(shell.unreached.into());
            }
        }
        gaps
    }
}

/// The first bytes of a program, which tell what kind it is.
pub fn head_of(program: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    open_regular(program).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).ok();
    head
}

fn is_static(program: &Path) -> bool {
    let Ok(file) = open_regular(program) else { return false };
    let data = ReadCache::new(file);
    let Ok(elf) = ElfFile64::<object::LittleEndian, _>::parse(&data) else { return false };
    elf.elf_program_headers().iter().all(|header| header.p_type(elf.endian()) != object::elf::PT_INTERP)
}

/// The reason that a program's file shows for running without the agent.
fn obstacle_in(program: &Path) -> Obstacle {
    let head = head_of(program);
    if head.starts_with(ELF32_MAGIC) {
        Obstacle::ThirtyTwoBit
    } else if rejects_agent(&head) {
        Obstacle::Musl
    } else if is_static(program) {
        Obstacle::Static
    } else if program.metadata().is_ok_and(|metadata| metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
    {
        Obstacle::Setuid
    } else {
        Obstacle::Unknown
    }
}

/// Returns false only if the program's file rules the agent out. A setuid program does load it for its own user,
/// and so does the loader, although that looks like a static program.
fn could_load_agent(program: &Path) -> bool {
    ModuleKind::of(program) == ModuleKind::Loader
        || matches!(obstacle_in(program), Obstacle::Setuid | Obstacle::Unknown)
}

/// The gap for a program that has run without the agent.
fn not_entered(pid: Pid, program: &Path) -> Gap {
    let obstacle = obstacle_in(program);
    let name = program.file_name().unwrap_or_default().to_string_lossy().into();
    let cause = GapCause::NotEntered { program: program.to_string_lossy().into(), obstacle };
    GapProcess { id: None, pid: pid.0, name }.with(cause)
}

/// `ldd` runs the dynamic loader in a mode in which it starts no program, so there is nothing to record.
pub fn only_lists_libraries(parent: &str, program: &Path) -> bool {
    parent == "ldd" && ModuleKind::of(program) == ModuleKind::Loader
}
