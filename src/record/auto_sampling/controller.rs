//! Chooses the sampling interval once the exact start of a profile is over. There are three rules.
//!
//! 1. The interval that is *wanted* puts some 3,000 samples in the heap. It is shorter if the program
//!    allocates so slowly that this costs next to nothing.
//! 2. The interval is made longer until the samples fit their share of the program's CPU time.
//! 3. Short-lived samples are thinned until the file keeps to its rate. If that is not enough, the interval is made
//!    longer still.

use std::time::Duration;

use super::allowance::Allowance;
use super::workload::{Activity, Workload, round_intervals};
use crate::wire::control::Interval;

/// This many allocations are recorded before any is left out.
const EXACT_START: u64 = 250_000;

/// This many samples give the size of the heap a standard error of 2%.
const SAMPLES_IN_HEAP: f64 = 3000.0;
/// The heap that counts is the largest of late, so that a trough between peaks is not sampled densely.
const HEAP_HALF_LIFE_SECONDS: f64 = 10.0;
/// The shortest interval that any heap needs. A smaller heap's error is small in bytes.
const SHORTEST_WANTED: u64 = 8 << 10;
/// The longest interval that is wanted. Error bars grow with the longest that a profile has had, so the other two
/// rules pass it only when their allowances are in debt.
const LONGEST_WANTED: u64 = 512 << 10;
/// This many samples cost too little to count, however idle the program is.
const FREE_SAMPLES_PER_SECOND: f64 = 1400.0;
/// An exact profile stays exact at up to this multiple of the free rate, while both allowances have savings.
const TOLERATED_SURGE: f64 = 10.0;

/// The share of the program's CPU time that samples may add.
const CPU_SHARE: f64 = 0.005;
const MAX_SAVED_CPU_SECONDS: f64 = 0.02;
/// A profile may spend this much more, once, so that a run of some seconds has a sharp peak.
const CPU_GRANT_SECONDS: f64 = 0.13;
/// A burst may run up this much debt before the interval passes [`LONGEST_WANTED`].
const TOLERATED_CPU_DEBT_SECONDS: f64 = 0.1;
/// The seconds that a sample costs beyond what the agent times: its free, and the recorder's work.
const UNTIMED_SECONDS_PER_SAMPLE: f64 = 0.3e-6;

/// With the most that can be saved, this rate comes to under a MiB in any minute.
const FILE_BYTES_PER_SECOND: f64 = 10_000.0;
const MAX_SAVED_FILE_BYTES: f64 = 360_000.0;
/// A profile may write this much more, once, so that a run of some seconds is not thinned at all.
const FILE_GRANT_BYTES: f64 = 1_000_000.0;
/// This share of the file is kept for short-lived samples, whatever the others need.
const SHORT_LIVED_SHARE: f64 = 0.3;

/// A decision is due after this long, or sooner after this many samples.
const PERIOD: Duration = Duration::from_millis(100);
const SAMPLES_PER_DECISION: u64 = 5000;

/// How densely to sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Intervals {
    /// The interval at which the agents sample.
    pub sampled: Interval,
    /// The interval to which short-lived samples are thinned. It is never shorter than `sampled`.
    pub short_lived: Interval,
}

impl Intervals {
    pub fn unthinned(interval: Interval) -> Self {
        Self { sampled: interval, short_lived: interval }
    }
}

/// How many samples each limit allows in a period like the last one.
#[derive(Clone, Copy)]
struct Quota {
    free: f64,
    by_cpu: f64,
    by_file: f64,
}

pub struct Controller {
    intervals: Intervals,
    last_decision: Duration,
    exact_samples_left: u64,
    /// Whether samples count against the allowances yet. Those of the exact start do not.
    is_charging: bool,
    recent_heap_bytes: f64,
    seconds_per_sample: f64,
    file_bytes_per_sample: f64,
    cpu_seconds: Allowance,
    file_bytes: Allowance,
}

impl Controller {
    pub fn new(now: Duration) -> Self {
        Self {
            intervals: Intervals::unthinned(Interval::EXACT),
            last_decision: now,
            exact_samples_left: EXACT_START,
            is_charging: false,
            recent_heap_bytes: 0.0,
            seconds_per_sample: UNTIMED_SECONDS_PER_SAMPLE,
            // A first guess, which the samples that are written soon correct.
            file_bytes_per_sample: 6.0,
            cpu_seconds: Allowance::new(MAX_SAVED_CPU_SECONDS, CPU_GRANT_SECONDS),
            file_bytes: Allowance::new(MAX_SAVED_FILE_BYTES, FILE_GRANT_BYTES),
        }
    }

    pub fn is_due(&self, activity: &Activity, now: Duration) -> bool {
        now >= self.last_decision + PERIOD || activity.samples >= SAMPLES_PER_DECISION
    }

    /// Returns the intervals to use from now on. `activity` is what has happened since the last decision.
    pub fn decide(&mut self, activity: &Activity, now: Duration) -> Intervals {
        let period = now.saturating_sub(self.last_decision);
        let seconds = period.max(Duration::from_micros(1)).as_secs_f64();
        self.last_decision = now;

        let faded_heap = self.recent_heap_bytes * (-seconds / HEAP_HALF_LIFE_SECONDS).exp2();
        self.recent_heap_bytes = faded_heap.max(activity.largest_heap as f64);

        // The samples that were still queued when the exact start ended are a part of it.
        let is_backlog = !self.is_exact() && activity.exact_samples > activity.samples / 2;
        if self.exact_samples_left == 0 && !is_backlog {
            self.is_charging = true;
        }
        self.exact_samples_left = self.exact_samples_left.saturating_sub(activity.exact_samples);
        if self.exact_samples_left > 0 {
            return self.intervals;
        }

        let quota = Quota {
            free: FREE_SAMPLES_PER_SECOND * seconds,
            by_cpu: self.settle_cpu_time(activity, seconds),
            by_file: self.settle_file_bytes(activity, seconds),
        };
        if !self.may_stay_exact(activity, quota) {
            self.intervals = self.choose(activity, quota);
        }
        self.intervals
    }

    fn is_exact(&self) -> bool {
        self.intervals.sampled == Interval::EXACT
    }

    /// An exact profile can tell more than a sampled one, so a mild surge does not end it.
    fn may_stay_exact(&self, activity: &Activity, quota: Quota) -> bool {
        let has_savings =
            self.cpu_seconds.savings() > 0.0 && self.file_bytes.savings() > MAX_SAVED_FILE_BYTES / 2.0;
        self.is_exact() && has_savings && activity.samples as f64 <= TOLERATED_SURGE * quota.free
    }

    fn choose(&self, activity: &Activity, quota: Quota) -> Intervals {
        let workload = activity.workload(self.intervals.sampled);
        // Nothing is thinned while sampling is exact, so the first decision assumes that all samples can be.
        let lasting_share = if self.is_exact() { 0.0 } else { activity.lasting_share() };

        let sampled = self
            .wanted_interval(&workload, quota)
            .max(self.interval_within_cpu_share(&workload, quota))
            .max(self.interval_within_file_rate(&workload, quota, lasting_share));
        if sampled == Interval::EXACT {
            return Intervals::unthinned(sampled);
        }
        let short_lived = self.thinning_interval(&workload, quota, lasting_share, sampled);
        Intervals { sampled, short_lived }
    }

    fn wanted_interval(&self, workload: &Workload, quota: Quota) -> Interval {
        let bytes = ((self.recent_heap_bytes / SAMPLES_IN_HEAP) as u64).max(SHORTEST_WANTED);
        let round = round_intervals().find(|interval| interval.bytes() >= bytes.min(LONGEST_WANTED));
        let for_the_heap = round.expect("the longest wanted interval is a round one");
        // A burst that finds sampling dense writes a batch of samples. So a lull must first repay the last burst.
        if self.file_bytes.savings() < 0.0 {
            return for_the_heap;
        }
        for_the_heap.min(workload.interval_for(quota.free.min(quota.by_file)))
    }

    fn interval_within_cpu_share(&self, workload: &Workload, quota: Quota) -> Interval {
        let interval = workload.interval_for(quota.by_cpu.max(quota.free));
        if self.cpu_seconds.savings() < -TOLERATED_CPU_DEBT_SECONDS {
            return interval;
        }
        interval.min(Interval::from_bytes(LONGEST_WANTED))
    }

    /// The interval at which the samples that cannot be thinned fit their part of the file.
    fn interval_within_file_rate(&self, workload: &Workload, quota: Quota, lasting_share: f64) -> Interval {
        let lasting_samples = quota.by_file * (1.0 - SHORT_LIVED_SHARE);
        let interval = workload.interval_for(lasting_samples / lasting_share);
        if self.file_bytes.savings() < 0.0 {
            return interval;
        }
        interval.min(Interval::from_bytes(LONGEST_WANTED))
    }

    /// The interval at which the short-lived samples fit what the others leave of the file.
    fn thinning_interval(
        &self,
        workload: &Workload,
        quota: Quota,
        lasting_share: f64,
        sampled: Interval,
    ) -> Interval {
        let left_over = quota.by_file - workload.samples_at(sampled) * lasting_share;
        let short_lived_samples = left_over.max(quota.by_file * SHORT_LIVED_SHARE);
        let interval = workload.interval_for(short_lived_samples / (1.0 - lasting_share)).max(sampled);
        // Thinning is not eased until the debt is repaid.
        if self.file_bytes.savings() < 0.0 { interval.max(self.intervals.short_lived) } else { interval }
    }

    /// Charges the period's samples, and returns how many a period like it may take.
    fn settle_cpu_time(&mut self, activity: &Activity, seconds: f64) -> f64 {
        let cost =
            activity.sampling_time.as_secs_f64() + activity.samples as f64 * UNTIMED_SECONDS_PER_SAMPLE;
        self.seconds_per_sample = revised(self.seconds_per_sample, cost, activity.samples);
        let for_free_samples = FREE_SAMPLES_PER_SECOND * seconds * self.seconds_per_sample;
        let income = CPU_SHARE * activity.cpu_time.as_secs_f64() + for_free_samples;
        let spent = if self.is_charging { cost } else { 0.0 };
        self.cpu_seconds.settle(income, spent, seconds) / self.seconds_per_sample
    }

    /// Charges the period's bytes, and returns how many samples a period like it may write.
    fn settle_file_bytes(&mut self, activity: &Activity, seconds: f64) -> f64 {
        let mut spent = 0.0;
        if self.is_charging {
            spent = activity.file_bytes;
            let per_sample = revised(self.file_bytes_per_sample, spent, activity.written);
            self.file_bytes_per_sample = per_sample.clamp(1.0, 500.0);
        }
        let income = FILE_BYTES_PER_SECOND * seconds;
        let allowed = self.file_bytes.settle(income, spent, seconds);
        // However deep the debt, the recording goes on seeing something.
        allowed.max(income / 2.0) / self.file_bytes_per_sample
    }
}

/// Revises a cost per sample by a period's total. A period with few samples changes it little.
fn revised(per_sample: f64, total: f64, samples: u64) -> f64 {
    /// The old value weighs as much as this many new samples.
    const INERTIA: f64 = 100.0;
    (total + per_sample * INERTIA) / (samples as f64 + INERTIA)
}
