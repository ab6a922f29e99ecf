//! Whether samples are being taken, for which profile, and at what interval.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::budget::{Budget, Spending};
use crate::format::Note;
use crate::record::options::Sampling;
use crate::wire::control::{Interval, Settings};

/// A profile is the stretch from a `start` to the next `stop` or `discard`.
pub struct Profiles {
    mode: Sampling,
    budget: Budget,
    interval: Interval,
    sampling: bool,
    /// The latest profile; 0 before the first.
    current: u32,
    discarded: FxHashSet<u32>,
}

impl Profiles {
    pub fn new(mode: Sampling) -> Self {
        let interval = if let Sampling::Fixed(interval) = mode { interval } else { Interval::EXACT };
        Self {
            mode,
            budget: Budget::new(Duration::ZERO),
            interval,
            sampling: false,
            current: 0,
            discarded: FxHashSet::default(),
        }
    }

    pub fn interval(&self) -> Interval {
        self.interval
    }

    pub fn is_sampling(&self) -> bool {
        self.sampling
    }

    /// The latest profile's number; 0 before the first.
    pub fn current(&self) -> u32 {
        self.current
    }

    pub fn start(&mut self, now: Duration) -> Result<(), String> {
        if self.sampling {
            return Err("already sampling; stop or discard first".into());
        }
        self.reset_budget(now);
        (self.sampling, self.current) = (true, self.current + 1);
        Ok(())
    }

    pub fn stop(&mut self, now: Duration) -> Result<(), String> {
        if !self.sampling {
            return Err("not sampling; start first".into());
        }
        // Threads use up their long gaps while nothing is sampled, and are ready for an exact start.
        self.reset_budget(now);
        self.sampling = false;
        Ok(())
    }

    /// Returns the profile that was thrown away.
    pub fn discard(&mut self, now: Duration) -> Result<u32, String> {
        let profile = self.current;
        if profile == 0 {
            return Err("there is no profile to discard; start one first".into());
        }
        if !self.discarded.insert(profile) {
            return Err(format!("profile {profile} is already discarded"));
        }
        if self.stop(now).is_ok() {
            self.start(now)?;
        }
        Ok(profile)
    }

    fn reset_budget(&mut self, now: Duration) {
        if self.mode == Sampling::Auto {
            (self.budget, self.interval) = (Budget::new(now), Interval::EXACT);
        }
    }

    pub fn spend(&mut self, spending: Spending, now: Duration) {
        if self.mode == Sampling::Auto && self.sampling {
            self.interval = self.budget.spend(spending, now);
        }
    }

    /// The profile whose number has these low bits, unless it has been discarded.
    #[inline]
    pub fn kept(&self, low_bits: u16) -> Option<u32> {
        let profile = self.current.checked_sub((self.current as u16).wrapping_sub(low_bits).into())?;
        self.is_kept(profile).then_some(profile)
    }

    #[inline]
    pub fn is_kept(&self, profile: u32) -> bool {
        self.discarded.is_empty() || !self.discarded.contains(&profile)
    }

    pub fn takes_everything(&self) -> bool {
        self.sampling && self.interval == Interval::EXACT
    }

    pub fn settings(&self, rotations: u32) -> Settings {
        let Self { interval, sampling, current, .. } = *self;
        Settings { interval, profile: current as u16, rotations: rotations as u16, sampling, recording: true }
    }

    pub fn note(&self) -> Note {
        Note::Settings { sampling: self.sampling, profile: self.current, interval: self.interval.bytes() }
    }
}
