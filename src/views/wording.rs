//! Phrases that several views share.

use super::screen::Screen;
use crate::format::{Heap, Time};
use crate::profile::{Figures, Sizes, Span, Tally};
use crate::query::{Answer, Measure, Metric};
use crate::units::{format_bytes, format_count, format_seconds};

/// A count with its noun, such as `1 block` or `200,172 blocks`.
pub fn counted(count: f64, one: &str, many: &str) -> String {
    format!("{} {}", format_count(count), if count.round().abs() == 1.0 { one } else { many })
}

/// Says how many descendants of the chosen processes were not taken in, if any.
pub fn descendants_left_out(count: usize) -> Option<String> {
    let descendants = counted(count as f64, "descendant was", "descendants were");
    (count > 0).then(|| format!("{descendants} left out; add --tree to take in all"))
}

pub fn blocks(count: f64) -> String {
    counted(count, "block", "blocks")
}

/// The number of calls with its error, such as `200,172 calls ±4%`.
pub fn calls(answer: &Answer, figures: &Figures) -> String {
    let measure = Metric::Calls.measure(figures, &answer.profile.facts);
    format!("{} {}", counted(measure.value, "call", "calls"), Metric::Calls.format_error(measure))
        .trim_end()
        .into()
}

/// `200,172 blocks`, with its error if that is an estimate.
pub fn estimated_blocks(tally: &Tally, interval: u64) -> String {
    let measure = Measure { value: tally.blocks, error: tally.block_error(interval) };
    format!("{} {}", blocks(measure.value), Metric::Calls.format_error(measure)).trim_end().into()
}

pub fn time(time: Time) -> String {
    format_seconds(time.seconds())
}

/// A share such as `34%` or `0.5%`. It is empty if the whole is 0.
pub fn percent(part: f64, whole: f64) -> String {
    if whole == 0.0 {
        return String::new();
    }
    // Adding 0 turns a negative zero into a plain one.
    let percent = 100.0 * part / whole + 0.0;
    if percent.abs() < 0.95 { format!("{percent:.1}%") } else { format!("{percent:.0}%") }
}

/// Describes the sizes of some blocks, as in `5 × 72 B` or `80 × 16 B to 512 B, mean 264 B, deviation 148 B`.
pub fn sizes(tally: &Tally) -> String {
    let Sizes { min, max, mean, deviation } = tally.sizes();
    let [least, most, mean, deviation] = [min as f64, max as f64, mean, deviation].map(format_bytes);
    let spread =
        if min == max { String::new() } else { format!(" to {most}, mean {mean}, deviation {deviation}") };
    format!("{} × {least}{spread}", format_count(tally.blocks))
}

/// `exact`, or how coarse the sampling was.
pub fn precision(interval: u64) -> String {
    match interval {
        0 => "exact".into(),
        _ => format!("sampled every {} or less", format_bytes(interval as f64)),
    }
}

/// `--time` in words after a space, such as ` from 1.00 s to 3.00 s`. It is empty if both ends are open.
pub fn span(span: &Span) -> String {
    match (&span.from, &span.to) {
        (Some(from), Some(to)) => format!(" from {from} to {to}"),
        (Some(from), None) => format!(" from {from}"),
        (None, Some(to)) => format!(" up to {to}"),
        (None, None) => String::new(),
    }
}

/// What an answer's total is of, such as `Live at peak (0.31 s)`.
pub fn subject(answer: &Answer) -> String {
    let selection = &answer.question.selection;
    let facts = &answer.profile.facts;
    let span = span(&selection.span);
    let made = if span.is_empty() { String::new() } else { format!(", allocated{span}") };
    let subject = match (answer.metric, &selection.at) {
        (Metric::Peak, _) if facts.recordings > 1 => format!("Live at each recording's peak{made}"),
        (Metric::Peak, _) => format!("Live at peak ({}){made}", time(facts.peak_time)),
        (Metric::Live, Some(at)) => format!("Live at {at}{made}"),
        (Metric::Live, None) => format!("Live at the end ({}){made}", time(facts.end)),
        (Metric::Allocated, _) => format!("Allocated{span}"),
        (Metric::Calls, _) => format!("Calls{span}"),
        (Metric::Temporary, _) => format!("Freed within 1 ms{made}"),
        (Metric::Growth, _) => format!("Growth{span}"),
        (Metric::Trend, _) => format!("Steady growth{span}"),
    };
    subject + heap(selection.heap)
}

/// The end of a subject that is about another kind of memory than malloc's.
pub fn heap(heap: Heap) -> &'static str {
    match heap {
        Heap::Malloc => "",
        Heap::AnonymousMap => ", in anonymous mappings",
        Heap::FileMap => ", in mapped files",
        Heap::Pool => ", in pools",
    }
}

/// An answer's total and its precision, such as `30.6 MiB in 200,172 blocks; exact`.
pub fn total(answer: &Answer) -> String {
    let metric = answer.metric;
    let totals = &answer.totals;
    let figure = metric.format_measure(answer.measure(totals));
    let tally = metric.tally(totals);
    let detail = match metric {
        Metric::Calls => format!(", for {}", format_bytes(tally.bytes)),
        Metric::Allocated => format!(" in {}", calls(answer, totals)),
        Metric::Growth => {
            format!(" ({} came, {} went)", format_bytes(totals.gained.bytes), format_bytes(totals.shed.bytes))
        }
        Metric::Trend => format!(", over a recording of {}", time(answer.profile.facts.end)),
        _ => format!(" in {}", estimated_blocks(&tally, metric.interval(&answer.profile.facts))),
    };
    let precision = match (answer.seen().overstatement_of(metric), metric.interval(&answer.profile.facts)) {
        (None, interval) => precision(interval),
        (Some(_), 0) => "an upper bound".into(),
        (Some(_), interval) => format!("an upper bound, {}", precision(interval)),
    };
    format!("{figure}{detail}; {precision}")
}

/// A bar for each value, in which the largest is full.
pub fn sparkline(values: &[f64]) -> String {
    let most = values.iter().copied().fold(1.0, f64::max);
    let bar = |value: &f64| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(7.0 * value / most).round() as usize];
    values.iter().map(bar).collect()
}

/// Ends a screen with what would make it mislead.
pub fn footnotes(screen: &mut Screen, faults: &[String], notes: &[String]) {
    screen.warnings("incomplete: ", faults);
    screen.warnings("note: ", notes);
}

/// Prints the footnotes on stderr, for a view whose stdout is not for people.
pub fn footnotes_aside(faults: &[String], notes: &[String]) -> anyhow::Result<()> {
    let mut screen = Screen::stderr();
    screen.warnings("memrec: incomplete: ", faults);
    screen.warnings("memrec: ", notes);
    screen.show()
}
