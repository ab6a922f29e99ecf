//! Teaches clap the words for the query's choices, so that the query need not know clap.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::query::{By, Metric, Order};

fn possible_value((name, help): (&'static str, &'static str)) -> Option<PossibleValue> {
    Some(PossibleValue::new(name).help(help))
}

impl ValueEnum for Metric {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        possible_value(self.describe())
    }
}

impl ValueEnum for By {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        possible_value(self.describe())
    }
}

impl ValueEnum for Order {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Metric, Self::Calls, Self::Resident]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Metric => PossibleValue::new("metric").help("The metric's own figure"),
            Self::Calls => {
                PossibleValue::new("calls").alias("blocks").help("How many blocks the metric counts")
            }
            Self::Resident => PossibleValue::new("resident")
                .alias("rss")
                .help("Each process's most resident anonymous memory"),
        })
    }
}
