//! Flame graphs, and the folded stacks that other tools draw them from.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};
use inferno::flamegraph::{self, Palette, color};

use super::screen::{defuse, shorten, to_stdout};
use super::{progress, wording};
use crate::profile::Split;
use crate::query::diff::{Comparison, relative};
use crate::query::{Answer, By, Metric, Question, Scope};

/// A row's names from the root to the leaf, and its value: the old and the new, in a comparison.
type Stacks = BTreeMap<String, Vec<f64>>;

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
    let mut stacks = Stacks::new();
    for row in rows.iter().filter(|row| row.value > 0.0) {
        let frames = row.frames.iter().map(|&frame| question.grouping.grain.label(&answer.names[frame]));
        let path = path(question.by, answer.facet_label(row.facet), frames);
        stacks.entry(path).or_insert(vec![0.0])[0] += row.value;
    }
    let subtitle = format!("{}: {}", wording::subject(&answer), wording::total(&answer));
    draw(&answer, &stacks, subtitle, options)?;
    wording::footnotes_aside(&answer.faults(), &notes)
}

/// Widths are the new recording's, and colours the change from the old.
pub fn print_diff(old: &Question, new: &Question, options: &Options) -> Result<()> {
    options.check_output()?;
    let mut comparison = Comparison([progress::answer(old)?, progress::answer(new)?]);
    let mut stacks = Stacks::new();
    for change in comparison.changes() {
        let mut names = change.parts.iter().map(|(name, _)| name.clone());
        let facet = if new.by.split() == Split::None { None } else { names.next() };
        let [before, after] = change.sides.map(|side| side.value.max(0.0));
        let values = stacks.entry(path(new.by, facet, names)).or_insert(vec![0.0; 2]);
        values[0] += if change.within_error() { after } else { before };
        values[1] += after;
    }
    let (metric, change) = (new.metric, comparison.total(new.metric));
    let before = metric.value(&comparison.0[0].totals);
    let subtitle = format!(
        "{metric}: {} to {} ({}); red grew, blue shrank, and what is gone is not drawn",
        metric.format(before),
        metric.format(before + change.value),
        relative(before, change.value)
    );
    draw(&comparison.0[1], &stacks, subtitle, options)?;
    wording::footnotes_aside(&comparison.faults(), &comparison.caveats())
}

/// Processes and threads are roots, and what describes a block is a leaf.
fn path(by: By, facet: Option<String>, innermost_first: impl DoubleEndedIterator<Item = String>) -> String {
    let (root, leaf) = if matches!(by, By::Process | By::Thread) { (facet, None) } else { (None, facet) };
    let names: Vec<_> =
        root.into_iter().chain(innermost_first.rev()).chain(leaf).map(|name| frame(&name)).collect();
    if names.is_empty() { "[unknown]".into() } else { names.join(";") }
}

/// In a folded line `;` ends a frame, a number after a space is a count, and `#` begins a comment.
fn frame(name: &str) -> String {
    let name = defuse(name.trim()).replace(';', ",");
    let counted =
        name.rsplit(' ').next().is_none_or(|word| word.chars().all(|c| c.is_ascii_digit() || c == '.'));
    if counted || name.starts_with('#') { format!("[{name}]") } else { name }
}

fn draw(answer: &Answer, stacks: &Stacks, subtitle: String, options: &Options) -> Result<()> {
    let line = |(path, values): (&String, &Vec<f64>)| {
        values.iter().fold(path.clone(), |line, value| format!("{line} {value:.0}"))
    };
    let lines: Vec<_> = stacks.iter().map(line).collect();
    if options.folded {
        return to_stdout(|out| lines.iter().try_for_each(|line| writeln!(out, "{line}")));
    }
    let total: f64 = stacks.values().filter_map(|values| values.last()).map(|value| value.round()).sum();
    if total == 0.0 {
        let why =
            answer.emptiness().unwrap_or(format!("--metric {} counts nothing; try allocated", answer.metric));
        bail!("nothing to draw: {why}");
    }
    ensure!(
        stacks.values().flatten().sum::<f64>() < i64::MAX as f64,
        "the figures are too large to draw; use --folded"
    );
    let facts = &answer.profile.facts;
    let title = options.title.clone().unwrap_or_else(|| facts.header.command.join(" "));
    let mut style = flamegraph::Options::default();
    style.title = shorten(&defuse(&title), 80).into();
    style.subtitle =
        Some(defuse(&subtitle).into_owned() + if facts.complete() { "" } else { "; incomplete" });
    style.count_name = if answer.metric == Metric::Calls { "calls" } else { "bytes" }.into();
    style.name_type = String::new();
    style.colors = Palette::Basic(color::BasicPalette::Aqua);
    // In a comparison, the frames that did not change are nearly white.
    let grey = if stacks.values().any(|values| values.len() > 1) { 215 } else { 250 };
    style.bgcolors = Some(color::BackgroundColor::Flat(color::Color::new(grey, grey, grey)));
    style.deterministic = true;
    to_stdout(|out| flamegraph::from_lines(&mut style, lines.iter().map(String::as_str), out))
}
