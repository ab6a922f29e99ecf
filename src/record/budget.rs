//! `--sample auto`: exact while that is cheap, then at whatever interval keeps the file small.
//!
//! Costs are in bytes of file. Holding those down holds the time spent on samples far lower still.

use std::time::Duration;

use crate::wire::control::Interval;

/// At least 250,000 allocations, with room for the mappings among them.
const BURST: u64 = 255_000;
/// With the most that can be saved, under a MiB in any minute.
const INCOME_PER_SECOND: f64 = 10_000.0;
/// A run of some seconds lives on this at the first interval, which keeps its error bars narrow.
const MAX_SAVINGS: f64 = 360_000.0;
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
    has_sampled: bool,
    savings: f64,
    interval: u64,
    updated: Duration,
    window_began: Duration,
    window_cost: f64,
}

impl Budget {
    pub fn new(now: Duration) -> Self {
        Self {
            burst: BURST,
            has_sampled: false,
            savings: MAX_SAVINGS,
            interval: 0,
            updated: now,
            window_began: now,
            window_cost: 0.0,
        }
    }

    /// The interval to use from now on.
    pub fn spend(&mut self, spending: Spending, now: Duration) -> Interval {
        let seconds = (now - std::mem::replace(&mut self.updated, now)).as_secs_f64();
        let cost = spending.samples as f64 * SAMPLE_COST + spending.frames as f64 * FRAME_COST;
        let (charged, income) = (if self.burst > 0 { 0.0 } else { cost }, seconds * INCOME_PER_SECOND);
        self.burst = self.burst.saturating_sub(spending.samples);
        self.savings = (self.savings + income - charged).clamp(-MAX_SAVINGS, MAX_SAVINGS);
        self.window_cost += cost;
        let window = now - self.window_began;
        let load = self.window_cost / window.as_secs_f64() / INCOME_PER_SECOND;
        // Being exact may use half of the savings, or none if it costs many times the income.
        if self.interval == 0
            && self.burst == 0
            && (self.savings < MAX_SAVINGS / 2.0 || cost > income + MAX_SAVINGS / 20.0)
        {
            self.interval = FIRST_INTERVAL;
            if !std::mem::replace(&mut self.has_sampled, true) {
                // What came on the heels of the burst is part of it.
                self.savings = MAX_SAVINGS;
            }
        } else if window < WINDOW {
            return Interval::from_bytes(self.interval);
        } else if self.interval > 0 {
            self.steer(load);
        }
        (self.window_began, self.window_cost) = (now, 0.0);
        Interval::from_bytes(self.interval)
    }

    /// `load` is spending over income. The interval rises at once and falls slowly, and otherwise stays put, since each change is written too.
    fn steer(&mut self, load: f64) {
        let rich = self.savings > MAX_SAVINGS * 0.75;
        if self.savings < 0.0 && load > 0.9 {
            self.interval =
                ((self.interval as f64 * (load * 1.25).min(256.0)) as u64).min(Interval::MAX_BYTES);
        } else if self.interval < FIRST_INTERVAL && load > 2.0 {
            self.interval = ((self.interval as f64 * load) as u64).min(FIRST_INTERVAL);
        } else if self.interval > MIN_INTERVAL && load < 0.5 && self.savings > 0.0 {
            self.interval = self.interval * 3 / 4;
        } else if load < 0.1 && rich {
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
        run(&mut budget, 65..150, 10.0);
        assert_eq!(budget.interval, 0);
    }
}
