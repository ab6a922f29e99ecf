//! What the verdicts prove, for gates and for whoever says that nothing is lost.

use super::{LeakState, Leaks};
use crate::format::ScanStrength;
use crate::profile::{Image, Scan, detection_limit};
use crate::query::gate::{Evidence, Gate, Outcome, Subject};
use crate::query::seen::wording;
use crate::query::{Answer, Metric};
use crate::units::{format_bytes, format_seconds};

impl Leaks {
    /// What the recording shows of the lost, reachable or unfreed bytes. `could_trip` says whether so many
    /// bytes matter to the one who asks.
    fn evidence(&self, answer: &Answer, subject: Subject, could_trip: impl Fn(f64) -> bool) -> Evidence {
        use LeakState::*;
        let states: &[_] = match subject {
            Subject::Lost => &[Lost, Indirect],
            Subject::Reachable => &[Reachable],
            _ => &[Lost, Indirect, Unscanned, Undecided, Reachable],
        };
        let (seen, tally) = (answer.seen(), self.total(states));
        let doubt = (subject != Subject::Unfreed)
            .then(|| self.doubt_of_verdicts(answer, |unknown| could_trip(tally.bytes + unknown)));
        let is_counted = seen.has_all_verdicts() && !answer.question.selection.picks_among_blocks();
        let interval = if is_counted { 0 } else { answer.profile.facts.intervals.window };
        // Only a recorded stack shows whether a suppression or a filter applies to a block.
        let by_guess = |bytes: f64| {
            format!(
                "{} is lost in blocks that were not sampled, so it is not known whether the suppressions and \
                 filters apply to them; {}",
                format_bytes(bytes),
                answer.advice().way_to_every_leak()
            )
        };
        let (left_out, let_in) = match subject {
            Subject::Lost if self.goes_by_stacks => (self.left_out_by_guess, self.unrecorded(states).bytes),
            _ => (0.0, 0.0),
        };
        let may_hide = (left_out > 0.0 && could_trip(tally.bytes + left_out)).then(|| by_guess(left_out));
        let hiding_place = if subject == Subject::Lost { seen.hiding_place() } else { None };
        Evidence {
            measure: answer.measure_left(if subject == Subject::Unfreed { Undecided } else { Lost }, &tally),
            floor: tally.seen,
            detection_limit: detection_limit(interval),
            way_to_exact: answer.advice().way_to_every_leak(),
            blind_spot: seen.blind_spot_of_leaks().or(doubt.flatten()).or(may_hide).or(hiding_place),
            overstatement: (let_in > 0.0 && !could_trip(tally.bytes - let_in)).then(|| by_guess(let_in)),
            mistake: answer.mistake(),
        }
    }

    /// Why blocks without a verdict may be lost, if there could be enough bytes of them to matter.
    fn doubt_of_verdicts(&self, answer: &Answer, matter: impl Fn(f64) -> bool) -> Option<String> {
        let (seen, images) = (answer.seen(), &answer.profile.images);
        if images.iter().all(|image| image.scan.is_none()) {
            return self.why_unscanned(answer);
        }
        let (in_forks, why_in_forks) = seen.undecided_in_forks().unzip();
        let in_forks = in_forks.unwrap_or(0.0);
        if in_forks > 0.0 && matter(in_forks) {
            return why_in_forks;
        }
        let doubtful = |scan: &Scan| scan.strength == ScanStrength::Partial || !scan.is_final();
        let weak = seen.processes().find_map(|image| Some((image, image.scan.filter(doubtful)?)));
        // Where the undecided blocks count anyway, those of forks are among them.
        let in_forks = if weak.is_some() { 0.0 } else { in_forks };
        let unknown = self.total(if weak.is_some() {
            &[LeakState::Unscanned, LeakState::Undecided]
        } else {
            &[LeakState::Unscanned]
        });
        let goes_on = weak.is_some() && answer.question.selection.at.is_none();
        let unsampled = if seen.has_all_verdicts() && !goes_on {
            0.0
        } else {
            answer.measure_left(LeakState::Undecided, &unknown).error
        };
        if unknown.is_empty() && unsampled == 0.0 || !matter(unknown.bytes + unsampled + in_forks) {
            return None;
        }
        self.why_verdicts_are_missing(answer, weak)
    }

    /// Why some blocks have no verdict, and how to get one. `weak` is a scan that has missed some blocks.
    fn why_verdicts_are_missing(&self, answer: &Answer, weak: Option<(&Image, Scan)>) -> Option<String> {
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
        let evidence = self.evidence(answer, Subject::Lost, |bytes| bytes > 0.0);
        evidence.blind_spot.or(evidence.mistake)
    }

    pub fn judge(&self, answer: &Answer, gate: &Gate) -> Outcome {
        let name = match gate.subject {
            Subject::Metric(metric) => return answer.judge(gate, metric),
            Subject::Lost => "lost",
            Subject::Reachable => "reachable",
            Subject::Unfreed => "never freed",
        };
        let limit = gate.limit(0.0);
        let evidence = self.evidence(answer, gate.subject, |bytes| gate.exceeds(bytes, limit));
        let finding = format!("{} {name}", Metric::Live.format_measure(evidence.measure));
        gate.judge(limit, evidence, &finding)
    }
}
