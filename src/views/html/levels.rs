//! Each row's live and allocated blocks through time.
//!
//! Time is cut into bins by edges, which are numbered from 0. A row has an entry for an edge only if
//! something happened to it in the bin before. An entry at edge 0 is what was live at the start.

use serde::Serialize;

use super::column::Numbers;
use super::pruning::time_bins;
use crate::format::Time;
use crate::profile::{BinEntry, Figures, TimeBins};
use crate::query::Answer;

/// The instants between the bins.
pub struct Edges {
    start: Time,
    width: Time,
    end: Time,
}

impl Edges {
    /// The edges of an answer's time bins. They stop with the last process, after which nothing is live.
    pub fn of(answer: &Answer) -> Self {
        let facts = &answer.profile.facts;
        let bins = time_bins(answer);
        let start = facts.window.from.max(facts.window.opened);
        let width = bins.width();
        let ends = answer.profile.images.iter().map(|image| image.ended.unwrap_or(facts.end));
        let after_last_event = Time(ends.max().unwrap_or(facts.end).0.saturating_add(1));
        let end_of_bins = Time(start.0.saturating_add(width.0.saturating_mul(bins.len() as u64)));
        let end = after_last_event.min(end_of_bins).min(facts.window.to.unwrap_or(end_of_bins));
        Self { start, width, end: end.max(Time(start.0.saturating_add(1))) }
    }

    /// The number of the last edge.
    pub fn last(&self) -> u32 {
        (self.end.0 - self.start.0).div_ceil(self.width.0) as u32
    }

    /// The edge that ends the bin of `time`. For a time before the first bin, that is edge 0.
    pub fn after(&self, time: Time) -> u32 {
        let edge = time.0.checked_sub(self.start.0).map_or(0, |elapsed| elapsed / self.width.0 + 1);
        edge.min(self.last().into()) as u32
    }

    pub fn seconds(&self) -> Vec<f64> {
        let time = |edge: u32| Time(self.start.0.saturating_add(self.width.0.saturating_mul(edge.into())));
        (0..=self.last()).map(|edge| time(edge).min(self.end).seconds()).collect()
    }
}

/// The entries of all rows, one row after another.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Levels {
    /// How many entries each row has.
    count: Numbers,
    edge: Numbers,
    live_bytes: Numbers,
    live_blocks: Numbers,
    live_deviation: Numbers,
    allocated_bytes: Numbers,
    allocated_blocks: Numbers,
    allocated_deviation: Numbers,
    allocated_block_deviation: Numbers,
}

impl Levels {
    /// Adds a row, which is made of `buckets` and has these `figures`.
    pub fn push(&mut self, answer: &Answer, edges: &Edges, buckets: &[u32], figures: &Figures) {
        let mut count = 0;
        let mut before = (0.0, 0.0);
        for step in steps_of_row(time_bins(answer), edges, buckets, figures) {
            let now = (step.level.change.bytes.round(), step.level.change.blocks.round());
            if now != before || step.recent.allocated.blocks > 0.0 {
                self.push_entry(&step);
                count += 1;
            }
            before = now;
        }
        self.count.push(count);
    }

    fn push_entry(&mut self, LevelStep { edge, level, recent }: &LevelStep) {
        self.edge.push(*edge);
        self.live_bytes.push(level.change.bytes);
        self.live_blocks.push_blocks(level.change.blocks);
        self.live_deviation.push_deviation(level.variance);
        self.allocated_bytes.push(recent.allocated.bytes);
        self.allocated_blocks.push_blocks(recent.allocated.blocks);
        self.allocated_deviation.push_deviation(recent.allocated_variance.into());
        self.allocated_block_deviation.push_blocks(recent.allocated_block_variance.sqrt().into());
    }
}

/// A row at one edge.
struct LevelStep {
    edge: u32,
    /// All that has happened up to the edge.
    level: BinEntry,
    /// What has happened since the edge before.
    recent: BinEntry,
}

/// A row at the first edge, at the last, and at each one before which something happened to it.
fn steps_of_row(bins: &TimeBins, edges: &Edges, buckets: &[u32], figures: &Figures) -> Vec<LevelStep> {
    let mut opening = BinEntry::default();
    for entry in buckets.iter().filter_map(|&bucket| bins.opening(bucket)) {
        opening.append(entry);
    }
    let mut entries: Vec<_> = buckets.iter().flat_map(|&bucket| bins.entries(bucket)).collect();
    entries.sort_by_key(|entry| entry.bin);

    let mut steps = vec![LevelStep { edge: 0, level: opening, recent: BinEntry::default() }];
    let mut level = BinEntry::default();
    let edge_of = |entry: &BinEntry| (entry.bin + 1).min(edges.last());
    for in_bin in entries.chunk_by(|a, b| edge_of(a) == edge_of(b)) {
        let mut recent = BinEntry::default();
        for entry in in_bin {
            recent.append(entry);
        }
        level.append(&recent);
        steps.push(LevelStep { edge: edge_of(in_bin[0]), level, recent });
    }
    if steps.last().is_some_and(|step| step.edge != edges.last()) {
        steps.push(LevelStep { edge: edges.last(), level, recent: BinEntry::default() });
    }
    // The last edge must agree with `--metric growth`, which ends just before the last process does.
    if let Some(LevelStep { level: closing, .. }) = steps.last_mut() {
        let growth = figures.growth();
        closing.change.bytes = opening.change.bytes + growth.bytes;
        closing.change.blocks = opening.change.blocks + growth.blocks;
        closing.variance = opening.variance + figures.gained.variance - figures.shed.variance;
    }
    steps
}
