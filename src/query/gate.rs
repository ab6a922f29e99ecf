//! `--fail-on`: conditions that fail a CI job.

use std::fmt;
use std::str::FromStr;

use super::{Answer, Measure, Metric};
use crate::units::parse_size;

/// The figure that a gate is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GatedFigure {
    Metric(Metric),
    /// The lost blocks, together with the blocks that only they point to.
    Lost,
    Reachable,
    /// All that was never freed, whatever a scan made of it.
    Unfreed,
}

/// The figure beyond which a gate trips. A percentage is of the older of two recordings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Amount(f64),
    Percent(f64),
}

/// One condition, such as `peak>200M`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    text: String,
    pub subject: GatedFigure,
    pub threshold: Threshold,
    /// The gate was written with `>=`.
    or_equal: bool,
    /// Under `--accept-incomplete`, the gate is decided on what was seen, even if something went unseen.
    accepts_incomplete: bool,
}

/// What a recording shows of a gate's subject.
#[derive(Default)]
pub struct GateEvidence {
    pub measure: Measure,
    /// What was seen for certain, whatever the error.
    pub floor: f64,
    /// How much could have gone without a sample.
    pub detection_limit: f64,
    /// How to record so that nothing goes without a sample.
    pub way_to_exact: String,
    /// Why the subject may be far larger than was measured.
    pub blind_spot: Option<String>,
    /// Why the subject may be far smaller than was measured.
    pub overstatement: Option<String>,
    /// Why the filters select nothing that could ever count, as with a misspelt name.
    pub mistake: Option<String>,
}

/// What became of a gate, with a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateOutcome {
    Holds(String),
    Undecided(String),
    Trips(String),
}

impl FromStr for Gate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((word, limit)) = text.split_once('>') else {
            let text = text.trim();
            return Err(format!(
                "`{text}` has no `>`; quote the gate for the shell, as in 'peak>200M' or 'lost>0'"
            ));
        };
        let subject = parse_subject(&word.trim().to_lowercase())?;
        let or_equal = limit.starts_with('=');
        let limit = limit.trim_start_matches('=').trim().trim_start_matches('+');
        Ok(Self {
            text: text.split_whitespace().collect(),
            subject,
            threshold: parse_threshold(limit, subject)?,
            or_equal,
            accepts_incomplete: false,
        })
    }
}

fn parse_subject(word: &str) -> Result<GatedFigure, String> {
    match word {
        "lost" => Ok(GatedFigure::Lost),
        "reachable" => Ok(GatedFigure::Reachable),
        "unfreed" => Ok(GatedFigure::Unfreed),
        _ => match Metric::ALL.into_iter().find(|metric| metric.describe().0 == word) {
            Some(metric) => Ok(GatedFigure::Metric(metric)),
            None => Err(format!(
                "`{word}` is nothing to gate on; use peak, allocated, calls, live, temporary, growth or trend; \
                 for leaks: lost, reachable or unfreed"
            )),
        },
    }
}

fn parse_threshold(limit: &str, subject: GatedFigure) -> Result<Threshold, String> {
    if let Some(percent) = limit.strip_suffix('%') {
        let percent =
            parse_number(percent).ok_or(format!("`{limit}` is not a percentage; write it like +5%"))?;
        Ok(Threshold::Percent(percent))
    } else if subject == GatedFigure::Metric(Metric::Calls) {
        let count =
            parse_count(limit).ok_or(format!("`{limit}` is not a count; write it like 5000 or 2M"))?;
        Ok(Threshold::Amount(count))
    } else {
        let bytes = parse_size(limit.trim_end_matches("/min"))?;
        Ok(Threshold::Amount(bytes as f64))
    }
}

/// Reads a number that may end in a decimal suffix, such as `2M`.
fn parse_count(text: &str) -> Option<f64> {
    let text = text.to_lowercase();
    for (suffix, scale) in [('k', 1e3), ('m', 1e6), ('g', 1e9)] {
        if let Some(digits) = text.strip_suffix(suffix) {
            return Some(parse_number(digits)? * scale);
        }
    }
    parse_number(&text)
}

/// Reads a number, and refuses one that is negative, absurdly large or not finite.
fn parse_number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number| (0.0..1e18).contains(number))
}

impl fmt::Display for Gate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl Gate {
    pub fn accepting_incomplete(self, accepts_incomplete: bool) -> Self {
        Self { accepts_incomplete, ..self }
    }

    pub fn metric(&self) -> Option<Metric> {
        if let GatedFigure::Metric(metric) = self.subject { Some(metric) } else { None }
    }

    /// The threshold, where a percentage is of `base`.
    pub fn limit(&self, base: f64) -> f64 {
        match self.threshold {
            Threshold::Amount(amount) => amount,
            Threshold::Percent(percent) => base.abs() * percent / 100.0,
        }
    }

    pub fn exceeds(&self, value: f64, limit: f64) -> bool {
        value > limit || self.or_equal && value == limit
    }

    /// Decides the gate. `finding` states the measure in words, as in "peak is 3.00 MiB".
    pub fn judge(&self, limit: f64, evidence: GateEvidence, finding: &str) -> GateOutcome {
        let GateEvidence {
            measure,
            floor,
            detection_limit,
            way_to_exact,
            blind_spot,
            overstatement,
            mistake,
        } = evidence;
        if let Some(mistake) = mistake {
            return GateOutcome::Undecided(format!("the gate {self} cannot be decided: {mistake}"));
        }
        let trips = self.exceeds(floor.max(measure.value - measure.error), limit);
        let too_coarse = (limit < detection_limit).then(|| {
            let unseen = self.metric().unwrap_or_default().format_size(detection_limit);
            format!("sampling could have missed {unseen}; {way_to_exact}")
        });
        // A gate that trips is in doubt only if the figure may be too high, and one that holds only if it may be too low.
        let doubt = if trips { overstatement } else { blind_spot.or(too_coarse) };
        let verdict = match doubt {
            Some(doubt) if !self.accepts_incomplete => {
                return GateOutcome::Undecided(format!(
                    "the gate {self} cannot be decided: {doubt} (--accept-incomplete decides on what was seen)"
                ));
            }
            Some(doubt) => format!(" on what was seen: {finding}; but {doubt}"),
            None if !trips && self.exceeds(measure.value + measure.error, limit) => {
                format!(", within the sampling error: {finding}")
            }
            None => format!(": {finding}"),
        };
        if trips {
            GateOutcome::Trips(format!("the gate {self} trips{verdict}"))
        } else {
            GateOutcome::Holds(format!("the gate {self} holds{verdict}"))
        }
    }
}

impl Answer<'_> {
    /// Why the filters select nothing that could ever count.
    pub fn mistake(&self) -> Option<String> {
        self.nothing_selected().or_else(|| self.unknown_focus())
    }

    /// Names a `--focus` that matches no code. A function that never allocates passes a gate, so a misspelt name would too.
    fn unknown_focus(&self) -> Option<String> {
        let pattern =
            self.question.patterns.focus.iter().find(|pattern| !self.names.has_code_matching(pattern))?;
        Some(format!(
            "--focus {pattern} matches no function, file or module of the program; check its spelling, and \
             that the program has symbols"
        ))
    }

    /// Why the filters select no process, or no time in which anything was sampled.
    pub(super) fn nothing_selected(&self) -> Option<String> {
        let facts = &self.profile.facts;
        let emptiness = self.emptiness()?;
        if self.profile.images.is_empty() || !facts.ever_sampling {
            // Where a process went unrecorded, that is the likelier reason, and it comes with advice.
            return Some(self.seen().lost_events().into_iter().next().unwrap_or(emptiness));
        }
        if facts.sampled_in_window {
            return None;
        }
        Some("nothing was being sampled in the selected --time and --profile, or it was discarded".into())
    }

    /// What the recording shows of a metric's total.
    pub fn evidence(&self, metric: Metric) -> GateEvidence {
        let facts = &self.profile.facts;
        let tally = metric.tally(&self.totals);
        let seen = self.seen();
        GateEvidence {
            measure: metric.measure(&self.totals, facts),
            floor: match metric {
                Metric::Growth | Metric::Trend => f64::MIN,
                Metric::Calls => tally.samples as f64,
                _ => tally.seen,
            },
            detection_limit: metric.detection_limit(&self.totals, facts),
            way_to_exact: self.advice().way_to_exact_figures(),
            blind_spot: seen.blind_spot_of(metric),
            // Whoever starts sampling late asks only about the blocks from then on, so only an attach overstates.
            overstatement: if seen.lacks_older_blocks() { seen.overstatement_of(metric) } else { None },
            mistake: self.mistake(),
        }
    }

    /// Judges a gate on a metric's total.
    pub fn judge(&self, gate: &Gate, metric: Metric) -> GateOutcome {
        let mut evidence = self.evidence(metric);
        let limit = gate.limit(0.0);
        let hidden = self.hidden_by_rounding(metric);
        if hidden > 0.0 && gate.exceeds(evidence.measure.value + hidden, limit) {
            evidence.blind_spot.get_or_insert(format!(
                "blocks from before the attach count at the allocator's rounded size, so their frees may hide {}; \
                 record from the start, or give a --time that begins after they were replaced",
                metric.format_size(hidden)
            ));
        }
        let finding = format!("{metric} is {}", metric.format_measure(evidence.measure));
        gate.judge(limit, evidence, &finding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gates_are_read_as_people_type_them() {
        let read = |text: &str| text.parse::<Gate>().map(|gate| (gate.subject, gate.threshold));
        assert_eq!(
            read(" PEAK > 200 M\r"),
            Ok((GatedFigure::Metric(Metric::Peak), Threshold::Amount(209_715_200.0)))
        );
        assert_eq!(read("calls>=2k"), Ok((GatedFigure::Metric(Metric::Calls), Threshold::Amount(2000.0))));
        assert_eq!(
            read("allocated>+1.5 %"),
            Ok((GatedFigure::Metric(Metric::Allocated), Threshold::Percent(1.5)))
        );
        for (text, word) in
            [("lost", "`lost`"), ("leaked>0", "`leaked`"), ("lost>lots", "`lots`"), ("peak>x%", "`x%`")]
        {
            assert!(read(text).unwrap_err().contains(word), "{text}");
        }
    }

    #[test]
    fn a_gate_trips_beyond_the_error_or_on_what_was_seen() {
        let gate: Gate = "lost>1000".parse().unwrap();
        let judge = |value, error, floor, detection_limit| {
            let measure = Measure { value, error };
            gate.judge(
                1000.0,
                GateEvidence { measure, floor, detection_limit, ..GateEvidence::default() },
                "",
            )
        };
        assert!(matches!(judge(1000.0, 0.0, 1000.0, 0.0), GateOutcome::Holds(_)));
        assert!(matches!(judge(1200.0, 300.0, 10.0, 30.0), GateOutcome::Holds(_)));
        assert!(matches!(judge(1400.0, 300.0, 10.0, 30.0), GateOutcome::Trips(_)));
        assert!(matches!(judge(9000.0, 30000.0, 1001.0, 20000.0), GateOutcome::Trips(_)));
        assert!(matches!(judge(0.0, 20000.0, 0.0, 20000.0), GateOutcome::Undecided(_)));
    }
}
