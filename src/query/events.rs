//! A recording's events one by one, as far as they pass the filters.

use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use super::seen::wording;
use super::{Names, Question, Sieve};
use crate::format::{Landmark, Note, ScanStrength, StackId, Time, Verdict};
use crate::profile::{Inputs, Profile, Stacks, Step, StepKind};

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Happening {
    Process {
        command: Vec<String>,
    },
    ProcessEnd,
    Title {
        title: String,
    },
    Thread {
        tid: u32,
        name: String,
    },
    Alloc(Allocation),
    /// A block from an earlier file.
    Carried(Allocation),
    Free {
        block: u64,
        size: u64,
    },
    Shrink {
        block: u64,
        size: u64,
    },
    Settings {
        sampling: bool,
        profile: u32,
        interval: u64,
    },
    Resident {
        anonymous: u64,
        file: u64,
    },
    Scan {
        whole: bool,
    },
    Verdict {
        block: u64,
        state: &'static str,
    },
    Mark {
        name: String,
    },
    Discard {
        profile: u32,
    },
    Gap {
        reason: String,
    },
}

#[derive(Serialize)]
pub struct Allocation {
    pub block: u64,
    pub size: u64,
    pub tid: u32,
    pub profile: u32,
    /// How many blocks the sample stands for.
    pub weight: f64,
    #[serde(skip)]
    pub stack: StackId,
}

pub struct Entry {
    pub time: Time,
    pub pid: Option<u32>,
    pub happening: Happening,
}

impl Question {
    /// Visits each entry until `visit` fails, and returns what the replay came to.
    pub fn list(
        &self,
        inputs: &Inputs,
        names: &mut Names,
        mut visit: impl FnMut(&mut Names, &Stacks, Entry) -> Result<()>,
    ) -> Result<Profile> {
        let (mut sieve, mut visited) = (Sieve::default(), Ok(()));
        let profile = Profile::narrate(inputs, &self.plan(), &mut |stacks, step| {
            let listed = step.within_window
                && step.block.is_none_or(|(_, stack)| sieve.keeps(&self.patterns, names, stacks, stack));
            if let Some(happening) = listed.then(|| happening(&step)).flatten() {
                visited = visit(names, stacks, Entry { time: step.time, pid: step.pid, happening });
            }
            if visited.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        visited.map(|()| profile)
    }
}

/// `None` for a step that is not listed.
fn happening(step: &Step) -> Option<Happening> {
    Some(match step.kind {
        StepKind::Began(origin) => {
            let (block, stack) = step.block?;
            let (size, weight, tid, profile) =
                (block.size, block.weight().blocks, origin.tid, origin.profile);
            let allocation = Allocation { block: block.number.0, size, tid, profile, weight, stack };
            if block.carried { Happening::Carried(allocation) } else { Happening::Alloc(allocation) }
        }
        StepKind::Freed => {
            let (block, _) = step.block?;
            Happening::Free { block: block.number.0, size: block.held }
        }
        StepKind::Process(process) => Happening::Process { command: process.command.clone() },
        StepKind::Landmark(Landmark::Mark { name, .. }) => Happening::Mark { name: name.clone() },
        StepKind::Landmark(&Landmark::Discard { profile }) => Happening::Discard { profile },
        StepKind::Landmark(Landmark::End { .. }) => return None,
        StepKind::Note(note) => return noted(note),
    })
}

fn noted(note: &Note) -> Option<Happening> {
    Some(match *note {
        Note::Shrink { number, bytes, .. } => Happening::Shrink { block: number.0, size: bytes },
        Note::ProcessEnd { .. } => Happening::ProcessEnd,
        Note::Verdict { number, verdict, .. } => {
            let state = match verdict {
                Verdict::Lost { .. } => "lost",
                Verdict::Indirect { .. } => "indirect",
                Verdict::Reachable(_) => "reachable",
            };
            Happening::Verdict { block: number.0, state }
        }
        Note::ThreadName { tid, ref name, .. } => Happening::Thread { tid, name: name.clone() },
        Note::Resident { anonymous, file, .. } => Happening::Resident { anonymous, file },
        Note::Scan { strength, .. } => Happening::Scan { whole: strength != ScanStrength::Partial },
        Note::Settings { sampling, profile, interval } => Happening::Settings { sampling, profile, interval },
        Note::Gap(ref gap) => Happening::Gap { reason: wording::gap(gap) },
        Note::Title { ref title, .. } => Happening::Title { title: title.clone() },
        _ => return None,
    })
}
