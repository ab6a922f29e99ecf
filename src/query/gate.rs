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
}

/// What a recording shows of a gate's subject.
pub struct Evidence {
    pub measure: Measure,
    /// What was seen for certain, whatever the error.
    pub floor: f64,
    /// How much could have gone without a sample.
    pub detection_limit: f64,
    /// Why the subject may be far larger than was measured.
    pub blind_spot: Option<String>,
}

/// Each carries a sentence for the user. The more serious come later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
        Ok(Self { text: text.split_whitespace().collect(), subject, threshold, or_equal })
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl Gate {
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
        let Evidence { measure, floor, detection_limit, blind_spot } = evidence;
        let undecided = |why: String| Outcome::Undecided(format!("the gate {self} cannot be decided: {why}"));
        if self.exceeds(floor.max(measure.value - measure.error), limit) {
            Outcome::Trips(format!("the gate {self} trips: {finding}"))
        } else if let Some(blind_spot) = blind_spot {
            undecided(blind_spot)
        } else if limit < detection_limit {
            let unseen = self.metric().unwrap_or_default().format_size(detection_limit);
            let option = if self.metric().is_some() { "--sample exact" } else { "--leak-check" };
            undecided(format!("sampling could have missed {unseen}; record with {option}"))
        } else if self.exceeds(measure.value + measure.error, limit) {
            Outcome::Holds(format!("the gate {self} holds, within the sampling error: {finding}"))
        } else {
            Outcome::Holds(format!("the gate {self} holds: {finding}"))
        }
    }
}

impl Answer<'_> {
    /// Why a total may be far larger than was measured.
    pub fn blind_spot(&self) -> Option<String> {
        let facts = &self.profile.facts;
        if facts.lacks_blocks() {
            Some(format!("the recording is incomplete: {}", self.faults().into_iter().next()?))
        } else {
            self.emptiness().filter(|_| self.profile.images.is_empty() || !facts.ever_sampling)
        }
    }

    /// Judges a gate on a metric's total.
    pub fn judge(&self, gate: &Gate, metric: Metric) -> Outcome {
        let (facts, tally) = (&self.profile.facts, metric.tally(&self.totals));
        let measure = metric.measure(&self.totals, facts);
        let floor = match metric {
            Metric::Growth | Metric::Trend => f64::MIN,
            Metric::Calls => tally.samples as f64,
            _ => tally.seen,
        };
        let detection_limit = metric.detection_limit(&self.totals, facts);
        let evidence = Evidence { measure, floor, detection_limit, blind_spot: self.blind_spot() };
        gate.judge(gate.limit(0.0), evidence, &format!("{metric} is {}", metric.format_measure(measure)))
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
            gate.judge(1000.0, Evidence { measure, floor, detection_limit, blind_spot: None }, "")
        };
        assert!(matches!(judge(1000.0, 0.0, 1000.0, 0.0), Outcome::Holds(_)));
        assert!(matches!(judge(1200.0, 300.0, 10.0, 30.0), Outcome::Holds(_)));
        assert!(matches!(judge(1400.0, 300.0, 10.0, 30.0), Outcome::Trips(_)));
        assert!(matches!(judge(9000.0, 30000.0, 1001.0, 20000.0), Outcome::Trips(_)));
        assert!(matches!(judge(0.0, 20000.0, 0.0, 20000.0), Outcome::Undecided(_)));
    }
}
