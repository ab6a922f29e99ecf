//! What the recording is known to lack, and which processes it lacks it of.

use std::collections::VecDeque;

use indexmap::IndexSet;

use crate::format::{Gap, GapCause, GapProcess, Note};
use crate::record::modules::ModuleKey;

/// Each rotated file restates them all.
const MOST_GAPS: usize = 10_000;
const MOST_ENDED_NAMES: usize = 1000;
/// A module is searched for an allocator on another thread, which may finish after its process has. So
/// many ended processes are remembered for that.
const MOST_RECENTLY_ENDED: usize = 4096;

/// A process, and those of its modules that could have an allocator of their own.
pub type ModuleUser = (GapProcess, Vec<ModuleKey>);

#[derive(Default)]
pub struct Gaps {
    known: IndexSet<Gap>,
    /// The modules whose allocator has been found to go unseen.
    allocators: Vec<(ModuleKey, GapCause)>,
    recently_ended: VecDeque<ModuleUser>,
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

    /// The gaps that the allocators known so far cause in a process.
    pub fn of_allocators_in(&self, (process, modules): &ModuleUser) -> Vec<Gap> {
        let used = self.allocators.iter().filter(|(module, _)| modules.contains(module));
        used.map(|(_, cause)| process.clone().with(cause.clone())).collect()
    }

    /// Takes in a newly found allocator, and returns the gaps that it causes.
    pub fn found_allocator(
        &mut self,
        module: ModuleKey,
        cause: GapCause,
        running: &[ModuleUser],
    ) -> Vec<Gap> {
        let users =
            running.iter().chain(&self.recently_ended).filter(|(_, modules)| modules.contains(&module));
        let gaps = Vec::from_iter(users.map(|(process, _)| process.clone().with(cause.clone())));
        self.allocators.push((module, cause.clone()));
        // Its process has unloaded it again, or has been forgotten.
        if gaps.is_empty() { vec![cause.into()] } else { gaps }
    }

    /// `names` are those by which `--comm` would have selected it, or none if it called exec.
    pub fn process_ended(&mut self, user: ModuleUser, names: impl Iterator<Item = String>) {
        if self.recently_ended.len() == MOST_RECENTLY_ENDED {
            self.recently_ended.pop_front();
        }
        self.recently_ended.push_back(user);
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
