//! The sizes that rise and fall as blocks begin and end.

use super::Plan;
use super::curve::Curve;
use super::facts::Image;
use super::ledger::{Block, Split};
use super::peak::{Change, Peak};
use crate::format::Time;

pub(super) struct Levels<'a> {
    pub plan: &'a Plan,
    /// One for each kind of memory.
    pub peaks: [Peak; 4],
    pub curve: Curve,
}

impl Levels<'_> {
    /// Of the selected kind of memory.
    #[inline]
    pub fn peak(&self) -> &Peak {
        &self.peaks[self.plan.selection.heap as usize]
    }

    #[inline(always)]
    pub fn rise(&mut self, image: &mut Image, block: &Block, now: Time) {
        let change = Change::of(block.number, block.held, block.weight());
        self.peaks[block.heap as usize].rise(change, block.order, now);
        if self.follows_process(block) {
            image.peak.rise(change, block.order, now);
        }
        if let Some(layer) = self.layer_of(block) {
            self.curve.rise(layer, change.bytes);
        }
    }

    #[inline(always)]
    pub fn fall(&mut self, image: &mut Image, block: &Block, bytes: u64) {
        let change = Change::of(block.number, bytes, block.weight());
        self.peaks[block.heap as usize].fall(change);
        if self.follows_process(block) {
            image.peak.fall(change);
        }
        if let Some(layer) = self.layer_of(block) {
            self.curve.fall(layer, change.bytes);
        }
    }

    #[inline]
    fn follows_process(&self, block: &Block) -> bool {
        self.plan.split == Split::Process && block.heap == self.plan.selection.heap
    }

    #[inline]
    fn layer_of(&self, block: &Block) -> Option<usize> {
        match &self.plan.layers {
            None => (block.heap == self.plan.selection.heap).then_some(0),
            Some(layers) => layers.get(block.bucket? as usize)?.map(usize::from),
        }
    }
}
