//! Each row's live and allocated blocks through time.
//!
//! Time is cut into bins by edges, which are numbered from 0. A row has an entry for an edge only if
//! something happened to it in the bin before. An entry at edge 0 is what was live at the start.

use serde::Serialize;

use super::column::Numbers;
use super::pruning::time_bins;
use crate::format::Time;
use crate::profile::{BinEntry, Figures};
use crate::query::Answer;

/// The instants between the bins.
pub struct Edges {
    start: Time,
    width: Time,
    end: Time,
}

impl Edges {
    /// They stop with the last process, after which nothing is live.
    pub fn of(answer: &Answer) -> Self {
        let (facts, bins) = (&answer.profile.facts, time_bins(answer));
        let (start, width) = (facts.window.from.max(facts.window.opened), bins.width());
        let ends = answer.profile.images.iter().map(|image| image.ended.unwrap_or(facts.end));
        let after_last_event = Time(ends.max().unwrap_or(facts.end).0.saturating_add(1));
        let end_of_bins = Time(start.0.saturating_add(width.0.saturating_mul(bins.len() as u64)));
        let end = after_last_event.min(end_of_bins).min(facts.window.to.unwrap_or(end_of_bins));
        Self { start, width, end: end.max(Time(start.0.saturating_add(1))) }
    }

    pub fn last(&self) -> u32 {
        (self.end.0 - self.start.0).div_ceil(self.width.0) as u32
    }

    /// The edge that ends the bin of `time`; 0 for a time before the first bin.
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
        let bins = time_bins(answer);
        let mut opening = BinEntry::default();
        buckets.iter().filter_map(|&bucket| bins.opening(bucket)).for_each(|entry| opening.append(entry));
        let mut entries = Vec::from_iter(buckets.iter().flat_map(|&bucket| bins.entries(bucket)));
        entries.sort_by_key(|entry| entry.bin);

        // Each step is an edge, all that has happened up to it, and what has since the edge before.
        let mut steps = vec![(0, opening, BinEntry::default())];
        let mut so_far = BinEntry::default();
        let edge_of = |entry: &BinEntry| (entry.bin + 1).min(edges.last());
        for in_bin in entries.chunk_by(|a, b| edge_of(a) == edge_of(b)) {
            let mut recent = BinEntry::default();
            in_bin.iter().for_each(|entry| recent.append(entry));
            so_far.append(&recent);
            steps.push((edge_of(in_bin[0]), so_far, recent));
        }
        // The last edge is where `--metric growth` ends: just before the last process does.
        if steps.last().is_some_and(|&(edge, ..)| edge != edges.last()) {
            steps.push((edges.last(), so_far, BinEntry::default()));
        }
        if let Some((_, closing, _)) = steps.last_mut() {
            let growth = figures.growth();
            closing.change.bytes = opening.change.bytes + growth.bytes;
            closing.change.blocks = opening.change.blocks + growth.blocks;
            closing.variance = opening.variance + figures.gained.variance - figures.shed.variance;
        }

        let (mut count, mut before) = (0, (0.0, 0.0));
        for (edge, level, recent) in steps {
            let now = (level.change.bytes.round(), level.change.blocks.round());
            if std::mem::replace(&mut before, now) != now || recent.allocated.blocks > 0.0 {
                self.push_entry(edge, &level, &recent);
                count += 1;
            }
        }
        self.count.push(count);
    }

    fn push_entry(&mut self, edge: u32, level: &BinEntry, recent: &BinEntry) {
        self.edge.push(edge);
        self.live_bytes.push(level.change.bytes);
        self.live_blocks.push_blocks(level.change.blocks);
        self.live_deviation.push_deviation(level.variance);
        self.allocated_bytes.push(recent.allocated.bytes);
        self.allocated_blocks.push_blocks(recent.allocated.blocks);
        self.allocated_deviation.push_deviation(recent.allocated_variance.into());
        self.allocated_block_deviation.push_blocks(recent.allocated_block_variance.sqrt().into());
    }
}
