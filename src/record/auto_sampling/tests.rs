//! Runs the controller against simulated programs.

use std::time::Duration;

use super::workload::chance;
use super::{Activity, Controller, Intervals};
use crate::wire::control::Interval;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const FILE_BYTES_PER_SAMPLE: f64 = 5.0;

/// What a program does for a while.
#[derive(Clone, Copy)]
struct Phase {
    allocations_per_second: f64,
    size: u64,
    heap: u64,
    short_lived_share: f64,
    busy_processors: f64,
    /// The seconds that the agent takes for a sample.
    seconds_per_sample: f64,
}

const BUSY: Phase = Phase {
    allocations_per_second: 5e6,
    size: 100,
    heap: 50 * MIB,
    short_lived_share: 0.99,
    busy_processors: 1.0,
    seconds_per_sample: 0.4e-6,
};
const IDLE: Phase = Phase { allocations_per_second: 10.0, busy_processors: 0.0, ..BUSY };

/// The totals of a phase, and the longest intervals that it had.
#[derive(Default)]
struct Outcome {
    samples: f64,
    file_bytes: f64,
    longest: Intervals,
}

struct Simulation {
    controller: Controller,
    intervals: Intervals,
    activity: Activity,
    now: Duration,
}

impl Simulation {
    fn new() -> Self {
        let now = Duration::ZERO;
        Self {
            controller: Controller::new(now),
            intervals: Intervals::default(),
            activity: Activity::default(),
            now,
        }
    }

    fn run(&mut self, phase: Phase, seconds: f64) -> Outcome {
        let end = self.now + Duration::from_secs_f64(seconds);
        let mut outcome = Outcome::default();
        while self.now < end {
            self.run_round(phase, end, &mut outcome);
            if self.controller.is_due(&self.activity, self.now) {
                let activity = std::mem::take(&mut self.activity);
                self.intervals = self.controller.decide(&activity, self.now);
            }
        }
        outcome
    }

    /// Runs the program until the recorder's next drain, but not past `end`.
    fn run_round(&mut self, phase: Phase, end: Duration, outcome: &mut Outcome) {
        // The recorder drains four times a second, and whenever a batch of samples has come.
        const MAX_ROUND_SECONDS: f64 = 0.25;
        const SAMPLES_PER_BATCH: f64 = 10_000.0;

        let Intervals { sampled, short_lived } = self.intervals;
        let rate_at = |interval| phase.allocations_per_second * chance(phase.size as f64, interval);
        let seconds = (SAMPLES_PER_BATCH / rate_at(sampled)).min(MAX_ROUND_SECONDS);
        let duration = Duration::from_secs_f64(seconds).min(end - self.now);
        let taken = rate_at(sampled) * duration.as_secs_f64();
        let left_if_all_were_thinned = rate_at(short_lived) * duration.as_secs_f64();
        let written = taken - (taken - left_if_all_were_thinned) * phase.short_lived_share;
        self.now += duration;

        for _ in 0..taken.round() as u64 {
            self.activity.count_sample(phase.size, sampled, phase.heap);
        }
        self.activity.short_lived += (taken.round() * phase.short_lived_share) as u64;
        self.activity.written += written as u64;
        self.activity.file_bytes += written * FILE_BYTES_PER_SAMPLE;
        self.activity.cpu_time += duration.mul_f64(phase.busy_processors);
        if sampled != Interval::EXACT {
            self.activity.sampling_time += Duration::from_secs_f64(taken * phase.seconds_per_sample);
        }

        outcome.samples += taken;
        outcome.file_bytes += written * FILE_BYTES_PER_SAMPLE;
        outcome.longest.sampled = outcome.longest.sampled.max(sampled);
        outcome.longest.short_lived = outcome.longest.short_lived.max(short_lived);
    }
}

#[test]
fn a_slow_program_stays_exact() {
    let outcome = Simulation::new().run(Phase { allocations_per_second: 1000.0, ..IDLE }, 600.0);
    assert_eq!(outcome.longest, Intervals::unthinned(Interval::EXACT));
    assert_eq!(outcome.samples.round(), 600_000.0);
}

#[test]
fn the_start_is_exact_and_a_short_run_is_then_sampled_by_its_heap_and_not_thinned() {
    let mut simulation = Simulation::new();
    assert_eq!(simulation.run(BUSY, 0.05).longest.sampled, Interval::EXACT);
    let Intervals { sampled, short_lived } = simulation.run(BUSY, 3.0).longest;
    assert!(
        (16 * KIB..=32 * KIB).contains(&sampled.bytes()) && short_lived == sampled,
        "{}",
        sampled.bytes()
    );
}

#[test]
fn a_long_run_keeps_its_heap_dense_and_its_file_small_by_thinning() {
    let mut simulation = Simulation::new();
    simulation.run(BUSY, 30.0);
    for _ in 0..3 {
        let outcome = simulation.run(BUSY, 60.0);
        assert!((0.4..1.0).contains(&(outcome.file_bytes / MIB as f64)), "{}", outcome.file_bytes);
        assert!(outcome.longest.sampled.bytes() <= 96 * KIB);
        assert!(outcome.longest.short_lived.bytes() > 128 * KIB);
    }
}

#[test]
fn samples_that_cannot_be_thinned_are_held_to_the_file_rate_too() {
    let lasting = Phase { short_lived_share: 0.0, ..BUSY };
    let mut simulation = Simulation::new();
    simulation.run(lasting, 10.0);
    assert!(simulation.run(lasting, 60.0).file_bytes < MIB as f64);
}

#[test]
fn a_small_heap_that_churns_is_sampled_in_proportion_to_its_cpu_time() {
    let rate = |busy_processors| {
        let churn =
            Phase { allocations_per_second: 3e7 * busy_processors, heap: MIB, busy_processors, ..BUSY };
        let mut simulation = Simulation::new();
        simulation.run(churn, 5.0);
        simulation.run(churn, 10.0).samples / 10.0 / busy_processors
    };
    for rate in [0.3, 1.0, 4.0].map(rate) {
        assert!((7_000.0..14_000.0).contains(&rate), "{rate}");
    }
}

#[test]
fn slow_walks_are_held_to_their_share_of_cpu_time() {
    let mut simulation = Simulation::new();
    let deep = Phase { seconds_per_sample: 3e-6, ..BUSY };
    simulation.run(deep, 5.0);
    let share = simulation.run(deep, 10.0).samples * deep.seconds_per_sample / 10.0;
    // Half a percent, and the samples that are free.
    assert!((0.007..0.011).contains(&share), "{share}");
}

#[test]
fn a_burst_does_not_blind_the_seconds_after_it() {
    let steady = Phase { allocations_per_second: 1e4, size: 1000, short_lived_share: 0.0, ..IDLE };
    for size in [80, 64 * KIB, 8 * MIB] {
        let mut simulation = Simulation::new();
        let burst = simulation.run(Phase { allocations_per_second: 1e7, size, ..BUSY }, 0.035);
        assert!(burst.longest.sampled.bytes() <= 512 * KIB, "{size}");
        simulation.run(steady, 0.5);
        assert!(simulation.run(steady, 3.0).longest.sampled.bytes() <= 64 * KIB, "{size}");
    }
}

#[test]
fn an_endless_flood_of_large_blocks_is_paid_for_and_forgotten_once_it_ends() {
    let flood = Phase { size: MIB, short_lived_share: 1.0, ..BUSY };
    let mut simulation = Simulation::new();
    simulation.run(flood, 2.0);
    let outcome = simulation.run(flood, 20.0);
    assert!(outcome.samples < 20.0 * 30_000.0 && outcome.file_bytes < MIB as f64, "{}", outcome.samples);
    simulation.run(IDLE, 3.0);
    assert_eq!(simulation.intervals, Intervals::unthinned(Interval::EXACT));
}

#[test]
fn spells_of_work_between_idle_ones_stay_within_the_file_rate() {
    let mut simulation = Simulation::new();
    simulation.run(BUSY, 10.0);
    let spells = (0..20).map(|_| simulation.run(BUSY, 1.0).file_bytes + simulation.run(IDLE, 2.0).file_bytes);
    let file_bytes: f64 = spells.sum();
    assert!(file_bytes < MIB as f64, "{file_bytes}");
}

#[test]
fn the_interval_follows_a_heap_that_grows_and_shrinks() {
    let modest = Phase { allocations_per_second: 5e5, ..BUSY };
    let mut simulation = Simulation::new();
    let settled = |heap| {
        simulation.run(Phase { heap, ..modest }, 60.0);
        simulation.intervals.sampled.bytes()
    };
    let [small, large, small_again] = [8 * MIB, 60 * MIB, 8 * MIB].map(settled);
    assert!(small <= 8 * KIB && large >= 16 * KIB && small_again == small, "{small} {large} {small_again}");
}
