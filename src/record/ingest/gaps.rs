//! What the recording is known to lack, and which processes it lacks it of.

use indexmap::IndexSet;

use crate::format::{Gap, GapCause, Note};

/// Each rotated file restates them all.
const MOST_GAPS: usize = 10_000;
const MOST_ENDED_NAMES: usize = 1000;

#[derive(Default)]
pub struct Gaps {
    known: IndexSet<Gap>,
    /// The names of the processes that have ended other than by exec, and of their programs.
    ended_names: IndexSet<String>,
}

impl Gaps {
    /// Returns the note to write, unless the gap is known already.
    pub fn add(&mut self, gap: Gap) -> Option<Note> {
        let has_room = self.known.len() < MOST_GAPS || self.known.contains(&gap);
        let gap = if has_room { gap } else { GapCause::TooMany.into() };
        self.known.insert(gap.clone()).then_some(Note::Gap(gap))
    }

    pub fn known(&self) -> impl Iterator<Item = &Gap> {
        self.known.iter()
    }

    /// `names` are those by which `--comm` would have selected it, or none if it called exec.
    pub fn process_ended(&mut self, names: impl Iterator<Item = String>) {
        if self.ended_names.len() <= MOST_ENDED_NAMES {
            self.ended_names.extend(names);
        }
    }

    /// What a rotated file says of the files before it. It follows the restated processes.
    pub fn restate(&self) -> impl Iterator<Item = Note> {
        let names =
            (self.ended_names.len() <= MOST_ENDED_NAMES).then(|| self.ended_names.iter().cloned().collect());
        let ended = (!self.ended_names.is_empty()).then_some(Note::EndedBefore { names });
        self.known.iter().cloned().map(Note::Gap).chain(ended)
    }
}
