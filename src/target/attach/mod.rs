//! Enters a running process: borrows one thread at a safe moment, has it load the agent, and puts the
//! thread back as it was. The other threads run on meanwhile.

mod call;
mod libraries;
mod safe_point;

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use call::Borrowed;
use libraries::Libraries;

use crate::target::status::Status;
use crate::target::trace::Held;
use crate::wire::thread::GAP_OFFSET;

const PERMISSION: &str = "run memrec as root or with CAP_SYS_PTRACE, or as the process's owner with \
     /proc/sys/kernel/yama/ptrace_scope set to 0";

/// Refuses a process that cannot be entered, without touching it.
pub fn check(pid: u32) -> Result<()> {
    let status = Status::of(pid);
    ensure!(status.field("Name").is_some(), "there is no process {pid}; check -p");
    ensure!(pid != std::process::id(), "process {pid} is memrec itself; check -p");
    if let Some(process) = status.number("Tgid").filter(|&process| process != u64::from(pid)) {
        bail!("{pid} is a thread; give its process, -p {process}");
    }
    ensure!(
        status.is_alive(),
        "process {pid}, or its first thread, has ended; record it from its start instead"
    );
    if let Some(tracer @ 1..) = status.number("TracerPid") {
        bail!("process {pid} is already traced by process {tracer}; detach that first");
    }
    let is_stopped = status.field("State").is_some_and(|state| state.starts_with('T'));
    ensure!(!is_stopped, "process {pid} is stopped; continue it first, with kill -CONT");
    ensure!(
        status.number("Seccomp") != Some(1),
        "process {pid} is in strict seccomp mode, so loading a library would kill it"
    );
    open_memory(pid)?;
    let network = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    ensure!(
        network(&pid.to_string()) == network("self"),
        "process {pid} is in another network namespace; run memrec in its container, or under \
         nsenter -t {pid} -a"
    );
    Libraries::of(pid)?.dlopen(pid).map(drop)
}

fn open_memory(pid: u32) -> Result<File> {
    let memory = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
    memory.ok().with_context(|| format!("permission to trace process {pid} was refused; {PERMISSION}"))
}

/// Has the process load `library` and register at `socket`, which `serve` must answer.
pub fn enter(pid: u32, library: &Path, socket: &str, mut serve: impl FnMut()) -> Result<()> {
    let identity = |path: &Path| path.metadata().map(|it| (it.dev(), it.ino())).ok();
    let as_seen = Path::new(&format!("/proc/{pid}/root")).join(library.strip_prefix("/")?);
    ensure!(
        identity(&as_seen) == identity(library),
        "process {pid} cannot see {}, being in another mount namespace or a chroot; run memrec \
         there, as with nsenter -t {pid} -m",
        library.display(),
    );
    let (libraries, memory) = (Libraries::of(pid)?, open_memory(pid)?);
    ensure!(
        !libraries.has_other_agent(library),
        "process {pid} has another version of memrec in it, or another user's; record it with that"
    );
    let dlopen = libraries.dlopen(pid)?;
    let [dlerror, errno, mmap, munmap] = ["dlerror", "__errno_location", "mmap", "munmap"]
        .map(|name| libraries.function(name).context("its libc is not glibc"));
    let (dlerror, errno) = (dlerror?, errno?);

    let mut thread = Borrowed::new(safe_point::find(pid, &libraries, &memory)?, &memory)?;
    let errno = thread.call(errno, [], &mut serve)?;
    let mut saved_errno = [0; 4];
    memory.read_exact_at(&mut saved_errno, errno)?;
    let load = |thread: &mut Borrowed| {
        if Libraries::mapped(pid, library)?.is_none() {
            let path = thread.push(CString::new(library.as_os_str().as_bytes())?.as_bytes_with_nul())?;
            if thread.call(dlopen, [path, libc::RTLD_NOW as u64], &mut serve)? == 0 {
                let mut reason = [0; 300];
                memory.read_at(&mut reason, thread.call(dlerror, [], &mut serve)?).ok();
                let reason = reason.split(|&byte| byte == 0).next().unwrap_or_default();
                bail!("process {pid} could not load memrec's library: {}", String::from_utf8_lossy(reason));
            }
        }
        let attach = Libraries::mapped(pid, library)?.and_then(|agent| agent.function("memrec_attach"));
        let name = thread.push(CString::new(socket)?.as_bytes_with_nul())?;
        let result = thread.call(attach.context("the library did not load")?, [name], &mut serve)?;
        ensure!(
            result as i32 == 0,
            "process {pid} could not reach the recorder; it may have no descriptor left"
        );
        Ok(())
    };
    let result = thread.on_new_stack([mmap?, munmap?], load);
    memory.write_all_at(&saved_errno, errno)?;
    result
}

/// Makes every thread draw a fresh gap, so that none waits out one from an earlier recording.
pub fn restart_countdowns(pid: u32, thread_state: i64) {
    let Ok(memory) = open_memory(pid) else { return };
    for tid in crate::target::status::threads(pid) {
        // A countdown runs out by itself in the end, so a thread that cannot be held is no loss.
        if let Ok(thread) = Held::seize(tid) {
            let gap = thread.registers.fs_base.wrapping_add_signed(thread_state).wrapping_add(GAP_OFFSET);
            memory.write_all_at(&[0; 16], gap).ok();
        }
    }
}
