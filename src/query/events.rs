//! A recording's events one by one, as far as they pass the filters.

use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use super::seen::wording;
use super::{Names, Question, StackMatcher};
use crate::format::{Landmark, Note, ScanStrength, StackId, Time, Verdict};
use crate::profile::{Inputs, Profile, Stacks, Step, StepKind};

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum ListedEvent {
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
    /// A block that was allocated in an earlier file, and was still live when this one began.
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

/// One line of the listing.
pub struct EventLine {
    pub time: Time,
    pub pid: Option<u32>,
    pub event: ListedEvent,
}

impl Question {
    /// Calls `visit` with each entry, and returns the finished profile. It stops at the first error of `visit`.
    pub fn list(
        &self,
        inputs: &Inputs,
        names: &mut Names,
        mut visit: impl FnMut(&mut Names, &Stacks, EventLine) -> Result<()>,
    ) -> Result<Profile> {
        let mut sieve = StackMatcher::default();
        let mut outcome = Ok(());
        let profile = Profile::narrate(inputs, &self.plan(), &mut |stacks, step| {
            let passes_filters = step.within_window
                && step.block.is_none_or(|(_, stack)| sieve.keeps(&self.patterns, names, stacks, stack));
            if passes_filters && let Some(event) = listed_event(&step) {
                outcome = visit(names, stacks, EventLine { time: step.time, pid: step.pid, event });
            }
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome?;
        Ok(profile)
    }
}

/// The event that a step of the replay is listed as, if it is listed.
fn listed_event(step: &Step) -> Option<ListedEvent> {
    Some(match step.kind {
        StepKind::Began(origin) => {
            let (block, stack) = step.block?;
            let allocation = Allocation {
                block: block.number.0,
                size: block.size,
                tid: origin.tid,
                profile: origin.profile,
                weight: block.weight().blocks,
                stack,
            };
            if block.carried { ListedEvent::Carried(allocation) } else { ListedEvent::Alloc(allocation) }
        }
        StepKind::Freed => {
            let (block, _) = step.block?;
            ListedEvent::Free { block: block.number.0, size: block.held }
        }
        StepKind::Process(process) => ListedEvent::Process { command: process.command.clone() },
        StepKind::Landmark(Landmark::Mark { name, .. }) => ListedEvent::Mark { name: name.clone() },
        StepKind::Landmark(&Landmark::Discard { profile }) => ListedEvent::Discard { profile },
        StepKind::Landmark(Landmark::End { .. }) => return None,
        StepKind::Note(note) => return listed_note(note),
    })
}

fn listed_note(note: &Note) -> Option<ListedEvent> {
    Some(match *note {
        Note::Shrink { number, bytes, .. } => ListedEvent::Shrink { block: number.0, size: bytes },
        Note::ProcessEnd { .. } => ListedEvent::ProcessEnd,
        Note::Verdict { number, verdict, .. } => {
            let state = match verdict {
                Verdict::Lost { .. } => "lost",
                Verdict::Indirect { .. } => "indirect",
                Verdict::Reachable(_) => "reachable",
                Verdict::Undecided => "unfreed",
            };
            ListedEvent::Verdict { block: number.0, state }
        }
        Note::ThreadName { tid, ref name, .. } => ListedEvent::Thread { tid, name: name.clone() },
        Note::Resident { anonymous, file, .. } => ListedEvent::Resident { anonymous, file },
        Note::Scan { strength, .. } => ListedEvent::Scan { whole: strength != ScanStrength::Partial },
        Note::Settings { sampling, profile, interval } => {
            ListedEvent::Settings { sampling, profile, interval }
        }
        Note::Gap(ref gap) => ListedEvent::Gap { reason: wording::gap(gap) },
        Note::Title { ref title, .. } => ListedEvent::Title { title: title.clone() },
        _ => return None,
    })
}
