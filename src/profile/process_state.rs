//! One process image during a replay: its live blocks, and what a scan said of them.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::block::{BlockEnd, LiveBlock};
use super::facts::Resident;
use super::ledger::{Basis, Fate, Leftovers};
use super::live::LiveBlocks;
use super::peak::Peak;
use super::scans::ScanReport;
use super::selection::Window;
use super::{Extras, Profile};
use crate::format::{BlockNumber, Owner, Time, Verdict};

/// A scan that has begun, and whose results have not been read to their end yet.
pub(super) struct OpenScan {
    pub began: Time,
    /// The blocks that the scan may have seen, and that have been freed since.
    freed: FxHashMap<BlockNumber, LiveBlock>,
    /// The scan is later than `--at`, so its verdicts are ignored.
    pub is_too_late: bool,
}

impl OpenScan {
    pub fn new(began: Time, window: &Window) -> Self {
        Self { began, freed: FxHashMap::default(), is_too_late: window.at.is_some_and(|at| began > at) }
    }

    /// Remembers a freed block, if a verdict on it may still come.
    pub fn note_free(&mut self, block: &LiveBlock) {
        if block.time <= self.began && !self.is_too_late {
            self.freed.insert(block.number, *block);
        }
    }
}

/// What the latest scan said of a process's blocks.
#[derive(Default)]
pub(super) enum LatestVerdicts {
    #[default]
    Unscanned,
    /// The scan was partial, or is of format 1. A verdict counts only if its block is never freed.
    OfSamples(FxHashMap<BlockNumber, Verdict>),
    /// Every block has been counted as it was at the scan.
    Counted {
        report: Rc<ScanReport>,
        leftovers: Leftovers,
        /// The bucket of each of the report's groups, unless that is filtered out.
        groups: Vec<Option<u32>>,
    },
}

/// What a replay keeps of a process until its remaining blocks have been counted.
#[derive(Default)]
pub(super) struct ReplayedProcess {
    /// An index into [`Profile::images`].
    pub image: u32,
    pub live: LiveBlocks,
    pub open_scan: Option<OpenScan>,
    pub verdicts: LatestVerdicts,
    pub resident: Resident,
}

impl ReplayedProcess {
    /// A block that is live, or was when the open scan began.
    pub fn scanned_block(&self, number: BlockNumber) -> Option<LiveBlock> {
        self.live.get(number).or_else(|| self.open_scan.as_ref()?.freed.get(&number).copied())
    }

    /// Translates a verdict's references to blocks and groups into buckets.
    pub fn fate(&self, verdict: Verdict, window: &Window) -> Fate {
        match verdict {
            Verdict::Lost { cycle } => Fate::Lost { cycle: cycle.map(|cycle| (self.image, cycle)) },
            Verdict::Indirect { owner: Owner::Block(owner) } => {
                let owner = self.scanned_block(owner).filter(|owner| window.contains(owner.time));
                Fate::Indirect { owner: owner.and_then(|owner| owner.bucket) }
            }
            Verdict::Indirect { owner: Owner::Group(group) } => match &self.verdicts {
                LatestVerdicts::Counted { groups, .. } => Fate::Indirect { owner: groups[group as usize] },
                _ => Fate::Indirect { owner: None },
            },
            Verdict::Undecided => Fate::Undecided,
            Verdict::Reachable(holder) => Fate::Reachable { holder, image: self.image },
        }
    }

    /// Counts every block that the process still holds.
    pub fn settle(
        &self,
        profile: &mut Profile,
        end: &BlockEnd,
        window: &Window,
        peak: &Peak,
        extras: Extras,
    ) {
        let Profile { ledger, images, .. } = profile;
        let image = &images[self.image as usize];
        for block in self.live.iter() {
            ledger.settle(&block, end, window, peak, &image.peak);
            if extras.leftovers
                && window.contains(block.time)
                && let Some(bucket) = block.bucket
                && let Some(fate) = self.fate_at_end(&block, window)
            {
                let leftover = ledger.leftovers.entry((bucket, fate, Basis::Recorded)).or_default();
                leftover.add_block(block.size, block.held, block.interval);
            }
        }
        if let LatestVerdicts::Counted { leftovers, .. } = &self.verdicts {
            for (key, tally) in leftovers {
                ledger.leftovers.entry(*key).or_default().add_packed(tally);
            }
        }
    }

    /// The fate of a block that was never freed. It is `None` if the block is from after `--at`, or if the scan
    /// has counted it already.
    fn fate_at_end(&self, block: &LiveBlock, window: &Window) -> Option<Fate> {
        if window.at.is_some_and(|at| block.time >= at) {
            return None;
        }
        match &self.verdicts {
            LatestVerdicts::Unscanned => Some(Fate::Unscanned { image: self.image }),
            LatestVerdicts::OfSamples(verdicts) => match verdicts.get(&block.number) {
                Some(&verdict) => Some(self.fate(verdict, window)),
                None => Some(Fate::Undecided),
            },
            LatestVerdicts::Counted { report, .. } => {
                let came_after_scan = block.number >= report.findings.first_later;
                if came_after_scan && window.at.is_none() { Some(Fate::Undecided) } else { None }
            }
        }
    }
}
