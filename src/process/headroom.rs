//! How much more memory a process may take before it meets a limit: a cgroup's, a `ulimit`, or the machine's.

use std::fs;
use std::path::{Path, PathBuf};

use super::kernel_file::{self, number_after, read_number};
use super::status::Status;
use super::{Pid, cgroup};

/// Version 1 of cgroups writes a number near 2^63 where there is no limit.
const NO_LIMIT_FROM: u64 = 1 << 62;

/// How much of one limit is used, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitUsage {
    pub used: u64,
    pub limit: u64,
}

impl LimitUsage {
    pub fn left(self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}

/// Reads whichever of the process's `ulimit -v` and `ulimit -d` has less room left. Returns `None` if the
/// process has neither limit.
pub fn ulimit_usage(pid: Pid) -> Option<LimitUsage> {
    let limits = kernel_file::read(format!("/proc/{pid}/limits"));
    let usage = |(limit_name, status_field)| {
        let limit = number_after(&limits, limit_name)?;
        let used_kib = Status::of(pid).number(status_field)?;
        Some(LimitUsage { used: used_kib * 1024, limit })
    };
    let kinds = [("Max address space", "VmSize"), ("Max data size", "VmData")];
    kinds.into_iter().filter_map(usage).min_by_key(|usage| usage.left())
}

/// The cgroups whose memory limits apply to a process.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct MemoryCgroups {
    /// The process's own cgroup comes first, and its ancestors follow.
    folders: Vec<PathBuf>,
}

impl MemoryCgroups {
    pub fn of(pid: Pid) -> Self {
        Self { folders: cgroup::folders(pid, "memory") }
    }

    /// Reads the limit that has the least room left, if there is any limit. Memory that the kernel would
    /// reclaim before it kills a process, such as the page cache, does not count as used.
    pub fn usage(&self) -> Option<LimitUsage> {
        let usage_in = |folder: &PathBuf| usage_in_version_2(folder).or_else(|| usage_in_version_1(folder));
        self.folders.iter().filter_map(usage_in).min_by_key(|usage| usage.left())
    }
}

/// How many more bytes the machine can give out without swapping.
pub fn available_bytes() -> Option<u64> {
    let available_kib = number_after(&kernel_file::read("/proc/meminfo"), "MemAvailable:")?;
    Some(available_kib * 1024)
}

/// Returns whichever leaves less room to some processes: the limit of their cgroups, or the machine's `available`
/// memory. `own_bytes` gives what the processes use themselves. The machine's limit is counted from that, so that
/// small processes on a full machine do not pass for being near it.
pub fn tightest(
    cgroups: Option<LimitUsage>,
    available: Option<u64>,
    own_bytes: impl FnOnce() -> u64,
) -> Option<LimitUsage> {
    let Some(available) = available else { return cgroups };
    if cgroups.is_some_and(|usage| usage.left() <= available) {
        return cgroups;
    }
    let used = own_bytes();
    Some(LimitUsage { used, limit: used + available })
}

/// How many processes the kernel has killed for lack of memory, in any cgroup, since it was booted.
pub fn kills_for_memory() -> Option<u64> {
    number_after(&kernel_file::read("/proc/vmstat"), "oom_kill")
}

fn usage_in_version_2(folder: &Path) -> Option<LimitUsage> {
    let limit = read_number(folder.join("memory.max"))?;
    let statistics = read_statistics(folder)?;
    let reclaimable = sum_of(&statistics, &["active_file", "inactive_file", "slab_reclaimable"]);
    let used = read_number(folder.join("memory.current"))?.saturating_sub(reclaimable);
    Some(LimitUsage { used, limit })
}

fn usage_in_version_1(folder: &Path) -> Option<LimitUsage> {
    let own_limit = read_number(folder.join("memory.limit_in_bytes"))?;
    let statistics = read_statistics(folder)?;
    // The hierarchical limit includes those of ancestors that a container cannot see.
    let inherited_limit = number_after(&statistics, "hierarchical_memory_limit").unwrap_or(own_limit);
    let limit = own_limit.min(inherited_limit);
    if limit >= NO_LIMIT_FROM {
        return None;
    }
    let reclaimable = sum_of(&statistics, &["total_active_file", "total_inactive_file"]);
    let used = read_number(folder.join("memory.usage_in_bytes"))?.saturating_sub(reclaimable);
    Some(LimitUsage { used, limit })
}

/// Without its statistics, a cgroup's page cache would count as used, so a failure to read them is passed on.
fn read_statistics(folder: &Path) -> Option<String> {
    fs::read_to_string(folder.join("memory.stat")).ok()
}

fn sum_of(statistics: &str, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| number_after(statistics, name)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a folder like a cgroup's from each list of file names and contents. The innermost comes first.
    fn fake(cgroups: &[&[(&str, &str)]]) -> (tempfile::TempDir, MemoryCgroups) {
        let root = tempfile::tempdir().unwrap();
        let mut folders = Vec::new();
        for (index, files) in cgroups.iter().enumerate() {
            let folder = root.path().join(index.to_string());
            fs::create_dir(&folder).unwrap();
            for (name, text) in *files {
                fs::write(folder.join(name), text).unwrap();
            }
            folders.push(folder);
        }
        (root, MemoryCgroups { folders })
    }

    #[test]
    fn of_nested_limits_the_one_with_the_least_room_counts_and_the_page_cache_does_not() {
        let statistics =
            "anon 500\nfile 350\nshmem 50\ninactive_file 200\nactive_file 100\nslab_reclaimable 10\n";
        let (_root, cgroups) = fake(&[
            &[("memory.max", "max\n"), ("memory.current", "100\n"), ("memory.stat", "")],
            &[("memory.max", "800\n"), ("memory.current", "100\n"), ("memory.stat", "")],
            &[("memory.max", "1000\n"), ("memory.current", "900\n"), ("memory.stat", statistics)],
            &[],
        ]);
        assert_eq!(cgroups.usage(), Some(LimitUsage { used: 590, limit: 1000 }));
    }

    #[test]
    fn version_1_knows_the_limit_of_an_ancestor_that_is_out_of_sight() {
        let usage_with = |statistics| {
            let (_root, cgroups) = fake(&[&[
                ("memory.limit_in_bytes", "9223372036854771712\n"),
                ("memory.usage_in_bytes", "900\n"),
                ("memory.stat", statistics),
            ]]);
            cgroups.usage()
        };
        let limited = "inactive_file 5\nhierarchical_memory_limit 1000\ntotal_inactive_file 300\n";
        assert_eq!(usage_with(limited), Some(LimitUsage { used: 600, limit: 1000 }));
        assert_eq!(usage_with("hierarchical_memory_limit 9223372036854771712\n"), None);
    }

    #[test]
    fn the_machine_is_the_limit_where_no_cgroup_is_tighter() {
        let cgroup = Some(LimitUsage { used: 600, limit: 1000 });
        let machine = Some(LimitUsage { used: 500, limit: 800 });
        assert_eq!(tightest(None, Some(300), || 500), machine);
        assert_eq!(tightest(cgroup, Some(300), || 500), machine);
        assert_eq!(tightest(cgroup, Some(900), || 500), cgroup);
        assert_eq!(tightest(cgroup, None, || 500), cgroup);
        assert!(available_bytes().is_some_and(|bytes| bytes > 1 << 20));
    }

    #[test]
    fn a_ulimit_is_read_from_the_process_that_has_it() {
        let mut shell = std::process::Command::new("sh")
            .args(["-c", "ulimit -v 500000; echo; read line"])
            .stdin(std::process::Stdio::piped())
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        std::io::Read::read_exact(shell.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let usage = ulimit_usage(Pid(shell.id())).unwrap();
        shell.wait().unwrap();
        assert!(usage.limit == 500_000 << 10 && (1..usage.limit).contains(&usage.used), "{usage:?}");
    }
}
