//! `--sample auto`: exact while that is cheap, then at whatever interval keeps the file small.
//!
//! Costs are in bytes of file. Holding those down holds the time spent on samples far lower still.

use std::time::Duration;

use crate::wire::control::Interval;

/// At least 250,000 allocations, with room for the mappings among them.
const BURST: u64 = 255_000;
/// With the most that can be saved, under a MiB in any minute.
const INCOME_PER_SECOND: f64 = 10_000.0;
/// A run of some seconds lives on this at the usual interval, which keeps its error bars narrow.
const MAX_SAVINGS: f64 = 360_000.0;
/// A sample with its free and their times, and one frame of a new stack, once compressed.
const SAMPLE_COST: f64 = 7.0;
const FRAME_COST: f64 = 4.0;
/// The interval goes beyond this only once the savings are gone.
const USUAL_INTERVAL: f64 = (512 << 10) as f64;
const MIN_INTERVAL: f64 = 1024.0;
const WINDOW: Duration = Duration::from_millis(100);

/// What has been written since the budget last looked.
#[derive(Clone, Copy, Default)]
pub struct Spending {
    pub samples: u64,
    /// The sizes of those samples.
    pub bytes: u64,
    pub frames: u64,
}

#[derive(Default)]
struct Window {
    began: Duration,
    cost: f64,
    bytes: f64,
}

pub struct Budget {
    burst: u64,
    savings: f64,
    /// 0 while exact.
    interval: f64,
    updated: Duration,
    window: Window,
}

impl Budget {
    pub fn new(now: Duration) -> Self {
        let window = Window { began: now, ..Window::default() };
        Self { burst: BURST, savings: MAX_SAVINGS, interval: 0.0, updated: now, window }
    }

    /// The interval to use from now on.
    pub fn spend(&mut self, spending: Spending, now: Duration) -> Interval {
        let income = (now - std::mem::replace(&mut self.updated, now)).as_secs_f64() * INCOME_PER_SECOND;
        let cost = spending.samples as f64 * SAMPLE_COST + spending.frames as f64 * FRAME_COST;
        let charged = if self.burst > 0 { 0.0 } else { cost };
        self.burst = self.burst.saturating_sub(spending.samples);
        self.savings = (self.savings + income - charged).clamp(-MAX_SAVINGS, MAX_SAVINGS);
        self.window.cost += cost;
        self.window.bytes += spending.bytes as f64;
        if now - self.window.began >= WINDOW || self.window.cost > INCOME_PER_SECOND {
            let window = std::mem::replace(&mut self.window, Window { began: now, ..Window::default() });
            if self.burst == 0 {
                self.steer(&window, (now - window.began).as_secs_f64() * INCOME_PER_SECOND);
            }
        }
        Interval::from_bytes(self.interval as u64)
    }

    /// The interval rises at once and falls slowly, and otherwise stays put, since each change is written too.
    fn steer(&mut self, window: &Window, income: f64) {
        let (load, rich) = (window.cost / income, self.savings > MAX_SAVINGS / 2.0);
        self.interval = match self.interval {
            0.0 if rich && load < 10.0 => 0.0,
            // The program will be about twice as fast once it is sampled.
            0.0 => (2.0 * window.bytes * SAMPLE_COST / income).clamp(MIN_INTERVAL, USUAL_INTERVAL),
            interval if self.savings < 0.0 && load > 0.9 => interval * (load * 1.25).min(256.0),
            interval if interval < USUAL_INTERVAL && load > 2.0 => (interval * load).min(USUAL_INTERVAL),
            interval if interval > MIN_INTERVAL && load < 0.5 && self.savings > 0.0 => interval * 0.75,
            _ if rich && load < 0.1 => 0.0,
            interval => interval,
        }
        .min(Interval::MAX_BYTES as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a program that makes so many 100-byte allocations a second, and returns its samples.
    fn run(budget: &mut Budget, seconds: std::ops::Range<u64>, rate: f64) -> f64 {
        let mut total = 0.0;
        for tick in seconds.start * 100..seconds.end * 100 {
            let samples = rate / 100.0 * -(-101.0 / budget.interval).exp_m1();
            let whole = (total + samples) as u64 - total as u64;
            budget.spend(
                Spending { samples: whole, bytes: whole * 100, frames: 0 },
                Duration::from_millis(tick * 10),
            );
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
        assert!((300e3..1e6).contains(&cost), "{cost}");
        run(&mut budget, 65..150, 10.0);
        assert_eq!(budget.interval, 0.0);
    }
}
