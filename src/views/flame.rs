//! Flame graphs, and the folded stacks that other tools draw them from.

mod folded;

use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};
use inferno::flamegraph::{self, Palette, color};
use rustc_hash::FxHashMap;

use super::screen::{defuse, shorten, to_stdout};
use super::{progress, wording};
use crate::profile::Split;
use crate::query::diff::{Comparison, relative};
use crate::query::{Answer, By, FrameId, Metric, Question, Scope};
use folded::{FoldedStacks, Name};

/// A frame that is a smaller share of the whole is not drawn.
const NARROWEST: f64 = 0.0001;

pub struct Options {
    pub folded: bool,
    pub title: Option<String>,
}

impl Options {
    fn check_output(&self) -> Result<()> {
        let advice = "redirect it (memrec flame > flame.svg), or print text with --folded";
        ensure!(self.folded || !io::stdout().is_terminal(), "a flame graph is SVG; {advice}");
        Ok(())
    }
}

pub fn print(question: &Question, options: &Options) -> Result<()> {
    options.check_output()?;
    let mut answer = progress::answer(question)?;
    let mut rows = answer.rows(Scope::Counted);
    let mut notes = [answer.caveats(), answer.row_notes(&rows)].concat();
    if rows.iter().any(|row| row.value < 0.0) {
        notes.push("what shrank is not drawn; `memrec report --metric growth` lists it".into());
    }
    let total = answer.metric.value(&answer.totals);
    rows.truncate(question.limits.count(rows.iter().map(|row| row.value), total, 0));
    let (mut stacks, mut known) = (FoldedStacks::default(), FxHashMap::<FrameId, Name>::default());
    for row in rows.into_iter().filter(|row| row.value > 0.0) {
        let facet = answer.facet_label(row.facet).map(|label| stacks.name(&label));
        let label = |frame| question.grouping.grain.label(&answer.names[frame]);
        let frames =
            row.frames.iter().map(|&frame| *known.entry(frame).or_insert_with(|| stacks.name(&label(frame))));
        let path = path(question.by, facet, frames);
        stacks.add(path, [0.0, row.value]);
    }
    let subtitle = format!("{}: {}", wording::subject(&answer), wording::total(&answer));
    draw(&answer, stacks, subtitle, options)?;
    wording::footnotes_aside(&answer.faults(), &notes)
}

/// Widths are the new recording's, and colours the change from the old.
pub fn print_diff(old: &Question, new: &Question, options: &Options) -> Result<()> {
    options.check_output()?;
    let mut comparison = Comparison([progress::answer(old)?, progress::answer(new)?]);
    let mut stacks = FoldedStacks::comparing();
    for change in comparison.changes() {
        let mut names = change.parts.iter().map(|part| stacks.name(&part.0));
        let facet = if new.by.split() == Split::None { None } else { names.next() };
        let path = path(new.by, facet, names);
        let [before, after] = change.sides.map(|side| side.value.max(0.0));
        stacks.add(path, [if change.within_error() { after } else { before }, after]);
    }
    let (metric, change) = (new.metric, comparison.total(new.metric));
    let before = metric.value(&comparison.0[0].totals);
    let subtitle = format!(
        "{metric}: {} to {} ({}); red grew, blue shrank, and what is gone is not drawn",
        metric.format(before),
        metric.format(before + change.value),
        relative(before, change.value)
    );
    draw(&comparison.0[1], stacks, subtitle, options)?;
    wording::footnotes_aside(&comparison.faults(), &comparison.caveats())
}

/// Processes and threads are roots, and what describes a block is a leaf.
fn path(by: By, facet: Option<Name>, innermost_first: impl DoubleEndedIterator<Item = Name>) -> Box<[Name]> {
    let (root, leaf) = if matches!(by, By::Process | By::Thread) { (facet, None) } else { (None, facet) };
    root.into_iter().chain(innermost_first.rev()).chain(leaf).collect()
}

fn draw(answer: &Answer, mut stacks: FoldedStacks, subtitle: String, options: &Options) -> Result<()> {
    stacks.merge();
    if options.folded {
        return to_stdout(|out| stacks.lines().try_for_each(|line| writeln!(out, "{line}")));
    }
    let [before, total] = stacks.totals();
    if total == 0.0 {
        let why =
            answer.emptiness().unwrap_or(format!("--metric {} counts nothing; try allocated", answer.metric));
        bail!("nothing to draw: {why}");
    }
    ensure!(before + total < i64::MAX as f64, "the figures are too large to draw; use --folded");
    let facts = &answer.profile.facts;
    let title = options.title.clone().unwrap_or_else(|| facts.header.command.join(" "));
    let mut style = flamegraph::Options::default();
    style.title = shorten(&defuse(&title), 80).into();
    style.subtitle =
        Some(defuse(&subtitle).into_owned() + if answer.seen().is_complete() { "" } else { "; incomplete" });
    style.count_name = if answer.metric == Metric::Calls { "calls" } else { "bytes" }.into();
    style.name_type = String::new();
    style.colors = Palette::Basic(color::BasicPalette::Aqua);
    // In a comparison, the frames that did not change are nearly white.
    let grey = if stacks.compares() { 215 } else { 250 };
    style.bgcolors = Some(color::BackgroundColor::Flat(color::Color::new(grey, grey, grey)));
    style.deterministic = true;
    stacks.drop_frames_under(NARROWEST * total);
    let lines = Vec::from_iter(stacks.lines());
    to_stdout(|out| flamegraph::from_lines(&mut style, lines.iter().map(String::as_str), out))
}
