//! Gives memrec a `/proc` of its own pid namespace.
//!
//! Under `unshare --pid --fork`, `/proc` still numbers processes as the outer namespace does, so
//! `/proc/PID` is some other process. memrec then mounts the right one where only it can see it.

#![allow(unsafe_code)]

use std::path::Path;
use std::{fs, ptr};

use anyhow::{Result, anyhow};
use nix::errno::Errno;

use super::limits::start_thread;

fn is_foreign() -> bool {
    match fs::read("/proc/self/status") {
        // The line has a pid for each namespace from that of `/proc` down to the process's own.
        Ok(status) => (String::from_utf8_lossy(&status).lines())
            .filter_map(|line| line.strip_prefix("NSpid:"))
            .any(|pids| pids.split_whitespace().count() > 1),
        Err(_) => Path::new("/proc/1").exists(),
    }
}

/// Fails if [`enter`] would, and changes nothing.
pub fn check() -> Result<()> {
    if !is_foreign() {
        return Ok(());
    }
    start_thread("proc", enter)?.join().expect("it makes only system calls")
}

/// Makes `/proc` right for this thread, and for the threads and processes that it starts from now on.
pub fn enter() -> Result<()> {
    if !is_foreign() {
        return Ok(());
    }
    mount_privately().map_err(|errno| {
        anyhow!(
            "/proc shows the processes of another pid namespace, and memrec cannot mount its own: {}; \
             mount one for this namespace, as `unshare --mount-proc` does",
            std::io::Error::from(errno)
        )
    })
}

fn mount_privately() -> nix::Result<()> {
    let (place, kind) = (c"/proc".as_ptr(), c"proc".as_ptr());
    let flags = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
    // SAFETY: every pointer is null where the call allows that, or else a string literal.
    unsafe {
        Errno::result(libc::unshare(libc::CLONE_NEWNS))?;
        // Otherwise the new mount would spread to the namespace that this one is a copy of.
        Errno::result(libc::mount(ptr::null(), place, ptr::null(), libc::MS_PRIVATE, ptr::null()))?;
        Errno::result(libc::mount(kind, place, kind, flags, ptr::null())).map(drop)
    }
}
