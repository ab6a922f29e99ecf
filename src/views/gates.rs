//! Says what became of the gates.

use std::process::ExitCode;

use anyhow::Result;

use super::screen::{BAD, GOOD, Screen};
use crate::query::gate::GateOutcome;

/// Prints each outcome, and returns the exit status: 1 if any gate trips, or else 2 if any is undecided.
pub fn conclude(outcomes: impl Iterator<Item = GateOutcome>) -> Result<ExitCode> {
    let mut screen = Screen::stderr();
    let mut has_tripped = false;
    let mut is_undecided = false;
    for outcome in outcomes {
        has_tripped |= matches!(outcome, GateOutcome::Trips(_));
        is_undecided |= matches!(outcome, GateOutcome::Undecided(_));
        match outcome {
            GateOutcome::Holds(sentence) => screen.sentence(GOOD, "memrec: ", &sentence),
            GateOutcome::Undecided(sentence) | GateOutcome::Trips(sentence) => {
                screen.sentence(BAD, "memrec: ", &sentence)
            }
        }
    }
    screen.show()?;
    let status = if has_tripped {
        1
    } else if is_undecided {
        2
    } else {
        0
    };
    Ok(ExitCode::from(status))
}
