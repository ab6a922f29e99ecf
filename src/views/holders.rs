//! Who keeps the memory alive, as a tree from the roots down.

mod document;
mod outline;
mod texts;

use anyhow::Result;

use self::outline::Extent;
use self::texts::{holder, what};
use super::screen::{BOLD, DIM, PLACE, PLAIN, Screen, TYPE};
use super::table::{Column, Table};
use super::{json, progress, wording};
use crate::query::holders::{HolderRow, Holders, RowId, Tree, main_grower};
use crate::query::{Answer, FrameId, Grain, Metric, Question};
use crate::units::{format_bytes, format_count};

/// With the heading and the notes, so many lines fit a screen of 30.
const USUAL_LINES: usize = 20;
/// A smaller share of the total is not worth one of them.
const USUAL_PERCENT: f64 = 0.1;
/// The share of the total from which it is worth saying that something has no names.
const NOTABLE_SHARE: f64 = 0.1;
/// `--scan peak` passes over a smaller heap.
const LEAST_NOTABLE_PEAK: f64 = (256 << 10) as f64;

pub fn print(question: &Question, as_json: bool) -> Result<()> {
    let mut answer = progress::answer(question)?;
    if as_json {
        return json::print(&document(&mut answer)?);
    }
    let holders = answer.holders()?;
    let mut screen = Screen::stdout();
    let (subject, total) = heading(&holders);
    screen.sentence(BOLD, &format!("{subject}: "), &total);
    if let Some(row) = main_grower(&holders.tree).filter(|_| holders.is_growth()) {
        let (path, growth) = (holders.tree.path(row).join(" → "), Metric::Growth.format(holders.value(row)));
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

/// `Held at 4.2 s`, and `22.1 MiB in 32,099 blocks`.
pub fn heading(holders: &Holders) -> (String, String) {
    let HolderRow { now, before, .. } = &holders.tree[Tree::TOP];
    let latest = holders.scans.iter().map(|report| report.scan.time).max().unwrap_or_default();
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
        None => (format!("Held at {}", wording::time(latest)), held),
        Some(earliest) => {
            let (growth, before) =
                (Metric::Growth.format(holders.value(Tree::TOP)), format_bytes(before.retained.bytes as f64));
            let subject =
                format!("Growth{processes} from {} to {}", wording::time(earliest), wording::time(latest));
            (subject, format!("{growth}, from {before} to {held}"))
        }
    }
}

/// What the options ask for, or else the `usual` number of lines, of which 0 is no limit.
fn extent(answer: &Answer, holders: &Holders, usual_lines: usize, usual_percent: f64) -> Extent {
    let (limits, or_all) = (answer.question.limits, |limit| if limit == 0 { usize::MAX } else { limit });
    let percent = if limits.top.is_none() && limits.percent == 0.0 { usual_percent } else { limits.percent };
    Extent {
        most_lines: or_all(limits.top.unwrap_or(usual_lines)),
        most_steps: or_all(answer.question.grouping.depth.unwrap_or(0)),
        least_bytes: holders.value(Tree::TOP).abs() * percent / 100.0,
        joins_rows: true,
    }
}

/// The rows that the options ask for, parents first.
pub fn rows(answer: &Answer, holders: &Holders) -> Vec<RowId> {
    let extent = Extent { joins_rows: false, ..extent(answer, holders, 0, 0.0) };
    outline::lines(holders, &extent).0.into_iter().flat_map(|line| line.rows).collect()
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
        let last = &holders.tree[line.rows[line.rows.len() - 1]];
        let blocks = last.now.retained.blocks as f64;
        let (growth, blocks) = match holders.is_growth() {
            true => (
                Metric::Growth.format(last.growth()),
                Metric::Calls.format_change(blocks - last.before.retained.blocks as f64),
            ),
            false => (String::new(), format_count(blocks)),
        };
        let site = site(answer, last).map(|frame| short_site(answer, frame));
        let mut holder = holder(&holders.tree, &line.rows, &line.branches, &line.indent).into_iter();
        table.row([
            (BOLD, growth),
            (if holders.is_growth() { PLAIN } else { BOLD }, format_bytes(last.now.retained.bytes as f64)),
            (PLAIN, blocks),
            (PLAIN, holder.next().unwrap_or_default()),
            (TYPE, what(last)),
            (PLACE, site.unwrap_or_default()),
        ]);
        for more in holder {
            table.row([Default::default(), Default::default(), Default::default(), (PLAIN, more)]);
        }
    }
    if hidden > 0 {
        let more = wording::counted(hidden as f64, "smaller row", "smaller rows");
        table.row([
            Default::default(),
            Default::default(),
            Default::default(),
            (DIM, more + " (--top 0 lists all)"),
        ]);
    }
    if !lines.is_empty() {
        table.draw(screen);
    }
}

fn site(answer: &mut Answer, row: &HolderRow) -> Option<FrameId> {
    answer.names.fold(&answer.profile.stacks, row.main_stack()?, 1).frames.first().copied()
}

/// `serve owners.cpp:48`. The place tells the function's namespaces, and the line has no room for them.
fn short_site(answer: &Answer, frame: FrameId) -> String {
    let frame = &answer.names[frame];
    let (name, place) = Grain::Line.parts(frame);
    match frame.line {
        Some(_) if !name.ends_with('>') => format!("{} {place}", name.rsplit("::").next().unwrap_or(&name)),
        Some(_) => format!("{name} {place}"),
        None => name,
    }
}

pub fn notes(answer: &mut Answer, holders: &Holders) -> Vec<String> {
    let (tree, mut notes) = (&holders.tree, Vec::new());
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
    notes
}

/// What would make the guesses certain, if anything would.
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
