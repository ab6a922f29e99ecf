//! `--sample auto`: exact while that is cheap, then at whatever interval keeps the file small.
//!
//! Costs are in bytes of file. Holding those down holds the time spent on samples far lower still.

use std::time::Duration;

use crate::wire::control::Interval;

/// At least 250,000 allocations, with room for the mappings among them.
const BURST: u64 = 255_000;
/// Three quarters of a MiB a minute.
const INCOME_PER_SECOND: f64 = 13_000.0;
const MAX_SAVINGS: f64 = 20.0 * INCOME_PER_SECOND;
/// A sample with its free and their times, and one frame of a new stack, once compressed.
const SAMPLE_COST: f64 = 7.0;
const FRAME_COST: f64 = 4.0;
const FIRST_INTERVAL: u64 = 512 << 10;
const MIN_INTERVAL: u64 = 1 << 10;
const WINDOW: Duration = Duration::from_millis(100);

/// What has been written since the budget last looked.
#[derive(Clone, Copy, Default)]
pub struct Spending {
    pub samples: u64,
    pub frames: u64,
}

pub struct Budget {
    burst: u64,
    savings: f64,
    interval: u64,
    updated: Duration,
    window_began: Duration,
    window_cost: f64,
}

impl Budget {
    pub fn new(now: Duration) -> Self {
        Self { burst: BURST, savings: 0.0, interval: 0, updated: now, window_began: now, window_cost: 0.0 }
    }

    /// The interval to use from now on.
    pub fn spend(&mut self, spending: Spending, now: Duration) -> Interval {
        let seconds = (now - std::mem::replace(&mut self.updated, now)).as_secs_f64();
        let free = self.burst > 0;
        self.burst = self.burst.saturating_sub(spending.samples);
        let cost = if free {
            0.0
        } else {
            spending.samples as f64 * SAMPLE_COST + spending.frames as f64 * FRAME_COST
        };
        self.savings = (self.savings + seconds * INCOME_PER_SECOND - cost).clamp(-MAX_SAVINGS, MAX_SAVINGS);
        self.window_cost += cost;
        if self.interval == 0 {
            if self.savings < 0.0 {
                self.interval = FIRST_INTERVAL;
            }
            (self.window_began, self.window_cost) = (now, 0.0);
        } else if now - self.window_began >= WINDOW {
            self.steer(self.window_cost / (now - self.window_began).as_secs_f64());
            (self.window_began, self.window_cost) = (now, 0.0);
        }
        Interval::from_bytes(self.interval)
    }

    /// It rises at once and falls slowly, and otherwise stays put, since each change is written too.
    fn steer(&mut self, cost_per_second: f64) {
        // Debt is paid off and savings are kept for a burst, at no more than a third off the income.
        let load = cost_per_second / (INCOME_PER_SECOND * (0.9 + 0.25 * self.savings / MAX_SAVINGS));
        if load > 1.15 {
            self.interval = ((self.interval as f64 * load.min(64.0)) as u64).min(Interval::MAX_BYTES);
        } else if load < 0.5 && self.interval > MIN_INTERVAL {
            self.interval = self.interval * 3 / 4;
        } else if load < 0.1 && self.savings > MAX_SAVINGS / 2.0 {
            self.interval = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a program that makes so many 100-byte allocations a second, and returns its samples.
    fn run(budget: &mut Budget, seconds: std::ops::Range<u64>, rate: f64) -> f64 {
        let mut total = 0.0;
        for tick in seconds.start * 100..seconds.end * 100 {
            let samples = rate / 100.0 * -(-101.0 / budget.interval as f64).exp_m1();
            let whole = (total + samples) as u64 - total as u64;
            budget.spend(Spending { samples: whole, frames: 0 }, Duration::from_millis(tick * 10));
            total += samples;
        }
        total
    }

    #[test]
    fn a_slow_program_stays_exact() {
        assert_eq!(run(&mut Budget::new(Duration::ZERO), 0..600, 1000.0), 600_000.0);
    }

    #[test]
    fn a_fast_program_is_held_to_the_income_and_is_exact_again_once_it_rests() {
        let mut budget = Budget::new(Duration::ZERO);
        assert!(run(&mut budget, 0..5, 2e7) > 250_000.0);
        let cost = run(&mut budget, 5..65, 2e7) * SAMPLE_COST;
        assert!((0.3..1.1).contains(&(cost / 60.0 / INCOME_PER_SECOND)), "{cost}");
        run(&mut budget, 65..120, 10.0);
        assert_eq!(budget.interval, 0);
    }
}
