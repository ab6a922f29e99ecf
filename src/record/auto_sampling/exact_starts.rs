//! How many of a forked child's first allocations are recorded, whatever the interval.
//!
//! A child that has recorded all its allocations can tell its own lost blocks from its parent's. But a server
//! that forks for each request would then be recorded in full, at great cost. So all children draw on one
//! allowance.

use std::time::Duration;

/// The most allocations that one child is granted.
const PER_CHILD: u32 = 20_000;
/// In a leak check each child is granted this many, whatever the others have used.
const PER_CHILD_IN_LEAK_CHECK: u32 = 250_000;
/// The allowance starts with this many allocations, and never grows beyond them.
const MAX_SAVED: f64 = 100_000.0;
const EARNED_PER_SECOND: f64 = 500.0;

pub struct ExactStarts {
    is_leak_check: bool,
    /// How many allocations are left to grant. Children that run at the same time may make this negative.
    saved: f64,
    updated: Duration,
}

impl ExactStarts {
    pub fn new(is_leak_check: bool) -> Self {
        Self { is_leak_check, saved: MAX_SAVED, updated: Duration::ZERO }
    }

    /// Returns how many allocations a new child may record. That is at least 1, so that a child that
    /// allocates nothing is known to have missed nothing.
    pub fn grant(&mut self, now: Duration) -> u32 {
        if self.is_leak_check {
            return PER_CHILD_IN_LEAK_CHECK;
        }
        let earned = now.saturating_sub(self.updated).as_secs_f64() * EARNED_PER_SECOND;
        self.saved = MAX_SAVED.min(self.saved + earned);
        self.updated = now;
        (self.saved as u32).clamp(1, PER_CHILD)
    }

    /// Charges what a child has used. Grants are not charged in advance, since most children use little of
    /// theirs.
    pub fn charge(&mut self, allocations: u32) {
        self.saved -= f64::from(allocations);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_children_use_up_the_allowance_and_time_restores_it() {
        let mut starts = ExactStarts::new(false);
        let mut used = 0;
        for millis in 0..1000 {
            let granted = starts.grant(Duration::from_millis(millis));
            starts.charge(granted);
            used += granted;
        }
        assert!((100_000..102_000).contains(&used), "{used}");
        assert_eq!(starts.grant(Duration::from_secs(60)), PER_CHILD);
    }
}
