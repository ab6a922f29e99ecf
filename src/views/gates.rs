//! Says what became of the gates.

use std::process::ExitCode;

use anyhow::Result;

use super::screen::{BAD, GOOD, Screen};
use crate::query::gate::Outcome;

/// A gate that trips decides the status, even if another is undecided.
pub fn conclude(outcomes: impl Iterator<Item = Outcome>) -> Result<ExitCode> {
    let (mut outcomes, mut screen, mut status) = (Vec::from_iter(outcomes), Screen::stderr(), 0);
    outcomes.sort();
    for outcome in outcomes {
        let (style, sentence);
        (status, style, sentence) = match outcome {
            Outcome::Holds(sentence) => (0, GOOD, sentence),
            Outcome::Undecided(sentence) => (2, BAD, sentence),
            Outcome::Trips(sentence) => (1, BAD, sentence),
        };
        screen.sentence(style, "memrec: ", &sentence);
    }
    screen.show()?;
    Ok(status.into())
}
