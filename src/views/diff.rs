//! What grew and what shrank between two recordings.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::json::{self, Figure, Head};
use super::screen::{BAD, BOLD, DIM, GOOD, PLACE, PLAIN, Screen};
use super::table::{Cell, Column, Table};
use super::{gates, progress, wording};
use crate::query::diff::{Change, Comparison, NEW, relative};
use crate::query::gate::Gate;
use crate::query::{Measure, Metric, Question};

const USUAL_ROWS: usize = 15;
/// Fewer rows are shown where each takes several lines.
const USUAL_STACKS: usize = 5;

/// Prints the comparison, and returns the status that the gates call for.
pub fn print(old: &Question, new: &Question, json: bool, gates: &[Gate]) -> Result<ExitCode> {
    let mut comparison = Comparison([progress::answer(old)?, progress::answer(new)?]);
    let changes = comparison.changes();
    if json {
        print_json(&comparison, &changes)?;
    } else {
        print_table(&comparison, changes)?;
    }
    gates::conclude(gates.iter().filter_map(|gate| Some(comparison.judge(gate, gate.metric()?))))
}

#[derive(Serialize)]
struct Document<Rows> {
    schema: u32,
    exact: bool,
    complete: bool,
    metric: Metric,
    old: Head,
    new: Head,
    change: Figure,
    rows: Rows,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    key: String,
    old: Figure,
    new: Figure,
    change: Figure,
    within_error: bool,
    stack: json::Stack<'a>,
}

/// How many of the changes `--top` and `--percent-limit` leave. `usual` stands in for `--top`.
fn shown(comparison: &Comparison, changes: &[Change], usual: usize) -> usize {
    let [old, new] = comparison.0.each_ref().map(|answer| answer.metric.value(&answer.totals).abs());
    comparison.0[NEW].question.limits.count(changes.iter().map(|row| row.change.value), old.max(new), usual)
}

fn print_json(comparison: &Comparison, changes: &[Change]) -> Result<()> {
    let answers = &comparison.0;
    let rows = changes[..shown(comparison, changes, 0)].iter().map(|row| {
        let parts =
            row.parts.iter().map(|part| format!("{} {}", part.name, part.place).trim_end().to_string());
        let (side, frames) = &row.stack;
        JsonRow {
            key: parts.collect::<Vec<_>>().join(" ← "),
            old: row.sides[0].into(),
            new: row.sides[1].into(),
            change: row.change.into(),
            within_error: row.within_error(),
            stack: json::Stack(&answers[*side].names, frames),
        }
    });
    let [old, new] = answers.each_ref().map(|answer| Head::new(answer, answer.names.symbolizer.warnings()));
    json::print(&Document {
        schema: json::SCHEMA,
        exact: answers.iter().all(|answer| answer.profile.facts.exact()),
        complete: answers.iter().all(|answer| answer.seen().is_complete()),
        metric: answers[NEW].metric,
        old,
        new,
        change: comparison.total(answers[NEW].metric).into(),
        rows: json::Streamed(rows),
    })
}

fn print_table(comparison: &Comparison, mut changes: Vec<Change>) -> Result<()> {
    let question = comparison.0[NEW].question;
    let mut screen = Screen::stdout();
    let metric = question.metric;
    let (one, many) = question.by.noun();
    headline(&mut screen, comparison);
    changes.retain(|row| row.change.value.abs() >= 0.5);
    let mut table = Table::new(&[
        (Column::Figure, "CHANGE"),
        (Column::Figure, "ERROR"),
        (Column::Figure, "%"),
        (Column::Figure, "OLD"),
        (Column::Figure, "NEW"),
        (Column::Text, &one.to_uppercase()),
        (Column::Text, ""),
        (Column::Text, ""),
    ]);
    let has_single_lines = matches!(question.grouping.depth, None | Some(1));
    let shown = shown(comparison, &changes, if has_single_lines { USUAL_ROWS } else { USUAL_STACKS });
    for change in &changes[..shown] {
        add_change(&mut table, metric, change);
    }
    if let rest @ [_, ..] = &changes[shown..] {
        let more = wording::counted(rest.len() as f64, &format!("more {one}"), &format!("more {many}"));
        let mut figures = <[Cell; 5]>::default();
        if !question.grouping.children {
            figures[0].1 = metric.format_change(rest.iter().map(|row| row.change.value).sum());
        }
        table.row(figures.into_iter().chain([(DIM, format!("{more} (--top 0 lists all)"))]));
    }
    if changes.is_empty() {
        screen.line(PLAIN, &format!("No {one} changed."))
    } else {
        table.draw(&mut screen)
    }
    let mut notes = comparison.caveats();
    let advice = comparison.0[NEW].advice();
    if advice.is_scan_of_running() {
        notes.push(advice.on_single_scan());
    }
    wording::footnotes(&mut screen, &comparison.faults(), &notes);
    screen.show()
}

/// Adds a line for each part of a row's name. The figures stand on the first.
fn add_change(table: &mut Table, metric: Metric, row: &Change) {
    let Measure { value, error } = row.change;
    let [old, new] = row.sides.map(|side| side.value);
    let style = if row.within_error() {
        DIM
    } else if value > 0.0 {
        BAD
    } else {
        GOOD
    };
    let mut remark = if row.within_error() { "within error".into() } else { String::new() };
    let error = if error > 0.0 { format!("±{}", metric.format_size(error)) } else { String::new() };
    let mut figures = [
        (style, metric.format_change(value)),
        (DIM, error),
        (style, relative(old, value)),
        (PLAIN, metric.format(old)),
        (PLAIN, metric.format(new)),
    ];
    for part in &row.parts {
        let words =
            [(PLAIN, part.name.clone()), (PLACE, part.place.clone()), (DIM, std::mem::take(&mut remark))];
        table.row(std::mem::take(&mut figures).into_iter().chain(words));
    }
    if row.parts.len() > 1 {
        table.row([]);
    }
}

/// Names the two files, and compares their totals, as in `Peak: 5.00 MiB → 6.00 MiB, +1.00 MiB (+20%); exact`.
fn headline(screen: &mut Screen, comparison: &Comparison) {
    let metric = comparison.0[NEW].metric;
    let answers = comparison.0.each_ref();
    let change = comparison.total(metric);
    let [before, after] = answers.map(|answer| metric.value(&answer.totals));
    let error = metric.format_size(change.error);
    let verdict = if change.error == 0.0 {
        "exact".into()
    } else if change.value.abs() <= change.error {
        format!("within the sampling error of ±{error}")
    } else {
        format!("beyond the sampling error of ±{error}")
    };
    let [old, new] = answers.map(|answer| answer.question.inputs[0].display());
    screen.line(DIM, &format!("{old} → {new}"));
    let figures = format!(
        "{} → {}, {} ({}); {verdict}",
        metric.format(before),
        metric.format(after),
        metric.format_change(change.value),
        relative(before, change.value)
    );
    screen.sentence(
        BOLD,
        &format!("{metric:?}{}: ", wording::heap(answers[NEW].question.selection.heap)),
        &figures,
    );
}
