//! Everything that the page knows.

use std::hash::Hash;
use std::ops::ControlFlow;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;

use super::PageOptions;
use super::about::About;
use super::changes::{self, Changes};
use super::findings::PageFindings;
use super::heap::HeapTable;
use super::history::History;
use super::processes::{self, PageProcess};
use super::pruning::Budget;
use super::sources::{Excerpts, WantedLines};
use crate::format::Heap;
use crate::profile::{Extras, Inputs, NamePattern, Plan, Profile, Selection, Split};
use crate::query::{Answer, Names, Question};
use crate::views::progress;

const MAX_TIME_BINS: u16 = 256;
/// For each kind of memory other than the one that was asked for, the budget is divided by this.
const SIDE_HEAP_PARTS: usize = 8;
/// Each process's own findings take a replay. So many bytes may be read for them all, within the two limits below.
const PROCESS_REPLAY_BYTES: u64 = 128 << 20;
const MIN_PROCESS_REPLAYS: u64 = 4;
const MAX_PROCESS_REPLAYS: u64 = 64;
/// So many processes can have all their rows. If there are more, they share the room of that many.
const PROCESSES_IN_FULL: usize = 8;

#[derive(Serialize)]
pub struct Document {
    about: About,
    processes: Vec<PageProcess>,
    /// A table for each kind of memory. The kind that was asked for comes first.
    heaps: Vec<HeapTable>,
    sources: Excerpts,
    /// The findings for all processes together, and then for single ones. `changes` has the same order.
    findings: Vec<PageFindings>,
    changes: Vec<Changes>,
}

impl Document {
    /// Reads the recording once for each kind of memory that it has, once for what scans found, and once more
    /// for each of several processes. The page's usual room is divided by `parts`.
    pub fn new(question: &Question, options: &PageOptions, parts: usize) -> Result<Self> {
        let inputs = Inputs::open(&question.inputs)?;
        // This comes first, because the tables need the types that it learns from scans. Every replay numbers
        // the stacks alike, so what has been looked up stays good.
        let (of_all, names) = PageFindings::new(question, &inputs, question.names(), parts)?;

        let budget = Budget::FULL.divided_by(parts);
        let mut wanted_lines = WantedLines::default();
        let main = about_heap(question, question.selection.heap);
        let (mut answer, history) = replay(&main, &inputs, names)?;
        let mut heaps = vec![HeapTable::new(&mut answer, &history, budget, &mut wanted_lines)];
        let mut processes = processes::describe(&answer, &history);
        let about = About::new(&answer, options);

        let mut others = vec![Heap::Malloc, Heap::AnonymousMap, Heap::FileMap, Heap::Pool];
        others.retain(|&heap| heap != main.selection.heap && answer.profile.facts.peak_of(heap) > 0.0);
        let Answer { mut names, profile, .. } = answer;
        drop(profile);
        for heap in others {
            let question = about_heap(question, heap);
            let (mut answer, history) = replay(&question, &inputs, names)?;
            let budget = budget.divided_by(SIDE_HEAP_PARTS);
            heaps.push(HeapTable::new(&mut answer, &history, budget, &mut wanted_lines));
            names = answer.names;
        }
        let sources = if options.with_source { wanted_lines.read(&mut names) } else { Excerpts::new() };

        let affordable_replays = PROCESS_REPLAY_BYTES / inputs.length().max(1);
        let most = affordable_replays.clamp(MIN_PROCESS_REPLAYS, MAX_PROCESS_REPLAYS);
        let (selections, process_names) = choose_processes(&mut processes, most as usize);
        let parts = parts * selections.len().div_ceil(PROCESSES_IN_FULL);
        let mut findings = vec![of_all];
        for selection in selections {
            let of_process = Question { selection, ..question.clone() };
            let (own, more_names) = PageFindings::new(&of_process, &inputs, names, parts)?;
            names = more_names;
            findings.push(own);
        }
        drop(names);
        let changes = match &options.old {
            Some(old) => changes::of_each(old, question, &process_names)?,
            None => Vec::new(),
        };
        Ok(Self { about, processes, heaps, sources, findings, changes })
    }

    pub fn faults(&self) -> &[String] {
        self.about.faults()
    }

    pub fn source_files(&self) -> usize {
        self.sources.len()
    }
}

/// Gives the most important processes their indices in the findings and in the changes. Returns the selections and
/// the names that those indices stand for, at most `most` of each.
fn choose_processes(processes: &mut [PageProcess], most: usize) -> (Vec<Selection>, Vec<NamePattern>) {
    let mut selections = IndexMap::new();
    let mut names = IndexMap::new();
    if processes.len() > 1 {
        let mut heaviest_first = Vec::from_iter(processes);
        heaviest_first.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        for process in heaviest_first {
            process.findings = place(&mut selections, process.options.clone(), &process.selection, most);
            if let Some(name) = &process.name_pattern {
                process.changes = place(&mut names, name.to_string(), name, most);
            }
        }
    }
    (selections.into_values().collect(), names.into_values().collect())
}

/// A key's index, counted from 1 because all processes together have index 0. A new key is added, with its value,
/// only while there are fewer than `most`.
fn place<K: Hash + Eq, V: Clone>(
    places: &mut IndexMap<K, V>,
    key: K,
    value: &V,
    most: usize,
) -> Option<usize> {
    if places.len() < most || places.contains_key(&key) {
        Some(places.insert_full(key, value.clone()).0 + 1)
    } else {
        None
    }
}

fn about_heap(question: &Question, heap: Heap) -> Question {
    Question {
        selection: Selection { heap, ..question.selection.clone() },
        extras: Extras { time_bins: Some(MAX_TIME_BINS), ..question.extras },
        ..question.clone()
    }
}

/// Replays the inputs with a bucket for each stack, thread and type.
fn replay<'a>(question: &'a Question, inputs: &Inputs, mut names: Names) -> Result<(Answer<'a>, History)> {
    let plan = Plan { split: Split::Detailed, ..question.plan() };
    let mut history = History::default();
    let mut progress = progress::meter(inputs.length());
    let profile = Profile::replay_all(
        inputs,
        &plan,
        &mut names,
        &mut progress,
        Some(&mut |_, step| {
            history.observe(&step);
            ControlFlow::Continue(())
        }),
    )?;
    Ok((Answer::new(question, profile, names), history))
}
