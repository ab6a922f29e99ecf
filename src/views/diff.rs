//! What grew and what shrank between two recordings.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::json::{self, Figure, Head};
use super::screen::{BAD, BOLD, DIM, GOOD, PLACE, PLAIN, Screen};
use super::table::{Cell, Column, Table};
use super::{gates, progress, wording};
use crate::query::diff::{Change, Comparison, relative};
use crate::query::gate::Gate;
use crate::query::{Measure, Metric, Question};

pub fn print(old: &Question, new: &Question, json: bool, gates: &[Gate]) -> Result<ExitCode> {
    let mut comparison = Comparison([progress::answer(old)?, progress::answer(new)?]);
    let changes = comparison.changes();
    if json { print_json(&comparison, &changes) } else { print_table(&comparison, changes) }?;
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

fn shown(comparison: &Comparison, changes: &[Change], usual: usize) -> usize {
    let [old, new] = comparison.0.each_ref().map(|answer| answer.metric.value(&answer.totals).abs());
    comparison.0[1].question.limits.count(changes.iter().map(|row| row.change.value), old.max(new), usual)
}

fn print_json(comparison: &Comparison, changes: &[Change]) -> Result<()> {
    let answers = &comparison.0;
    let rows = changes[..shown(comparison, changes, 0)].iter().map(|row| {
        let parts = row.parts.iter().map(|part| format!("{} {}", part.0, part.1).trim_end().to_string());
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
        metric: answers[1].metric,
        old,
        new,
        change: comparison.total(answers[1].metric).into(),
        rows: json::Streamed(rows),
    })
}

fn print_table(comparison: &Comparison, mut changes: Vec<Change>) -> Result<()> {
    let (question, mut screen) = (comparison.0[1].question, Screen::stdout());
    let (metric, (one, many)) = (question.metric, question.by.noun());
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
    let shown =
        shown(comparison, &changes, if matches!(question.grouping.depth, None | Some(1)) { 15 } else { 5 });
    for row in &changes[..shown] {
        let Measure { value, error } = row.change;
        let (style, mut remark) = match row.within_error() {
            true => (DIM, "within error".into()),
            false => (if value > 0.0 { BAD } else { GOOD }, String::new()),
        };
        let mut figures = [
            (style, metric.format_change(value)),
            (DIM, if error > 0.0 { format!("±{}", metric.format_size(error)) } else { String::new() }),
            (style, relative(row.sides[0].value, value)),
            (PLAIN, metric.format(row.sides[0].value)),
            (PLAIN, metric.format(row.sides[1].value)),
        ];
        for (name, place) in row.parts.iter().map(|part| &**part) {
            let words = [(PLAIN, name.clone()), (PLACE, place.clone()), (DIM, std::mem::take(&mut remark))];
            table.row(std::mem::take(&mut figures).into_iter().chain(words));
        }
        if row.parts.len() > 1 {
            table.row([]);
        }
    }
    if let rest @ [_, ..] = &changes[shown..] {
        let more = wording::counted(rest.len() as f64, &format!("more {one}"), &format!("more {many}"));
        let mut figures = <[Cell; 5]>::default();
        if !question.grouping.children {
            figures[0].1 = metric.format_change(rest.iter().map(|row| row.change.value).sum());
        }
        table.row(figures.into_iter().chain([(DIM, format!("{more} (--top 0 lists all)"))]));
    }
    match changes.is_empty() {
        true => screen.line(PLAIN, &format!("No {one} changed.")),
        false => table.draw(&mut screen),
    }
    wording::footnotes(&mut screen, &comparison.faults(), &comparison.caveats());
    screen.show()
}

/// `peak, memrec.data.old → memrec.data: 5.00 MiB → 6.00 MiB, +1.00 MiB (+20%); exact`
fn headline(screen: &mut Screen, comparison: &Comparison) {
    let (metric, answers) = (comparison.0[1].metric, comparison.0.each_ref());
    let (change, [before, after]) =
        (comparison.total(metric), answers.map(|answer| metric.value(&answer.totals)));
    let verdict = match metric.format_size(change.error) {
        _ if change.error == 0.0 => "exact".into(),
        error if change.value.abs() <= change.error => format!("within the sampling error of ±{error}"),
        error => format!("beyond the sampling error of ±{error}"),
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
        &format!("{metric:?}{}: ", wording::heap(answers[1].question.selection.heap)),
        &figures,
    );
}
