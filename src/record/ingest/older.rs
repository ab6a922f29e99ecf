//! A sample of the blocks that a process has before the recorder attaches to it.
//!
//! The agent is told their addresses, so that it reports their frees. Without those, a cache that only
//! replaces its entries would seem to grow.

use std::time::{Duration, Instant};

use super::lot::lot;
use crate::record::auto_sampling::chance;
use crate::wire::control::Interval;

/// The samples' addresses must fit in the borrowed thread's work area, and leave room for its stack.
const MAX_SAMPLES: usize = 12_000;
/// A sample that is older than this is dropped, because the frees between the census and the attach go
/// unseen.
const FRESH_FOR: Duration = Duration::from_millis(500);

pub struct OlderBlocks {
    /// Each block's address and usable size.
    pub(super) blocks: Vec<(u64, u64)>,
    pub(super) interval: Interval,
    drawn_at: Instant,
}

impl OlderBlocks {
    /// Samples a list of all blocks as the agent would have, with a chance that grows with each block's size.
    pub fn draw(mut blocks: Vec<(u64, u64)>) -> Self {
        let total_bytes: u64 = blocks.iter().map(|(_, size)| size).sum();
        let mut interval = Interval::EXACT;
        // The search starts far below the interval that small blocks need, since a few large ones may hold
        // most bytes.
        let mut interval_bytes = total_bytes / MAX_SAMPLES as u64 / 16;
        // A block's lot stays the same, so each longer interval keeps a part of what the last one kept.
        while blocks.len() > MAX_SAMPLES {
            interval_bytes += interval_bytes / 2 + 1;
            interval = Interval::from_bytes(interval_bytes);
            blocks.retain(|&(address, size)| lot(address) < chance(size as f64, interval));
        }
        Self { blocks, interval, drawn_at: Instant::now() }
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.blocks.iter().map(|&(address, _)| address)
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.drawn_at.elapsed() < FRESH_FOR
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_of_a_large_heap_is_small_and_stands_for_all_of_it() {
        let size = |index: u64| if index.is_multiple_of(1000) { 100_000 } else { 24 + index % 7 * 16 };
        let all = Vec::from_iter((0..300_000).map(|index| (index << 20, size(index))));
        let older = OlderBlocks::draw(all.clone());
        let estimate: f64 =
            older.blocks.iter().map(|&(_, size)| size as f64 / chance(size as f64, older.interval)).sum();
        let truth = all.iter().map(|&(_, size)| size as f64).sum::<f64>();
        assert!((MAX_SAMPLES / 2..=MAX_SAMPLES).contains(&older.blocks.len()));
        assert!((estimate / truth - 1.0).abs() < 0.02, "{estimate} for {truth}");
    }
}
