//! Where the memory is, as a table.

mod commands;
mod document;
mod rows;

use std::process::ExitCode;

use anyhow::Result;

use super::screen::{BOLD, Screen};
use super::{gates, progress, wording};

use crate::profile::Facet;
use crate::query::gate::Gate;
use crate::query::{Answer, By, Metric, Order, Question, Row, RowScope};
use rows::RowTable;

const USUAL_ROWS: usize = 15;
/// So many rows are shown where each takes several lines, and in a second table.
const FEWER_ROWS: usize = 5;
/// So many rows are shown even if sampling leaves them all in doubt.
const FEWEST_ROWS: usize = 3;

pub struct ReportOptions {
    pub json: bool,
    pub order: Order,
    pub sizes: bool,
    pub gates: Vec<Gate>,
}

/// Prints the report, and returns the status that the gates call for.
pub fn print(question: &Question, options: &ReportOptions) -> Result<ExitCode> {
    let mut answer = progress::answer(question)?;
    if options.json {
        document::print(&mut answer, options.order)?;
    } else {
        print_table(&mut answer, options)?;
    }
    gates::conclude(options.gates.iter().filter_map(|gate| Some(answer.judge(gate, gate.metric()?))))
}

fn notes(answer: &mut Answer, rows: &[Row]) -> Vec<String> {
    let mut notes = Vec::from_iter(answer.advice().on_other_memory());
    notes.extend(answer.advice().on_large_error());
    let total = answer.metric.value(&answer.totals);
    notes.extend(note_on_untyped(answer, rows, total));
    if answer.question.by == By::Process && answer.metric == Metric::Peak && rows.len() > 1 {
        notes.push("each process shows its own peak, so the rows can add up to more than the total".into());
    }
    if matches!(answer.question.by, By::Site | By::Function) && !answer.question.grouping.children {
        notes.extend(answer.fold_suggestion(rows));
    }
    if matches!(answer.metric, Metric::Trend | Metric::Growth) {
        notes.extend(note_on_growth(answer, rows, total));
    }
    notes.extend(answer.row_notes(rows));
    notes
}

/// Says where to go from a table of growth or of trends.
fn note_on_growth(answer: &Answer, rows: &[Row], total: f64) -> Option<String> {
    let is_flat = rows.iter().all(|row| row.value <= 0.0);
    if answer.profile.facts.only_scans.is_some() {
        Some(answer.advice().on_single_scan())
    } else if total > 0.0 {
        answer.advice().on_growth()
    } else if answer.metric == Metric::Trend && is_flat && answer.emptiness().is_none() {
        Some("nothing grows steadily; for what came and stayed, use --metric growth".into())
    } else {
        None
    }
}

/// Says how much of a table by type has no type, and why.
fn note_on_untyped(answer: &mut Answer, rows: &[Row], total: f64) -> Option<String> {
    let untyped = || rows.iter().filter(|row| row.facet == Facet::Type(None) && row.own != 0.0);
    let largest = untyped().next()?;
    let share = wording::percent(untyped().map(|row| row.own).sum(), total);
    let reason = if answer.lacks_type_info(largest) {
        "types need full debug info (-g)"
    } else {
        "the code that allocates it names no type"
    };
    Some(format!("{share} stayed untyped; {reason}, and --depth 1 shows its sites"))
}

/// How many rows `--top` and `--percent-limit` leave. `usual` stands in for `--top`.
fn within_limits(answer: &Answer, rows: &[Row], order: Order, usual: usize) -> usize {
    let ranks = || rows.iter().map(|row| answer.rank_of(row, order));
    let total = match order {
        Order::Metric => answer.metric.value(&answer.totals),
        Order::Calls => answer.metric.tally(&answer.totals).blocks,
        Order::Resident => ranks().sum(),
    };
    answer.question.limits.count(ranks(), total, usual)
}

fn print_table(answer: &mut Answer, options: &ReportOptions) -> Result<()> {
    let question = answer.question;
    let order = options.order;
    let mut screen = Screen::stdout();
    screen.sentence(BOLD, &format!("{}: ", wording::subject(answer)), &wording::total(answer));
    let scope =
        if options.sizes || order == Order::Resident { RowScope::Recorded } else { RowScope::Counted };
    let mut rows = answer.rows(scope);
    let notes = [answer.caveats(), notes(answer, &rows)].concat();
    answer.reorder(&mut rows, order);

    // Classes of sizes or lifetimes are all shown, and in their own order.
    let are_classes = matches!(question.by, By::Size | By::Lifetime) && question.grouping.depth.is_none();
    let usual = match question.grouping.depth {
        _ if are_classes => 0,
        None | Some(1) if !options.sizes => USUAL_ROWS,
        _ => FEWER_ROWS,
    };
    let allowed = within_limits(answer, &rows, order, usual);
    let has_default_layout = question.limits.top.is_none() && order == Order::Metric && !are_classes;
    let shown = if has_default_layout { before_vague_rows(answer, &rows[..allowed]) } else { allowed };
    if are_classes && order == Order::Metric {
        rows[..shown].sort_by_key(|row| row.facet);
    }
    if !rows.is_empty() {
        let mut table = RowTable::new(answer, &rows[..shown], options.sizes, screen.width.is_some());
        table.add_rest(answer, &rows[shown..], shown < allowed);
        table.draw(&mut screen);
    }
    if answer.metric == Metric::Temporary && has_default_layout {
        most_calls(&mut screen, answer, rows);
    }
    wording::footnotes(&mut screen, &answer.faults(), &notes);
    screen.show()
}

/// How many rows to show without those at the end that are smaller than their own error, and so say nothing.
fn before_vague_rows(answer: &Answer, rows: &[Row]) -> usize {
    let is_telling = |row: &Row| answer.measure(&answer.figures_of(row)).error < row.value.abs();
    rows.iter().rposition(is_telling).map_or(FEWEST_ROWS, |last| last + 1).min(rows.len())
}

/// Draws a second table of temporary blocks, ranked by calls, unless the same rows lead the first table. A call
/// costs about the same whatever its size, so the blocks that cost the most time may not be the largest.
fn most_calls(screen: &mut Screen, answer: &mut Answer, mut rows: Vec<Row>) {
    let leaders =
        |rows: &[Row]| Vec::from_iter(rows.iter().take(FEWEST_ROWS).map(|row| row.members.first().copied()));
    let by_bytes = leaders(&rows);
    answer.reorder(&mut rows, Order::Calls);
    if leaders(&rows).iter().any(|leader| !by_bytes.contains(leader)) {
        screen.end_line();
        screen.sentence(BOLD, "By calls: ", "the first few (--sort calls ranks them all)");
        RowTable::new(answer, &rows[..FEWER_ROWS.min(rows.len())], false, screen.width.is_some())
            .draw(screen);
    }
}
