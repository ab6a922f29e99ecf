//! `--fail-on`: conditions that fail a CI job.

use std::fmt;
use std::str::FromStr;

use super::{Answer, Measure, Metric};
use crate::units::parse_size;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Metric(Metric),
    /// With what lost blocks hold.
    Lost,
    Reachable,
    /// All that was never freed, whatever a scan made of it.
    Unfreed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Amount(f64),
    Percent(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    text: String,
    pub subject: Subject,
    pub threshold: Threshold,
    or_equal: bool,
    /// It is decided on what was seen, whatever went unseen.
    accepts_incomplete: bool,
}

/// What a recording shows of a gate's subject.
#[derive(Default)]
pub struct Evidence {
    pub measure: Measure,
    /// What was seen for certain, whatever the error.
    pub floor: f64,
    /// How much could have gone without a sample.
    pub detection_limit: f64,
    /// How to record so that nothing goes without a sample.
    pub way_to_exact: String,
    /// Why the subject may be far larger than was measured.
    pub blind_spot: Option<String>,
    /// Why it may be far smaller.
    pub overstatement: Option<String>,
    /// Why the filters select nothing that could ever count, as with a misspelt name.
    pub mistake: Option<String>,
}

/// Each carries a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Holds(String),
    Undecided(String),
    Trips(String),
}

impl FromStr for Gate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, limit) = text.split_once('>').ok_or_else(|| {
            format!(
                "`{}` has no `>`; quote the gate for the shell, as in 'peak>200M' or 'lost>0'",
                text.trim()
            )
        })?;
        let subject = match &*word.trim().to_lowercase() {
            "lost" => Subject::Lost,
            "reachable" => Subject::Reachable,
            "unfreed" => Subject::Unfreed,
            word => Subject::Metric(Metric::ALL.into_iter().find(|it| it.describe().0 == word).ok_or_else(
                || {
                    let known = "peak, allocated, calls, live, temporary, growth or trend; for leaks: lost, \
                     reachable or unfreed";
                    format!("`{word}` is nothing to gate on; use {known}")
                },
            )?),
        };
        let or_equal = limit.starts_with('=');
        let limit = limit.trim_start_matches('=').trim().trim_start_matches('+');
        let number =
            |text: &str| text.trim().parse::<f64>().ok().filter(|number| (0.0..1e18).contains(number));
        let threshold = if let Some(percent) = limit.strip_suffix('%') {
            Threshold::Percent(
                number(percent).ok_or(format!("`{limit}` is not a percentage; write it like +5%"))?,
            )
        } else if subject == Subject::Metric(Metric::Calls) {
            let scale =
                |(suffix, scale): (_, f64)| Some(number(limit.to_lowercase().strip_suffix(suffix)?)? * scale);
            let count = [("", 1.0), ("k", 1e3), ("m", 1e6), ("g", 1e9)].into_iter().find_map(scale);
            Threshold::Amount(count.ok_or(format!("`{limit}` is not a count; write it like 5000 or 2M"))?)
        } else {
            Threshold::Amount(parse_size(limit.trim_end_matches("/min"))? as f64)
        };
        Ok(Self {
            text: text.split_whitespace().collect(),
            subject,
            threshold,
            or_equal,
            accepts_incomplete: false,
        })
    }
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
        if let Subject::Metric(metric) = self.subject { Some(metric) } else { None }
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

    /// `finding` words the measure, as in "peak is 3.00 MiB".
    pub fn judge(&self, limit: f64, evidence: Evidence, finding: &str) -> Outcome {
        let Evidence { measure, floor, detection_limit, way_to_exact, blind_spot, overstatement, mistake } =
            evidence;
        if let Some(mistake) = mistake {
            return Outcome::Undecided(format!("the gate {self} cannot be decided: {mistake}"));
        }
        let trips = self.exceeds(floor.max(measure.value - measure.error), limit);
        let too_coarse = (limit < detection_limit).then(|| {
            let unseen = self.metric().unwrap_or_default().format_size(detection_limit);
            format!("sampling could have missed {unseen}; {way_to_exact}")
        });
        let doubt = if trips { overstatement } else { blind_spot.or(too_coarse) };
        let verdict = match doubt {
            Some(doubt) if !self.accepts_incomplete => {
                return Outcome::Undecided(format!(
                    "the gate {self} cannot be decided: {doubt} (--accept-incomplete decides on what was seen)"
                ));
            }
            Some(doubt) => format!(" on what was seen: {finding}; but {doubt}"),
            None if !trips && self.exceeds(measure.value + measure.error, limit) => {
                format!(", within the sampling error: {finding}")
            }
            None => format!(": {finding}"),
        };
        match trips {
            true => Outcome::Trips(format!("the gate {self} trips{verdict}")),
            false => Outcome::Holds(format!("the gate {self} holds{verdict}")),
        }
    }
}

impl Answer<'_> {
    /// Why the filters select nothing that could ever count.
    pub fn mistake(&self) -> Option<String> {
        self.nothing_selected().or_else(|| self.unknown_focus())
    }

    /// A function that never allocates passes a gate, so a misspelt one must not.
    fn unknown_focus(&self) -> Option<String> {
        let pattern = self.question.patterns.focus.iter().find(|it| !self.names.has_code_matching(it))?;
        Some(format!(
            "--focus {pattern} matches no function, file or module of the program; check its spelling, and \
             that the program has symbols"
        ))
    }

    pub(super) fn nothing_selected(&self) -> Option<String> {
        let (facts, emptiness) = (&self.profile.facts, self.emptiness()?);
        if self.profile.images.is_empty() || !facts.ever_sampling {
            // Where a process went unrecorded, that is the likelier reason, and it comes with advice.
            return Some(self.seen().lost_events().into_iter().next().unwrap_or(emptiness));
        }
        let unsampled = "nothing was being sampled in the selected --time and --profile, or it was discarded";
        (!facts.sampled_in_window).then(|| unsampled.into())
    }

    /// What the recording shows of a metric's total.
    pub fn evidence(&self, metric: Metric) -> Evidence {
        let (facts, tally, seen) = (&self.profile.facts, metric.tally(&self.totals), self.seen());
        Evidence {
            measure: metric.measure(&self.totals, facts),
            floor: match metric {
                Metric::Growth | Metric::Trend => f64::MIN,
                Metric::Calls => tally.samples as f64,
                _ => tally.seen,
            },
            detection_limit: metric.detection_limit(&self.totals, facts),
            way_to_exact: self.advice().way_to_exact_figures(),
            blind_spot: seen.blind_spot_of(metric),
            // Whoever starts sampling late asks about the blocks from then on.
            overstatement: seen.overstatement_of(metric).filter(|_| seen.lacks_older_blocks()),
            mistake: self.mistake(),
        }
    }

    /// Judges a gate on a metric's total.
    pub fn judge(&self, gate: &Gate, metric: Metric) -> Outcome {
        let evidence = self.evidence(metric);
        let finding = format!("{metric} is {}", metric.format_measure(evidence.measure));
        gate.judge(gate.limit(0.0), evidence, &finding)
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
            Ok((Subject::Metric(Metric::Peak), Threshold::Amount(209_715_200.0)))
        );
        assert_eq!(read("calls>=2k"), Ok((Subject::Metric(Metric::Calls), Threshold::Amount(2000.0))));
        assert_eq!(
            read("allocated>+1.5 %"),
            Ok((Subject::Metric(Metric::Allocated), Threshold::Percent(1.5)))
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
            gate.judge(1000.0, Evidence { measure, floor, detection_limit, ..Evidence::default() }, "")
        };
        assert!(matches!(judge(1000.0, 0.0, 1000.0, 0.0), Outcome::Holds(_)));
        assert!(matches!(judge(1200.0, 300.0, 10.0, 30.0), Outcome::Holds(_)));
        assert!(matches!(judge(1400.0, 300.0, 10.0, 30.0), Outcome::Trips(_)));
        assert!(matches!(judge(9000.0, 30000.0, 1001.0, 20000.0), Outcome::Trips(_)));
        assert!(matches!(judge(0.0, 20000.0, 0.0, 20000.0), Outcome::Undecided(_)));
    }
}
