//! `leaks --json`.

use anyhow::Result;
use serde::Serialize;

use super::{Options, UNFREED, limited, notes};
use crate::profile::{Sizes, Tally};
use crate::query::Answer;
use crate::query::leaks::{Leak, Leaks, State};
use crate::views::json::{self, Amount, Details, Head};

#[derive(Serialize)]
pub struct Document<'a> {
    #[serde(flatten)]
    head: Head,
    states: States,
    suppressions: Vec<Matched<'a>>,
    rows: Vec<JsonRow<'a>>,
}

#[derive(Serialize)]
struct States {
    lost: Amount,
    indirect: Amount,
    reachable: Amount,
    unfreed: Amount,
}

#[derive(Serialize)]
struct Matched<'a> {
    pattern: &'a str,
    line: usize,
    #[serde(flatten)]
    amount: Amount,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    state: &'static str,
    #[serde(flatten)]
    amount: Amount,
    key: String,
    #[serde(flatten)]
    details: Details<'a>,
    what: Option<String>,
    owns: Amount,
    allocated: Amount,
    holders: Vec<String>,
    sizes: Sizes,
    stack: json::Stack<'a>,
}

/// Hands the document to `deliver`, which writes it somewhere.
pub fn build<T>(
    answer: &mut Answer,
    leaks: &Leaks,
    list: &[Leak],
    options: &Options,
    deliver: impl FnOnce(&Document) -> Result<T>,
) -> Result<T> {
    let (question, interval) = (answer.question, answer.profile.facts.intervals.window);
    let amount = |tally: &Tally| Amount::new(tally, interval);
    let list = limited(answer, list.iter().collect(), 0).0;
    let holders: Vec<_> = list.iter().map(|leak| answer.name_holders(&leak.holders)).collect();
    let types: Vec<_> = list.iter().map(|leak| answer.what(&leak.members)).collect();
    let rows = list.iter().zip(holders).zip(types).map(|((leak, holders), what)| JsonRow {
        what,
        state: leak.state.name(),
        amount: amount(&leak.tally),
        key: answer.key(leak.row, question.grouping.grain),
        details: Details::new(answer, leak.row.facet),
        owns: amount(&leak.owns),
        allocated: amount(&answer.figures_of(leak.row).allocated),
        holders: holders.into_iter().map(|(name, _)| name).collect(),
        sizes: leak.tally.sizes(),
        stack: json::Stack(&answer.names, &leak.row.frames),
    });
    let matched = options.suppressions.iter().zip(&leaks.suppressed);
    deliver(&Document {
        head: Head::new(answer, notes(answer, leaks, &[])),
        states: States {
            lost: amount(&leaks.total(&[State::Lost])),
            indirect: amount(&leaks.total(&[State::Indirect])),
            reachable: amount(&leaks.total(&[State::Reachable])),
            unfreed: amount(&leaks.total(&UNFREED)),
        },
        suppressions: matched
            .map(|(one, tally)| Matched { pattern: &one.pattern, line: one.line, amount: amount(tally) })
            .collect(),
        rows: rows.collect(),
    })
}
