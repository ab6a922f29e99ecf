//! What rows are ranked by.

use std::fmt;

use crate::profile::{Facts, Figures, Tally, detection_limit};
use crate::units::{format_bytes, format_count};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    #[default]
    Peak,
    Allocated,
    Calls,
    Live,
    Temporary,
    Growth,
    Trend,
}

/// A figure in its metric's unit. The truth is within `value` ± `error` at least 95 times in 100.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Measure {
    pub value: f64,
    pub error: f64,
}

impl Metric {
    pub const ALL: [Self; 7] =
        [Self::Peak, Self::Allocated, Self::Calls, Self::Live, Self::Temporary, Self::Growth, Self::Trend];

    /// The metric's name on the command line, and its line of help.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Peak => {
                ("peak", "Bytes live at the instant when the whole process tree's heap was largest")
            }
            Self::Allocated => ("allocated", "Bytes ever allocated"),
            Self::Calls => ("calls", "The number of allocations"),
            Self::Live => ("live", "Bytes live at the end, or at --at"),
            Self::Temporary => ("temporary", "Bytes freed within 1 ms"),
            Self::Growth => ("growth", "Bytes live at the end of --time, less those live at its start"),
            Self::Trend => {
                ("trend", "Bytes a minute of steady growth, without warm-up, sawtooth or shutdown")
            }
        }
    }

    /// The part of some figures that this metric counts.
    pub fn tally(self, figures: &Figures) -> Tally {
        match self {
            Self::Peak => figures.peak,
            Self::Allocated | Self::Calls => figures.allocated,
            Self::Live => figures.live,
            Self::Temporary => figures.temporary,
            Self::Growth => figures.growth(),
            Self::Trend => figures.trend,
        }
    }

    /// The blocks whose sizes and types describe the figure.
    pub fn blocks(self, figures: &Figures) -> Tally {
        match self {
            Self::Growth if figures.gained.bytes >= figures.shed.bytes => figures.gained,
            Self::Growth => figures.shed,
            _ => self.tally(figures),
        }
    }

    pub fn value(self, figures: &Figures) -> f64 {
        if self == Self::Calls { figures.allocated.blocks } else { self.tally(figures).bytes }
    }

    /// The largest sampling interval that bears on this metric.
    pub fn interval(self, facts: &Facts) -> u64 {
        match self {
            Self::Live => facts.intervals.live,
            Self::Growth | Self::Trend => facts.intervals.growth,
            Self::Peak => facts.intervals.window.max(facts.intervals.live),
            _ => facts.intervals.window,
        }
    }

    /// The interval to give to [`Tally::error`]. A trend needs none, since its tally includes what could go unseen.
    pub fn error_interval(self, facts: &Facts) -> u64 {
        if self == Self::Trend { 0 } else { self.interval(facts) }
    }

    pub fn measure(self, figures: &Figures, facts: &Facts) -> Measure {
        let tally = self.tally(figures);
        let interval = self.error_interval(facts);
        let error = if self == Self::Calls { tally.block_error(interval) } else { tally.error(interval) };
        Measure { value: self.value(figures), error }
    }

    /// How much of this metric could have gone without a single sample.
    pub fn detection_limit(self, figures: &Figures, facts: &Facts) -> f64 {
        match self {
            Self::Calls => detection_limit(self.interval(facts)) / (figures.allocated.sizes().mean + 1.0),
            Self::Trend => figures.trend.excess,
            _ => detection_limit(self.interval(facts)),
        }
    }

    /// A value in this metric's unit. The metrics that are changes have a sign.
    pub fn format(self, value: f64) -> String {
        match self {
            Self::Calls => format_count(value),
            Self::Growth | Self::Trend => self.format_change(value),
            _ => format_bytes(value),
        }
    }

    /// A change in this metric's unit, with its sign.
    pub fn format_change(self, change: f64) -> String {
        let plus = if change >= 0.5 { "+" } else { "" };
        format!("{plus}{}", self.format_size(change))
    }

    /// A value in this metric's unit, never with a plus sign.
    pub fn format_size(self, value: f64) -> String {
        match self {
            Self::Calls => format_count(value),
            Self::Trend => format!("{}/min", format_bytes(value)),
            _ => format_bytes(value),
        }
    }

    /// `±4%`, or the error itself where it dwarfs the value; nothing for an exact figure.
    pub fn format_error(self, Measure { value, error }: Measure) -> String {
        if error == 0.0 {
            return String::new();
        }
        match 100.0 * error / value.abs() {
            percent @ ..0.95 => format!("±{:.1}%", percent.max(0.1)),
            percent @ ..99.5 => format!("±{percent:.0}%"),
            _ => format!("±{}", self.format_size(error)),
        }
    }

    /// A value with its error, such as `5.10 MiB ±4%`.
    pub fn format_measure(self, measure: Measure) -> String {
        format!("{} {}", self.format(measure.value), self.format_error(measure)).trim_end().into()
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.describe().0)
    }
}
