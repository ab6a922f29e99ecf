//! The top of the page: what was recorded, the answers, and whatever would make them mislead.

use serde::Serialize;

use super::PageOptions;
use super::filters::FilterWords;
use super::frames::plain;
use super::headlines::{Headline, MemoryUsage};
use crate::format::ScanSource;
use crate::profile::CONFIDENCE;
use crate::query::Answer;
use crate::query::advice::commands;
use crate::views::screen::defuse;
use crate::views::wording;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    version: &'static str,
    /// The recorded command, as it is typed into a shell.
    command: String,
    /// How to get a stack and a verdict for every block.
    way_to_every_leak: String,
    host: String,
    unix_millis: u64,
    precision: String,
    /// What was scanned, if the recording is only a scan: `process` or `core`.
    only_scan_of: Option<&'static str>,
    recordings: usize,
    /// The command that wrote the page, if it left some blocks out.
    written_by: Option<String>,
    filters: FilterWords,
    /// `--time` in words, as in ` from 1.00 s to 3.00 s`; empty without it.
    span: String,
    /// The cards for all processes together, except the one on leaks.
    headlines: Vec<Headline>,
    faults: Vec<String>,
    notes: Vec<String>,
    marks: Vec<PageMark>,
    confidence: f64,
    with_source: bool,
}

#[derive(Serialize)]
struct PageMark {
    name: String,
    time: f64,
}

impl About {
    pub fn new(answer: &Answer, options: &PageOptions) -> Self {
        let facts = &answer.profile.facts;
        let question = answer.question;
        let defused = |texts: Vec<String>| texts.iter().map(|text| defuse(text).into_owned()).collect();
        let notes = [
            answer.caveats(),
            Vec::from_iter(answer.advice().on_other_memory()),
            answer.names.symbolizer.warnings(),
        ];
        let filters = FilterWords::of(question);
        let usage = MemoryUsage {
            figures: &answer.totals,
            peak_time: (facts.recordings == 1).then_some(facts.peak_time),
            most_resident: facts.peak_resident.anonymous,
        };
        Self {
            version: env!("CARGO_PKG_VERSION"),
            command: command_line(facts.header.command.iter().cloned()),
            way_to_every_leak: defuse(&answer.advice().way_to_every_leak()).into_owned(),
            host: plain(&facts.header.host),
            unix_millis: facts.header.unix_millis,
            precision: wording::precision(facts.intervals.overall),
            only_scan_of: facts.only_scans.as_ref().map(|source| match source {
                ScanSource::Core { .. } => "core",
                _ => "process",
            }),
            recordings: facts.recordings,
            written_by: filters.change_the_figures().then(|| {
                let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
                format!("memrec {}", command_line(arguments))
            }),
            filters,
            span: plain(&wording::span(&question.selection.span)),
            headlines: Headline::of_usage(answer, &usage),
            faults: defused(answer.faults()),
            notes: defused(notes.concat()),
            marks: facts
                .marks
                .iter()
                .map(|(name, time)| PageMark { name: plain(name), time: time.seconds() })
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
    defuse(&commands::command_line(&Vec::from_iter(words))).into_owned()
}
