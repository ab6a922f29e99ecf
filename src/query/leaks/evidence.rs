//! What the verdicts prove, for gates and for whoever says that nothing is lost.

use super::{LeakState, Leaks};
use crate::format::ScanStrength;
use crate::profile::{ProcessImage, Scan, detection_limit};
use crate::query::gate::{Gate, GateEvidence, GateOutcome, GatedFigure};
use crate::query::seen::wording;
use crate::query::{Answer, Metric};
use crate::units::{format_bytes, format_seconds};

impl Leaks {
    /// What the recording shows of the lost, reachable or unfreed bytes. `could_trip` says whether a total of so many
    /// bytes would matter to the caller.
    fn evidence(
        &self,
        answer: &Answer,
        subject: GatedFigure,
        could_trip: impl Fn(f64) -> bool,
    ) -> GateEvidence {
        let states: &[_] = match subject {
            GatedFigure::Lost => &[LeakState::Lost, LeakState::Indirect],
            GatedFigure::Reachable => &[LeakState::Reachable],
            _ => &[
                LeakState::Lost,
                LeakState::Indirect,
                LeakState::Unscanned,
                LeakState::Undecided,
                LeakState::Reachable,
            ],
        };
        let seen = answer.seen();
        let tally = self.total(states);
        let is_counted = seen.has_all_verdicts() && !answer.question.selection.picks_among_blocks();
        let interval = if is_counted { 0 } else { answer.profile.facts.intervals.window };

        let mut blind_spot = seen.blind_spot_of_leaks();
        let mut overstatement = None;
        if subject != GatedFigure::Unfreed {
            let matters = |unknown| could_trip(tally.bytes + unknown);
            blind_spot = blind_spot.or_else(|| self.doubt_of_verdicts(answer, matters));
        }
        if subject == GatedFigure::Lost && self.goes_by_stacks {
            // Only a recorded stack shows whether a suppression or a filter applies to a block.
            let left_out = self.left_out_by_guess;
            if left_out > 0.0 && could_trip(tally.bytes + left_out) {
                blind_spot = blind_spot.or(Some(unknown_to_filters(answer, left_out)));
            }
            let let_in = self.unrecorded(states).bytes;
            if let_in > 0.0 && !could_trip(tally.bytes - let_in) {
                overstatement = Some(unknown_to_filters(answer, let_in));
            }
        }
        if subject == GatedFigure::Lost {
            blind_spot = blind_spot.or_else(|| seen.hiding_place());
        }
        let least_exact_state =
            if subject == GatedFigure::Unfreed { LeakState::Undecided } else { LeakState::Lost };
        GateEvidence {
            measure: answer.measure_left(least_exact_state, &tally),
            floor: tally.seen,
            detection_limit: detection_limit(interval),
            way_to_exact: answer.advice().way_to_every_leak(),
            blind_spot,
            overstatement,
            mistake: answer.mistake(),
        }
    }

    /// Why blocks without a verdict may be lost. `matters` says whether so many such bytes could change the outcome.
    fn doubt_of_verdicts(&self, answer: &Answer, matters: impl Fn(f64) -> bool) -> Option<String> {
        let seen = answer.seen();
        if answer.profile.images.iter().all(|image| image.scan.is_none()) {
            return self.why_unscanned(answer);
        }
        let mut undecided_in_forks = 0.0;
        if let Some((bytes, why)) = seen.undecided_in_forks() {
            if matters(bytes) {
                return Some(why);
            }
            undecided_in_forks = bytes;
        }
        let is_weak = |scan: &Scan| scan.strength == ScanStrength::Partial || !scan.is_final();
        let weak = seen.processes().find_map(|image| Some((image, image.scan.filter(is_weak)?)));
        // After a weak scan all undecided blocks are in doubt, and those of forked processes are among them.
        let (unknown, more_in_forks) = match weak {
            Some(_) => (self.total(&[LeakState::Unscanned, LeakState::Undecided]), 0.0),
            None => (self.total(&[LeakState::Unscanned]), undecided_in_forks),
        };
        let has_run_on = weak.is_some() && answer.question.selection.at.is_none();
        let is_counted = seen.has_all_verdicts() && !has_run_on;
        let unsampled =
            if is_counted { 0.0 } else { answer.measure_left(LeakState::Undecided, &unknown).error };
        let is_all_known = unknown.is_empty() && unsampled == 0.0;
        if is_all_known || !matters(unknown.bytes + unsampled + more_in_forks) {
            return None;
        }
        self.why_verdicts_are_missing(answer, weak)
    }

    /// Why some blocks have no verdict, and how to get one. `weak` is a scan that has missed some blocks.
    fn why_verdicts_are_missing(
        &self,
        answer: &Answer,
        weak: Option<(&ProcessImage, Scan)>,
    ) -> Option<String> {
        if let Some(why) = self.why_unscanned(answer) {
            return Some(match answer.advice().option_without_unscanned() {
                Some(option) => format!("{why}; or leave it out with {option}"),
                None => why,
            });
        }
        let Some((image, scan)) = weak else {
            let image = answer.seen().processes().find(|image| image.scan.is_none())?;
            return Some(format!(
                "{} was not scanned: {}",
                image.name_and_pid(),
                answer.seen().why_no_scan(image)
            ));
        };
        let name = image.name_and_pid();
        if scan.strength != ScanStrength::Partial {
            let time = format_seconds(scan.time.seconds());
            return Some(format!(
                "{name} went on allocating after its last scan, at {time}; scan it again, or gate with --time"
            ));
        }
        let cause = match scan.no_census {
            Some(reason) => format!(", since {}", wording::no_census(reason)),
            None => String::new(),
        };
        let remedy = answer.advice().way_to_every_leak();
        Some(format!(
            "the scan of {name} knew only some of its blocks{cause}, so it could not see lost cycles or lists; {remedy}"
        ))
    }
    /// Why something may have been lost that was not found; `None` if the scans have cleared everything.
    pub fn doubt(&self, answer: &Answer) -> Option<String> {
        let evidence = self.evidence(answer, GatedFigure::Lost, |bytes| bytes > 0.0);
        evidence.blind_spot.or(evidence.mistake)
    }

    /// Decides a gate of `memrec leaks`, which may also be one on a metric.
    pub fn judge(&self, answer: &Answer, gate: &Gate) -> GateOutcome {
        let name = match gate.subject {
            GatedFigure::Metric(metric) => return answer.judge(gate, metric),
            GatedFigure::Lost => "lost",
            GatedFigure::Reachable => "reachable",
            GatedFigure::Unfreed => "never freed",
        };
        let limit = gate.limit(0.0);
        let evidence = self.evidence(answer, gate.subject, |bytes| gate.exceeds(bytes, limit));
        let finding = format!("{} {name}", Metric::Live.format_measure(evidence.measure));
        gate.judge(limit, evidence, &finding)
    }
}

/// Says that filters and suppressions cannot be applied to so many lost `bytes`.
fn unknown_to_filters(answer: &Answer, bytes: f64) -> String {
    format!(
        "{} is lost in blocks that were not sampled, so it is not known whether the suppressions and filters apply \
         to them; {}",
        format_bytes(bytes),
        answer.advice().way_to_every_leak()
    )
}
