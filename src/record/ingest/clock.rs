//! Turns the stamps on events into the recording's time.

use std::fs;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::arch::native;
use crate::format::Time;
use crate::wire::control::stamp_at;

const CLOCK_SOURCE_FILE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// The recording's clock. Agents stamp events with the processor's counter or with the monotonic clock.
pub struct Clock {
    uses_counter: bool,
    began: Instant,
    origin: u64,
}

/// The time and the stamp at one moment. Their ratio converts earlier stamps to times.
#[derive(Clone, Copy)]
pub struct ClockReading {
    now: Time,
    stamp: u64,
    ticks_per_stamp: f64,
}

impl Clock {
    pub fn start() -> Self {
        let uses_counter = kernel_uses_counter();
        Self { uses_counter, began: Instant::now(), origin: read_source(uses_counter) }
    }

    /// Whether agents are to stamp events with the counter, or else with the monotonic clock.
    pub fn uses_counter(&self) -> bool {
        self.uses_counter
    }

    /// The reading of the agents' clock from which stamps count.
    pub fn origin(&self) -> u64 {
        self.origin
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn read(&self) -> ClockReading {
        let elapsed = self.elapsed();
        let stamp = stamp_at(read_source(self.uses_counter), self.origin);
        let ticks = elapsed.as_nanos() as f64 / Time::TICK_NANOS as f64;
        let ticks_per_stamp = ticks / stamp.max(1) as f64;
        ClockReading { now: Time::from_duration(elapsed), stamp, ticks_per_stamp }
    }
}

impl ClockReading {
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn duration_of(&self, stamps: u64) -> Duration {
        Duration::from_nanos((stamps as f64 * self.ticks_per_stamp * Time::TICK_NANOS as f64) as u64)
    }

    /// Returns the time of a stamp, and the first stamp of the next tick. The time is never later than this
    /// reading.
    pub fn tick_of(&self, stamp: u64) -> (Time, u64) {
        if stamp >= self.stamp {
            return (self.now, u64::MAX);
        }
        let tick = ((stamp as f64 * self.ticks_per_stamp) as u64).min(self.now.0);
        let next_tick_stamp = ((tick + 1) as f64 / self.ticks_per_stamp) as u64;
        (Time(tick), next_tick_stamp)
    }
}

/// The processor's counter is cheaper to read than the monotonic clock, but it must be steady and the same on
/// every core. The kernel uses it as its own clock only then.
fn kernel_uses_counter() -> bool {
    fs::read_to_string(CLOCK_SOURCE_FILE)
        .is_ok_and(|source| matches!(source.trim_end(), "tsc" | "arch_sys_counter"))
}

/// Reads the clock that the agents read.
fn read_source(uses_counter: bool) -> u64 {
    if uses_counter {
        native::clock::counter()
    } else {
        clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |now| Duration::from(now).as_nanos() as u64)
    }
}
