//! What `/proc` says about a process or a thread: its state, name, parent, threads and descriptors.

use std::os::unix::fs::MetadataExt;
use std::{fs, iter};

use nix::unistd::{SysconfVar, sysconf};

use super::{Pid, Tid, kernel_file};

/// The text of `/proc/PID/status` at one moment. It has no fields if the process is gone.
pub struct Status(String);

impl Status {
    pub fn of(thread: impl Into<Tid>) -> Self {
        Self(read_file(thread, "status"))
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    /// Returns the first number in a field.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.field(name)?.split_whitespace().next()?.parse().ok()
    }

    pub fn is_alive(&self) -> bool {
        self.field("State").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    /// Whether job control has stopped the process, as after SIGSTOP.
    pub fn is_stopped(&self) -> bool {
        self.field("State").is_some_and(|state| state.starts_with('T'))
    }

    /// A kernel thread has no memory of its own, and neither has a process that has ended.
    pub fn has_memory(&self) -> bool {
        self.field("VmSize").is_some()
    }

    /// The process to which the thread belongs.
    pub fn process(&self) -> Option<Pid> {
        self.pid_in("Tgid")
    }

    pub fn parent(&self) -> Option<Pid> {
        self.pid_in("PPid")
    }

    /// The process that traces this one, if there is any.
    pub fn tracer(&self) -> Option<Pid> {
        self.pid_in("TracerPid").filter(|&tracer| tracer != Pid(0))
    }

    fn pid_in(&self, name: &str) -> Option<Pid> {
        self.field(name)?.parse().ok()
    }

    /// Returns one of libc's `SECCOMP_MODE_` constants.
    pub fn seccomp_mode(&self) -> u32 {
        self.number("Seccomp").map_or(libc::SECCOMP_MODE_DISABLED, |mode| mode as u32)
    }

    /// The pid as the process itself knows it. It is no [`Pid`], since it may belong to another namespace.
    pub fn own_pid(&self) -> Option<u32> {
        // `NSpid` lists the pid in each namespace, from the outermost to the process's own.
        let pids = self.field("NSpid").or(self.field("Pid"))?;
        pids.split_whitespace().last()?.parse().ok()
    }

    /// How many pid namespaces lie between memrec's and the process's, counting the latter. It is 0 in memrec's own.
    pub fn namespace_depth(&self) -> Option<usize> {
        Some(self.field("NSpid")?.split_whitespace().skip(1).count())
    }

    /// How often the thread has gone to sleep, or been stopped.
    pub fn sleeps(&self) -> Option<u64> {
        self.number("voluntary_ctxt_switches")
    }

    /// Reads a set of signals, such as `SigBlk`. Signal 1 is the lowest bit.
    fn signals(&self, name: &str) -> u64 {
        self.field(name).and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or(0)
    }

    /// Whether the thread will run a signal's handler as soon as it goes on.
    pub fn has_signal_to_handle(&self) -> bool {
        let pending = self.signals("SigPnd") | self.signals("ShdPnd");
        let handled = self.signals("SigCgt");
        let blocked = self.signals("SigBlk");
        pending & handled & !blocked != 0
    }

    /// Whether the process has been sent this signal, and has not taken it yet.
    pub fn is_pending(&self, signal: i32) -> bool {
        self.signals("ShdPnd") & signal_bit(signal) != 0
    }

    /// Whether the thread has x86-64's shadow stack, against which the processor checks its returns. On
    /// aarch64 this is always false, because only ptrace can tell there.
    pub fn has_shadow_stack(&self) -> bool {
        self.field("x86_Thread_features").is_some_and(|features| features.contains("shstk"))
    }
}

/// The bit that stands for a signal in the kernel's sets of signals.
pub(super) fn signal_bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

fn read_file(thread: impl Into<Tid>, file: &str) -> String {
    kernel_file::read(format!("/proc/{}/{file}", thread.into()))
}

/// Splits a `stat` file into the fields that follow the command's name, which may itself contain anything.
/// The first of them is the state.
fn stat_fields(stat: &str) -> Option<impl Iterator<Item = &str>> {
    let (_pid_and_name, fields) = stat.rsplit_once(") ")?;
    Some(fields.split(' '))
}

pub fn command_line(pid: Pid) -> Vec<String> {
    // This is enough to tell any two compiler runs apart, and far below the size limit of a recording's
    // chunk.
    const MAX_CHARS: usize = 16 << 10;
    let line: String = read_file(pid, "cmdline").chars().take(MAX_CHARS).collect();
    line.trim_end_matches('\0').split('\0').map(str::to_owned).collect()
}

pub fn name(pid: Pid) -> String {
    read_file(pid, "comm").trim_end_matches('\n').to_owned()
}

pub fn parent(pid: Pid) -> Option<Pid> {
    let stat = read_file(pid, "stat");
    let parent = stat_fields(&stat)?.nth(1)?.parse().ok()?;
    (parent != Pid(0)).then_some(parent)
}

/// Returns the process, then its parent, and so on up to the first process. Each is looked up only when needed.
pub fn lineage(pid: Pid) -> impl Iterator<Item = Pid> {
    let mut latest = pid;
    let ancestors = iter::from_fn(move || {
        latest = parent(latest)?;
        Some(latest)
    });
    iter::once(pid).chain(ancestors)
}

/// A number that stands for the process's pid namespace.
pub fn pid_namespace(thread: impl Into<Tid>) -> Option<u64> {
    fs::metadata(format!("/proc/{}/ns/pid", thread.into())).ok().map(|namespace| namespace.ino())
}

/// Lists every process that memrec can see, in order of pid.
pub fn processes() -> Vec<Pid> {
    numbers_in("/proc").map(Pid).collect()
}

/// Lists all the process's threads, including the workers that the kernel has added to it.
pub fn tasks(pid: Pid) -> Vec<Tid> {
    numbers_in(&format!("/proc/{pid}/task")).map(Tid).collect()
}

pub fn descriptors(pid: Pid) -> impl Iterator<Item = u32> {
    numbers_in(&format!("/proc/{pid}/fd"))
}

/// Lists the entries of a folder whose names are numbers.
fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The threads that run the program's code.
pub fn threads(pid: Pid) -> Vec<Tid> {
    let mut threads = tasks(pid);
    threads.retain(|&tid| ThreadStat::of(pid, tid).is_some_and(|stat| !stat.is_kernel_worker));
    threads
}

/// The fields of one thread's `stat` file that memrec uses.
pub struct ThreadStat {
    /// This is `R` for running, `S` for asleep, `D` for a sleep that signals do not interrupt, and so on.
    pub state: char,
    /// Whether the kernel has made the thread, for io_uring or vhost.
    pub is_kernel_worker: bool,
}

impl ThreadStat {
    pub fn of(pid: Pid, tid: Tid) -> Option<Self> {
        const PF_IO_WORKER: u32 = 0x10;
        const PF_USER_WORKER: u32 = 0x4000;
        // `/proc/TID/stat` would add up the times of all the process's threads.
        let stat = read_file(pid, &format!("task/{tid}/stat"));
        let mut fields = stat_fields(&stat)?;
        let state = fields.next()?.chars().next()?;
        // The parent, process group, session, terminal and the terminal's group come before the flags.
        let flags: u32 = fields.nth(5)?.parse().ok()?;
        Some(Self { state, is_kernel_worker: flags & (PF_IO_WORKER | PF_USER_WORKER) != 0 })
    }
}

/// The flags of an open file, such as `O_NONBLOCK`.
pub fn descriptor_flags(tid: Tid, descriptor: u32) -> Option<i32> {
    // The file has the same form as `status`, and its flags are in octal.
    let info = Status(read_file(tid, &format!("fdinfo/{descriptor}")));
    i32::from_str_radix(info.field("flags")?, 8).ok()
}

/// The children of the process's first thread.
pub fn children(pid: Pid) -> Vec<Pid> {
    read_file(pid, &format!("task/{pid}/children"))
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect()
}

/// Returns the process's anonymous resident bytes, and then its file-backed ones.
pub fn resident(pid: Pid) -> Option<(u64, u64)> {
    // The file counts pages: first those that are mapped, then those that are resident, and then those of the
    // resident ones that belong to files.
    let statm = read_file(pid, "statm");
    let mut counts = statm.split(' ').skip(1).filter_map(|word| word.parse::<u64>().ok());
    let resident_pages = counts.next().filter(|&pages| pages > 0)?;
    let file_pages = counts.next()?;
    let anonymous_pages = resident_pages.saturating_sub(file_pages);
    Some((anonymous_pages * page_bytes(), file_pages * page_bytes()))
}

/// The size of a page, which is the same in every process.
pub fn page_bytes() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux knows its page size") as u64
}
