//! The options that the page was written with, from which it builds the command that prints each view.

use std::path::PathBuf;

use serde::Serialize;

use crate::profile::{Moment, Selection, Span};
use crate::query::Question;
use crate::query::advice::commands::{option, process_options};
use crate::views::screen::defuse;

/// Each list holds the words of a command line, unquoted.
#[derive(Serialize)]
pub struct FilterWords {
    inputs: Vec<String>,
    /// The options that choose processes.
    processes: Vec<String>,
    /// The options that choose among their blocks, or fold and name frames.
    others: Vec<String>,
    /// The two ends of `--time`, of which an open one is empty.
    span: Option<[String; 2]>,
    raw: bool,
    depth: Option<usize>,
}

impl FilterWords {
    pub fn of(question: &Question) -> Self {
        let Question { selection, patterns, folding, .. } = question;
        let others = [
            option("--tid", &selection.tids),
            option("--profile", &selection.profiles),
            option("--focus", &patterns.focus),
            option("--ignore", &patterns.ignore),
            option("--fold", &folding.more),
            option("--unfold", &folding.except),
            option("--symfs", &file_words(question.symfs.as_slice())),
        ];
        let Span { from, to } = &selection.span;
        Self {
            inputs: file_words(&question.inputs),
            processes: process_words(selection),
            others: defused(others.concat()),
            span: (from.is_some() || to.is_some()).then(|| [from, to].map(moment_word)),
            raw: folding.raw,
            depth: question.grouping.depth.filter(|&depth| depth > 0),
        }
    }

    /// Whether these options make the figures or the rows differ from those of a plain `report`.
    pub fn change_the_figures(&self) -> bool {
        // `--symfs` comes last, so if it is also the first then there are no other options.
        let only_finds_files = self.others.first().is_none_or(|first| first == "--symfs");
        !self.processes.is_empty()
            || !only_finds_files
            || self.span.is_some()
            || self.raw
            || self.depth.is_some()
    }
}

pub fn file_words(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| defuse(&path.to_string_lossy()).into_owned()).collect()
}

/// The options that choose a selection's processes.
pub fn process_words(selection: &Selection) -> Vec<String> {
    defused(process_options(selection))
}

fn defused(words: Vec<String>) -> Vec<String> {
    words.iter().map(|word| defuse(word).into_owned()).collect()
}

/// One end of `--time`. A time keeps all its digits, so that the command counts the very same blocks as the page.
fn moment_word(moment: &Option<Moment>) -> String {
    match moment {
        Some(Moment::Time(time)) => format!("{}s", time.seconds()),
        Some(Moment::Mark(name)) => defuse(name).into_owned(),
        None => String::new(),
    }
}
