//! What the recording covers of the selected processes: when they were sampled, and which gaps are theirs.

use super::Replay;
use crate::format::{Failure, Gap, GapProcess, Heap, Time};

/// These limits bound the memory that a damaged file can take. A recorder writes far fewer gaps and failures.
const MOST_GAPS: usize = 1 << 16;
const MOST_FAILURES: usize = 1 << 10;

/// The recorder's sampling settings at the present point of the replay.
#[derive(Default)]
pub(super) struct Sampler {
    /// The sampling interval. It is `None` while sampling is off, or the profile is not selected.
    in_force: Option<u64>,
    /// While sampling is off, the interval from which threads draw the countdowns that they take into the next
    /// profile. Otherwise it is 0.
    idle_interval: u64,
    /// Time has passed in which a selected process ran and none of its blocks could count.
    has_paused: bool,
    /// The interval to which short-lived samples are being thinned, or 0.
    pub thinning: u64,
    /// Every block of the selected kind of memory is recorded, whatever the interval.
    is_exempt: bool,
}

impl Replay<'_> {
    /// Notes that the recording has every mapping, even where it samples other blocks.
    pub(super) fn exempt_mappings(&mut self) {
        self.sampler.is_exempt = matches!(self.plan.selection.heap, Heap::AnonymousMap | Heap::FileMap);
    }

    pub(super) fn set_sampler(&mut self, sampling: bool, profile: u32, interval: u64) {
        let interval = if self.sampler.is_exempt { 0 } else { interval };
        let facts = &mut self.profile.facts;
        facts.sampling = sampling.then_some(profile);
        facts.ever_sampling |= sampling;
        let is_discarded = self.discarded.binary_search(&profile).is_ok();
        if sampling && self.plan.selection.keeps_profile(profile) && !is_discarded {
            self.sampler.in_force = Some(interval);
            if !self.running.is_empty() {
                // Each thread's first sample comes from a countdown that it drew while sampling was off.
                facts.intervals.observe(&self.window, self.now, self.now, self.sampler.idle_interval);
            }
        } else {
            self.sampler.in_force = None;
        }
        self.sampler.idle_interval = if sampling { 0 } else { interval };
        self.observe_sampler(self.now);
    }

    /// Notes that the sampler's settings hold from now until `until`, for the selected processes that run.
    pub(super) fn observe_sampler(&mut self, until: Time) {
        if self.running.is_empty() {
            return;
        }
        let Some(interval) = self.sampler.in_force else {
            self.sampler.has_paused |= until > self.now;
            return;
        };
        let facts = &mut self.profile.facts;
        let window = &self.window;
        facts.intervals.observe(window, self.now, until, interval);
        if interval != 0 {
            facts.intervals.observe_thinning(window, self.now, until, self.sampler.thinning);
        }
        facts.sampled_in_window |= until >= window.from && window.to.is_none_or(|to| self.now < to);
        facts.sampled_late |= self.sampler.has_paused;
    }

    /// Whether a gap could affect the selected processes and kind of memory.
    pub(super) fn bears_on_selection(&self, gap: &Gap) -> bool {
        let selection = &self.plan.selection;
        let is_of_selected_process = match &gap.process {
            Some(GapProcess { id: Some(id), .. }) => self.selected.contains(id),
            Some(GapProcess { id: None, pid, name }) => selection.keeps_program(Some(*pid), name),
            None => true,
        };
        is_of_selected_process && (selection.heap == Heap::Malloc || !gap.cause.is_of_malloc_alone())
    }

    pub(super) fn note_gap(&mut self, gap: Gap) {
        if self.bears_on_selection(&gap) && self.profile.facts.gaps.len() < MOST_GAPS {
            self.profile.facts.gaps.insert(gap);
        }
    }

    pub(super) fn note_failure(&mut self, failure: Failure) {
        let failures = &mut self.profile.facts.failures;
        if failures.len() < MOST_FAILURES && !failures.contains(&failure) {
            failures.push(failure);
        }
    }

    /// Notes that some processes ended before this file began. `names` is `None` if there were too many to list.
    pub(super) fn note_ended_before(&mut self, names: Option<Vec<String>>) {
        let selection = &self.plan.selection;
        // A pid that is asked for by number, and that runs on in this file, is not one that has ended.
        let has_all_pids = !selection.pids.is_empty()
            && selection.pids.iter().all(|pid| self.image_of_pid.contains_key(pid));
        let is_selected = |name: &String| selection.keeps_program(None, name);
        let could_be_selected = !has_all_pids && names.is_none_or(|names| names.iter().any(is_selected));
        let window_reaches_back = self.window.from < self.window.opened;
        self.profile.facts.ended_unread |=
            could_be_selected && window_reaches_back && !self.has_read_earlier_file;
    }
}
