//! What was never freed, and whether it is lost or still reachable.

mod document;
mod notes;
mod text;

use std::process::ExitCode;

use anyhow::{Result, ensure};

pub use document::document;

use super::{gates, json, progress};
use crate::query::gate::Gate;
use crate::query::leaks::{Leak, LeakState, Leaks};
use crate::query::suppressions::Suppression;
use crate::query::{Answer, Question};
const LOST: [LeakState; 2] = [LeakState::Lost, LeakState::Indirect];
const UNFREED: [LeakState; 3] = [LeakState::Unscanned, LeakState::Replaced, LeakState::Undecided];

pub struct LeaksOptions {
    pub json: bool,
    /// Whether to list the blocks in every state, and not only those that may be lost.
    pub all: bool,
    pub sizes: bool,
    pub suppressions: Vec<Suppression>,
    pub gates: Vec<Gate>,
}

/// Prints the leaks, and returns the status that the gates call for.
pub fn print(question: &Question, options: &LeaksOptions) -> Result<ExitCode> {
    let mut answer = progress::answer(question)?;
    if let Some(at) = &question.selection.at {
        ensure!(
            answer.profile.images.iter().any(|image| image.scan.is_some()),
            "no scan was made by {at}; leave --at out for the last one, or {}",
            answer.advice().way_to_repeated_scans()
        );
    }
    let leaks = Leaks::find(&mut answer, &options.suppressions);
    let states = if options.all {
        all_states()
    } else if !options.json && !leaks.total(&LOST).is_empty() {
        // What a helper process never freed must not bury what is known to be lost.
        LOST.to_vec()
    } else {
        [&LOST[..], &[LeakState::Unscanned]].concat()
    };
    let rows = leaks.rows(&mut answer, &states);
    let list = leaks.list(&rows, &states, question.metric);
    if options.json {
        document::build(&mut answer, &leaks, &list, |document| json::print(document))?;
    } else {
        text::print(&mut answer, &leaks, list, options.sizes)?;
    }
    gates::conclude(options.gates.iter().map(|gate| leaks.judge(&answer, gate)))
}

fn all_states() -> Vec<LeakState> {
    [&LOST[..], &UNFREED, &[LeakState::Reachable]].concat()
}

/// Splits a list into the entries that `--top` and `--percent-limit` show, and the others. `usual` stands in for
/// `--top`.
fn limited<'a>(
    answer: &Answer,
    list: &'a [Leak<'a>],
    usual: usize,
) -> (Vec<&'a Leak<'a>>, Vec<&'a Leak<'a>>) {
    let limits = answer.question.limits;
    let total: f64 = list.iter().map(|leak| leak.tally.bytes).sum();
    let least = total * limits.percent / 100.0;
    let (mut shown, mut rest): (Vec<_>, Vec<_>) =
        list.iter().partition(|leak| leak.bytes_with_owned() >= least);
    let count = limits.count(shown.iter().map(|leak| leak.bytes_with_owned()), 0.0, usual);
    rest.extend(shown.drain(count..));
    (shown, rest)
}

/// Indirect blocks are shown with the lost ones that hold them, so only those without an owner keep a row.
fn leave_owned_to_owners(list: &mut Vec<Leak>) {
    for leak in list.iter_mut().filter(|leak| leak.state == LeakState::Indirect) {
        leak.tally = leak.orphans;
    }
    list.retain(|leak| !leak.tally.is_empty());
}
