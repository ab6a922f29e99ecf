//! Numbers for the page, stored by column because that compresses well.

use serde::{Serialize, Serializer};

use crate::profile::Tally;
use crate::views::json::Number;

/// One number for each row. A column of zeros, such as the errors of an exact recording, is written empty.
#[derive(Default)]
pub struct Numbers(Vec<f64>);

impl Numbers {
    /// Adds a whole number.
    pub fn push(&mut self, value: impl Into<f64>) {
        self.0.push(value.into().round());
    }

    /// Adds a number of blocks, which is fractional where they were sampled.
    pub fn push_blocks(&mut self, blocks: f64) {
        self.0.push((blocks * 100.0).round() / 100.0);
    }

    /// Adds the square root of a variance, which takes half as many digits.
    pub fn push_deviation(&mut self, variance: f64) {
        self.push(variance.max(0.0).sqrt());
    }
}

impl Serialize for Numbers {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let is_all_zero = self.0.iter().all(|&value| value == 0.0);
        let values = if is_all_zero { &[] } else { &self.0[..] };
        out.collect_seq(values.iter().map(|&value| Number(value)))
    }
}

/// An estimate for each row, with the parts that its error is summed from.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimates {
    bytes: Numbers,
    blocks: Numbers,
    deviation: Numbers,
    block_deviation: Numbers,
    excess: Numbers,
}

impl Estimates {
    pub fn push(&mut self, tally: &Tally) {
        self.bytes.push(tally.bytes);
        self.blocks.push_blocks(tally.blocks);
        self.deviation.push_deviation(tally.variance);
        self.block_deviation.push_blocks(tally.block_variance.max(0.0).sqrt());
        self.excess.push(tally.excess);
    }
}
