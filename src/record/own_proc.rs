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

/// Whether `/proc` belongs to another pid namespace than memrec's.
fn is_foreign() -> bool {
    let Ok(status) = fs::read("/proc/self/status") else {
        // Either nothing is mounted at `/proc`, or it shows a namespace in which memrec has no pid.
        return Path::new("/proc/1").exists();
    };
    // The NSpid line has a pid for each namespace from that of `/proc` down to the process's own.
    let status = String::from_utf8_lossy(&status);
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    pids.is_some_and(|pids| pids.split_whitespace().count() > 1)
}

/// Fails if [`enter`] would, and changes nothing.
pub fn check() -> Result<()> {
    if !is_foreign() {
        return Ok(());
    }
    // The mount is private to the thread that makes it, and goes away with that thread.
    start_thread("proc", enter)?.join().expect("mounting /proc does not panic")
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
    let place = c"/proc".as_ptr();
    let kind = c"proc".as_ptr();
    let flags = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
    // SAFETY: every pointer is null where the call allows that, or else a string literal.
    unsafe {
        Errno::result(libc::unshare(libc::CLONE_NEWNS))?;
        // The old mount is made private first, or the new one would appear in the original mount namespace too.
        Errno::result(libc::mount(ptr::null(), place, ptr::null(), libc::MS_PRIVATE, ptr::null()))?;
        Errno::result(libc::mount(kind, place, kind, flags, ptr::null())).map(drop)
    }
}
