//! What all processes' events are written into: the current file, and the tables that it refers to.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::budget::Spending;
use super::gaps::Gaps;
use super::profiles::Profiles;
use super::stack_tree::{StackKey, StackTree};
use crate::format::{Encoder, Gap, Header, ModuleId, Note, StackId, Time};
use crate::record::launch::ExpectedPrograms;
use crate::record::modules::{Keep, LoadedModule, ModuleKey, ModuleTable};
use crate::record::options::Sampling;
use crate::record::output::Writer;
use crate::wire::control::Settings;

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
    spending: Spending,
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
            spending: Spending::default(),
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

    pub fn sample_count(&self) -> u64 {
        self.sample_count
    }

    #[inline]
    pub(super) fn count_sample(&mut self, size: u64) {
        self.sample_count += 1;
        self.spending.samples += 1;
        self.spending.bytes = self.spending.bytes.saturating_add(size);
    }

    /// Tells the budget what has been written since the last call.
    pub(super) fn charge_budget(&mut self, now: Duration) {
        let spending = self.take_spending();
        self.profiles.spend(spending, now);
    }

    fn take_spending(&mut self) -> Spending {
        Spending { frames: self.stacks.take_written_count(), ..std::mem::take(&mut self.spending) }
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
        self.note_settings();
    }

    /// Leaves what a new file begins with out of the budget and of the file's size, or a large heap would
    /// rotate without end.
    pub(super) fn end_carrying_over(&mut self) {
        self.gaps.restate().for_each(|note| self.encoder.note(&note));
        self.take_spending();
        self.flush();
        self.writer.restart_count();
    }

    /// What has been encoded since the last call, which leaves an empty file in its place.
    #[cfg(test)]
    pub(super) fn take_encoder(&mut self) -> Encoder {
        std::mem::replace(&mut self.encoder, Encoder::new(&self.header))
    }
}
