//! Turns the stamps on events into the recording's time.

use std::fs;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::arch::native;
use crate::format::Time;
use crate::wire::ring::TIME_SHIFT;

const STAMP_BITS: u32 = 48;

pub struct Clock {
    /// The time-stamp counter is the cheaper to read, and the kernel uses it only if it is steady
    /// and the same on every core.
    uses_counter: bool,
    began: Instant,
    origin: u64,
}

/// The clock at one moment, which also gives the rate of stamps up to then.
#[derive(Clone, Copy)]
pub struct Reading {
    now: Time,
    origin: u64,
    ticks_per_stamp: f64,
}

impl Clock {
    pub fn start() -> Self {
        let source = fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        let uses_counter = source.is_ok_and(|source| source == b"tsc\n");
        Self { uses_counter, began: Instant::now(), origin: stamp(uses_counter) }
    }

    /// Whether agents are to stamp events with the counter, or else with the monotonic clock.
    pub fn uses_counter(&self) -> bool {
        self.uses_counter
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn read(&self) -> Reading {
        let (elapsed, stamps) = (self.elapsed(), stamp(self.uses_counter).wrapping_sub(self.origin));
        let ticks_per_stamp = elapsed.as_nanos() as f64 / Time::TICK_NANOS as f64 / stamps.max(1) as f64;
        Reading {
            now: Time::from_duration(elapsed),
            origin: self.origin.wrapping_add(stamps),
            ticks_per_stamp,
        }
    }
}

impl Reading {
    pub fn now(&self) -> Time {
        self.now
    }

    /// How long before this reading a stamp was made, in its own units.
    #[inline]
    pub fn age(&self, stamp: u64) -> i64 {
        (self.origin.wrapping_sub(stamp) << (64 - STAMP_BITS)) as i64 >> (64 - STAMP_BITS)
    }

    #[inline]
    pub fn time(&self, age: i64) -> Time {
        Time(self.now.0.saturating_sub(((age as f64 * self.ticks_per_stamp) as i64).max(0) as u64))
    }
}

fn stamp(uses_counter: bool) -> u64 {
    let reading = if uses_counter {
        native::clock::counter()
    } else {
        clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |now| Duration::from(now).as_nanos() as u64)
    };
    reading >> TIME_SHIFT
}
