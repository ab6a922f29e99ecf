//! Stamps messages so that each comes after all those that it depends on, whatever the clock does.
//!
//! A stamp is the clock's reading, unless that is too early: the clock may be coarse, or differ between
//! processors. Each region of memory has a word with the latest stamp of any message about a block there, and
//! the next such message gets a later one. Threads mostly allocate in regions of their own, so they seldom
//! share a word. The rare messages that anything may depend on, such as a stack's definition, put their
//! stamps in one general word, which every message reads.
//!
//! No access needs an ordering of its own. Whatever makes one message depend on another, such as the
//! allocator's lock or the link to a new stack node, comes after the first is published.

use crate::os::pages::Stagger;
use crate::os::update;
use crate::wire::OwnLine;
use crate::wire::atomic::AtomicU64;
use crate::wire::atomic::Ordering::Relaxed;

const REGION_SHIFT: u32 = 20;

/// The latest stamps in a process. All zeros is a valid start.
#[repr(C)]
pub struct Order<const REGIONS: usize> {
    _stagger: Stagger<1024>,
    general: OwnLine<AtomicU64>,
    regions: [OwnLine<AtomicU64>; REGIONS],
}

impl<const REGIONS: usize> Order<REGIONS> {
    /// Returns a stamp that is no less than `earliest`. `block` is the address that the message is about, or
    /// `None` for a message that anything may depend on.
    #[inline(always)]
    pub fn stamp(&self, earliest: u64, block: Option<u64>) -> u64 {
        let word = block.map_or(&self.general.0, |address| {
            // Arenas lie at multiples of a large power of two, which must not all fall on one word.
            let hash = (address >> REGION_SHIFT).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
            &self.regions[(hash as usize * REGIONS) >> 16].0
        });
        let latest_dependency = word.load(Relaxed).max(self.general.0.load(Relaxed));
        let stamp = earliest.max(latest_dependency.wrapping_add(1));
        update::raise(word, stamp);
        stamp
    }
}

#[cfg(test)]
impl<const REGIONS: usize> Default for Order<REGIONS> {
    fn default() -> Self {
        Self {
            _stagger: Stagger::new(),
            general: OwnLine::default(),
            regions: core::array::from_fn(|_| OwnLine::default()),
        }
    }
}
