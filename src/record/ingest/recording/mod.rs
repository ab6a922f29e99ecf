//! What all processes' events are written into: the current file, and the tables that it refers to.

mod events;

use std::path::Path;

use anyhow::Result;

use super::gaps::Gaps;
use super::profiles::Profiles;
use super::stack_tree::{StackKey, StackTree};
use super::thinning::HeldBackEvents;
use crate::format::{Encoder, Gap, Header, ModuleId, Note, StackId, Time};
use crate::record::auto_sampling::Activity;
use crate::record::launch::ExpectedPrograms;
use crate::record::modules::{Keep, LoadedModule, ModuleKey, ModuleTable};
use crate::record::options::Sampling;
use crate::record::output::Writer;
use crate::wire::control::{Interval, Settings};

/// The recording that is being made. It holds all that the recorded processes have in common.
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
    /// The round's events that have not been written yet, because they may be thinned.
    held_back: HeldBackEvents,
    is_holding_back: bool,
    /// The time of the round's latest event. The encoder lags behind it while events are held back.
    round_time: Time,
    /// How many bytes had been encoded when the round began.
    encoded_before_round: u64,
    /// The thinning interval that the file was last told.
    written_thinning: Option<Interval>,
    /// Whether processes are scanned at their peaks. Each file says so, lest a view advise the option again.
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
            held_back: HeldBackEvents::default(),
            is_holding_back: false,
            scans_peaks: false,
            round_time: Time::default(),
            encoded_before_round: 0,
            written_thinning: None,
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

    /// The number of the current file among the rotated ones. The first is 0.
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

    /// Writes a note. One that refers to earlier samples is written after those that are held back.
    pub fn note(&mut self, note: &Note) {
        let depends_on_samples = matches!(note, Note::Shrink { .. } | Note::ProcessEnd { .. });
        if depends_on_samples {
            self.write_held_back();
        }
        self.encoder.note(note);
    }

    /// Notes that something is missing from the recording, unless that gap has been noted before.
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
        for loaded in modules {
            self.modules.mention(loaded.key, &mut self.encoder);
        }
    }

    /// What the agents are to do now.
    pub(super) fn settings(&self) -> Settings {
        self.profiles.settings(self.header.sequence)
    }

    pub(super) fn write_settings(&mut self) {
        self.encoder.note(&self.profiles.note());
    }

    /// Writes the thinning interval if it has changed.
    pub(super) fn note_change_of_thinning(&mut self) {
        if self.written_thinning != self.profiles.thinning() {
            self.write_thinning();
        }
    }

    fn write_thinning(&mut self) {
        self.written_thinning = self.profiles.thinning();
        self.encoder.note(&Note::Thinning { interval: self.written_thinning.map_or(0, Interval::bytes) });
    }

    /// Writes what every file says before its first sample.
    pub(super) fn write_preamble(&mut self) {
        self.encoder.note(&Note::EveryMapping);
        if self.scans_peaks {
            self.encoder.note(&Note::ScansPeaks);
        }
        self.write_settings();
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
        self.header.sequence += 1;
        self.header.opened = opened;
        self.encoder = Encoder::new(&self.header);
        self.stacks.keep_only(in_use);
        self.modules.begin_file();
        self.write_preamble();
    }

    /// Ends what a new file repeats from the earlier ones.
    pub(super) fn end_carrying_over(&mut self) {
        for note in self.gaps.restate() {
            self.encoder.note(&note);
        }
        self.flush();
        // The repeated part does not count toward the file's size, or a large heap would rotate without end.
        self.writer.restart_count();
    }

    /// Takes what has been encoded since the last call, and leaves an empty file in its place.
    #[cfg(test)]
    pub(super) fn take_encoder(&mut self) -> Encoder {
        std::mem::replace(&mut self.encoder, Encoder::new(&self.header))
    }
}
