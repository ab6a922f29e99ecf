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
use crate::query::{Answer, By, Metric, Order, Question, Row, Scope};
use rows::RowTable;

const USUAL_ROWS: usize = 15;
/// For rows of several lines, and for a second table.
const FEWER_ROWS: usize = 5;
/// So many rows are shown even if sampling leaves them all in doubt.
const FEWEST_ROWS: usize = 3;

pub struct Options {
    pub json: bool,
    pub order: Order,
    pub sizes: bool,
    pub gates: Vec<Gate>,
}

pub fn print(question: &Question, options: &Options) -> Result<ExitCode> {
    let mut answer = progress::answer(question)?;
    if options.json {
        document::print(&mut answer, options.order)
    } else {
        print_table(&mut answer, options)
    }?;
    gates::conclude(options.gates.iter().filter_map(|gate| Some(answer.judge(gate, gate.metric()?))))
}

fn notes(answer: &mut Answer, rows: &[Row]) -> Vec<String> {
    let mut notes = Vec::from_iter(answer.advice().on_other_memory());
    notes.extend(answer.advice().on_large_error());
    let total = answer.metric.value(&answer.totals);
    let untyped = || rows.iter().filter(|row| row.facet == Facet::Type(None) && row.own != 0.0);
    if let Some(largest) = untyped().next() {
        let share = wording::percent(untyped().map(|row| row.own).sum(), total);
        let reason = match answer.lacks_type_info(largest) {
            true => "types need full debug info (-g)",
            false => "the code that allocates it names no type",
        };
        notes.push(format!("{share} stayed untyped; {reason}, and --depth 1 shows its sites"));
    }
    if answer.question.by == By::Process && answer.metric == Metric::Peak && rows.len() > 1 {
        notes.push("each process shows its own peak, so the rows can add up to more than the total".into());
    }
    if matches!(answer.question.by, By::Site | By::Function) && !answer.question.grouping.children {
        notes.extend(answer.fold_suggestion(rows));
    }
    if answer.metric == Metric::Trend
        && rows.iter().all(|row| row.value == 0.0)
        && answer.emptiness().is_none()
    {
        notes.push("nothing grows steadily; for what came and stayed, use --metric growth".into());
    }
    if matches!(answer.metric, Metric::Trend | Metric::Growth) && total > 0.0 {
        notes.extend(answer.advice().on_growth());
    }
    notes.extend(answer.row_notes(rows));
    notes
}

/// How many rows `--top` and `--percent-limit` leave; `usual` stands in for the first.
fn within_limits(answer: &Answer, rows: &[Row], order: Order, usual: usize) -> usize {
    let ranks = || rows.iter().map(|row| answer.rank_of(row, order));
    let total = match order {
        Order::Metric => answer.metric.value(&answer.totals),
        Order::Calls => answer.metric.tally(&answer.totals).blocks,
        Order::Resident => ranks().sum(),
    };
    answer.question.limits.count(ranks(), total, usual)
}

fn print_table(answer: &mut Answer, options: &Options) -> Result<()> {
    let (question, order, mut screen) = (answer.question, options.order, Screen::stdout());
    screen.sentence(BOLD, &format!("{}: ", wording::subject(answer)), &wording::total(answer));
    let mut rows =
        answer.rows(if options.sizes || order == Order::Resident { Scope::Recorded } else { Scope::Counted });
    let notes = [answer.caveats(), notes(answer, &rows)].concat();
    answer.reorder(&mut rows, order);

    let are_classes = matches!(question.by, By::Size | By::Lifetime) && question.grouping.depth.is_none();
    let usual = match question.grouping.depth {
        _ if are_classes => 0,
        None | Some(1) if !options.sizes => USUAL_ROWS,
        _ => FEWER_ROWS,
    };
    let allowed = within_limits(answer, &rows, order, usual);
    let may_gather = question.limits.top.is_none() && order == Order::Metric && !are_classes;
    let shown = if may_gather { before_vague_rows(answer, &rows[..allowed]) } else { allowed };
    if are_classes && order == Order::Metric {
        rows[..shown].sort_by_key(|row| row.facet);
    }
    if !rows.is_empty() {
        let mut table = RowTable::new(answer, &rows[..shown], options.sizes, screen.width.is_some());
        table.add_rest(answer, &rows[shown..], shown < allowed);
        table.draw(&mut screen);
    }
    if answer.metric == Metric::Temporary && may_gather {
        most_calls(&mut screen, answer, rows);
    }
    wording::footnotes(&mut screen, &answer.faults(), &notes);
    screen.show()
}

/// How many rows come before those at the end that are smaller than their own error, and so say nothing.
fn before_vague_rows(answer: &Answer, rows: &[Row]) -> usize {
    let is_telling = |row: &Row| answer.measure(&answer.figures_of(row)).error < row.value.abs();
    rows.iter().rposition(is_telling).map_or(FEWEST_ROWS, |last| last + 1).min(rows.len())
}

/// A call costs about the same whatever its size, so the temporaries that cost most time may not be the
/// largest. They get a table of their own, unless they lead the first.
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
