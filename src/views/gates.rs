//! Says what became of the gates.

use std::process::ExitCode;

use anyhow::Result;

use super::screen::{BAD, GOOD, Screen};
use crate::query::gate::Outcome;

/// A gate that trips decides the status, even if another is undecided.
pub fn conclude(outcomes: impl Iterator<Item = Outcome>) -> Result<ExitCode> {
    let (mut screen, mut tripped, mut undecided) = (Screen::stderr(), false, false);
    for outcome in outcomes {
        tripped |= matches!(outcome, Outcome::Trips(_));
        undecided |= matches!(outcome, Outcome::Undecided(_));
        match outcome {
            Outcome::Holds(sentence) => screen.sentence(GOOD, "memrec: ", &sentence),
            Outcome::Undecided(sentence) | Outcome::Trips(sentence) => {
                screen.sentence(BAD, "memrec: ", &sentence)
            }
        }
    }
    screen.show()?;
    Ok(ExitCode::from(match (tripped, undecided) {
        (true, _) => 1,
        (false, true) => 2,
        (false, false) => 0,
    }))
}
