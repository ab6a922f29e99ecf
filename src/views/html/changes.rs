//! What grew and what shrank since an earlier recording.

use anyhow::Result;
use serde::Serialize;

use super::filters::{file_words, process_words};
use super::frames::plain;
use crate::profile::{Inputs, NamePattern};
use crate::query::diff::{Change, Comparison, OLD};
use crate::query::{Answer, By, Grouping, Measure, Metric, Names, Question};
use crate::views::progress;

const METRICS: [Metric; 5] =
    [Metric::Peak, Metric::Live, Metric::Allocated, Metric::Calls, Metric::Temporary];
const MAX_ROWS: usize = 1000;

/// The comparison of the two recordings, for all processes or for those of one name.
#[derive(Serialize)]
pub struct Changes {
    /// The earlier recording's files.
    files: Vec<String>,
    /// The earlier recording's command.
    command: String,
    /// The options that choose the processes on both sides.
    options: Vec<String>,
    notes: Vec<String>,
    metrics: Vec<MetricChanges>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MetricChanges {
    metric: Metric,
    total: ChangeRow,
    rows: Vec<ChangeRow>,
    /// How many further rows changed.
    left_out: usize,
}

#[derive(Serialize)]
struct ChangeRow {
    name: String,
    place: String,
    old: f64,
    new: f64,
    change: Measure,
}

impl From<&Change> for ChangeRow {
    fn from(change: &Change) -> Self {
        let (name, place) =
            change.parts.first().map(|part| (plain(&part.name), plain(&part.place))).unwrap_or_default();
        let [old, new] = change.sides.map(|side| side.value);
        Self { name, place, old, new, change: change.change }
    }
}

/// Compares two recordings: once for all processes, and once for each name that a process has. Pids differ
/// from run to run, so only names can match.
pub fn of_each(old: &Question, new: &Question, process_names: &[NamePattern]) -> Result<Vec<Changes>> {
    let old_inputs = Inputs::open(&old.inputs)?;
    let new_inputs = Inputs::open(&new.inputs)?;
    let mut names = [old.names(), new.names()];
    let mut all = Vec::new();
    for process_name in std::iter::once(None).chain(process_names.iter().map(Some)) {
        let [old, new] = [old, new].map(|question| by_site(question, process_name));
        let [old_names, new_names] = names;
        let mut comparison =
            Comparison([replay(&old, &old_inputs, old_names)?, replay(&new, &new_inputs, new_names)?]);
        let most_rows = if process_name.is_some() { MAX_ROWS / process_names.len() } else { MAX_ROWS };
        all.push(Changes::new(&mut comparison, most_rows));
        names = comparison.0.map(|answer| answer.names);
    }
    Ok(all)
}

fn by_site(question: &Question, process_name: Option<&NamePattern>) -> Question {
    let mut question = question.clone().without_leftovers();
    question.grouping = Grouping::new(By::Site, None, false);
    if let Some(name) = process_name {
        question.selection.comms = vec![name.clone()];
    }
    question
}

fn replay<'a>(question: &'a Question, inputs: &Inputs, names: Names) -> Result<Answer<'a>> {
    question.answer_with(inputs, names, &mut progress::meter(inputs.length()))
}

impl Changes {
    fn new(comparison: &mut Comparison, most_rows: usize) -> Self {
        let metrics = METRICS.into_iter().map(|metric| compare(comparison, metric, most_rows)).collect();
        let faults = comparison.faults().into_iter().map(|fault| format!("incomplete: {fault}"));
        let old = &comparison.0[OLD];
        Self {
            files: file_words(&old.question.inputs),
            command: plain(&old.profile.facts.header.command.join(" ")),
            options: process_words(&old.question.selection),
            notes: faults.chain(comparison.caveats()).map(|note| plain(&note)).collect(),
            metrics,
        }
    }
}

fn compare(comparison: &mut Comparison, metric: Metric, most_rows: usize) -> MetricChanges {
    for answer in comparison.0.iter_mut() {
        answer.metric = metric;
    }
    let mut changes = comparison.changes();
    changes.retain(|change| change.change.value.round() != 0.0);
    let [old, new] = comparison.0.each_ref().map(|answer| metric.value(&answer.totals));
    MetricChanges {
        metric,
        total: ChangeRow {
            name: "Total".into(),
            place: String::new(),
            old,
            new,
            change: comparison.total(metric),
        },
        rows: changes.iter().take(most_rows).map(ChangeRow::from).collect(),
        left_out: changes.len().saturating_sub(most_rows),
    }
}
