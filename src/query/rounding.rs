//! How much growth the allocator's rounding can hide after an attach.
//!
//! A block from before the attach is known only by its usable size, and the block that replaces it by the size that
//! was asked for. So each replacement lowers the growth by the old block's rounding.

use super::{Answer, Metric};

/// glibc adds at most this many bytes to a request, and so do the other allocators to a small one.
const MOST_ADDED_BYTES: f64 = 24.0;
/// jemalloc and mimalloc have four size classes to a doubling, so at most this share of a block is rounding.
const MOST_ADDED_SHARE: f64 = 0.2;

impl Answer<'_> {
    /// The most by which the rounding of freed older blocks can have lowered a metric's total.
    pub(super) fn hidden_by_rounding(&self, metric: Metric) -> f64 {
        let profile = &self.profile;
        let is_older = |&bucket: &u32| profile.is_before_attach(bucket);
        let older_buckets: Vec<u32> = self.kept.iter().copied().filter(is_older).collect();
        let freed = self.sums(&older_buckets).shed;
        if freed.bytes == 0.0 {
            return 0.0;
        }
        let mut bytes = freed.blocks * MOST_ADDED_BYTES;
        if profile.facts.older_blocks_have_size_classes {
            bytes += freed.bytes * MOST_ADDED_SHARE;
        }
        match metric {
            Metric::Growth => bytes,
            // The older blocks have a falling trend, of which the same share may be rounding.
            Metric::Trend => self.figures_of_all(&older_buckets).trend.bytes.abs() * bytes / freed.bytes,
            _ => 0.0,
        }
    }
}
