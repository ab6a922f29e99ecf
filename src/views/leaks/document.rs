//! `leaks --json`.

use anyhow::Result;
use serde::Serialize;

use super::{LOST, UNFREED, leave_owned_to_owners, limited, notes};
use crate::profile::{Sizes, Tally};
use crate::query::Answer;
use crate::query::leaks::{Detail, Leak, LeakState, Leaks};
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
    owns: Amount,
    allocated: Amount,
    holders: Vec<String>,
    holder_paths: Vec<String>,
    /// The blocks' type, where it is known.
    what: Option<String>,
    /// Some of its blocks were not recorded, and merely resemble the samples that have this stack.
    inferred: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cycle: Option<Vec<String>>,
    sizes: Sizes,
    stack: json::Stack<'a>,
}

/// The entries that `leaks --all` prints, in the form of `--json`.
pub fn document(answer: &mut Answer, leaks: &Leaks) -> Result<serde_json::Value> {
    let states = [&LOST[..], &UNFREED, &[LeakState::Reachable]].concat();
    let rows = leaks.rows(answer, &states);
    let mut list = leaks.list(&rows, &states, answer.metric);
    leave_owned_to_owners(&mut list);
    build(answer, leaks, &list, |document| Ok(serde_json::to_value(document)?))
}

pub fn build<T>(
    answer: &mut Answer,
    leaks: &Leaks,
    list: &[Leak],
    take: impl FnOnce(&Document) -> Result<T>,
) -> Result<T> {
    let list = limited(answer, list.iter().collect(), 0).0;
    let name = |leak: &&Leak| {
        let holders = [Detail::Variable, Detail::Path].map(|detail| {
            answer.name_holders(&leak.holders, detail).into_iter().map(|(name, _)| name).collect()
        });
        (holders, answer.what(&leak.members), leak.cycle.map(|cycle| answer.name_lost_cycle(cycle)))
    };
    let (names, answer) = (Vec::from_iter(list.iter().map(name)), &*answer);
    let intervals = [LeakState::Lost, LeakState::Undecided].map(|state| answer.interval_of(state));
    let amount = |state, tally: &Tally| Amount::new(tally, intervals[usize::from(UNFREED.contains(&state))]);
    let rows = list.iter().zip(names).map(|(leak, ([holders, holder_paths], what, cycle))| JsonRow {
        state: leak.state.name(),
        amount: amount(leak.state, &leak.tally),
        key: answer.key(leak.row, answer.question.grouping.grain),
        details: Details::new(answer, leak.row.facet),
        owns: amount(leak.state, &leak.owns),
        allocated: Amount::new(&answer.figures_of(leak.row).allocated, answer.profile.facts.intervals.window),
        holders,
        holder_paths,
        what,
        inferred: leak.is_inferred(),
        cycle,
        sizes: leak.tally.sizes(),
        stack: json::Stack(&answer.names, &leak.row.frames),
    });
    let total = |states: &[LeakState]| amount(states[0], &leaks.total(states));
    let matched = leaks.suppressed.iter().map(|(one, tally)| Matched {
        pattern: &one.pattern,
        line: one.line,
        amount: amount(LeakState::Lost, tally),
    });
    take(&Document {
        head: Head::new(answer, notes(answer, leaks, &[])),
        states: States {
            lost: total(&[LeakState::Lost]),
            indirect: total(&[LeakState::Indirect]),
            reachable: total(&[LeakState::Reachable]),
            unfreed: total(&UNFREED),
        },
        suppressions: matched.collect(),
        rows: rows.collect(),
    })
}
