//! The sizes that rise and fall as blocks begin and end.

use super::Plan;
use super::block::LiveBlock;
use super::curve::Curve;
use super::facts::ProcessImage;
use super::ledger::Split;
use super::peak::{HeapChange, Peak};
use super::time_bins::TimeBins;
use crate::format::Time;

/// Everything that follows the heap's size from one event to the next.
pub(super) struct HeapLevels<'a> {
    pub plan: &'a Plan,
    /// There is one peak for each kind of memory, indexed by [`crate::format::Heap`].
    pub peaks: [Peak; 4],
    pub curve: Curve,
    pub time_bins: Option<TimeBins>,
}

impl HeapLevels<'_> {
    /// The peak of the selected kind of memory.
    #[inline]
    pub fn peak(&self) -> &Peak {
        &self.peaks[self.plan.selection.heap as usize]
    }

    pub fn advance(&mut self, now: Time) {
        self.curve.advance(now);
        if let Some(bins) = &mut self.time_bins {
            bins.advance(now);
        }
    }

    /// Adds a block that begins.
    #[inline(always)]
    pub fn rise(&mut self, image: &mut ProcessImage, block: &LiveBlock, now: Time) {
        let change = change_by(block, block.held);
        self.peaks[block.heap as usize].rise(change, block.order, now);
        if self.follows_process(block) {
            image.peak.rise(change, block.order, now);
        }
        if let Some(layer) = self.layer_of(block) {
            self.curve.rise(layer, change.bytes);
        }
        if let Some(bins) = &mut self.time_bins {
            bins.rise(block);
        }
    }

    /// Takes away a block that ends, or only `part` bytes of it.
    #[inline(always)]
    pub fn fall(&mut self, image: &mut ProcessImage, block: &LiveBlock, part: Option<u64>) {
        let bytes = part.unwrap_or(block.held);
        let change = change_by(block, bytes);
        self.peaks[block.heap as usize].fall(change);
        if self.follows_process(block) {
            image.peak.fall(change);
        }
        if let Some(layer) = self.layer_of(block) {
            self.curve.fall(layer, change.bytes);
        }
        if let Some(bins) = &mut self.time_bins {
            bins.fall(block, bytes, part.is_none());
        }
    }

    /// Whether a block counts toward the peak of its own process.
    #[inline]
    fn follows_process(&self, block: &LiveBlock) -> bool {
        matches!(self.plan.split, Split::Process | Split::Detailed) && block.heap == self.plan.selection.heap
    }

    /// The layer of the curve that a block belongs to, unless the curve leaves the block out.
    #[inline]
    fn layer_of(&self, block: &LiveBlock) -> Option<usize> {
        match &self.plan.layers {
            None if block.heap == self.plan.selection.heap => Some(0),
            None => None,
            Some(layers) => {
                let layer = *layers.get(block.bucket? as usize)?;
                layer.map(usize::from)
            }
        }
    }
}

/// What `bytes` of a block add to the heap.
#[inline(always)]
fn change_by(block: &LiveBlock, bytes: u64) -> HeapChange {
    if block.interval == 0 {
        HeapChange::certain(bytes)
    } else {
        HeapChange::of(block.number, bytes, block.weight())
    }
}
