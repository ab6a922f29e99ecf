//! Everything that the page knows.

use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::Options;
use super::about::About;
use super::changes::Changes;
use super::heap::HeapTable;
use super::history::{History, ProcessHistory};
use super::pruning::Budget;
use super::sources::{Excerpts, WantedLines};
use crate::format::Heap;
use crate::profile::{Extras, Inputs, Plan, Profile, Selection, Split};
use crate::query::{Answer, By, Grouping, Limits, Metric, Names, Question};
use crate::views::{holders, leaks, progress, resident};

const MAX_TIME_BINS: u16 = 256;
/// Each kind of memory but the one that was asked for gets this small a part of the budget.
const SIDE_HEAP_PARTS: usize = 8;
const MAX_LEAK_ROWS: usize = 200;
const MAX_HOLDER_ROWS: usize = 500;
const LEAK_STACK_DEPTH: usize = 12;

#[derive(Serialize)]
pub struct Document {
    about: About,
    processes: Vec<ProcessHistory>,
    /// The one that was asked for comes first.
    heaps: Vec<HeapTable>,
    sources: Excerpts,
    leaks: Finding,
    holders: Finding,
    resident: Finding,
    changes: Option<Changes>,
}

/// What another view's `--json` prints, or why it prints nothing.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Finding {
    Document(Value),
    Unavailable(String),
}

impl From<Result<Value>> for Finding {
    fn from(result: Result<Value>) -> Self {
        result.map_or_else(|error| Self::Unavailable(format!("{error:#}")), Self::Document)
    }
}

impl Document {
    /// Reads the recording once for each kind of memory that it has, and once for each other view.
    pub fn new(question: &Question, options: &Options, budget: Budget) -> Result<Self> {
        let inputs = Inputs::open(&question.inputs)?;
        let mut wanted_lines = WantedLines::default();
        let main = about_heap(question, question.selection.heap);
        let (mut answer, history) = replay(&main, &inputs, main.names())?;
        let mut heaps = vec![HeapTable::new(&mut answer, &history, budget, &mut wanted_lines)];
        let processes = history.processes(&answer.profile.images);
        let about = About::new(&mut answer, options);

        let mut others = vec![Heap::Malloc, Heap::AnonymousMap, Heap::FileMap, Heap::Pool];
        others.retain(|&heap| heap != main.selection.heap && answer.profile.facts.peak_of(heap) > 0.0);
        // Every replay numbers the stacks alike, so what has been looked up stays good.
        let mut names = answer.names;
        for heap in others {
            let question = about_heap(question, heap);
            let (mut answer, history) = replay(&question, &inputs, names)?;
            heaps.push(HeapTable::new(
                &mut answer,
                &history,
                budget.divided_by(SIDE_HEAP_PARTS),
                &mut wanted_lines,
            ));
            names = answer.names;
        }
        let sources = if options.with_source { wanted_lines.read(&mut names) } else { Excerpts::new() };
        drop(names);

        let of_malloc =
            Question { selection: about_heap(question, Heap::Malloc).selection, ..question.clone() };
        let of_leaks = Question {
            metric: Metric::Live,
            by: By::Stack,
            grouping: Grouping::new(
                By::Stack,
                Some(question.grouping.depth.filter(|&depth| depth > 0).unwrap_or(LEAK_STACK_DEPTH)),
                false,
            ),
            limits: Limits { top: Some(MAX_LEAK_ROWS), percent: 0.0 },
            ..of_malloc.clone()
        };
        let of_resident = Question {
            by: By::Site,
            grouping: Grouping::new(By::Site, Some(LEAK_STACK_DEPTH), false),
            limits: Limits { top: Some(MAX_LEAK_ROWS), percent: 0.0 },
            ..of_malloc.clone()
        };
        let of_holders = Question {
            metric: Metric::Peak,
            by: By::Holder,
            grouping: Grouping::new(By::Holder, None, false),
            limits: Limits { top: Some(MAX_HOLDER_ROWS), percent: 0.0 },
            ..of_malloc.clone()
        };
        Ok(Self {
            about,
            processes,
            heaps,
            sources,
            leaks: leaks::document(&of_leaks).into(),
            holders: holders::document(&of_holders).into(),
            resident: resident::document(&of_resident.without_leftovers()).into(),
            changes: options.old.as_ref().map(|old| Changes::new(old, question)).transpose()?,
        })
    }

    pub fn faults(&self) -> &[String] {
        self.about.faults()
    }

    pub fn source_files(&self) -> usize {
        self.sources.len()
    }
}

fn about_heap(question: &Question, heap: Heap) -> Question {
    Question {
        selection: Selection { heap, ..question.selection.clone() },
        extras: Extras { time_bins: Some(MAX_TIME_BINS), ..question.extras },
        ..question.clone()
    }
}

fn replay<'a>(question: &'a Question, inputs: &Inputs, mut names: Names) -> Result<(Answer<'a>, History)> {
    let (plan, mut history) = (Plan { split: Split::Detailed, ..question.plan() }, History::default());
    let profile = Profile::replay_all(
        inputs,
        &plan,
        &mut names,
        &mut progress::meter(inputs.length()),
        Some(&mut |_, step| {
            history.hear(&step);
            ControlFlow::Continue(())
        }),
    )?;
    Ok((Answer::new(question, profile, names), history))
}
