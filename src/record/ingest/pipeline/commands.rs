//! Changes what is sampled, sets marks and rotates the file, so that the agents and the file stay in
//! agreement.

use std::sync::atomic::Ordering::Release;

use super::Ingest;
use crate::format::{Landmark, Time};
use crate::record::ingest::process::RecordedProcess;
use crate::record::ingest::profiles::Coverage;

impl Ingest {
    /// Lets `--sample auto` react to what has been drained.
    pub fn adjust_interval(&mut self) {
        let now = self.clock.elapsed();
        if !self.recording.profiles().is_decision_due(now) {
            return;
        }
        for process in self.processes.iter_mut() {
            process.count_cpu_time(&mut self.recording);
        }
        self.recording.profiles_mut().decide(now);
        self.publish_settings();
    }

    pub fn start_sampling(&mut self) -> Result<(), String> {
        self.recording.profiles_mut().start(self.clock.elapsed())?;
        self.publish_settings();
        Ok(())
    }

    pub fn stop_sampling(&mut self) -> Result<(), String> {
        self.recording.profiles_mut().stop(self.clock.elapsed())?;
        self.publish_settings();
        Ok(())
    }

    pub fn discard_profile(&mut self) -> Result<(), String> {
        let profile = self.recording.profiles_mut().discard(self.clock.elapsed())?;
        self.recording.encoder().landmark(&Landmark::Discard { profile });
        self.processes.limit_coverage(Coverage::Interrupted);
        self.publish_settings();
        Ok(())
    }

    pub fn mark(&mut self, name: String) {
        let time = self.advance_to_next_tick();
        self.recording.encoder().landmark(&Landmark::Mark { name, time });
    }

    /// Goes on in a new file, which begins with every process and its live blocks.
    pub fn rotate(&mut self) -> Result<(), String> {
        if self.recording.path().is_none() {
            return Err("only a recording that goes to a file can be rotated".into());
        }
        let time = self.advance_to_next_tick();
        self.report_gaps(false);
        self.recording.encoder().landmark(&Landmark::End { time, rotated: true });
        self.recording.flush();

        let stacks_in_use = self.processes.iter_mut().flat_map(RecordedProcess::stacks_mut);
        self.recording.begin_file(time, stacks_in_use);
        for process in self.processes.iter_mut() {
            process.carry_over(&mut self.recording);
        }
        self.recording.end_carrying_over();
        self.publish_settings();
        Ok(())
    }

    /// Tells the agents and the file of any change in the settings.
    fn publish_settings(&mut self) {
        self.recording.note_change_of_thinning();
        let settings = self.recording.settings();
        if settings == self.published {
            return;
        }
        self.published = settings;
        self.recording.write_settings();
        self.processes.limit_coverage(self.recording.profiles().coverage());
        self.control.page().settings.store(settings.pack(), Release);
    }

    /// Drains, and returns a time that is later than every event so far and no later than any that follows.
    fn advance_to_next_tick(&mut self) -> Time {
        self.drain();
        self.poll_resident();
        let encoder = self.recording.encoder();
        let time = Time(encoder.time().0 + 1);
        encoder.advance(time);
        time
    }
}
