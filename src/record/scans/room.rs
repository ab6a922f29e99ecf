//! Decides how much memory a scan may take. The recorder is often in its program's cgroup, and must never be the
//! reason for which the kernel kills the program.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::policy::ProcessSize;
use crate::format::Limit;
use crate::process::Pid;
use crate::process::headroom::{LimitUsage, MemoryCgroups, available_bytes};
use crate::record::limits::room_for_scan;
use crate::scan::Room;

/// What a scan takes however small the heap is: its thread, its buffers, and the results on their way to the file.
const FIXED_BYTES: u64 = 4 << 20;
/// What a scan usually takes for each block, with that block's pointers.
const USUAL_BYTES_PER_BLOCK: f64 = 160.0;

static OWN_CGROUPS: LazyLock<MemoryCgroups> = LazyLock::new(|| MemoryCgroups::of(Pid::this()));

/// Finding that no cgroup has a limit takes a dozen files, which is much beside the scan of a short process. So
/// that finding stands for this long.
const NO_LIMIT_HOLDS_FOR: Duration = Duration::from_secs(1);

/// Reads the tightest limit among the recorder's cgroups, if they have any.
fn cgroup_usage() -> Option<LimitUsage> {
    static FOUND_NO_LIMIT: Mutex<Option<Instant>> = Mutex::new(None);
    let mut found_no_limit = FOUND_NO_LIMIT.lock().unwrap_or_else(PoisonError::into_inner);
    if found_no_limit.is_some_and(|time| time.elapsed() < NO_LIMIT_HOLDS_FOR) {
        return None;
    }
    let usage = OWN_CGROUPS.usage();
    if usage.is_none() {
        *found_no_limit = Some(Instant::now());
    }
    usage
}

/// Returns the room of one scan, while `running` scans are under way. Half of what a cgroup or the machine has left
/// stays with the program, which goes on growing meanwhile.
pub fn for_one_of(running: usize) -> Room {
    let under_ulimits = room_for_scan();
    let rooms = [cgroup_usage().map(LimitUsage::left), available_bytes()];
    let Some(left) = rooms.into_iter().flatten().min() else { return under_ulimits };
    let share = left / 2 / running.max(1) as u64;
    let bytes = share.saturating_sub(FIXED_BYTES);
    if bytes < under_ulimits.bytes { Room { bytes, limit: Limit::Memory } } else { under_ulimits }
}

/// Whether the scan of a process of this size will probably fit. If not, the process is not worth holding.
pub fn fits(size: ProcessSize) -> bool {
    size.blocks * USUAL_BYTES_PER_BLOCK < for_one_of(1).bytes as f64
}

/// Returns to the kernel what a scan has freed, which would otherwise go on counting against the program's limit.
#[allow(unsafe_code)]
pub fn give_back() {
    // SAFETY: `malloc_trim` has no preconditions. It takes malloc's own locks and touches only free memory.
    unsafe { libc::malloc_trim(0) };
}
