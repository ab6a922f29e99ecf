//! Turns the stamps on events into the recording's time.

use std::fs;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::arch::native;
use crate::format::Time;
use crate::wire::control::stamp_at;

pub struct Clock {
    /// The processor's counter is the cheaper to read, and the kernel uses it only if it is steady
    /// and the same on every core.
    uses_counter: bool,
    began: Instant,
    origin: u64,
}

/// The clock at one moment, which also gives the rate of stamps up to then.
#[derive(Clone, Copy)]
pub struct Reading {
    now: Time,
    stamp: u64,
    ticks_per_stamp: f64,
}

impl Clock {
    pub fn start() -> Self {
        let source = fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        let uses_counter =
            source.is_ok_and(|source| [&b"tsc\n"[..], b"arch_sys_counter\n"].contains(&&source[..]));
        Self { uses_counter, began: Instant::now(), origin: reading(uses_counter) }
    }

    /// Whether agents are to stamp events with the counter, or else with the monotonic clock.
    pub fn uses_counter(&self) -> bool {
        self.uses_counter
    }

    /// The reading of that clock from which stamps count.
    pub fn origin(&self) -> u64 {
        self.origin
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn read(&self) -> Reading {
        let (elapsed, stamp) = (self.elapsed(), stamp_at(reading(self.uses_counter), self.origin));
        let ticks_per_stamp = elapsed.as_nanos() as f64 / Time::TICK_NANOS as f64 / stamp.max(1) as f64;
        Reading { now: Time::from_duration(elapsed), stamp, ticks_per_stamp }
    }
}

impl Reading {
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn duration_of(&self, stamps: u64) -> Duration {
        Duration::from_nanos((stamps as f64 * self.ticks_per_stamp * Time::TICK_NANOS as f64) as u64)
    }

    /// The time of a stamp, which is never later than this reading, and the first stamp of the next tick.
    pub fn tick_of(&self, stamp: u64) -> (Time, u64) {
        if stamp >= self.stamp {
            return (self.now, u64::MAX);
        }
        let tick = ((stamp as f64 * self.ticks_per_stamp) as u64).min(self.now.0);
        (Time(tick), ((tick + 1) as f64 / self.ticks_per_stamp) as u64)
    }
}

fn reading(uses_counter: bool) -> u64 {
    if uses_counter {
        native::clock::counter()
    } else {
        clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |now| Duration::from(now).as_nanos() as u64)
    }
}
