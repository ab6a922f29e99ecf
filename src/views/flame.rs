//! Flame graphs, and the folded stacks that other tools draw them from.

mod folded;
mod svg;

use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::screen::to_stdout;
use super::{holders, progress, wording};
use crate::profile::Split;
use crate::query::diff::{Comparison, NEW, OLD, relative};
use crate::query::{Answer, By, FrameId, Metric, Question, RowScope};
use folded::{FoldedStacks, Name};
use svg::{CodeOwner, Picture};

pub struct FlameOptions {
    /// Whether to print folded stacks in place of a picture.
    pub folded: bool,
    pub title: Option<String>,
}

impl FlameOptions {
    fn check_output(&self) -> Result<()> {
        let advice = "redirect it (memrec flame > flame.svg), or print text with --folded";
        ensure!(self.folded || !io::stdout().is_terminal(), "a flame graph is SVG; {advice}");
        Ok(())
    }
}

/// Draws the stacks of one recording.
pub fn print(question: &Question, options: &FlameOptions) -> Result<()> {
    options.check_output()?;
    let mut answer = progress::answer(question)?;
    let mut rows = answer.rows(RowScope::Counted);
    let mut notes = answer.caveats();
    notes.extend(answer.advice().on_other_memory());
    notes.extend(answer.advice().on_large_error());
    notes.extend(answer.row_notes(&rows));
    if rows.iter().any(|row| row.value < 0.0) {
        let command = answer.advice().command("report --metric growth");
        notes.push(format!("what shrank is not drawn; `{command}` lists it"));
    }
    let total = answer.metric.value(&answer.totals);
    rows.truncate(question.limits.count(rows.iter().map(|row| row.value), total, 0));
    let mut stacks = FoldedStacks::default();
    let mut known = FxHashMap::<FrameId, Name>::default();
    for row in rows.into_iter().filter(|row| row.value > 0.0) {
        let facet = answer.facet_label(row.facet).map(|label| stacks.name(&label));
        let label = |frame| question.grouping.grain.label(&answer.names[frame]);
        let frames =
            row.frames.iter().map(|&frame| *known.entry(frame).or_insert_with(|| stacks.name(&label(frame))));
        let path = path(question.by, facet, frames);
        stacks.add(path, [0.0, row.value]);
    }
    let subtitle = format!("{}: {}", wording::subject(&answer), wording::total(&answer));
    let owners = known.into_iter().map(|(frame, name)| (name, CodeOwner::of(&answer, frame))).collect();
    draw(&answer, stacks, Captions { subtitle, faults: answer.faults(), notes }, owners, options)
}

/// Draws the tree of holders, in which a frame is a variable or a field.
pub fn print_holders(question: &Question, options: &FlameOptions) -> Result<()> {
    options.check_output()?;
    let mut answer = progress::answer(question)?;
    let holders = answer.holders()?;
    let rows = holders::rows(&answer, &holders);
    // A folded stack has only its own width: its row's figure, less those of the children that are drawn.
    let mut widths: FxHashMap<_, _> = rows.iter().map(|&row| (row, holders.value(row))).collect();
    for &row in &rows {
        if let Some(width) = holders.tree[row].parent.and_then(|parent| widths.get_mut(&parent)) {
            *width -= holders.value(row);
        }
    }
    let mut stacks = FoldedStacks::default();
    for &row in rows.iter().filter(|row| widths[row] > 0.0) {
        let path = holders.tree.path(row).iter().map(|step| stacks.name(step)).collect();
        stacks.add(path, [0.0, widths[&row]]);
    }
    let mut notes = holders::notes(&mut answer, &holders);
    if widths.values().any(|&width| width < 0.0) {
        let command = answer.advice().command("holders --metric growth");
        notes.push(format!("what shrank is not drawn; `{command}` lists it"));
    }
    let (subject, total) = holders::heading(&holders);
    let captions = Captions { subtitle: format!("{subject}: {total}"), faults: answer.faults(), notes };
    draw(&answer, stacks, captions, Vec::new(), options)
}

/// Draws the change between two recordings. The widths are the new one's, and the colours show the change.
pub fn print_diff(old: &Question, new: &Question, options: &FlameOptions) -> Result<()> {
    options.check_output()?;
    let mut comparison = Comparison([progress::answer(old)?, progress::answer(new)?]);
    let mut stacks = FoldedStacks::comparing();
    for change in comparison.changes() {
        let mut names = change.parts.iter().map(|part| stacks.name(&part.name));
        let facet = if new.by.split() == Split::None { None } else { names.next() };
        let path = path(new.by, facet, names);
        let [before, after] = change.sides.map(|side| side.value.max(0.0));
        stacks.add(path, [if change.within_error() { after } else { before }, after]);
    }
    let metric = new.metric;
    let change = comparison.total(new.metric);
    let before = metric.value(&comparison.0[OLD].totals);
    let subtitle = format!(
        "{metric}: {} to {} ({}); red grew, blue shrank, and what is gone is not drawn",
        metric.format(before),
        metric.format(before + change.value),
        relative(before, change.value)
    );
    let captions = Captions { subtitle, faults: comparison.faults(), notes: comparison.caveats() };
    draw(&comparison.0[NEW], stacks, captions, Vec::new(), options)
}

/// A row's names from the root to the leaf. A process or a thread goes at the root, and a type or a size at the leaf.
fn path(by: By, facet: Option<Name>, innermost_first: impl DoubleEndedIterator<Item = Name>) -> Box<[Name]> {
    let (root, leaf) = if matches!(by, By::Process | By::Thread) { (facet, None) } else { (None, facet) };
    root.into_iter().chain(innermost_first.rev()).chain(leaf).collect()
}

/// The texts that go with a graph.
struct Captions {
    subtitle: String,
    faults: Vec<String>,
    notes: Vec<String>,
}

/// Prints the stacks, folded or as a picture, and the warnings on stderr. `owners` decides the colours.
fn draw(
    answer: &Answer,
    mut stacks: FoldedStacks,
    captions: Captions,
    owners: Vec<(Name, CodeOwner)>,
    options: &FlameOptions,
) -> Result<()> {
    stacks.merge();
    if options.folded {
        to_stdout(|out| stacks.lines().try_for_each(|line| writeln!(out, "{line}")))?;
        return wording::footnotes_aside(&captions.faults, &captions.notes);
    }
    let [before, total] = stacks.totals();
    if total == 0.0 {
        let why =
            answer.emptiness().unwrap_or(format!("--metric {} counts nothing; try allocated", answer.metric));
        bail!("nothing to draw: {why}");
    }
    ensure!(before + total < i64::MAX as f64, "the figures are too large to draw; use --folded");
    let title = options.title.clone().unwrap_or_else(|| answer.profile.facts.header.command.join(" "));
    let unit = if answer.metric == Metric::Calls { "calls" } else { "bytes" };
    let picture = Picture { title, unit, captions: &captions, owners }.draw(stacks)?;
    to_stdout(|out| out.write_all(picture.as_bytes()))?;
    wording::footnotes_aside(&captions.faults, &captions.notes)
}
