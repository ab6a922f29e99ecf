//! `leaks --json`.

use anyhow::Result;
use serde::Serialize;

use super::{UNFREED, all_states, leave_owned_to_owners, limited, notes};
use crate::profile::{Sizes, Tally};
use crate::query::Answer;
use crate::query::leaks::{Detail, Leak, LeakState, Leaks};
use crate::views::json::{self, Amount, Details, Head};

#[derive(Serialize)]
pub struct Document<'a> {
    #[serde(flatten)]
    head: Head,
    states: States,
    suppressions: Vec<SuppressionRow<'a>>,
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
struct SuppressionRow<'a> {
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
    /// Whether some of the blocks were not recorded, and merely resemble the samples that have this stack.
    inferred: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cycle: Option<Vec<String>>,
    sizes: Sizes,
    stack: json::Stack<'a>,
}

/// The texts of a row that have to be looked up, which needs the answer to be mutable.
struct LeakNames {
    holders: Vec<String>,
    holder_paths: Vec<String>,
    what: Option<String>,
    cycle: Option<Vec<String>>,
}

impl LeakNames {
    fn look_up(answer: &mut Answer, leak: &Leak) -> Self {
        let mut holders =
            |detail| answer.name_holders(&leak.holders, detail).into_iter().map(|(name, _)| name).collect();
        Self {
            holders: holders(Detail::Variable),
            holder_paths: holders(Detail::Path),
            what: answer.what(&leak.members),
            cycle: leak.cycle.map(|cycle| answer.name_lost_cycle(cycle)),
        }
    }
}

/// The entries that `leaks --all` prints, in the form of `--json`.
pub fn document(answer: &mut Answer, leaks: &Leaks) -> Result<serde_json::Value> {
    let states = all_states();
    let rows = leaks.rows(answer, &states);
    let mut list = leaks.list(&rows, &states, answer.metric);
    leave_owned_to_owners(&mut list);
    build(answer, leaks, &list, |document| Ok(serde_json::to_value(document)?))
}

/// Makes the document and hands it to `take`. It cannot be returned, since it borrows the answer's names.
pub fn build<T>(
    answer: &mut Answer,
    leaks: &Leaks,
    list: &[Leak],
    take: impl FnOnce(&Document) -> Result<T>,
) -> Result<T> {
    let (list, _) = limited(answer, list, 0);
    let names: Vec<_> = list.iter().map(|leak| LeakNames::look_up(answer, leak)).collect();
    let answer = &*answer;
    let interval_of_verdicts = answer.interval_of(LeakState::Lost);
    let interval_of_unfreed = answer.interval_of(LeakState::Undecided);
    let amount = |state, tally: &Tally| {
        let interval = if UNFREED.contains(&state) { interval_of_unfreed } else { interval_of_verdicts };
        Amount::new(tally, interval)
    };
    let rows = list.iter().zip(names).map(|(leak, names)| JsonRow {
        state: leak.state.name(),
        amount: amount(leak.state, &leak.tally),
        key: answer.key(leak.row, answer.question.grouping.grain),
        details: Details::new(answer, leak.row.facet),
        owns: amount(leak.state, &leak.owns),
        allocated: Amount::new(&answer.figures_of(leak.row).allocated, answer.profile.facts.intervals.window),
        holders: names.holders,
        holder_paths: names.holder_paths,
        what: names.what,
        inferred: leak.is_inferred(),
        cycle: names.cycle,
        sizes: leak.tally.sizes(),
        stack: json::Stack(&answer.names, &leak.row.frames),
    });
    let total = |states: &[LeakState]| amount(states[0], &leaks.total(states));
    let matched = leaks.suppressed.iter().map(|(one, tally)| SuppressionRow {
        pattern: &one.pattern,
        line: one.line,
        amount: amount(LeakState::Lost, tally),
    });
    take(&Document {
        head: Head::new(answer, notes::all(answer, leaks, &[])),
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
