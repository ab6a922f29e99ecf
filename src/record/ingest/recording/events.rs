//! Writes samples and frees to the file, or holds them back until the end of the round so that they can be
//! thinned.

use super::OpenRecording;
use crate::format::{BlockNumber, Note, ProcessId, Sample, Time};
use crate::record::ingest::live::LiveSample;
use crate::record::ingest::thinning::HeldBackEvent;

impl OpenRecording {
    /// From here to [`Self::end_round`], samples and frees may be held back.
    pub fn begin_round(&mut self) {
        self.is_holding_back = self.profiles.is_steered() && !self.profiles.takes_everything();
        self.encoded_before_round = self.encoder.encoded_bytes();
    }

    /// Writes what was held back, and tells the controller how much the round has added to the file.
    pub fn end_round(&mut self) {
        self.write_held_back();
        self.is_holding_back = false;
        let encoded_bytes = self.encoder.encoded_bytes() - self.encoded_before_round;
        self.profiles.activity_mut().file_bytes += encoded_bytes as f64 * self.writer.compression();
    }

    /// The time of the latest event.
    #[inline]
    pub fn time(&self) -> Time {
        self.round_time.max(self.encoder.time())
    }

    /// Moves the time forward. An earlier time changes nothing.
    pub fn advance(&mut self, time: Time) {
        self.round_time = self.round_time.max(time);
        if !self.is_holding_back {
            self.encoder.advance(time);
        }
    }

    /// Records a process's next sample, which is a block or a mapping.
    #[inline(always)]
    pub fn sample(&mut self, process: ProcessId, sample: &LiveSample) {
        self.sample_count += 1;
        if self.is_holding_back {
            self.held_back.sample(process, *sample);
        } else {
            self.write_sample(process, sample);
        }
    }

    /// Records the end of a sample.
    #[inline(always)]
    pub fn free(&mut self, process: ProcessId, number: BlockNumber) {
        if self.is_holding_back {
            let time = self.time();
            let interval = self.profiles.thinning().unwrap_or_default();
            let is_short_lived = self.held_back.free(process, number, time, interval);
            self.profiles.activity_mut().short_lived += u64::from(is_short_lived);
        } else {
            self.encoder.free(process, number);
        }
    }

    /// Writes a sample that is older than the file. A mapping may have fewer `remaining_bytes` than its size.
    pub fn carry(&mut self, process: ProcessId, live: &LiveSample, remaining_bytes: u64) {
        let LiveSample { number, size, time, .. } = *live;
        let sample = Sample { number, time, stack: self.stack_id(live.stack), size, origin: live.origin() };
        self.note(&Note::Carried { process, sample, held: remaining_bytes });
    }

    #[inline(always)]
    fn write_sample(&mut self, process: ProcessId, sample: &LiveSample) {
        let stack = self.stack_id(sample.stack);
        self.encoder.skip_to(process, sample.number);
        self.encoder.sample(process, sample.origin(), stack, sample.size);
        self.profiles.activity_mut().written += 1;
    }

    pub(super) fn write_held_back(&mut self) {
        // The buffer is moved out while `self` is needed for writing, and put back to keep its capacity.
        let mut held_back = std::mem::take(&mut self.held_back);
        for event in held_back.take() {
            match event {
                HeldBackEvent::Sample(process, sample) => {
                    self.encoder.advance(sample.time);
                    self.write_sample(process, &sample);
                }
                HeldBackEvent::Free(process, number, time) => {
                    self.encoder.advance(time);
                    self.encoder.free(process, number);
                }
            }
        }
        self.held_back = held_back;
        self.encoder.advance(self.round_time);
    }
}
