//! A report's rows, as lines of a table.

use super::commands;
use crate::profile::{Chains, Facet, Figures, ProcessImage};
use crate::query::{Answer, Grain, Metric, Row};
use crate::units::{format_bytes, format_count};
use crate::views::screen::{BOLD, CAUTION, DIM, PLACE, PLAIN, Screen, TYPE};
use crate::views::table::{Cell, Column, Table};
use crate::views::wording;

/// The index of the column with the rows' names.
const NAME_COLUMN: usize = 7;

/// The cells to the left of a row's name.
type FigureCells = [Cell; NAME_COLUMN];

pub struct RowTable(Table);

impl RowTable {
    /// With `brief`, long command lines are shortened. With `sizes`, each row lists the sizes of its blocks.
    pub fn new(answer: &mut Answer, rows: &[Row], sizes: bool, brief: bool) -> Self {
        let (first, second) = match answer.metric {
            Metric::Calls => ("CALLS", "BYTES"),
            Metric::Temporary => ("BYTES", "CALLS"),
            Metric::Trend => ("BYTES", "BLOCKS/MIN"),
            _ => ("BYTES", "BLOCKS"),
        };
        let mut table = Table::new(&[
            (Column::Figure, first),
            (Column::Figure, "ERROR"),
            (Column::Figure, "%"),
            (Column::Figure, "SELF"),
            (Column::Figure, second),
            (Column::Figure, "OF ITS CALLS"),
            (Column::Figure, "RESIDENT"),
            (Column::Text, &answer.question.by.noun().0.to_uppercase()),
            (Column::Text, ""),
            (Column::Aside, "WHAT"),
            (Column::Aside, "MOSTLY FROM"),
        ]);
        let images = rows.iter().filter_map(|row| answer.image(row.facet));
        let commands =
            Vec::from_iter(images.take(commands::MOST_COMPARED).map(|image| image.process.command.clone()));
        for row in rows {
            add_row(&mut table, answer, row, sizes, brief.then_some(&commands[..]));
        }
        Self(table)
    }

    /// Adds one line for the rows that are left out. `vague` says that the reason is their error.
    pub fn add_rest(&mut self, answer: &Answer, rest: &[Row], vague: bool) {
        if rest.is_empty() {
            return;
        }
        let question = answer.question;
        let (one, many) = answer.question.by.noun();
        let more = wording::counted(rest.len() as f64, &format!("more {one}"), &format!("more {many}"));
        let reason = if vague { " with few samples" } else { "" };
        let option = if question.limits.percent > 0.0 { "" } else { " (--top 0 lists all)" };
        // With callees included, rows overlap and have no sum.
        let cells = if question.grouping.children {
            FigureCells::default()
        } else {
            let members = Vec::from_iter(rest.iter().flat_map(|row| &row.members).copied());
            figure_cells(answer, &answer.figures_of_all(&members), None, None)
        };
        self.0.row(cells.into_iter().chain([(DIM, more + reason + option)]));
    }

    pub fn draw(&self, screen: &mut Screen) {
        self.0.draw(screen);
    }
}

/// The figures of a row. `own` is given under `--children`, and `resident` for a process.
fn figure_cells(answer: &Answer, figures: &Figures, own: Option<f64>, resident: Option<u64>) -> FigureCells {
    let metric = answer.metric;
    let measure = answer.measure(figures);
    let tally = metric.tally(figures);
    // A share of a difference means little: the parts can dwarf the whole.
    let is_difference = matches!(metric, Metric::Growth | Metric::Trend);
    let whole = if is_difference { 0.0 } else { metric.value(&answer.totals) };
    let its_calls = if metric == Metric::Temporary { figures.allocated.blocks } else { 0.0 };
    // An estimate may rest on a sample or two, and must not pass for a count.
    let about = if tally.block_variance > 0.0 { "~" } else { "" };
    let second = match metric {
        Metric::Calls => format_bytes(tally.bytes),
        _ => format_count(tally.blocks),
    };
    [
        (BOLD, metric.format(measure.value)),
        (DIM, metric.format_error(measure)),
        (PLAIN, wording::percent(measure.value, whole)),
        (PLAIN, own.map(|own| metric.format(own)).unwrap_or_default()),
        (PLAIN, format!("{about}{second}")),
        (PLAIN, wording::percent(tally.blocks, its_calls)),
        (PLAIN, resident.map(|bytes| format_bytes(bytes as f64)).unwrap_or_default()),
    ]
}

/// The lines of a row's name, each with its place: its facet, and then its frames. `commands` are those of all the
/// rows, if a process's command is to be shortened.
fn name_lines(answer: &Answer, row: &Row, commands: Option<&[Vec<String>]>) -> Vec<(String, String)> {
    let mut lines = Vec::new();
    if let Some(mut label) = answer.facet_label(row.facet) {
        if let Some(commands) = commands
            && let Some(image) = process_of(answer, row)
            && image.title.is_none()
            && !image.process.command.is_empty()
        {
            let brief = commands::shorten(&image.process.command, commands);
            label = label.replacen(&image.command_line(), &brief, 1);
        }
        lines.push((label, String::new()));
    }
    let grain = answer.question.grouping.grain;
    lines.extend(row.frames.iter().map(|&frame| grain.parts(&answer.names[frame])));
    lines
}

/// The process that a row stands for, under `--by process`.
fn process_of<'a>(answer: &'a Answer, row: &Row) -> Option<&'a ProcessImage> {
    if matches!(row.facet, Facet::Process(_)) { answer.image(row.facet) } else { None }
}

fn add_row(table: &mut Table, answer: &mut Answer, row: &Row, sizes: bool, commands: Option<&[Vec<String>]>) {
    let grouping = answer.question.grouping;
    let resident = process_of(answer, row).map(|image| image.most_resident).filter(|&bytes| bytes > 0);
    let mut lines = name_lines(answer, row, commands);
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
    let mut figures = figure_cells(answer, &sums, grouping.children.then_some(row.own), resident);
    let mut asides = [
        (TYPE, what.unwrap_or_default()),
        (DIM, caller.map(|caller| Grain::Function.label(&caller)).unwrap_or_default()),
    ];
    let is_tall = lines.len() > 1 || !matches!(grouping.depth, None | Some(1));
    for (name, place) in lines {
        let figures = std::mem::take(&mut figures);
        let asides = std::mem::take(&mut asides);
        table.row(figures.into_iter().chain([(PLAIN, name), (PLACE, place)]).chain(asides));
    }
    if is_site && let Some(chains) = answer.chains_of(row) {
        table.row_at(NAME_COLUMN, (CAUTION, chain_advice(chains)));
    }
    if sizes {
        add_sizes(table, answer.metric, &sums);
    }
    if is_tall || sizes {
        table.row([]);
    }
}

/// The line under a row that grows buffers step by step, as in `└ 50 buffers grown 2,000 times each: reserve`.
fn chain_advice(chains: Chains) -> String {
    let times = format_count(chains.steps as f64 / chains.count() as f64);
    match chains.count() {
        1 => format!("└ 1 buffer grown {times} times: reserve"),
        count => format!("└ {} buffers grown {times} times each: reserve", format_count(count as f64)),
    }
}

/// Describes a type's size, as in `96 B each, 8 B in pointers`.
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

/// Adds a line with the sizes of each group of a row's blocks.
fn add_sizes(table: &mut Table, metric: Metric, figures: &Figures) {
    let mut groups = Vec::new();
    // The other metrics count one of the three groups that every row has.
    if matches!(metric, Metric::Peak | Metric::Temporary | Metric::Growth) {
        groups.push((metric.describe().0, metric.blocks(figures)));
    }
    groups.extend([("allocated", figures.allocated), ("freed", figures.freed), ("left", figures.live)]);
    for (name, tally) in groups {
        if tally.samples > 0 {
            table.row_at(NAME_COLUMN, (DIM, format!("{name:<9} {}", wording::sizes(&tally))));
        }
    }
}
