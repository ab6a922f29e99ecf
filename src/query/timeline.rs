//! The heap over time, stacked by the rows that matter most.

use std::cmp::Reverse;

use anyhow::{Result, ensure};

use super::{Answer, By, Metric, Question, Row, RowScope};
use crate::profile::{Curve, Extras, Inputs, LAYERS, Plan, Point, Profile};

/// A row that is a smaller share of the peak would be too thin to see.
const VISIBLE: f64 = 0.002;

pub struct Timeline<'a> {
    pub answer: Answer<'a>,
    /// The rows that have a layer of their own, from the bottom up.
    pub rows: Vec<Row>,
    /// The label of each layer in use. The last may be that of a layer with all the other rows.
    pub labels: Vec<String>,
    pub curve: Curve,
}

/// The curve's largest instant.
pub struct Highest {
    pub point: Point,
    pub seconds: f64,
    /// How far along the curve it is.
    pub fraction: f64,
}

impl<'a> Timeline<'a> {
    /// Reads the inputs twice: once to rank the rows, and once to follow the first few through time.
    pub fn new(question: &'a Question, inputs: &Inputs, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        ensure!(
            question.by != By::Lifetime,
            "a live block has no lifetime yet; use `memrec report --by lifetime`"
        );
        ensure!(!question.grouping.children, "layers cannot overlap, so a timeline has no --children");
        let mut answer = question.answer(inputs, progress)?;
        let (rows, other_rows) = rows_with_layers(&mut answer);

        // Blocks from before `--time` are in no row, but they are part of the heap that is drawn.
        let rest_layer = rows.len();
        let mut layers = vec![None; answer.profile.ledger.buckets.len()];
        for &bucket in answer.buckets() {
            layers[bucket as usize] = Some(rest_layer as u8);
        }
        for (layer, row) in (0..).zip(&rows) {
            for &bucket in &row.members {
                layers[bucket as usize] = Some(layer);
            }
        }
        let extras = Extras { leftovers: false, ..Extras::default() };
        let plan = Plan { layers: Some(layers), extras, ..question.plan() };
        let curve = Profile::replay(inputs, &plan, &mut answer.names, progress)?.curve;

        let mut labels: Vec<_> = rows.iter().map(|row| answer.key(row, question.grouping.grain)).collect();
        if curve.points(curve.resolution()).iter().any(|point| point.layers[rest_layer] >= 0.5) {
            labels.push(label_of_rest(question, other_rows));
        }
        Ok(Self { answer, rows, labels, curve })
    }

    /// The curve's largest instant, unless no byte was ever live.
    pub fn highest(&self) -> Option<Highest> {
        let points = self.curve.points(self.curve.resolution());
        let facts = &self.answer.profile.facts;
        let (index, &point) =
            points.iter().enumerate().rev().max_by(|a, b| a.1.total.total_cmp(&b.1.total))?;
        // A column is coarser than the peak's own time, which is known where no filter hides the peak.
        let within = (self.curve.time_of(index)..self.curve.time_of(index + 1)).contains(&facts.peak_time);
        let time = if within { facts.peak_time } else { self.curve.time_of(index) };
        let fraction = (index as f64 + 0.5) / points.len() as f64;
        (point.total >= 0.5).then_some(Highest { point, seconds: time.seconds(), fraction })
    }

    /// The peak and the marks, from left to right, each with how far along the curve it is.
    pub fn landmarks(&self) -> Vec<(f64, String)> {
        let marks = self.answer.profile.facts.marks.iter();
        let marks = marks.filter_map(|(name, time)| Some((self.curve.fraction_at(*time)?, name.clone())));
        let peak = self.highest().map(|highest| (highest.fraction, "peak".into()));
        let mut landmarks: Vec<_> = marks.chain(peak).collect();
        landmarks.sort_by(|a, b| a.0.total_cmp(&b.0));
        landmarks
    }
}

/// The rows that get a layer of their own, and the number of the other rows.
fn rows_with_layers(answer: &mut Answer) -> (Vec<Row>, usize) {
    let mut rows = answer.rows(RowScope::Recorded);
    let mut visible = rows.len();
    if answer.metric == Metric::Peak {
        // A row that is gone by the peak, or comes after it, may still shape the curve.
        let height = |row: &Row| {
            let figures = answer.figures_of(row);
            let largest_block = figures.allocated.sizes().max as f64;
            let tallies = [&figures.peak, &figures.live, &figures.gained, &figures.shed];
            tallies.into_iter().map(|tally| tally.bytes).fold(largest_block, f64::max)
        };
        rows.sort_by_cached_key(|row| Reverse(height(row) as u64));
        visible = rows.partition_point(|row| height(row) >= VISIBLE * answer.totals.peak.bytes);
    }
    let most_layers = LAYERS - 1;
    let total = answer.metric.value(&answer.totals);
    let asked_for = answer.question.limits.count(rows.iter().map(|row| row.value), total, most_layers);
    let shown = asked_for.min(most_layers).min(visible);
    let other_rows = rows.len() - shown;
    rows.truncate(shown);
    rows.shrink_to_fit();
    (rows, other_rows)
}

fn label_of_rest(question: &Question, other_rows: usize) -> String {
    let (one, many) = question.by.noun();
    if question.selection.span.from.is_some() {
        format!("other {many}, and earlier blocks")
    } else if other_rows == 1 {
        format!("1 other {one}")
    } else {
        format!("{other_rows} other {many}")
    }
}
