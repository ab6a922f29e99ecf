//! Whether samples are being taken, for which profile, and at what interval.

use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::format::Note;
use crate::record::auto_sampling::{Activity, Controller, Intervals};
use crate::record::options::Sampling;
use crate::wire::control::{Interval, Settings};

/// Which of a process's allocations since its exec or its fork are in the recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// Some allocations had no chance of being recorded, as while sampling was off.
    #[default]
    Interrupted,
    /// Each allocation had a known chance.
    Sampled,
    /// Every allocation was recorded.
    Every,
}

/// The recording's profiles. A profile is the stretch from a `start` to the next `stop` or `discard`.
pub struct Profiles {
    mode: Sampling,
    controller: Controller,
    /// What has happened since the controller's last decision.
    activity: Activity,
    intervals: Intervals,
    is_sampling: bool,
    /// The latest profile's number, or 0 before the first.
    current: u32,
    discarded: FxHashSet<u32>,
}

impl Profiles {
    pub fn new(mode: Sampling) -> Self {
        let interval = if let Sampling::Fixed(interval) = mode { interval } else { Interval::EXACT };
        Self {
            mode,
            controller: Controller::new(Duration::ZERO),
            activity: Activity::default(),
            intervals: Intervals::unthinned(interval),
            is_sampling: false,
            current: 0,
            discarded: FxHashSet::default(),
        }
    }

    pub fn interval(&self) -> Interval {
        self.intervals.sampled
    }

    /// The interval to which short-lived samples are thinned, if they are.
    pub fn thinning(&self) -> Option<Interval> {
        let Intervals { sampled, short_lived } = self.intervals;
        if short_lived > sampled { Some(short_lived) } else { None }
    }

    /// Whether the controller is choosing the intervals.
    pub fn is_steered(&self) -> bool {
        self.mode == Sampling::Auto && self.is_sampling
    }

    pub fn is_sampling(&self) -> bool {
        self.is_sampling
    }

    /// The latest profile's number, or 0 before the first.
    pub fn current(&self) -> u32 {
        self.current
    }

    pub fn start(&mut self, now: Duration) -> Result<(), String> {
        if self.is_sampling {
            return Err("already sampling; stop or discard first".into());
        }
        self.restart_controller(now);
        self.is_sampling = true;
        self.current += 1;
        Ok(())
    }

    pub fn stop(&mut self, now: Duration) -> Result<(), String> {
        if !self.is_sampling {
            return Err("not sampling; start first".into());
        }
        // The interval becomes exact now, so that threads use up their long countdowns before the next start.
        self.restart_controller(now);
        self.is_sampling = false;
        Ok(())
    }

    /// Throws the latest profile away, and returns its number. If sampling is on, it goes on in a new
    /// profile.
    pub fn discard(&mut self, now: Duration) -> Result<u32, String> {
        let profile = self.current;
        if profile == 0 {
            return Err("there is no profile to discard; start one first".into());
        }
        if !self.discarded.insert(profile) {
            return Err(format!("profile {profile} is already discarded"));
        }
        if self.is_sampling {
            self.stop(now)?;
            self.start(now)?;
        }
        Ok(profile)
    }

    fn restart_controller(&mut self, now: Duration) {
        if self.mode == Sampling::Auto {
            self.activity = Activity::default();
            self.controller = Controller::new(now);
            self.intervals = Intervals::unthinned(Interval::EXACT);
        }
    }

    #[inline]
    pub fn activity_mut(&mut self) -> &mut Activity {
        &mut self.activity
    }

    pub fn is_decision_due(&self, now: Duration) -> bool {
        self.is_steered() && self.controller.is_due(&self.activity, now)
    }

    /// Lets the controller choose the intervals from what has happened since it last did.
    pub fn decide(&mut self, now: Duration) {
        let activity = std::mem::take(&mut self.activity);
        self.intervals = self.controller.decide(&activity, now);
    }

    /// The latest profile whose number has these low bits, which are all that a message carries. Returns
    /// `None` if that profile has been discarded.
    #[inline]
    pub fn kept(&self, low_bits: u16) -> Option<u32> {
        let profiles_ago = (self.current as u16).wrapping_sub(low_bits);
        let profile = self.current.checked_sub(profiles_ago.into())?;
        if self.is_kept(profile) { Some(profile) } else { None }
    }

    #[inline]
    pub fn is_kept(&self, profile: u32) -> bool {
        self.discarded.is_empty() || !self.discarded.contains(&profile)
    }

    /// Whether any allocation can ever be left out by chance.
    pub fn may_sample(&self) -> bool {
        self.mode != Sampling::EXACT
    }

    /// Which allocations are being recorded now.
    pub fn coverage(&self) -> Coverage {
        match (self.is_sampling, self.interval()) {
            (false, _) => Coverage::Interrupted,
            (true, Interval::EXACT) => Coverage::Every,
            (true, _) => Coverage::Sampled,
        }
    }

    pub fn takes_everything(&self) -> bool {
        self.coverage() == Coverage::Every
    }

    /// What the agents are to do, after so many rotations.
    pub fn settings(&self, rotations: u32) -> Settings {
        Settings {
            interval: self.interval(),
            profile: self.current as u16,
            rotations: rotations as u16,
            sampling: self.is_sampling,
            recording: true,
        }
    }

    /// The note that tells the file of the settings.
    pub fn note(&self) -> Note {
        Note::Settings {
            sampling: self.is_sampling,
            profile: self.current,
            interval: self.interval().bytes(),
        }
    }
}
