//! The recording's gaps, which each rotated file repeats.

use indexmap::IndexSet;

use crate::format::{Gap, GapCause, Note, Process};

/// Further gaps are reported as one, since each rotated file repeats them all.
const MAX_GAPS: usize = 10_000;
/// With more names than this, a rotated file says only that some processes have ended before it.
const MAX_ENDED_NAMES: usize = 1000;

#[derive(Default)]
pub struct Gaps {
    known: IndexSet<Gap>,
    /// The names by which `--comm` would select the processes that have ended. A later file lacks those
    /// processes.
    ended_names: IndexSet<String>,
}

impl Gaps {
    /// Returns the note to write, unless the gap is known already.
    pub fn add(&mut self, gap: Gap) -> Option<Note> {
        let has_room = self.known.len() < MAX_GAPS || self.known.contains(&gap);
        let gap = if has_room { gap } else { GapCause::TooMany.into() };
        let is_new = self.known.insert(gap.clone());
        if is_new { Some(Note::Gap(gap)) } else { None }
    }

    pub fn known(&self) -> impl Iterator<Item = &Gap> {
        self.known.iter()
    }

    /// Notes that a process has ended other than by exec.
    pub fn process_ended(&mut self, process: &Process) {
        if self.ended_names.len() <= MAX_ENDED_NAMES {
            self.ended_names.insert(process.comm.clone());
            self.ended_names.extend(process.command.first().cloned());
        }
    }

    /// What a rotated file says of the files before it. These notes must follow the processes that it carries
    /// over.
    pub fn restate(&self) -> Vec<Note> {
        let mut notes: Vec<_> = self.known.iter().cloned().map(Note::Gap).collect();
        if self.ended_names.len() > MAX_ENDED_NAMES {
            notes.push(Note::EndedBefore { names: None });
        } else if !self.ended_names.is_empty() {
            notes.push(Note::EndedBefore { names: Some(self.ended_names.iter().cloned().collect()) });
        }
        notes
    }
}
