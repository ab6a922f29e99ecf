//! Finds buffers that are grown step by step, where reserving room once would do.
//!
//! A step replaces a block by a larger one from the same stack. `realloc` frees the old block and then
//! allocates; a C++ vector allocates first. This can be seen only while every allocation is recorded.

use super::block::LiveBlock;

/// The steps of growth in one bucket, or in several.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Chains {
    /// The allocations that were looked at. Each one is a step, or else begins a chain.
    pub calls: u64,
    pub steps: u64,
    /// The bytes of the blocks that were replaced, which may have had to be copied.
    pub outgrown_bytes: f64,
}

/// A bucket's latest event, which may turn out to be the first half of a step.
#[derive(Clone, Copy, Debug, Default)]
enum LastEvent {
    /// There has been no event yet, or the latest one completed a step.
    #[default]
    Used,
    Allocated {
        order: u64,
        size: u64,
    },
    Freed {
        size: u64,
    },
}

/// Counts the steps of each bucket. The bucket's number is the index.
#[derive(Debug, Default)]
pub struct ChainFinder(Vec<(Chains, LastEvent)>);

impl ChainFinder {
    pub fn of(&self, bucket: u32) -> Chains {
        self.0.get(bucket as usize).map(|(chains, _)| *chains).unwrap_or_default()
    }

    #[inline]
    pub(super) fn allocated(&mut self, block: &LiveBlock) {
        let Some((chains, last)) = self.state(block) else { return };
        chains.calls += 1;
        *last = match *last {
            LastEvent::Freed { size } if size < block.size => chains.step(size),
            _ => LastEvent::Allocated { order: block.order, size: block.size },
        };
    }

    #[inline]
    pub(super) fn freed(&mut self, block: &LiveBlock) {
        let Some((chains, last)) = self.state(block) else { return };
        *last = match *last {
            LastEvent::Allocated { order, size } if block.order < order && block.size < size => {
                chains.step(block.size)
            }
            _ => LastEvent::Freed { size: block.size },
        };
    }

    /// The entry of a block's bucket, unless the block is one that cannot show a step.
    #[inline]
    fn state(&mut self, block: &LiveBlock) -> Option<&mut (Chains, LastEvent)> {
        if block.interval != 0 || block.carried {
            return None;
        }
        let bucket = block.bucket? as usize;
        if self.0.len() <= bucket {
            self.0.resize(bucket + 1, Default::default());
        }
        self.0.get_mut(bucket)
    }
}

impl Chains {
    /// Counts a step that replaced a block of `outgrown` bytes, and returns the bucket's new latest event.
    fn step(&mut self, outgrown: u64) -> LastEvent {
        self.steps += 1;
        self.outgrown_bytes += outgrown as f64;
        LastEvent::Used
    }

    /// How many buffers were grown.
    pub fn count(&self) -> u64 {
        (self.calls - self.steps).max(1)
    }
}
