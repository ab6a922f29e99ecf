//! Decides whether a process can be made to fork a copy of itself without harm.
//!
//! These are the checks that can be made before the process is held. `trace::ForkedCopy` makes the others.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::headroom::{MemoryCgroups, available_bytes};
use super::kernel_file::{self, number_after, read_number};
use super::smaps::MeasuredMapping;
use super::status::{self, Status};
use super::{Pid, cgroup};

/// The kernel gives the machine's own pid namespace this number.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
/// These programs reap orphans when they are a container's first process. Any other may leave the copy as a
/// zombie.
const REAPING_INITS: [&str; 14] = [
    "bash",
    "catatonit",
    "dash",
    "docker-init",
    "dumb-init",
    "init",
    "pause",
    "podman-init",
    "runsvdir",
    "s6-svscan",
    "sh",
    "supervisord",
    "systemd",
    "tini",
];
/// The limits must allow this many more processes, so that the fork takes none that the program needs.
const SPARE_PROCESSES: u64 = 32;

/// A mapping with one of these `VmFlags` makes a fork harmful. The first three are those of `userfaultfd`,
/// whose monitor would be told of the fork. The last marks locked memory, where a write must not cause a page
/// fault.
const DELICATE_FLAGS: [&str; 4] = ["um", "uw", "ui", "lo"];

/// Whether the process, which has these mappings, would come to no harm by a fork.
pub fn is_harmless(pid: Pid, mappings: &[MeasuredMapping]) -> bool {
    let status = Status::of(pid);
    let has_pinned_pages = status.number("VmPin").is_some_and(|kib| kib > 0);
    let private_bytes = mappings.iter().map(|measured| measured.anonymous + measured.swapped).sum();
    !mappings.iter().any(is_delicate)
        && !has_pinned_pages
        && !maps_locked_file(mappings)
        && !may_be_reading_directly(pid, mappings)
        && has_reaper(pid, &status)
        && has_room_for_processes(pid, &status)
        && has_room_for_memory(pid, private_bytes)
}

fn is_delicate(measured: &MeasuredMapping) -> bool {
    // After a fork, a write to a reserved huge page needs another such page, and there may be none left.
    let is_private_huge = measured.has_flag("ht") && !measured.mapping.shared;
    is_private_huge || DELICATE_FLAGS.iter().any(|flag| measured.has_flag(flag))
}

/// A lock from `flock` lasts as long as any mapping of the file does, so the copy would keep it after the
/// program has closed the file or ended.
fn maps_locked_file(mappings: &[MeasuredMapping]) -> bool {
    let locks = kernel_file::read("/proc/locks");
    let locked: HashSet<u64> = locks.lines().filter_map(inode_locked_by_open_file).collect();
    mappings.iter().any(|measured| locked.contains(&measured.mapping.inode))
}

/// Parses a line such as `1: FLOCK  ADVISORY  WRITE 812 08:01:7864448 0 EOF`. A POSIX lock gives `None`,
/// because it belongs to a process and a copy does not inherit it.
fn inode_locked_by_open_file(line: &str) -> Option<u64> {
    let mut words = line.split_whitespace().skip(1);
    if words.next()? == "POSIX" {
        return None;
    }
    let (_device, inode) = words.nth(3)?.rsplit_once(':')?;
    inode.parse().ok()
}

/// An asynchronous `O_DIRECT` read goes on while the process is held. Before Linux 6.5, a write beside its
/// buffer after a fork gives the program a new page, and the data then lands in the old one.
fn may_be_reading_directly(pid: Pid, mappings: &[MeasuredMapping]) -> bool {
    let is_ring = |measured: &MeasuredMapping| {
        let name = measured.mapping.name.to_string_lossy();
        name.ends_with("[aio]") || name.ends_with("[io_uring]")
    };
    let is_direct = |descriptor: u32| {
        status::descriptor_flags(pid.first_thread(), descriptor)
            .is_some_and(|flags| flags & libc::O_DIRECT != 0)
    };
    mappings.iter().any(is_ring) && status::descriptors(pid).any(is_direct)
}

/// Whether the copy, which is an orphan, will be adopted by a process that expects orphans. The process could
/// also be a subreaper and adopt the copy itself. Only it can tell that, so it is asked once it is held.
fn has_reaper(pid: Pid, status: &Status) -> bool {
    let is_init = status.own_pid() == Some(1);
    if is_init {
        return false;
    }
    let memrec = Pid::this();
    let namespace = status::pid_namespace(pid);
    let memrec_would_adopt = namespace == status::pid_namespace(memrec)
        && nix::sys::prctl::get_child_subreaper() == Ok(true)
        && status::lineage(pid).any(|ancestor| ancestor == memrec);
    namespace == Some(FIRST_PID_NAMESPACE) || memrec_would_adopt || has_reaping_init(pid)
}

fn has_reaping_init(pid: Pid) -> bool {
    let init = format!("/proc/{pid}/root/proc/1");
    // The `/proc` that the process sees may be that of an outer namespace.
    let init_namespace = fs::metadata(format!("{init}/ns/pid")).ok().map(|link| link.ino());
    init_namespace == status::pid_namespace(pid)
        && REAPING_INITS.contains(&kernel_file::read(format!("{init}/comm")).trim_end())
}

fn has_room_for_processes(pid: Pid, status: &Status) -> bool {
    let has_room_in = |folder: &Path| {
        let used = read_number(folder.join("pids.current")).unwrap_or(0);
        read_number(folder.join("pids.max")).is_none_or(|limit| used + SPARE_PROCESSES <= limit)
    };
    has_room_under_process_ulimit(pid, status)
        && cgroup::folders(pid, "pids").iter().all(|folder| has_room_in(folder))
}

/// `ulimit -u` limits the threads of a user other than root. The kernel does not tell how many a user has, so
/// those of the whole machine stand in for them.
fn has_room_under_process_ulimit(pid: Pid, status: &Status) -> bool {
    let is_root = status.number("Uid") == Some(0);
    if is_root {
        return true;
    }
    let limits = kernel_file::read(format!("/proc/{pid}/limits"));
    let Some(limit) = number_after(&limits, "Max processes") else { return true };
    threads_on_machine().is_some_and(|used| used + SPARE_PROCESSES <= limit)
}

fn threads_on_machine() -> Option<u64> {
    // The fourth word is `RUNNABLE/ALL`.
    let load = kernel_file::read("/proc/loadavg");
    let (_, after_slash) = load.split_once('/')?;
    after_slash.split(' ').next()?.parse().ok()
}

/// The program may write to every page while the copy lives, and the scan takes memory too.
fn has_room_for_memory(pid: Pid, private_bytes: u64) -> bool {
    const NEVER_OVERCOMMIT: u64 = 2;
    let needed = private_bytes + private_bytes / 2;
    let available = available_bytes().unwrap_or(0);
    needed <= available
        && MemoryCgroups::of(pid).usage().is_none_or(|usage| needed <= usage.left())
        && read_number("/proc/sys/vm/overcommit_memory") != Some(NEVER_OVERCOMMIT)
}
