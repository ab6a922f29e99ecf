//! Other orders for a report's rows than by the metric's value, and what explains a row of churn.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::{Answer, Row};
use crate::profile::{Chains, Facet};

/// A chain is a buffer that is grown step by step. Shorter ones than this also come about by chance, where sizes vary.
const FEWEST_STEPS_EACH: u64 = 3;
/// A row with fewer steps than this in all its chains gets no advice.
const FEWEST_STEPS: u64 = 16;

/// What a report's rows are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Metric,
    /// The number of blocks that the metric counts.
    Calls,
    /// A process's most resident anonymous memory.
    Resident,
}

impl Answer<'_> {
    /// The figure by which a row is ranked.
    pub fn rank_of(&self, row: &Row, order: Order) -> f64 {
        match order {
            Order::Metric => row.value,
            Order::Calls => self.metric.tally(&self.figures_of(row)).blocks,
            Order::Resident => self.image(row.facet).map_or(0.0, |image| image.most_resident as f64),
        }
    }

    /// Puts rows that are ranked by the metric into another order.
    pub fn reorder(&self, rows: &mut Vec<Row>, order: Order) {
        if order == Order::Resident {
            self.add_processes_without_blocks(rows);
        }
        if order != Order::Metric {
            rows.sort_by_cached_key(|row| Reverse(self.rank_of(row, order).abs().round() as u64));
        }
    }

    /// Adds an empty row for each process that has resident memory, but no row yet.
    fn add_processes_without_blocks(&self, rows: &mut Vec<Row>) {
        let listed: FxHashSet<_> = rows.iter().map(|row| row.facet).collect();
        for (number, image) in (0..).zip(&self.profile.images) {
            let facet = Facet::Process(number);
            if image.most_resident > 0 && !listed.contains(&facet) {
                rows.push(Row { facet, frames: [].into(), value: 0.0, own: 0.0, members: Vec::new() });
            }
        }
    }

    /// The buffers that a row grows step by step, if most of its calls do that.
    pub fn chains_of(&self, row: &Row) -> Option<Chains> {
        let finder = self.profile.chains.as_ref()?;
        let mut sum = Chains::default();
        let mut calls = 0;
        for chains in row.members.iter().map(|&bucket| finder.of(bucket)) {
            calls += chains.calls;
            if chains.steps >= FEWEST_STEPS_EACH * chains.count() {
                sum.calls += chains.calls;
                sum.steps += chains.steps;
                sum.outgrown_bytes += chains.outgrown_bytes;
            }
        }
        (sum.steps >= FEWEST_STEPS && 2 * sum.calls >= calls).then_some(sum)
    }
}
