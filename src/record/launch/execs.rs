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

use super::identity::{AnnouncedProcess, ProcessIdentity};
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
/// An announcement and its registration may be seen in either order.
#[derive(Default)]
pub struct ExpectedPrograms {
    expected: Vec<ExpectedProgram>,
    /// The recent registrations, whose announcements may still arrive. Each is listed under its pid in the recorder's
    /// namespace and under that in its own.
    registered: FxHashMap<u32, Vec<(ProcessIdentity, Instant)>>,
    shells: Vec<ExpectedShell>,
}

struct ExpectedProgram {
    process: AnnouncedProcess,
    path: PathBuf,
    announced: Instant,
}

/// A shell that libc starts for `system` or `popen`, and whose pid is not known.
struct ExpectedShell {
    parent: Pid,
    announced: Instant,
    /// What to report if the shell never registers.
    unreached: GapCause,
}

impl ExpectedPrograms {
    /// Notes that a process is about to execute the program at `path`.
    pub fn expect(&mut self, process: AnnouncedProcess, path: PathBuf) {
        if self.has_registered_already(process) {
            return;
        }
        self.retract(process);
        self.expected.push(ExpectedProgram { process, path, announced: Instant::now() });
    }

    fn has_registered_already(&self, process: AnnouncedProcess) -> bool {
        // When a process announces its own exec, the announcement is always read before the next registration.
        let AnnouncedProcess::Child { named_pid, .. } = process else { return false };
        let mut candidates = self.registered.get(&named_pid).into_iter().flatten();
        candidates.any(|&(registered, _)| process.is(registered))
    }

    pub fn expect_shell(&mut self, parent: Pid, unreached: GapCause) {
        self.shells.push(ExpectedShell { parent, announced: Instant::now(), unreached });
    }

    /// Notes that a shell has registered. `parent` is `None` if the parent is not a recorded process, as when the
    /// shell has been orphaned.
    pub fn shell_registered(&mut self, shell: ProcessIdentity, parent: Option<Pid>) {
        // A shell that was announced with its pid is not one of those that libc starts.
        if self.expected.iter().any(|program| program.process.is(shell)) {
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
    pub fn retract(&mut self, process: AnnouncedProcess) {
        self.expected.retain(|program| program.process != process);
    }

    pub fn registered(&mut self, process: ProcessIdentity) {
        self.expected.retain(|program| !program.process.is(process));
        let registration = (process, Instant::now());
        self.registered.entry(process.pid.0).or_default().push(registration);
        if process.own_pid != process.pid.0 {
            self.registered.entry(process.own_pid).or_default().push(registration);
        }
    }

    /// Returns a gap for each program that has failed to register in time. With `at_end`, none gets more time.
    pub fn overdue(&mut self, at_end: bool) -> Vec<Gap> {
        self.registered.retain(|_, registrations| {
            registrations.retain(|(_, when)| when.elapsed() < PATIENCE);
            !registrations.is_empty()
        });
        let is_overdue = |announced: Instant| at_end || announced.elapsed() > PATIENCE;
        let is_starting =
            |pid, announced: Instant| announced.elapsed() < STARTUP_TIME && Status::of(pid).is_alive();
        let mut gaps = Vec::new();
        for program in self.expected.extract_if(.., |program| is_overdue(program.announced)) {
            if !program.process.pid().is_some_and(|pid| is_starting(pid, program.announced)) {
                gaps.push(not_entered(program.process.best_known_pid(), &program.path));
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
