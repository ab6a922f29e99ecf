//! Keeps the recorder within the limits that it shares with its program, and explains those that it meets.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use crate::format::Limit;
use crate::process::kernel_file;
use crate::process::status::page_bytes;
use crate::scan::Room;

/// How many descriptors are kept free: enough for a registration, a scan and a rotation at once.
const SPARE_DESCRIPTORS: u64 = 24;
/// With fewer free descriptors than this, the recorder could not register a process.
const MIN_FREE_DESCRIPTORS: usize = 8;
/// Room for one round of events, a scan's thread and the end of the file.
const SPARE_ADDRESS_SPACE: u64 = 4 << 20;
const THREAD_STACK_BYTES: usize = 512 << 10;

/// The soft limit on a resource, unless it is unlimited.
fn soft_limit(resource: Resource) -> Option<u64> {
    let (soft, _) = getrlimit(resource).ok()?;
    if soft == RLIM_INFINITY { None } else { Some(soft) }
}

/// The limit that made a system call fail, if that is known.
pub fn limit_met(error: &io::Error) -> Option<Limit> {
    Some(match error.raw_os_error()? {
        libc::EMFILE | libc::ETOOMANYREFS => Limit::Descriptors,
        libc::ENFILE => Limit::SystemFiles,
        libc::EFBIG => Limit::FileSize,
        libc::ENOMEM => memory_limit(),
        libc::EAGAIN => Limit::Tasks,
        libc::ENOSYS => Limit::SystemCall,
        _ => return None,
    })
}

/// The limit that is met when memory runs out.
pub fn memory_limit() -> Limit {
    match (soft_limit(Resource::RLIMIT_AS), soft_limit(Resource::RLIMIT_DATA)) {
        (Some(_), _) => Limit::AddressSpace,
        (None, Some(_)) => Limit::DataSize,
        (None, None) => Limit::Memory,
    }
}

/// The step that removes the cause of a failed system call, if that is known.
pub fn remedy(error: &io::Error) -> Option<&'static str> {
    limit_met(error).map(Limit::remedy)
}

/// Says that `action` failed and why, and what to do about it.
pub fn cannot(action: &str, error: impl Into<io::Error>) -> anyhow::Error {
    let error = error.into();
    let step = remedy(&error).map(|step| format!("; {step}")).unwrap_or_default();
    anyhow!("cannot {action}: {error}{step}")
}

/// Raises the limit on descriptors, and saves address space if that is limited. Call it before starting any thread.
#[allow(unsafe_code)]
pub fn prepare() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok();
    }
    if soft_limit(Resource::RLIMIT_AS).is_some() {
        // The recorder's threads share one malloc arena, since each further arena would reserve 64 MiB.
        // SAFETY: `mallopt` only changes a setting of malloc, and no other thread exists that could be using it.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}

/// Starts a thread with a small stack.
pub fn start_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).stack_size(THREAD_STACK_BYTES).spawn(work).map_err(|error| {
        // glibc gives EAGAIN both for too many tasks and for a stack that cannot be mapped. A trial mapping tells
        // the two apart.
        let mapping_error = memmap2::MmapMut::map_anon(2 * THREAD_STACK_BYTES).err();
        cannot("start a thread", mapping_error.unwrap_or(error))
    })
}

/// Fails unless the recorder can open enough further descriptors to work. It tries with copies of `descriptor`.
pub fn ensure_free_descriptors(descriptor: impl AsFd) -> Result<()> {
    let copies: io::Result<Vec<_>> =
        (0..MIN_FREE_DESCRIPTORS).map(|_| descriptor.as_fd().try_clone_to_owned()).collect();
    copies.map(drop).map_err(|error| cannot("open the descriptors that recording needs", error))
}

/// Whether a descriptor that was just opened can stay open without leaving too few for short-lived uses.
/// The kernel gives out the lowest free number, so the number tells how many are in use.
pub fn can_stay_open(descriptor: impl AsFd) -> bool {
    let in_use = descriptor.as_fd().as_raw_fd() as u64;
    soft_limit(Resource::RLIMIT_NOFILE).is_none_or(|limit| in_use + SPARE_DESCRIPTORS < limit)
}

/// Watches the recorder's own memory under `ulimit -v` or `ulimit -d`, where a failed allocation would
/// abort it.
pub struct MemoryRoom {
    address_space_limit: Option<u64>,
    data_limit: Option<u64>,
    data_at_start: u64,
}

impl MemoryRoom {
    pub fn measure() -> Self {
        Self {
            address_space_limit: soft_limit(Resource::RLIMIT_AS),
            data_limit: soft_limit(Resource::RLIMIT_DATA),
            data_at_start: own_sizes().map_or(0, |sizes| sizes.data),
        }
    }

    /// Whether there is room for one more process's queue. A margin is left for scans, since running out of memory
    /// would end the recording.
    pub fn allows_queue(&self, bytes: u64) -> bool {
        self.allows(bytes + SPARE_ADDRESS_SPACE)
    }

    /// Whether the recorder could map `bytes` more, and still have as much again to spare and room to
    /// double its tables.
    pub fn allows(&self, bytes: u64) -> bool {
        if self.address_space_limit.is_none() && self.data_limit.is_none() {
            return true;
        }
        let Some(MemorySizes { total, data }) = own_sizes() else { return true };
        let growth = data.saturating_sub(self.data_at_start);
        let needed = growth + SPARE_ADDRESS_SPACE;
        self.address_space_limit.is_none_or(|limit| total + 2 * bytes + needed <= limit)
            && self.data_limit.is_none_or(|limit| data + needed <= limit)
    }
}

/// The memory that one scan may take under `ulimit -v` and `ulimit -d`. That is half of what is left; the other half
/// is for draining and for other scans.
pub fn room_for_scan() -> Room {
    let left = |resource, used: fn(MemorySizes) -> u64| {
        let Some(limit) = soft_limit(resource) else { return u64::MAX };
        limit.saturating_sub(own_sizes().map_or(0, used))
    };
    let bytes =
        left(Resource::RLIMIT_AS, |sizes| sizes.total).min(left(Resource::RLIMIT_DATA, |sizes| sizes.data));
    Room { bytes: bytes / 2, limit: memory_limit() }
}

/// How much memory the recorder has mapped, in bytes.
struct MemorySizes {
    /// The whole address space, which `ulimit -v` limits.
    total: u64,
    /// The private, writable part, which `ulimit -d` limits.
    data: u64,
}

fn own_sizes() -> Option<MemorySizes> {
    const TOTAL_COLUMN: usize = 0;
    const DATA_COLUMN: usize = 5;
    let statm = kernel_file::read("/proc/self/statm");
    let bytes_in = |column| {
        let pages: u64 = statm.split(' ').nth(column)?.parse().ok()?;
        Some(pages * page_bytes())
    };
    Some(MemorySizes { total: bytes_in(TOTAL_COLUMN)?, data: bytes_in(DATA_COLUMN)? })
}
