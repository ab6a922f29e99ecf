//! Ends a replay: for good, or for one look at a file that is still growing.

use super::Replay;
use crate::format::Time;
use crate::profile::block::{BlockEnd, EndCause};
use crate::profile::process_state::ReplayedProcess;
use crate::profile::{Curve, Facts, ProcessImage, Profile, Typer};

/// The parts of a lent profile that closing has changed, as they were before.
pub struct Loan {
    facts: Facts,
    curve: Curve,
}

impl Replay<'_> {
    /// Ends the replay of this recording for good.
    pub fn finish(mut self, typer: &mut dyn Typer) -> Profile {
        self.take_over(typer);
        let mut profile = self.close();
        profile.ledger.end_recording();
        profile
    }

    /// Hands out the profile as it would be if the recording ended here. No event may be replayed until
    /// [`Self::take_back`] has it again. The plan must not ask for leftovers, which cannot be taken back.
    pub fn lend(&mut self) -> (Profile, Loan) {
        assert!(!self.plan.extras.leftovers);
        let loan = Loan { facts: self.profile.facts.clone(), curve: self.profile.curve.clone() };
        self.profile.ledger.set_checkpoint();
        (self.close(), loan)
    }

    /// Undoes [`Self::lend`], so that the replay can go on.
    pub fn take_back(&mut self, mut profile: Profile, loan: Loan) {
        profile.ledger.roll_back();
        self.levels.time_bins = profile.time_bins.take();
        self.profile = Profile { facts: loan.facts, curve: loan.curve, ..profile };
    }

    /// Takes the profile out of the replay, and completes it as if the recording ended here.
    fn close(&mut self) -> Profile {
        let mut profile = std::mem::take(&mut self.profile);
        self.close_time_series(&mut profile);
        self.settle_live_blocks(&mut profile);
        self.add_totals(&mut profile.facts);
        profile.facts.overflowed =
            profile.ledger.buckets.iter().any(|bucket| profile.stacks.is_overflow(bucket.stack));
        profile
    }

    fn close_time_series(&mut self, profile: &mut Profile) {
        profile.time_bins = self.levels.time_bins.take();
        if let Some(bins) = &mut profile.time_bins {
            // This is `None` if any process is still running.
            let stops: Option<Vec<Time>> = profile.images.iter().map(ProcessImage::stopped_running).collect();
            bins.note_standstill(stops.and_then(|times| times.into_iter().max()));
        }
        if !self.running.is_empty() {
            self.levels.curve.note_end();
        }
        profile.curve.add_recording(self.levels.curve.clone());
    }

    /// Counts the blocks of all processes that have not been settled yet.
    fn settle_live_blocks(&self, profile: &mut Profile) {
        let peak = self.levels.peak();
        profile.ledger.fix_peaks(peak, &profile.images);
        let mut settle = |state: &ReplayedProcess, end: &BlockEnd| {
            state.settle(profile, end, &self.window, peak, self.plan.extras);
        };
        for (state, end) in &self.awaiting_scans {
            settle(state, end);
        }
        if let Some((state, end)) = &self.last_ended {
            let cause = if self.running.is_empty() { EndCause::RecordingEnded } else { end.cause };
            settle(state, &BlockEnd { cause, ..*end });
        }
        let end =
            BlockEnd { cause: EndCause::RecordingEnded, time: Time(u64::MAX), order: self.order, part: None };
        let mut running: Vec<_> = self.running.values().collect();
        running.sort_unstable_by_key(|state| state.image);
        for state in running {
            settle(state, &end);
        }
    }

    /// Adds this recording's totals to those of the recordings before it.
    fn add_totals(&self, facts: &mut Facts) {
        if facts.recordings == 1 {
            facts.peak_time = self.levels.peak().time;
        }
        facts.end = facts.end.max(self.now);
        facts.peak_resident.anonymous += self.peak_resident.anonymous;
        facts.peak_resident.file += self.peak_resident.file;
        for (sum, peak) in facts.heap_peaks.iter_mut().zip(&self.levels.peaks) {
            *sum += peak.bytes();
        }
    }
}
