//! Refuses to enter a process whose seccomp filter could kill it for the system calls that entering makes.

use anyhow::{Result, bail};

use super::library::{AgentLibrary, MEMORY_CALLS};
use crate::process::Pid;
use crate::process::seccomp::{self, Objection, ThreadFilters};
use crate::process::trace::{Borrowed, HeldThread};
use crate::seccomp::{ANY, Call, HOOK_CALLS, PRIVATE_MEMORY, READ_WRITE, START_CALLS};

const CURRENT_FOLDER: u64 = libc::AT_FDCWD as u64;
const PRIVATE_FILE: i32 = libc::MAP_PRIVATE | libc::MAP_DENYWRITE;

/// The system calls of `dlopen`, and of malloc beneath it. Those that only some releases of glibc use are
/// optional.
const LOADING_CALLS: &[Call] = &[
    Call::new("openat", libc::SYS_openat, &[CURRENT_FOLDER, ANY, (libc::O_RDONLY | libc::O_CLOEXEC) as u64]),
    Call::new("read", libc::SYS_read, &[ANY, ANY, ANY]),
    Call::new("fstat", libc::SYS_fstat, &[ANY, ANY]).optional(),
    Call::new("newfstatat", libc::SYS_newfstatat, &[ANY, ANY, ANY, libc::AT_EMPTY_PATH as u64]).optional(),
    Call::mmap(READ_WRITE, PRIVATE_MEMORY),
    Call::mmap(libc::PROT_READ, PRIVATE_FILE),
    Call::mmap(libc::PROT_READ | libc::PROT_EXEC, PRIVATE_FILE | libc::MAP_FIXED),
    Call::mmap(READ_WRITE, PRIVATE_FILE | libc::MAP_FIXED),
    Call::mmap(READ_WRITE, PRIVATE_MEMORY | libc::MAP_FIXED),
    Call::new("brk", libc::SYS_brk, &[ANY]).optional(),
    Call::new("getrandom", libc::SYS_getrandom, &[ANY, 8, libc::GRND_NONBLOCK as u64]).optional(),
];

/// All the system calls that the borrowed thread makes.
fn borrowed_calls(library: AgentLibrary) -> impl Iterator<Item = &'static Call> {
    let memory_calls = if library.file.is_none() { MEMORY_CALLS } else { &[] };
    [START_CALLS, memory_calls, LOADING_CALLS, HOOK_CALLS, Borrowed::CALLS].into_iter().flatten()
}

/// Does the slow part of [`check`] before the process is held.
pub fn prepare(pid: Pid, library: AgentLibrary) {
    seccomp::prepare(pid, borrowed_calls(library));
}

/// Checks every thread, since each has filters of its own. `borrowed` is to load the agent, and all of them
/// will run the agent's hooks.
pub fn check(
    pid: Pid,
    borrowed: &HeldThread,
    others: &[HeldThread],
    library: AgentLibrary,
    is_forced: bool,
) -> Result<()> {
    let borrowed_verdict = ThreadFilters::of(borrowed.tid()).allow(borrowed_calls(library));
    let other_verdicts = others.iter().map(|thread| ThreadFilters::of(thread.tid()).allow(HOOK_CALLS));
    for verdict in other_verdicts.chain([borrowed_verdict]) {
        match verdict {
            Ok(()) => {}
            Err(Objection::Unknown) if is_forced => {}
            Err(objection @ Objection::Unknown) => bail!(
                "{objection}, and that could kill it; `memrec scan -p {pid}` is safe there. To record it, run \
                 memrec with CAP_SYS_ADMIN, or take the risk with --force"
            ),
            Err(objection) => {
                bail!("{objection}, which recording needs; `memrec scan -p {pid}` is safe there")
            }
        }
    }
    Ok(())
}
