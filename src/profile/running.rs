//! One process image during a replay: its live blocks, and what a scan said of them.

use rustc_hash::FxHashMap;

use super::block::End;
use super::facts::Resident;
use super::ledger::Fate;
use super::live::LiveBlocks;
use super::peak::Peak;
use super::selection::Window;
use super::{Extras, Profile};
use crate::format::{BlockNumber, Verdict};

#[derive(Default)]
pub(super) struct Running {
    /// An index into [`Profile::images`].
    pub image: u32,
    pub live: LiveBlocks,
    /// From the latest scan.
    pub verdicts: FxHashMap<BlockNumber, Verdict>,
    pub resident: Resident,
}

impl Running {
    /// Counts every block that the process still holds.
    pub fn settle(&self, profile: &mut Profile, end: &End, window: &Window, peak: &Peak, extras: Extras) {
        let Profile { ledger, images, .. } = profile;
        let image = &images[self.image as usize];
        for block in self.live.iter() {
            ledger.settle(&block, end, window, [peak, &image.peak]);
            let Some(bucket) = block.bucket.filter(|_| extras.leftovers && window.contains(block.time))
            else {
                continue;
            };
            let fate = match self.verdicts.get(&block.number) {
                Some(Verdict::Lost) => Fate::Lost,
                Some(Verdict::Indirect { owner }) => {
                    let owner = self.live.get(*owner).filter(|owner| window.contains(owner.time));
                    Fate::Indirect { owner: owner.and_then(|owner| owner.bucket) }
                }
                Some(Verdict::Reachable(holder)) => Fate::Reachable(*holder),
                None if image.scan.is_some() => Fate::Undecided,
                None => Fate::Unscanned { image: self.image },
            };
            ledger.leftovers.entry((bucket, fate)).or_default().add_block(
                block.size,
                block.held,
                block.interval,
            );
        }
    }
}
