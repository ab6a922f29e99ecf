//! Decides when `--scan limit` scans a process.

use std::time::Duration;

use crate::process::headroom::LimitUsage;

/// The first scan comes once this share of the limit is left.
const FIRST_SHARE_LEFT: f64 = 0.5;
/// Each further scan comes once what is left has shrunk by this factor: at 70%, 82%, 89% of the limit, and so on.
const SHRINKING: f64 = 0.6;
/// With less than this share left, a scan would show nothing that the previous scan has not shown.
const LAST_SHARE_LEFT: f64 = 0.01;
/// A process that climbs back to where it has been is held for at most one part in this many of its time.
const PAUSE_DIVISOR: u32 = 100;

/// Follows how near one process is to one limit.
pub struct LimitWatch {
    /// The most that has been left since the last scan, as a share of the limit.
    most_left: f64,
    /// The least that was left at any scan, as a share of the limit.
    least_left_at_scan: f64,
    /// For how long scans have held the process, in all.
    paused: Duration,
}

impl Default for LimitWatch {
    fn default() -> Self {
        Self { most_left: 1.0, least_left_at_scan: 1.0, paused: Duration::ZERO }
    }
}

impl LimitWatch {
    /// Whether to scan the process now. `age` is for how long it has been running.
    pub fn is_due(&mut self, usage: LimitUsage, age: Duration) -> bool {
        let left = usage.left() as f64 / usage.limit.max(1) as f64;
        self.most_left = self.most_left.max(left);
        let has_come_nearer = left <= FIRST_SHARE_LEFT.min(self.most_left * SHRINKING);
        let is_nearer_than_ever = left <= self.least_left_at_scan * SHRINKING;
        let is_affordable = self.paused <= age / PAUSE_DIVISOR;
        let has_room_to_change = self.most_left > LAST_SHARE_LEFT;
        let is_due = has_come_nearer && has_room_to_change && (is_nearer_than_ever || is_affordable);
        if is_due {
            self.most_left = left;
            self.least_left_at_scan = self.least_left_at_scan.min(left);
        }
        is_due
    }

    pub fn note_pause(&mut self, pause: Duration) {
        self.paused += pause;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The percentages of a limit at which a process is scanned, if each scan holds it for `pause` of its minute.
    fn scans(percentages: impl IntoIterator<Item = u64>, pause: Duration) -> Vec<u64> {
        let mut watch = LimitWatch::default();
        let mut scanned = Vec::new();
        for used in percentages {
            if watch.is_due(LimitUsage { used: 10 * used + 1, limit: 1000 }, Duration::from_secs(60)) {
                watch.note_pause(pause);
                scanned.push(used);
            }
        }
        scanned
    }

    #[test]
    fn scans_come_closer_together_toward_the_limit_and_not_while_nothing_changes() {
        let climb = (0..=100).flat_map(|used| [used; 3]);
        assert_eq!(scans(climb, Duration::from_secs(1)), [50, 70, 82, 90, 94, 97, 99]);
    }

    #[test]
    fn a_second_climb_is_scanned_only_if_that_is_cheap() {
        let twice = [30, 60, 85, 30, 60, 85, 95];
        assert_eq!(scans(twice, Duration::from_millis(1)), [60, 85, 60, 85, 95]);
        assert_eq!(scans(twice, Duration::from_secs(1)), [60, 85, 95]);
    }
}
