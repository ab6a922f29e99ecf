//! Chooses what memrec advises, from what the recording saw.
//!
//! The rest of `query` and the views state facts, and ask here for the step that follows from them. So one trouble
//! has one remedy on every screen, and every advised command names the recording and the program that it is about.

pub mod commands;
pub mod gaps;
mod next;
mod notes;
mod recording;
mod resident;

pub use self::next::{JudgedBytes, NextStep, view_after_scan};
pub use self::resident::{NOTABLE_RESIDENT_BYTES, NOTABLE_RESIDENT_SHARE};
use super::Answer;
use crate::profile::Facts;

/// The advice for the reader of one answer.
#[derive(Clone, Copy)]
pub struct Advice<'a> {
    answer: &'a Answer<'a>,
    facts: &'a Facts,
}

impl Answer<'_> {
    pub fn advice(&self) -> Advice<'_> {
        Advice { answer: self, facts: &self.profile.facts }
    }
}
