//! What all processes' events are written into: the current file, and the tables that it refers to.

use std::path::Path;

use anyhow::Result;

use super::gaps::Gaps;
use super::live::LiveSample;
use super::profiles::Profiles;
use super::stack_tree::{StackKey, StackTree};
use super::thinning::{HeldBack, Round};
use crate::format::{BlockNumber, Encoder, Gap, Header, ModuleId, Note, ProcessId, Sample, StackId, Time};
use crate::record::auto_sampling::Activity;
use crate::record::launch::ExpectedPrograms;
use crate::record::modules::{Keep, LoadedModule, ModuleKey, ModuleTable};
use crate::record::options::Sampling;
use crate::record::output::Writer;
use crate::wire::control::{Interval, Settings};

/// The recording that is being made, apart from the processes that it is of.
pub struct OpenRecording {
    header: Header,
    encoder: Encoder,
    writer: Writer,
    stacks: StackTree,
    modules: ModuleTable,
    profiles: Profiles,
    expected_programs: ExpectedPrograms,
    gaps: Gaps,
    sample_count: u64,
    message_count: u64,
    /// The events that have not been written yet, while a round is one that may be thinned.
    held_back: Round,
    is_holding_back: bool,
    /// The time of the round's latest event, which the encoder may not have reached.
    round_time: Time,
    encoded_before_round: u64,
    /// What the file last said of thinning.
    noted_thinning: Option<Interval>,
    /// Each file says so, so that no view advises it again.
    pub(super) scans_peaks: bool,
}

impl OpenRecording {
    pub(super) fn new(header: Header, sampling: Sampling, keep: Keep) -> Result<Self> {
        Ok(Self {
            encoder: Encoder::new(&header),
            header,
            writer: Writer::start()?,
            stacks: StackTree::new(),
            modules: ModuleTable::new(keep)?,
            profiles: Profiles::new(sampling),
            expected_programs: ExpectedPrograms::default(),
            gaps: Gaps::default(),
            sample_count: 0,
            message_count: 0,
            held_back: Round::default(),
            is_holding_back: false,
            scans_peaks: false,
            round_time: Time::default(),
            encoded_before_round: 0,
            noted_thinning: None,
        })
    }

    #[inline]
    pub(super) fn encoder(&mut self) -> &mut Encoder {
        &mut self.encoder
    }

    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    pub fn writer_mut(&mut self) -> &mut Writer {
        &mut self.writer
    }

    /// The file's path, or `None` for a device or a pipe.
    pub fn path(&self) -> Option<&Path> {
        self.writer.path()
    }

    /// Counts the rotated files from 0.
    pub fn file_number(&self) -> u32 {
        self.header.sequence
    }

    pub fn stacks(&self) -> &StackTree {
        &self.stacks
    }

    pub(super) fn stacks_mut(&mut self) -> &mut StackTree {
        &mut self.stacks
    }

    pub fn modules(&self) -> &ModuleTable {
        &self.modules
    }

    pub fn modules_mut(&mut self) -> &mut ModuleTable {
        &mut self.modules
    }

    #[inline]
    pub fn profiles(&self) -> &Profiles {
        &self.profiles
    }

    pub(super) fn profiles_mut(&mut self) -> &mut Profiles {
        &mut self.profiles
    }

    pub fn expected_programs(&mut self) -> &mut ExpectedPrograms {
        &mut self.expected_programs
    }

    /// The stack's id in the current file, to which it is written if need be.
    #[inline]
    pub fn stack_id(&mut self, stack: StackKey) -> StackId {
        self.stacks.id(stack, &mut self.modules, &mut self.encoder)
    }

    /// The module's id in the current file, to which it is written if need be.
    pub fn module_id(&mut self, module: ModuleKey) -> ModuleId {
        self.modules.id(module, &mut self.encoder)
    }

    pub fn note(&mut self, note: &Note) {
        let depends_on_samples = matches!(note, Note::Shrink { .. } | Note::ProcessEnd { .. });
        if depends_on_samples {
            self.write_held_back();
        }
        self.encoder.note(note);
    }

    /// Says, once, that something is missing from the recording.
    pub fn gap(&mut self, gap: impl Into<Gap>) {
        if let Some(note) = self.gaps.add(gap.into()) {
            self.encoder.note(&note);
        }
    }

    pub fn gaps(&self) -> &Gaps {
        &self.gaps
    }

    pub(super) fn gaps_mut(&mut self) -> &mut Gaps {
        &mut self.gaps
    }

    /// Writes modules that no stack may ever name, so that a reader can tell which functions a program has.
    pub(super) fn mention_modules(&mut self, modules: &[LoadedModule]) {
        modules.iter().for_each(|loaded| _ = self.modules.mention(loaded.key, &mut self.encoder));
    }

    /// What the agents are to do now.
    pub(super) fn settings(&self) -> Settings {
        self.profiles.settings(self.header.sequence)
    }

    pub(super) fn note_settings(&mut self) {
        self.encoder.note(&self.profiles.note());
    }

    /// Tells the file if thinning has changed.
    pub(super) fn note_thinning(&mut self) {
        if self.noted_thinning != self.profiles.thinning() {
            self.write_thinning();
        }
    }

    fn write_thinning(&mut self) {
        self.noted_thinning = self.profiles.thinning();
        self.encoder.note(&Note::Thinning { interval: self.noted_thinning.map_or(0, Interval::bytes) });
    }

    /// Writes what every file says before its first sample.
    pub(super) fn introduce_sampler(&mut self) {
        self.encoder.note(&Note::EveryMapping);
        if self.scans_peaks {
            self.encoder.note(&Note::ScansPeaks);
        }
        self.note_settings();
        self.write_thinning();
    }

    pub fn sample_count(&self) -> u64 {
        self.sample_count
    }

    /// How many messages have been read from all queues.
    pub(super) fn message_count(&self) -> u64 {
        self.message_count
    }

    pub(super) fn count_messages(&mut self, messages: u64) {
        self.message_count += messages;
    }

    /// From here to [`Self::end_round`], samples and frees may be held back to be thinned.
    pub(super) fn begin_round(&mut self) {
        self.is_holding_back = self.profiles.is_steered() && !self.profiles.takes_everything();
        self.encoded_before_round = self.encoder.encoded_bytes();
    }

    pub(super) fn end_round(&mut self) {
        self.write_held_back();
        self.is_holding_back = false;
        let encoded = self.encoder.encoded_bytes() - self.encoded_before_round;
        self.profiles.activity_mut().file_bytes += encoded as f64 * self.writer.compression();
    }

    /// The time of the latest event.
    #[inline]
    pub(super) fn time(&self) -> Time {
        self.round_time.max(self.encoder.time())
    }

    /// Moves the time on, and never back.
    pub(super) fn advance(&mut self, time: Time) {
        self.round_time = self.round_time.max(time);
        if !self.is_holding_back {
            self.encoder.advance(time);
        }
    }

    /// Takes a process's next sample or mapping.
    #[inline(always)]
    pub(super) fn sample(&mut self, process: ProcessId, sample: &LiveSample) {
        self.sample_count += 1;
        if self.is_holding_back {
            self.held_back.sample(process, *sample);
        } else {
            self.write_sample(process, sample);
        }
    }

    #[inline(always)]
    pub(super) fn free(&mut self, process: ProcessId, number: BlockNumber) {
        if self.is_holding_back {
            let (time, interval) = (self.time(), self.profiles.thinning().unwrap_or_default());
            self.profiles.activity_mut().short_lived +=
                u64::from(self.held_back.free(process, number, time, interval));
        } else {
            self.encoder.free(process, number);
        }
    }

    #[inline(always)]
    fn write_sample(&mut self, process: ProcessId, sample: &LiveSample) {
        let stack = self.stack_id(sample.stack);
        self.encoder.skip_to(process, sample.number);
        self.encoder.sample(process, sample.origin(), stack, sample.size);
        self.profiles.activity_mut().written += 1;
    }

    /// States a block that is older than the file, and of which `held` bytes are left.
    pub(super) fn carry(&mut self, process: ProcessId, live: &LiveSample, held: u64) {
        let LiveSample { number, size, time, .. } = *live;
        let sample = Sample { number, time, stack: self.stack_id(live.stack), size, origin: live.origin() };
        self.note(&Note::Carried { process, sample, held });
    }

    fn write_held_back(&mut self) {
        let mut round = std::mem::take(&mut self.held_back);
        for event in round.take() {
            match event {
                HeldBack::Sample(process, sample) => {
                    self.encoder.advance(sample.time);
                    self.write_sample(process, &sample);
                }
                HeldBack::Free(process, number, time) => {
                    self.encoder.advance(time);
                    self.encoder.free(process, number);
                }
            }
        }
        self.held_back = round;
        self.encoder.advance(self.round_time);
    }

    #[inline]
    pub(super) fn activity_mut(&mut self) -> &mut Activity {
        self.profiles.activity_mut()
    }

    /// Hands the chunks that are full to the writer.
    pub fn write_full_chunks(&mut self) {
        self.writer.write(self.encoder.take_closed_chunks());
    }

    /// Hands everything so far to the writer.
    pub fn flush(&mut self) {
        self.encoder.close_chunk();
        self.write_full_chunks();
    }

    /// Goes on in a new file; the old one must have been flushed. Stacks other than `in_use` are forgotten.
    pub(super) fn begin_file<'a>(&mut self, opened: Time, in_use: impl Iterator<Item = &'a mut StackKey>) {
        (self.header.sequence, self.header.opened) = (self.header.sequence + 1, opened);
        self.encoder = Encoder::new(&self.header);
        self.stacks.keep_only(in_use);
        self.modules.begin_file();
        self.introduce_sampler();
    }

    /// Leaves what a new file begins with out of the file's size, or a large heap would
    /// rotate without end.
    pub(super) fn end_carrying_over(&mut self) {
        self.gaps.restate().for_each(|note| self.encoder.note(&note));
        self.flush();
        self.writer.restart_count();
    }

    /// What has been encoded since the last call, which leaves an empty file in its place.
    #[cfg(test)]
    pub(super) fn take_encoder(&mut self) -> Encoder {
        std::mem::replace(&mut self.encoder, Encoder::new(&self.header))
    }
}
