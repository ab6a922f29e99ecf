//! Teaches clap the words for the query's choices, so that the query need not know clap.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::query::{By, Metric};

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
