//! What the samples say of the program's allocations, and so what another interval would take.

use std::time::Duration;

use crate::wire::control::Interval;

/// The chance that a block of so many bytes is sampled.
#[inline(always)]
pub fn chance(size: f64, interval: Interval) -> f64 {
    if interval == Interval::EXACT { 1.0 } else { -(-(size + 1.0) / interval.bytes() as f64).exp_m1() }
}

/// Roughly the bytes that a sample stands for: up to a seventh too few, which is close enough to steer by.
#[inline(always)]
pub fn bytes_stood_for(size: u64, interval: Interval) -> u64 {
    size.max(interval.bytes() + size / 2)
}

/// An estimate of the allocations whose sizes have the same number of bits.
#[derive(Clone, Copy, Default)]
struct SizeClass {
    blocks: f64,
    bytes: f64,
}

/// What has happened since the controller last decided.
pub struct Activity {
    classes: [SizeClass; 64],
    pub samples: u64,
    /// How many of those were taken while sampling was exact.
    pub exact_samples: u64,
    /// How many were freed in the round that brought them, and so could be thinned.
    pub short_lived: u64,
    /// The time that the agents took for them, where sampling was not exact.
    pub sampling_time: Duration,
    /// The samples and mappings that were written, and what they and their stacks added to the file.
    pub written: u64,
    pub file_bytes: f64,
    /// The CPU time of the processes that were sampled.
    pub cpu_time: Duration,
    /// The most that any one process had live.
    pub largest_heap: u64,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            classes: [SizeClass::default(); _],
            samples: 0,
            exact_samples: 0,
            short_lived: 0,
            sampling_time: Duration::ZERO,
            written: 0,
            file_bytes: 0.0,
            cpu_time: Duration::ZERO,
            largest_heap: 0,
        }
    }
}

impl Activity {
    /// Counts a sample of a process that now has about `heap` bytes live.
    #[inline(always)]
    pub fn count_sample(&mut self, size: u64, interval: Interval, heap: u64) {
        let (class, blocks) =
            (&mut self.classes[(size | 1).ilog2() as usize], chance(size as f64, interval).recip());
        *class = SizeClass { blocks: class.blocks + blocks, bytes: class.bytes + blocks * size as f64 };
        self.exact_samples += u64::from(interval == Interval::EXACT);
        self.samples += 1;
        self.largest_heap = self.largest_heap.max(heap);
    }

    /// The share of the samples that outlived the round that brought them, and so could not be thinned.
    pub(super) fn lasting_share(&self) -> f64 {
        1.0 - self.short_lived as f64 / self.samples.max(1) as f64
    }

    /// The allocations that these samples stand for. One more small sample at `interval` is assumed, since
    /// seeing none does not mean that there were no allocations.
    pub(super) fn workload(&self, interval: Interval) -> Workload {
        const SMALL: f64 = 64.0;
        let seen =
            self.classes.iter().filter(|it| it.blocks > 0.0).map(|it| (it.bytes / it.blocks, it.blocks));
        Workload(seen.chain([(SMALL, chance(SMALL, interval).recip())]).collect())
    }
}

/// Sizes of block, and how many of each were allocated.
pub(super) struct Workload(Vec<(f64, f64)>);

impl Workload {
    pub fn samples_at(&self, interval: Interval) -> f64 {
        self.0.iter().map(|&(size, blocks)| blocks * chance(size, interval)).sum()
    }

    /// The shortest round interval that would have taken at most so many samples.
    pub fn interval_for(&self, samples: f64) -> Interval {
        let longest = Interval::from_bytes(Interval::MAX_BYTES);
        round_intervals().find(|&interval| self.samples_at(interval) <= samples).unwrap_or(longest)
    }
}

/// The intervals that are used, rising: exact, 256, 384, 512, 768 and so on. Few distinct ones compress well.
pub(super) fn round_intervals() -> impl Iterator<Item = Interval> {
    let sizes = (7..Interval::MAX_BYTES.ilog2() - 1).flat_map(|shift| [2 << shift, 3 << shift]);
    std::iter::once(Interval::EXACT).chain(sizes.map(Interval::from_bytes))
}
