//! Where the memory is, as a table.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::json::{self, Amounts, Details, Head};
use super::screen::{BOLD, DIM, PLACE, PLAIN, Screen, TYPE};
use super::table::{Cell, Column, Table};
use super::{gates, progress, wording};
use crate::profile::{Facet, Figures, Sizes, Tally};
use crate::query::gate::Gate;
use crate::query::{Answer, By, Grain, Metric, Question, Row, Scope};
use crate::units::{format_bytes, format_count};

pub struct Options {
    pub json: bool,
    pub sizes: bool,
    pub gates: Vec<Gate>,
}

pub fn print(question: &Question, options: &Options) -> Result<ExitCode> {
    let mut answer = progress::answer(question)?;
    if options.json { print_json(&mut answer) } else { print_table(&mut answer, options.sizes) }?;
    gates::conclude(options.gates.iter().filter_map(|gate| Some(answer.judge(gate, gate.metric()?))))
}

#[derive(Serialize)]
struct Document<Rows> {
    #[serde(flatten)]
    head: Head,
    metric: Metric,
    by: By,
    rows: Rows,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    key: String,
    #[serde(flatten)]
    details: Details<'a>,
    #[serde(flatten)]
    amounts: Amounts,
    sizes: Sizes,
    stack: json::Stack<'a>,
}

fn print_json(answer: &mut Answer) -> Result<()> {
    let rows = answer.rows(Scope::All);
    let Answer { question, metric, .. } = *answer;
    let shown = question.limits.count(rows.iter().map(|row| row.value), metric.value(&answer.totals), 0);
    let notes = notes(answer, &rows);
    let head = Head::new(answer, notes);
    let answer = &*answer;
    let rows = rows[..shown].iter().map(|row| {
        let figures = answer.figures_of(row);
        JsonRow {
            key: answer.key(row, question.grouping.grain),
            details: Details::new(answer, row.facet),
            amounts: Amounts::new(&figures, answer),
            sizes: metric.blocks(&figures).sizes(),
            stack: json::Stack(&answer.names, &row.frames),
        }
    });
    json::print(&Document { head, metric, by: question.by, rows: json::Streamed(rows) })
}

fn notes(answer: &mut Answer, rows: &[Row]) -> Vec<String> {
    let mut notes = Vec::from_iter(answer.elsewhere().into_iter().chain(answer.vagueness()));
    let total = answer.metric.value(&answer.totals);
    let untyped: f64 = rows.iter().filter(|row| row.facet == Facet::Type(None)).map(|row| row.own).sum();
    if untyped != 0.0 {
        let share = wording::percent(untyped, total);
        notes.push(format!(
            "{share} stayed untyped; types need full debug info (-g), and --depth 1 shows its sites"
        ));
    }
    if answer.question.by == By::Process && answer.metric == Metric::Peak && rows.len() > 1 {
        notes.push("each process shows its own peak, so the rows can add up to more than the total".into());
    }
    if matches!(answer.question.by, By::Site | By::Function) && !answer.question.grouping.children {
        notes.extend(answer.fold_suggestion(rows));
    }
    notes.extend(answer.row_notes(rows));
    notes
}

fn print_table(answer: &mut Answer, sizes: bool) -> Result<()> {
    let mut screen = Screen::stdout();
    screen.sentence(BOLD, &format!("{}: ", wording::subject(answer)), &wording::total(answer));
    let mut rows = answer.rows(if sizes { Scope::All } else { Scope::Counted });
    let Answer { question, metric, .. } = *answer;
    let classes = matches!(question.by, By::Size | By::Lifetime) && question.grouping.depth.is_none();
    let usual = match question.grouping.depth {
        _ if classes => 0,
        None | Some(1) if !sizes => 15,
        _ => 5,
    };
    let shown = question.limits.count(rows.iter().map(|row| row.value), metric.value(&answer.totals), usual);
    if classes {
        rows[..shown].sort_by_key(|row| row.facet);
    }

    let (one, many) = question.by.noun();
    let (first, second) = if metric == Metric::Calls { ("CALLS", "BYTES") } else { ("BYTES", "BLOCKS") };
    let mut table = Table::new(&[
        (Column::Figure, first),
        (Column::Figure, "ERROR"),
        (Column::Figure, "%"),
        (Column::Figure, "SELF"),
        (Column::Figure, second),
        (Column::Figure, "RESIDENT"),
        (Column::Text, &one.to_uppercase()),
        (Column::Text, ""),
        (Column::Aside, "WHAT"),
        (Column::Aside, "MOSTLY FROM"),
    ]);
    for row in &rows[..shown] {
        add_row(&mut table, answer, row, sizes, screen.width.is_some());
    }
    if let rest @ [_, ..] = &rows[shown..] {
        let mut figures = Figures::default();
        rest.iter()
            .filter(|_| !question.grouping.children)
            .for_each(|row| figures += &answer.figures_of(row));
        let more = wording::counted(rest.len() as f64, &format!("more {one}"), &format!("more {many}"));
        let option = if question.limits.percent > 0.0 { "" } else { " (--top 0 lists all)" };
        // With callees included, rows overlap and have no sum.
        let cells = if question.grouping.children {
            Default::default()
        } else {
            figure_cells(answer, &figures, None)
        };
        table.row(cells.into_iter().chain([(DIM, more + option)]));
    }
    if !rows.is_empty() {
        table.draw(&mut screen);
    }
    wording::footnotes(&mut screen, &answer.faults(), &[answer.caveats(), notes(answer, &rows)].concat());
    screen.show()
}

fn figure_cells(answer: &Answer, figures: &Figures, own: Option<f64>) -> [Cell; 6] {
    let (metric, measure) = (answer.metric, answer.measure(figures));
    let tally = metric.tally(figures);
    // A share of a difference means little: the parts can dwarf the whole.
    let share = wording::percent(
        measure.value,
        if matches!(metric, Metric::Growth | Metric::Trend) { 0.0 } else { metric.value(&answer.totals) },
    );
    [
        (BOLD, metric.format(measure.value)),
        (DIM, metric.format_error(measure)),
        (PLAIN, share),
        (PLAIN, own.map(|own| metric.format(own)).unwrap_or_default()),
        (PLAIN, if metric == Metric::Calls { format_bytes(tally.bytes) } else { format_count(tally.blocks) }),
        Cell::default(),
    ]
}

fn add_row(table: &mut Table, answer: &mut Answer, row: &Row, sizes: bool, brief: bool) {
    let grouping = answer.question.grouping;
    let process = answer.image(row.facet).filter(|_| matches!(row.facet, Facet::Process(_)));
    let resident = process.map(|image| image.most_resident).filter(|&bytes| bytes > 0);
    let facet = answer.facet_label(row.facet).map(|label| match process {
        Some(image) if brief => {
            (label.replacen(&image.command_line(), &brief_command(&image.process.command), 1), String::new())
        }
        _ => (label, String::new()),
    });
    let frames = row.frames.iter().map(|&frame| grouping.grain.parts(&answer.names[frame]));
    let mut lines: Vec<_> = facet.into_iter().chain(frames).collect();
    let is_site = row.facet == Facet::None
        && !grouping.children
        && matches!(grouping.grain, Grain::Line | Grain::Function);
    let (what, mut caller) = match row.facet {
        Facet::Type(Some(number)) => (layout(answer, number), None),
        _ if is_site => (answer.what_and_via(row), answer.dominant_caller(row)),
        _ => (None, None),
    };

    // An address says little, so a site without a name is known by its caller.
    if let [site] = row.frames[..]
        && answer.names[site].function.is_none()
        && let Some(caller) = caller.take_if(|caller| caller.function.is_some())
    {
        lines[0] = (format!("? ← {}", Grain::Function.label(&caller)), std::mem::take(&mut lines[0].0));
    }

    let sums = answer.figures_of(row);
    let mut figures = figure_cells(answer, &sums, grouping.children.then_some(row.own));
    figures[5].1 = resident.map(|bytes| format_bytes(bytes as f64)).unwrap_or_default();
    let mut asides = [
        (TYPE, what.unwrap_or_default()),
        (DIM, caller.map(|caller| Grain::Function.label(&caller)).unwrap_or_default()),
    ];
    let several = lines.len() > 1 || !matches!(grouping.depth, None | Some(1));
    for (name, place) in lines {
        let (figures, asides) = (std::mem::take(&mut figures), std::mem::take(&mut asides));
        table.row(figures.into_iter().chain([(PLAIN, name), (PLACE, place)]).chain(asides));
    }
    if sizes {
        add_sizes(table, answer.metric, &sums);
    }
    if several || sizes {
        table.row([]);
    }
}

/// What tells one compiler run from another on a narrow screen: a long command line without its
/// folders and options.
fn brief_command(words: &[String]) -> String {
    const LONG: usize = 50;
    if words.iter().map(|word| word.len() + 1).sum::<usize>() <= LONG {
        return words.join(" ");
    }
    let operands = words.iter().filter(|word| !word.starts_with('-'));
    let names = operands.map(|word| word.rsplit('/').find(|name| !name.is_empty()).unwrap_or(word));
    names.take(4).collect::<Vec<_>>().join(" ") + " …"
}

/// `96 B each, 8 B of it pointers`.
fn layout(answer: &Answer, number: u32) -> Option<String> {
    let found = answer.names.block_type(number);
    let each = format!(
        "{} {}",
        format_bytes(found.size? as f64),
        if found.is_array() { "an element" } else { "each" }
    );
    Some(match found.pointer_bytes {
        Some(pointers @ 1..) => format!("{each}, {} in pointers", format_bytes(pointers as f64)),
        _ => each,
    })
}

fn add_sizes(table: &mut Table, metric: Metric, figures: &Figures) {
    let counted =
        matches!(metric, Metric::Peak | Metric::Temporary | Metric::Growth).then(|| metric.blocks(figures));
    let lines: [(String, Option<Tally>); 4] = [
        (metric.to_string(), counted),
        ("allocated".into(), Some(figures.allocated)),
        ("freed".into(), Some(figures.freed)),
        ("left".into(), Some(figures.live)),
    ];
    for (name, tally) in lines {
        let Some(tally) = tally.filter(|tally| tally.samples > 0) else { continue };
        let text = format!("{name:<9} {}", wording::sizes(&tally));
        table.row(<[Cell; 6]>::default().into_iter().chain([(DIM, text)]));
    }
}
