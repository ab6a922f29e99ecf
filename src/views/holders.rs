//! Who keeps the memory alive, as a tree from the roots down.

mod document;
mod outline;
mod texts;

use anyhow::Result;

use self::outline::{OutlineLine, ShownExtent};
use self::texts::{holder, what};
use super::screen::{BOLD, DIM, PLACE, PLAIN, Screen, TYPE};
use super::table::{Cell, Column, Table};
use super::{json, progress, wording};
use crate::query::holders::{HolderRow, Holders, RowId, Tree, main_grower};
use crate::query::{Answer, FrameId, Grain, Metric, Question};
use crate::units::{format_bytes, format_count};

/// With the heading and the notes, so many lines fit a screen of 30.
const USUAL_LINES: usize = 20;
/// A row with a smaller percentage of the total is not worth a line.
const USUAL_PERCENT: f64 = 0.1;
/// Lost or guessed memory gets a note if it is this share of the total.
const NOTABLE_SHARE: f64 = 0.1;
/// `--scan peak` passes over a smaller heap, so it is not advised for one.
const LEAST_NOTABLE_PEAK: f64 = (256 << 10) as f64;

/// The index of the column with the holders' names.
const HOLDER_COLUMN: usize = 3;

pub fn print(question: &Question, as_json: bool) -> Result<()> {
    let mut answer = progress::answer(question)?;
    if as_json {
        return json::print(&document(&mut answer)?);
    }
    let holders = answer.holders()?;
    let mut screen = Screen::stdout();
    let (subject, total) = heading(&holders);
    screen.sentence(BOLD, &format!("{subject}: "), &total);
    if holders.is_growth()
        && let Some(row) = main_grower(&holders.tree)
    {
        let path = holders.tree.path(row).join(" → ");
        let growth = Metric::Growth.format(holders.value(row));
        screen.sentence(BOLD, "Grew most: ", &format!("{path} ({growth})"));
    }
    draw_tree(&mut screen, &mut answer, &holders);
    let notes = notes(&mut answer, &holders);
    wording::footnotes(&mut screen, &answer.faults(), &notes);
    screen.show()
}

/// What `--json` prints.
pub fn document(answer: &mut Answer) -> Result<serde_json::Value> {
    let holders = answer.holders()?;
    document::build(answer, &holders)
}

/// The subject of the tree and its total, such as `Held at 4.2 s` and `22.1 MiB in 32,099 blocks; 99% is certain`.
pub fn heading(holders: &Holders) -> (String, String) {
    let HolderRow { now, before, .. } = &holders.tree[Tree::TOP];
    let latest = holders.scans.iter().map(|report| report.scan.time).max().unwrap_or_default();
    let latest = wording::time(latest);
    let processes = match holders.scans.len() {
        1 => String::new(),
        count => format!(" by {count} processes"),
    };
    let certain = (100.0 * holders.certain_bytes() as f64 / now.retained.bytes.max(1) as f64).floor();
    let held = format!(
        "{} in {}; {certain}% is certain",
        format_bytes(now.retained.bytes as f64),
        wording::blocks(now.retained.blocks as f64)
    );
    match holders.earlier_scans.iter().map(|report| report.scan.time).min() {
        None if holders.scans.len() > 1 => (format!("Held{processes}, each at its own scan"), held),
        None => (format!("Held at {latest}"), held),
        Some(earliest) => {
            let subject = format!("Growth{processes} from {} to {latest}", wording::time(earliest));
            let growth = Metric::Growth.format(holders.value(Tree::TOP));
            let before = format_bytes(before.retained.bytes as f64);
            (subject, format!("{growth}, from {before} to {held}"))
        }
    }
}

/// How much of the tree the options ask for. The usual limits apply where they are silent, and 0 means no limit.
fn extent(answer: &Answer, holders: &Holders, usual_lines: usize, usual_percent: f64) -> ShownExtent {
    let limits = answer.question.limits;
    let unlimited_if_zero = |limit| if limit == 0 { usize::MAX } else { limit };
    let has_limits = limits.top.is_some() || limits.percent != 0.0;
    let percent = if has_limits { limits.percent } else { usual_percent };
    ShownExtent {
        most_lines: unlimited_if_zero(limits.top.unwrap_or(usual_lines)),
        most_steps: unlimited_if_zero(answer.question.grouping.depth.unwrap_or(0)),
        least_bytes: holders.value(Tree::TOP).abs() * percent / 100.0,
        joins_rows: true,
    }
}

/// The rows that the options ask for, parents first.
pub fn rows(answer: &Answer, holders: &Holders) -> Vec<RowId> {
    let extent = ShownExtent { joins_rows: false, ..extent(answer, holders, 0, 0.0) };
    let (lines, _) = outline::lines(holders, &extent);
    lines.into_iter().flat_map(|line| line.rows).collect()
}

fn draw_tree(screen: &mut Screen, answer: &mut Answer, holders: &Holders) {
    let (lines, hidden) = outline::lines(holders, &extent(answer, holders, USUAL_LINES, USUAL_PERCENT));
    let mut table = Table::new(&[
        (Column::Figure, "GROWTH"),
        (Column::Figure, "RETAINED"),
        (Column::Figure, "BLOCKS"),
        (Column::Text, "HOLDER"),
        (Column::Aside, "WHAT"),
        (Column::Aside, "ALLOCATED AT"),
    ]);
    for line in &lines {
        add_line(&mut table, answer, holders, line);
    }
    if hidden > 0 {
        let more = wording::counted(hidden as f64, "smaller row", "smaller rows");
        table.row_at(HOLDER_COLUMN, (DIM, more + " (--top 0 lists all)"));
    }
    if !lines.is_empty() {
        table.draw(screen);
    }
}

fn add_line(table: &mut Table, answer: &mut Answer, holders: &Holders, line: &OutlineLine) {
    let row = &holders.tree[line.rows[line.rows.len() - 1]];
    let retained = format_bytes(row.now.retained.bytes as f64);
    let blocks = row.now.retained.blocks as f64;
    let figures = if holders.is_growth() {
        let gained_blocks = Metric::Calls.format_change(blocks - row.before.retained.blocks as f64);
        [(BOLD, Metric::Growth.format(row.growth())), (PLAIN, retained), (PLAIN, gained_blocks)]
    } else {
        [Cell::default(), (BOLD, retained), (PLAIN, format_count(blocks))]
    };
    let site = site(answer, row).map(|frame| short_site(answer, frame));
    let mut names = holder(&holders.tree, &line.rows, &line.branches, &line.indent).into_iter();
    let texts =
        [(PLAIN, names.next().unwrap_or_default()), (TYPE, what(row)), (PLACE, site.unwrap_or_default())];
    table.row(figures.into_iter().chain(texts));
    for name in names {
        table.row_at(HOLDER_COLUMN, (PLAIN, name));
    }
}

/// The site that has allocated the most of a row's own blocks.
fn site(answer: &mut Answer, row: &HolderRow) -> Option<FrameId> {
    answer.names.fold(&answer.profile.stacks, row.main_stack()?, 1).frames.first().copied()
}

/// A site without its namespaces, as in `serve owners.cpp:48`. There is no room for them, and the place tells enough.
fn short_site(answer: &Answer, frame: FrameId) -> String {
    let frame = &answer.names[frame];
    let (name, place) = Grain::Line.parts(frame);
    match frame.line {
        Some(_) if !name.ends_with('>') => format!("{} {place}", name.rsplit("::").next().unwrap_or(&name)),
        Some(_) => format!("{name} {place}"),
        None => name,
    }
}

/// What the tree leaves out or only guesses, and how to do better.
pub fn notes(answer: &mut Answer, holders: &Holders) -> Vec<String> {
    let tree = &holders.tree;
    let mut notes = Vec::new();
    let total = tree[Tree::TOP].now.retained.bytes as f64;
    let scanned: f64 = holders.scans.iter().map(|report| report.findings.heap.bytes as f64).sum();
    if answer.metric == Metric::Peak
        && answer.question.selection.at.is_none()
        && answer.totals.peak.bytes > (2.0 * scanned).max(LEAST_NOTABLE_PEAK)
    {
        let peak = format_bytes(answer.totals.peak.bytes);
        notes.push(format!(
            "the heap was {peak} at its peak; to see who held that, {}",
            answer.advice().way_to_peak()
        ));
    }
    if holders.lost_bytes as f64 > NOTABLE_SHARE * scanned {
        let lost = format_bytes(holders.lost_bytes as f64);
        notes.push(format!(
            "{lost} more is lost, and so has no holder; see `{}`",
            answer.advice().command("leaks")
        ));
    }
    if holders.processes_left_out > 0 {
        let processes = wording::counted(holders.processes_left_out as f64, "process has", "processes have");
        let needed = if holders.is_growth() { "fewer than two scans" } else { "no scan" };
        notes.push(format!("{processes} {needed}, and so no part in this"));
    }

    let own_bytes = |row: RowId| tree[row].now.own.bytes as f64;
    let without_stack: f64 = tree.ids().filter(|&row| tree[row].stacks.is_empty()).map(own_bytes).sum();
    let largest = tree.ids().max_by_key(|&row| tree[row].now.own.bytes).unwrap_or(Tree::TOP);
    let site = site(answer, &tree[largest]);
    let symbol_notes = answer.symbol_notes(site.map(|site| (site, 1.0)).into_iter());
    if total - holders.certain_bytes() as f64 > NOTABLE_SHARE * total {
        notes.push(why_guessed(answer, holders));
    }
    if without_stack > total / 2.0 && answer.profile.facts.only_scans.is_none() {
        let why = if answer.profile.facts.attached {
            "were allocated before the attach"
        } else {
            "were not sampled"
        };
        notes.push(format!("the sizes are exact, but most blocks {why}, so their sites are unknown"));
    }
    notes.extend(symbol_notes);
    if answer.advice().is_scan_of_running() {
        notes.push(answer.advice().on_single_scan());
    }
    notes
}

/// Explains the mark of a guess, and says what would make the guesses certain if anything would.
fn why_guessed(answer: &mut Answer, holders: &Holders) -> String {
    let total = holders.tree[Tree::TOP].now.retained.bytes as f64;
    match answer.module_without_types(holders) {
        Some((module, bytes)) if bytes as f64 > NOTABLE_SHARE * total => format!(
            "? marks a guess, and +N a pointer at that offset; fields need full debug info for {module} (-g, \
             Cargo's debug = true, or its -dbgsym package)"
        ),
        _ if holders.scans.iter().any(|report| !report.findings.had_types) => {
            "? marks a guess: the scan had no types, so a stale word may pass for an owner; scan again where the \
             debug info is installed"
                .into()
        }
        _ => "? marks a guess: a word in a union, in no variable, or at offset +N of a block that only a void * \
              leads to"
            .into(),
    }
}
