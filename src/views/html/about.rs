//! The top of the page: what was recorded, the answers, and whatever would make them mislead.

use serde::Serialize;

use super::Options;
use super::frames::plain;
use crate::format::Heap;
use crate::profile::CONFIDENCE;
use crate::query::leaks::Leaks;
use crate::query::{Answer, Metric, Question};
use crate::units::format_bytes;
use crate::views::screen::defuse;
use crate::views::summary::{LeftOver, Tone};
use crate::views::wording::{self, shell_word};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    version: &'static str,
    /// As it is typed into a shell.
    command: String,
    host: String,
    unix_millis: u64,
    precision: String,
    /// The command that wrote the page, if it left some blocks out.
    filters: Option<String>,
    /// The options with which another view reads the same files.
    input_option: String,
    headlines: Vec<Headline>,
    faults: Vec<String>,
    notes: Vec<String>,
    marks: Vec<Mark>,
    confidence: f64,
    with_source: bool,
}

#[derive(Serialize)]
struct Mark {
    name: String,
    time: f64,
}

#[derive(Serialize)]
struct Headline {
    title: String,
    figure: String,
    detail: String,
    tone: Tone,
    /// The view or the metric that says more.
    view: &'static str,
}

impl About {
    pub fn new(answer: &mut Answer, options: &Options) -> Self {
        let leaks = Leaks::find(answer, &[]);
        let (facts, question) = (&answer.profile.facts, answer.question);
        let defused = |texts: Vec<String>| texts.iter().map(|text| defuse(text).into_owned()).collect();
        let notes =
            [answer.caveats(), Vec::from_iter(answer.elsewhere()), answer.names.symbolizer.warnings()];
        let inputs = question.inputs.iter().map(|path| path.to_string_lossy().into_owned());
        Self {
            version: env!("CARGO_PKG_VERSION"),
            command: command_line(facts.header.command.iter().cloned()),
            host: plain(&facts.header.host),
            unix_millis: facts.header.unix_millis,
            precision: wording::precision(facts.intervals.overall),
            filters: is_filtered(question).then(|| {
                let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
                format!("memrec {}", command_line(arguments))
            }),
            input_option: match command_line(inputs).as_str() {
                "memrec.data" => String::new(),
                files => format!("-i {files}"),
            },
            headlines: headlines(answer, &leaks),
            faults: defused(answer.faults()),
            notes: defused(notes.concat()),
            marks: facts
                .marks
                .iter()
                .map(|(name, time)| Mark { name: plain(name), time: time.seconds() })
                .collect(),
            confidence: CONFIDENCE,
            with_source: options.with_source,
        }
    }

    pub fn faults(&self) -> &[String] {
        &self.faults
    }
}

fn command_line(words: impl Iterator<Item = String>) -> String {
    defuse(&Vec::from_iter(words.map(|word| shell_word(&word))).join(" ")).into_owned()
}

/// Whether the options make the figures or the rows other than a plain `report`'s.
fn is_filtered(question: &Question) -> bool {
    let Question { selection, patterns, folding, grouping, .. } = question;
    let lengths = [
        selection.pids.len(),
        selection.comms.len(),
        selection.tids.len(),
        selection.profiles.len(),
        patterns.focus.len(),
        patterns.ignore.len(),
        folding.more.len(),
        grouping.depth.unwrap_or(0),
    ];
    lengths.iter().any(|&length| length > 0) || folding.raw || selection.span != Default::default()
}

fn headlines(answer: &Answer, leaks: &Leaks) -> Vec<Headline> {
    let (facts, totals, heap) = (&answer.profile.facts, &answer.totals, answer.question.selection.heap);
    let headline = |title: &str, figure, detail, view| Headline {
        title: title.into(),
        figure,
        detail,
        tone: Tone::Plain,
        view,
    };
    let figure = |metric: Metric| metric.format_measure(metric.measure(totals, facts));
    let blocks = wording::estimated_blocks(&totals.peak, facts.intervals.window);
    let (resident, when) = match facts.peak_resident.anonymous {
        0.0 => ("unknown".into(), "it ended before it was measured"),
        bytes => (format_bytes(bytes), "anonymous, at most"),
    };
    let peak = if heap == Heap::Malloc { "Peak heap".into() } else { format!("Peak{}", wording::heap(heap)) };
    let left = LeftOver::of(answer, leaks);
    vec![
        headline(
            &peak,
            figure(Metric::Peak),
            format!("in {blocks} at {}", wording::time(facts.peak_time)),
            "peak",
        ),
        headline("Resident", resident, when.into(), "resident"),
        headline(
            "Allocated",
            figure(Metric::Allocated),
            format!("in {}", wording::calls(answer, totals)),
            "allocated",
        ),
        Headline {
            tone: left.tone,
            ..headline(&format!("Leaks {}", left.moment), left.verdict, left.details.join(", "), "leaks")
        },
    ]
}
