//! What grew and what shrank since an earlier recording.

use anyhow::Result;
use serde::Serialize;

use super::frames::plain;
use crate::query::diff::{Change, Comparison};
use crate::query::{By, Grouping, Measure, Metric, Question};
use crate::views::progress;

const METRICS: [Metric; 5] =
    [Metric::Peak, Metric::Live, Metric::Allocated, Metric::Calls, Metric::Temporary];
const MAX_ROWS: usize = 1000;

#[derive(Serialize)]
pub struct Changes {
    /// The earlier recording's file and command.
    file: String,
    command: String,
    notes: Vec<String>,
    metrics: Vec<MetricChanges>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MetricChanges {
    metric: Metric,
    total: ChangeRow,
    rows: Vec<ChangeRow>,
    /// How many further rows changed.
    left_out: usize,
}

#[derive(Serialize)]
struct ChangeRow {
    name: String,
    place: String,
    old: f64,
    new: f64,
    change: Measure,
}

impl From<&Change> for ChangeRow {
    fn from(change: &Change) -> Self {
        let (name, place) =
            change.parts.first().map(|part| (plain(&part.0), plain(&part.1))).unwrap_or_default();
        let [old, new] = change.sides.map(|side| side.value);
        Self { name, place, old, new, change: change.change }
    }
}

impl Changes {
    pub fn new(old: &Question, new: &Question) -> Result<Self> {
        let [old, new] = [old, new].map(|question| {
            Question { grouping: Grouping::new(By::Site, None, false), ..question.clone() }
                .without_leftovers()
        });
        let mut comparison = Comparison([progress::answer(&old)?, progress::answer(&new)?]);
        let metrics = METRICS.into_iter().map(|metric| compare(&mut comparison, metric)).collect();
        let faults = comparison.faults().into_iter().map(|fault| format!("incomplete: {fault}"));
        Ok(Self {
            file: plain(&Vec::from_iter(old.inputs.iter().map(|path| path.to_string_lossy())).join(" ")),
            command: plain(&comparison.0[0].profile.facts.header.command.join(" ")),
            notes: faults.chain(comparison.caveats()).map(|note| plain(&note)).collect(),
            metrics,
        })
    }
}

fn compare(comparison: &mut Comparison, metric: Metric) -> MetricChanges {
    comparison.0.iter_mut().for_each(|answer| answer.metric = metric);
    let mut changes = comparison.changes();
    changes.retain(|change| change.change.value.round() != 0.0);
    let [old, new] = comparison.0.each_ref().map(|answer| metric.value(&answer.totals));
    MetricChanges {
        metric,
        total: ChangeRow {
            name: "Total".into(),
            place: String::new(),
            old,
            new,
            change: comparison.total(metric),
        },
        rows: changes.iter().take(MAX_ROWS).map(ChangeRow::from).collect(),
        left_out: changes.len().saturating_sub(MAX_ROWS),
    }
}
