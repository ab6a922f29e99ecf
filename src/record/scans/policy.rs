//! Estimates what a scan costs, and decides which last scans are worth that cost.

use std::time::Duration;

use crate::process::Pid;
use crate::process::status;
use crate::record::auto_sampling::chance;
use crate::record::ingest::RecordedProcess;
use crate::record::options::RecordOptions;
use crate::wire::control::Interval;

/// A last scan that nobody has asked for is always made if it takes no longer than this.
const CHEAP: Duration = Duration::from_millis(50);
/// A last scan is also made if it takes at most one part in this many of its process's run.
const RUN_DIVISOR: u32 = 10;
/// The costlier last scans of a recording may take this long together, since running the job again would cost more.
const RESERVE: Duration = Duration::from_secs(2);
/// An attach that was not asked to scan may hold its process this long for a census.
const CENSUS_AT_ATTACH: Duration = Duration::from_millis(200);

// These rates are from the measurements in `docs/performance.md`.
const FIXED_PAUSE: Duration = Duration::from_millis(1);
const PAUSE_SECONDS_PER_BYTE: f64 = 0.4e-9;
const PAUSE_SECONDS_PER_BLOCK: f64 = 30e-9;
const ANALYSIS_SECONDS_PER_BLOCK: f64 = 400e-9;

/// How many blocks a sample stands for.
pub fn weight(size: u64, interval: Interval) -> f64 {
    1.0 / chance(size as f64, interval)
}

/// Whether a census of a process that is about to be attached to is worth its pause.
pub fn is_worth_counting(pid: Pid, options: &RecordOptions) -> bool {
    let Some((anonymous_bytes, _)) = status::resident(pid) else { return false };
    let is_asked_to_scan = options.leak_check || !options.scans.is_empty();
    let size = ProcessSize { anonymous_bytes, ..ProcessSize::default() };
    is_asked_to_scan || size.pause() <= CENSUS_AT_ATTACH
}

/// The resident memory of a process that belongs to no file, or 0 if the process has ended.
pub fn anonymous_bytes(process: &RecordedProcess) -> u64 {
    status::resident(process.pid()).map_or(0, |(anonymous, _)| anonymous)
}

/// The size of a process, as far as the cost of scanning it goes.
#[derive(Clone, Copy, Default)]
pub struct ProcessSize {
    pub anonymous_bytes: u64,
    pub heap_bytes: f64,
    pub blocks: f64,
}

impl ProcessSize {
    /// Estimates the size from the process's samples, which takes time in proportion to their number.
    pub fn of(process: &RecordedProcess) -> Self {
        let mut size = Self { anonymous_bytes: anonymous_bytes(process), ..Self::default() };
        for (_, sample) in process.state().live().malloc_blocks() {
            let weight = weight(sample.size, sample.interval);
            size.blocks += weight;
            size.heap_bytes += weight * sample.size as f64;
        }
        size
    }

    /// Estimates for how long a scan holds the process.
    pub fn pause(self) -> Duration {
        let reading_seconds = self.anonymous_bytes as f64 * PAUSE_SECONDS_PER_BYTE;
        FIXED_PAUSE + Duration::from_secs_f64(reading_seconds + self.blocks * PAUSE_SECONDS_PER_BLOCK)
    }

    /// Estimates how long a whole scan takes, with its analysis.
    pub fn cost(self) -> Duration {
        self.pause() + Duration::from_secs_f64(self.blocks * ANALYSIS_SECONDS_PER_BLOCK)
    }
}

/// Decides on the scans at exit, in `abort` and before SIGTERM, where nobody has asked for them.
pub struct LastScanBudget {
    reserve: Duration,
}

impl LastScanBudget {
    pub fn new() -> Self {
        Self { reserve: RESERVE }
    }

    /// Whether a scan of this cost is to be made, after a run of this length.
    pub fn grant(&mut self, cost: Duration, run: Duration) -> bool {
        if cost <= CHEAP.max(run / RUN_DIVISOR) {
            return true;
        }
        let Some(rest) = self.reserve.checked_sub(cost) else { return false };
        self.reserve = rest;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_is_spent_once_and_only_on_scans_that_need_it() {
        let mut scans = LastScanBudget::new();
        let mut grant = |cost, run| scans.grant(Duration::from_millis(cost), Duration::from_millis(run));
        assert!(!grant(2100, 1000));
        assert!(grant(5000, 50_000));
        assert!(grant(1500, 1000));
        assert!(!grant(600, 1000));
        assert!(grant(500, 1000));
        assert!(grant(50, 0) && !grant(51, 0));
    }
}
