//! Allocators whose calls went unseen, and whose heaps a census has counted all the same.

use std::path::Path;

use super::Seen;
use crate::format::{Allocator, Count, Gap, GapCause, ScanStrength};
use crate::profile::{ProcessImage, ScanReport};

impl<'a> Seen<'a> {
    /// Whether a gap hides no leak, since the processes' final scans have counted its allocator.
    pub(super) fn is_made_up_for(self, gap: &Gap) -> bool {
        self.is_counted(gap) && self.processes().all(|image| image.scan.is_some_and(|scan| scan.is_final()))
    }

    /// Whether a gap is only that of an allocator which the last scans have counted.
    fn is_counted(self, gap: &Gap) -> bool {
        let GapCause::UnseenAllocator { module, allocator, .. } = &gap.cause else { return false };
        let concerned = gap.process.as_ref().map(|process| process.pid);
        let mut images =
            self.processes().filter(|image| concerned.is_none_or(|pid| pid == image.process.pid));
        let was_counted = |image: &ProcessImage| {
            image.scans.last().is_some_and(|scan| has_counted(scan, *allocator, module))
        };
        // There must be at least one such process, and all of them must have been counted.
        images.next().is_some_and(was_counted) && images.all(was_counted)
    }
    /// The blocks of the processes' largest scans, if the recording has missed an allocator that those have counted.
    /// The samples then say little of the heap.
    pub fn heap_beyond_samples(self) -> Option<Count> {
        let largest = self.processes().filter_map(|image| image.scans.largest());
        let has_missed_any = self.facts.gaps.iter().any(|gap| self.is_counted(gap));
        has_missed_any.then(|| largest.map(|scan| scan.findings.heap).sum())
    }
}

/// Whether a scan has listed all the blocks of the copy of an allocator that is in `module`.
fn has_counted(scan: &ScanReport, allocator: Allocator, module: &str) -> bool {
    let file_name = Path::new(module).file_name().unwrap_or_default();
    let mut copies = scan.findings.residence.allocators.iter();
    scan.scan.strength == ScanStrength::Census
        && copies
            .any(|copy| copy.allocator == Some(allocator) && *copy.module == *file_name && copy.unsplit == 0)
}
