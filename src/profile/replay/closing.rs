//! Ends a replay: for good, or for one look at a file that is still growing.

use super::Replay;
use crate::format::Time;
use crate::profile::block::{Cause, End};
use crate::profile::{Curve, Facts, Image, Profile, Typer};

/// What closing changed of a profile that was lent.
pub struct Loan {
    facts: Facts,
    curve: Curve,
}

impl Replay<'_> {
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

    pub fn take_back(&mut self, mut profile: Profile, loan: Loan) {
        profile.ledger.roll_back();
        self.levels.time_bins = profile.time_bins.take();
        self.profile = Profile { facts: loan.facts, curve: loan.curve, ..profile };
    }

    /// Counts the blocks that are still live.
    fn close(&mut self) -> Profile {
        let mut profile = std::mem::take(&mut self.profile);
        profile.time_bins = self.levels.time_bins.take();
        if let Some(bins) = &mut profile.time_bins {
            let stops = profile.images.iter().map(Image::stopped_running).collect::<Option<Vec<_>>>();
            bins.note_standstill(stops.and_then(|times| times.into_iter().max()));
        }
        if !self.running.is_empty() {
            self.levels.curve.note_end();
        }
        profile.curve.stack(self.levels.curve.clone());

        let (peak, extras) = (self.levels.peak(), self.plan.extras);
        profile.ledger.fix_peaks(peak, &profile.images);
        for (running, end) in &self.awaiting_scans {
            running.settle(&mut profile, end, &self.window, peak, extras);
        }
        if let Some((running, end)) = &self.last_ended {
            let cause = if self.running.is_empty() { Cause::RecordingEnded } else { end.cause };
            running.settle(&mut profile, &End { cause, ..*end }, &self.window, peak, extras);
        }
        let end = End { cause: Cause::RecordingEnded, time: Time(u64::MAX), order: self.order, part: None };
        let mut running: Vec<_> = self.running.values().collect();
        running.sort_unstable_by_key(|running| running.image);
        for running in running {
            running.settle(&mut profile, &end, &self.window, peak, extras);
        }

        let facts = &mut profile.facts;
        if facts.recordings == 1 {
            facts.peak_time = peak.time;
        }
        facts.end = facts.end.max(self.now);
        facts.peak_resident.anonymous += self.peak_resident.anonymous;
        facts.peak_resident.file += self.peak_resident.file;
        facts.heap_peaks =
            std::array::from_fn(|heap| facts.heap_peaks[heap] + self.levels.peaks[heap].bytes());
        facts.overflowed =
            profile.ledger.buckets.iter().any(|bucket| profile.stacks.is_overflow(bucket.stack));
        profile
    }
}
