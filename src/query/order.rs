//! Other orders for a report's rows than by the metric's value, and what explains a row of churn.

use rustc_hash::FxHashSet;

use super::{Answer, Row};
use crate::profile::{Chains, Facet};

/// Fewer steps to a chain also come about by chance, where sizes vary.
const FEWEST_STEPS_EACH: u64 = 3;
/// Fewer steps in all are not worth a word.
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

    /// Ranks rows that come largest first. By resident memory, a process needs no block to have a row.
    pub fn reorder(&self, rows: &mut Vec<Row>, order: Order) {
        if order == Order::Resident {
            let listed: FxHashSet<_> = rows.iter().map(|row| row.facet).collect();
            let resident = (0..).zip(&self.profile.images).filter(|(_, image)| image.most_resident > 0);
            let facets = resident.map(|(number, _)| Facet::Process(number)).filter(|it| !listed.contains(it));
            rows.extend(facets.map(|facet| Row {
                facet,
                frames: [].into(),
                value: 0.0,
                own: 0.0,
                members: Vec::new(),
            }));
        }
        if order != Order::Metric {
            rows.sort_by_cached_key(|row| std::cmp::Reverse(self.rank_of(row, order).abs().round() as u64));
        }
    }

    /// The buffers that a row grows step by step, if most of its calls do that.
    pub fn chains_of(&self, row: &Row) -> Option<Chains> {
        let finder = self.profile.chains.as_ref()?;
        let (mut sum, mut calls) = (Chains::default(), 0);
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
