//! The cards at the top of the page. Each says what it is a figure of.

use serde::Serialize;

use super::frames::plain;
use crate::format::{Heap, Time};
use crate::profile::Figures;
use crate::query::leaks::Leaks;
use crate::query::{Answer, Metric};
use crate::units::format_bytes;
use crate::views::left_over::{LeftOver, Tone};
use crate::views::wording;

#[derive(Serialize)]
pub struct Headline {
    title: String,
    figure: String,
    detail: String,
    tone: Tone,
    /// The view or the metric that a click on the card opens.
    view: &'static str,
}

/// The memory of one process, or of them all.
pub struct MemoryUsage<'a> {
    pub figures: &'a Figures,
    /// When the heap was largest. A sum of several recordings' peaks has no such time.
    pub peak_time: Option<Time>,
    /// The most anonymous bytes that were resident.
    pub most_resident: f64,
}

impl Headline {
    fn new(title: &str, figure: String, detail: String, view: &'static str) -> Self {
        Self { title: plain(title), figure, detail, tone: Tone::Plain, view }
    }

    pub fn of_leaks(answer: &Answer, leaks: &Leaks) -> Self {
        let left = LeftOver::of(answer, leaks);
        let title = match answer.profile.facts.only_scans {
            Some(_) => "Leaks".into(),
            None => format!("Leaks {}{}", left.moment, allocated_when(answer)),
        };
        Self { tone: left.tone, ..Self::new(&title, left.verdict, left.details.join(", "), "leaks") }
    }

    /// The cards on the heap and on resident memory.
    pub fn of_usage(answer: &Answer, usage: &MemoryUsage) -> Vec<Self> {
        let facts = &answer.profile.facts;
        let figure = |metric: Metric| metric.format_measure(metric.measure(usage.figures, facts));
        let blocks = format!("in {}", wording::estimated_blocks(&usage.figures.peak, facts.intervals.window));
        if facts.only_scans.is_some() {
            return vec![
                Self::new("Heap", figure(Metric::Peak), blocks, "holders"),
                Self::new("Resident", format_bytes(usage.most_resident), "anonymous".into(), "resident"),
            ];
        }
        let when = usage.peak_time.map_or(String::new(), |time| format!(" at {}", wording::time(time)));
        let selection = &answer.question.selection;
        let allocated =
            format!("Allocated{}{}", wording::span(&selection.span), wording::heap(selection.heap));
        let calls = format!("in {}", wording::calls(answer, usage.figures));
        vec![
            Self::new(&peak_title(answer, usage), figure(Metric::Peak), blocks + &when, "peak"),
            Self::of_resident(answer, usage),
            Self::new(&allocated, figure(Metric::Allocated), calls, "allocated"),
        ]
    }

    fn of_resident(answer: &Answer, usage: &MemoryUsage) -> Self {
        if usage.most_resident == 0.0 {
            return Self::new(
                "Resident",
                "unknown".into(),
                "it ended before it was measured".into(),
                "resident",
            );
        }
        let detail = match usage.peak_time {
            Some(_) if allocated_when(answer).is_empty() => "anonymous, at most",
            Some(_) => "anonymous, at most in the whole recording",
            None => "anonymous, the sum of each recording's most",
        };
        Self::new("Resident", format_bytes(usage.most_resident), detail.into(), "resident")
    }
}

/// `, allocated from 1.00 s to 3.00 s`, or nothing without `--time`.
fn allocated_when(answer: &Answer) -> String {
    let span = wording::span(&answer.question.selection.span);
    if span.is_empty() { span } else { format!(", allocated{span}") }
}

fn peak_title(answer: &Answer, usage: &MemoryUsage) -> String {
    let heap = answer.question.selection.heap;
    let allocated = allocated_when(answer);
    let subject = match usage.peak_time {
        None => "Live at each recording's peak",
        Some(_) if heap == Heap::Malloc && allocated.is_empty() => "Peak heap",
        Some(_) => "Live at peak",
    };
    format!("{subject}{allocated}{}", wording::heap(heap))
}
