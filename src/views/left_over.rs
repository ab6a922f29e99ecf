//! What became of the blocks that were never freed, in the few words of a summary or of a card on the page.

use super::screen::{BAD, PLAIN, Screen};
use super::wording;
use crate::query::leaks::{LeakState, Leaks};
use crate::query::{Answer, Metric};

/// Whether a verdict is good news or bad. One that is not certain is neither.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Plain,
    Good,
    Bad,
}

pub struct LeftOver {
    /// `at exit`, or `at the end` if a process was still running.
    pub moment: &'static str,
    /// The most important finding.
    pub verdict: String,
    pub tone: Tone,
    /// The other findings.
    pub details: Vec<String>,
}

impl LeftOver {
    pub fn of(answer: &Answer, leaks: &Leaks) -> Self {
        let images = &answer.profile.images;
        let bytes_in = |states: &[LeakState]| {
            let tally = leaks.total(states);
            if tally.is_empty() {
                return None;
            }
            Some(Metric::Live.format_measure(answer.measure_left(states[0], &tally)))
        };
        let lost_states = [LeakState::Lost, LeakState::Indirect];
        let mut findings = Vec::new();
        let tone;
        if let Some(bytes) = bytes_in(&lost_states) {
            tone = Tone::Bad;
            findings.push(format!("{bytes} lost in {}", wording::blocks(leaks.total(&lost_states).blocks)));
        } else {
            let is_certain = leaks.doubt(answer).is_none();
            tone = if is_certain { Tone::Good } else { Tone::Plain };
            if images.iter().any(|image| image.scan.is_some()) {
                findings.push(nothing_lost(leaks, is_certain).into());
            }
        }
        let unfreed = if findings.is_empty() { "unfreed (not scanned)" } else { "more unfreed" };
        if let Some(bytes) = bytes_in(&[LeakState::Reachable]) {
            findings.push(format!("{bytes} still reachable"));
        }
        if let Some(bytes) = bytes_in(&[LeakState::Unscanned, LeakState::Undecided]) {
            findings.push(format!("{bytes} {unfreed}"));
        }
        let verdict = if findings.is_empty() { nothing_left(answer).into() } else { findings.remove(0) };
        let moment = if images.iter().all(|image| image.ended.is_some()) { "at exit" } else { "at the end" };
        Self { moment, verdict, tone, details: findings }
    }

    /// Draws it as one line of a summary.
    pub fn draw(&self, screen: &mut Screen, label: &str) {
        let style = if self.tone == Tone::Bad { BAD } else { PLAIN };
        screen.label(label).put(style, &self.verdict);
        for detail in &self.details {
            screen.put(PLAIN, &format!(", {detail}"));
        }
        screen.end_line();
    }
}

fn nothing_lost(leaks: &Leaks, is_certain: bool) -> &'static str {
    if !is_certain {
        "no leak found in what was scanned"
    } else if leaks.has_suppressed_any() {
        "nothing lost that is not suppressed"
    } else {
        "nothing lost"
    }
}

fn nothing_left(answer: &Answer) -> &'static str {
    if answer.seen().has_every_allocation() {
        "everything was freed"
    } else if answer.profile.facts.exact() {
        "no recorded block is left"
    } else {
        "no sampled block is left, which does not rule out a leak"
    }
}
