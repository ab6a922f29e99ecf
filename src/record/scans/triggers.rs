//! Watches the processes for the moments at which `--scan peak` and `--scan limit` scan them.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::near_limit::LimitWatch;
use super::peaks::PeakWatch;
use super::policy::{ProcessSize, anonymous_bytes};
use super::room;
use crate::format::ProcessId;
use crate::process::Pid;
use crate::process::headroom::{self, LimitUsage, MemoryCgroups};
use crate::record::ingest::{Ingest, RecordedProcess};
use crate::record::options::{RecordOptions, ScanWhen};

/// The time from one check of the processes to the next lies between these two.
const SHORTEST_PERIOD: Duration = Duration::from_millis(5);
const LONGEST_PERIOD: Duration = Duration::from_millis(250);
/// Checking many processes takes time, so the period is at least this long for each of them.
const PERIOD_PER_PROCESS: Duration = Duration::from_millis(1);
/// Reading a limit takes several files, so a limit never makes the period shorter than this.
const SHORTEST_PERIOD_FOR_LIMITS: Duration = Duration::from_millis(10);
/// Hardly any program touches more bytes of new memory in a second than this.
const FASTEST_GROWTH: f64 = 2e9;
/// This many checks are made in the time that a scan would take, or that the fastest growth needs to reach the limit.
const CHECKS: u32 = 4;
/// A process may be moved to another cgroup, so its cgroups are looked up again after this time.
const CGROUP_PERIOD: Duration = Duration::from_secs(5);
/// A process in a cgroup is scanned only if it has at least one part in this many of the largest member's memory.
const LARGEST_MEMBER_DIVISOR: u64 = 4;
/// A heap's samples are summed again once its rough size has changed by one part in this many.
const NEW_SUM_DIVISOR: u64 = 64;

/// What is remembered of one process from one check to the next.
#[derive(Default)]
struct Watched {
    peak: PeakWatch,
    size: ProcessSize,
    /// The rough size of the heap when `size` was last summed.
    summed_at_bytes: u64,
    ulimit: LimitWatch,
    shared_limit: LimitWatch,
    /// The process's cgroups, and when they were looked up.
    cgroups: Option<(MemoryCgroups, Instant)>,
}

impl Watched {
    fn size(&mut self, process: &RecordedProcess) -> ProcessSize {
        let rough_bytes = process.state().live().estimated_bytes();
        if rough_bytes.abs_diff(self.summed_at_bytes) > self.summed_at_bytes / NEW_SUM_DIVISOR {
            self.size = ProcessSize::of(process);
            self.summed_at_bytes = rough_bytes;
        }
        self.size
    }

    fn cgroups(&mut self, pid: Pid) -> &MemoryCgroups {
        self.cgroups.take_if(|(_, found_at)| found_at.elapsed() >= CGROUP_PERIOD);
        let (cgroups, _) = self.cgroups.get_or_insert_with(|| (MemoryCgroups::of(pid), Instant::now()));
        cgroups
    }
}

/// The processes that one check has found to be due for a scan.
pub struct DueScans {
    pub near_limit: Vec<ProcessId>,
    pub at_peak: Vec<ProcessId>,
    pub until_next_check: Duration,
}

impl DueScans {
    fn check_again_within(&mut self, time: Duration) {
        self.until_next_check = self.until_next_check.min(time);
    }

    /// Has the next check made well before the limit can be reached.
    fn check_again_before_limit(&mut self, usage: LimitUsage) {
        let time_left = Duration::from_secs_f64(usage.left() as f64 / FASTEST_GROWTH);
        self.check_again_within(SHORTEST_PERIOD_FOR_LIMITS.max(time_left / CHECKS));
    }
}

pub struct Triggers {
    at_peaks: bool,
    near_limits: bool,
    watched: FxHashMap<ProcessId, Watched>,
}

impl Triggers {
    pub fn new(options: &RecordOptions) -> Self {
        Self {
            at_peaks: options.scans.contains(&ScanWhen::Peak),
            near_limits: options.scans.contains(&ScanWhen::Limit),
            watched: FxHashMap::default(),
        }
    }

    /// Finds the processes that are due for a scan. It passes over those for which `is_busy` says that a scan is
    /// coming already.
    pub fn check(&mut self, ingest: &Ingest, is_busy: impl Fn(ProcessId) -> bool) -> DueScans {
        self.watched.retain(|&id, _| ingest.processes().get(id).is_some());
        let processes: Vec<&RecordedProcess> =
            ingest.processes().iter().filter(|process| !process.has_announced_exit()).collect();
        // While there is no process, the command may be about to register.
        let until_next_check = if processes.is_empty() { SHORTEST_PERIOD } else { LONGEST_PERIOD };
        let mut due = DueScans { near_limit: Vec::new(), at_peak: Vec::new(), until_next_check };
        if self.at_peaks {
            self.check_heaps(&processes, &is_busy, &mut due);
        }
        if self.near_limits {
            self.check_ulimits(&processes, &is_busy, &mut due);
            self.check_shared_limits(&processes, &is_busy, &mut due);
        }
        due.near_limit.sort_unstable();
        due.near_limit.dedup();
        due.at_peak.retain(|id| !due.near_limit.contains(id));
        let shortest_period = SHORTEST_PERIOD.max(PERIOD_PER_PROCESS * processes.len() as u32);
        due.until_next_check = due.until_next_check.max(shortest_period);
        due
    }

    fn check_heaps(
        &mut self,
        processes: &[&RecordedProcess],
        is_busy: impl Fn(ProcessId) -> bool,
        due: &mut DueScans,
    ) {
        for process in processes {
            let watched = self.watched.entry(process.id()).or_default();
            if !is_busy(process.id()) {
                let size = watched.size(process);
                if watched.peak.is_due(size, process.age()) {
                    due.at_peak.push(process.id());
                }
            }
            due.check_again_within(watched.size.cost() / CHECKS);
        }
    }

    fn check_ulimits(
        &mut self,
        processes: &[&RecordedProcess],
        is_busy: impl Fn(ProcessId) -> bool,
        due: &mut DueScans,
    ) {
        for process in processes {
            let Some(usage) = headroom::ulimit_usage(process.pid()) else { continue };
            due.check_again_before_limit(usage);
            let watched = self.watched.entry(process.id()).or_default();
            if !is_busy(process.id())
                && watched.ulimit.is_due(usage, process.age())
                && room::fits(ProcessSize::of(process))
            {
                due.near_limit.push(process.id());
            }
        }
    }

    /// Checks the limits that processes share: those of their cgroups, and the memory of the machine.
    fn check_shared_limits(
        &mut self,
        processes: &[&RecordedProcess],
        is_busy: impl Fn(ProcessId) -> bool,
        due: &mut DueScans,
    ) {
        let mut members = FxHashMap::<MemoryCgroups, Vec<&RecordedProcess>>::default();
        for process in processes {
            let cgroups = self.watched.entry(process.id()).or_default().cgroups(process.pid());
            members.entry(cgroups.clone()).or_default().push(process);
        }
        let available = headroom::available_bytes();
        for (cgroups, processes) in members {
            let own_bytes = || processes.iter().copied().map(anonymous_bytes).sum();
            let Some(usage) = headroom::tightest(cgroups.usage(), available, own_bytes) else { continue };
            due.check_again_before_limit(usage);
            let largest = LazyCell::new(|| processes.iter().copied().map(anonymous_bytes).max().unwrap_or(0));
            for process in processes.iter().filter(|process| !is_busy(process.id())) {
                let watched = self.watched.entry(process.id()).or_default();
                if watched.shared_limit.is_due(usage, process.age())
                    && anonymous_bytes(process) >= *largest / LARGEST_MEMBER_DIVISOR
                    && room::fits(ProcessSize::of(process))
                {
                    due.near_limit.push(process.id());
                }
            }
        }
    }

    /// Notes that a scan of the process begins, for whatever reason.
    pub fn note_scan(&mut self, process: &RecordedProcess) {
        if self.at_peaks {
            let watched = self.watched.entry(process.id()).or_default();
            let size = watched.size(process);
            watched.peak.note_scan(size.heap_bytes);
        }
    }

    pub fn note_pause(&mut self, process: ProcessId, pause: Duration) {
        if let Some(watched) = self.watched.get_mut(&process) {
            watched.peak.note_pause(pause);
            watched.ulimit.note_pause(pause);
            watched.shared_limit.note_pause(pause);
        }
    }
}
