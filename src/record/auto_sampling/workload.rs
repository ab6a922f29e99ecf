//! What the samples say of the program's allocations, and how many samples another interval would have taken.

use std::time::Duration;

use crate::wire::control::Interval;

/// The chance that a block of so many bytes is sampled.
#[inline(always)]
pub fn chance(size: f64, interval: Interval) -> f64 {
    if interval == Interval::EXACT {
        return 1.0;
    }
    // The sampler counts a block as one byte larger than it is, so that empty blocks have a chance too.
    let intervals = (size + 1.0) / interval.bytes() as f64;
    // This is 1 - e^-intervals, in a form that stays accurate for small blocks.
    -(-intervals).exp_m1()
}

/// Roughly the bytes that a sample stands for. The result is up to a seventh too low, which is close enough
/// to steer by.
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
    /// How many blocks were sampled.
    pub samples: u64,
    /// How many samples were taken while sampling was exact.
    pub exact_samples: u64,
    /// How many samples were freed in the round that brought them, and so could be thinned.
    pub short_lived: u64,
    /// The time that the agents spent on samples while sampling was not exact.
    pub sampling_time: Duration,
    /// How many samples were written, including those of mappings.
    pub written: u64,
    /// How much the file has grown, after compression.
    pub file_bytes: f64,
    /// The CPU time of the processes that were sampled.
    pub cpu_time: Duration,
    /// The most bytes that any one process had live.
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
        let blocks = chance(size as f64, interval).recip();
        // The lowest bit is set because 0 has no logarithm.
        let class = &mut self.classes[(size | 1).ilog2() as usize];
        class.blocks += blocks;
        class.bytes += blocks * size as f64;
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
        const SMALL_BYTES: f64 = 64.0;
        let mut groups = Vec::new();
        for class in &self.classes {
            if class.blocks > 0.0 {
                groups.push(AllocationGroup { size: class.bytes / class.blocks, blocks: class.blocks });
            }
        }
        groups.push(AllocationGroup { size: SMALL_BYTES, blocks: chance(SMALL_BYTES, interval).recip() });
        Workload { groups }
    }
}

/// A number of allocations, which are taken to be of one size.
struct AllocationGroup {
    size: f64,
    blocks: f64,
}

/// An estimate of all that was allocated in a period.
pub(super) struct Workload {
    groups: Vec<AllocationGroup>,
}

impl Workload {
    /// How many samples an interval would have taken.
    pub fn samples_at(&self, interval: Interval) -> f64 {
        self.groups.iter().map(|group| group.blocks * chance(group.size, interval)).sum()
    }

    /// The shortest round interval that would have taken at most so many samples.
    pub fn interval_for(&self, samples: f64) -> Interval {
        let longest = Interval::from_bytes(Interval::MAX_BYTES);
        round_intervals().find(|&interval| self.samples_at(interval) <= samples).unwrap_or(longest)
    }
}

/// The intervals that the controller chooses from, in rising order: exact, 256, 384, 512, 768 and so on. A
/// file compresses better when it has few distinct intervals.
pub(super) fn round_intervals() -> impl Iterator<Item = Interval> {
    const SHORTEST_BYTES: u64 = 256;
    let powers_of_two = (SHORTEST_BYTES.ilog2()..Interval::MAX_BYTES.ilog2()).map(|exponent| 1 << exponent);
    let sizes = powers_of_two.flat_map(|power: u64| [power, power + power / 2]);
    std::iter::once(Interval::EXACT).chain(sizes.map(Interval::from_bytes))
}
