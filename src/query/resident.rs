//! Where the selected processes' resident memory was, and which sites keep malloc from returning it.

use std::rc::Rc;

use indexmap::IndexMap;

use super::{Answer, FrameId, Grain, StackMatcher};
use crate::format::{AllocatorUse, Count, Residence};
use crate::profile::{ProcessImage, ScanReport};

/// A program that is about to end may well leave fewer threads than this unjoined.
pub const MANY_UNJOINED: u64 = 32;

/// One process's account, or the sum of several.
pub struct Account<'a> {
    /// Each process with its scan, the largest first.
    pub processes: Vec<(&'a ProcessImage, &'a ScanReport)>,
    pub sum: Residence,
}

/// The blocks of one site that lie on mostly empty pages.
#[derive(Default)]
pub struct PinningSite {
    /// The site and its callers. Blocks that resemble no sample have no frames.
    pub frames: Vec<FrameId>,
    pub count: Count,
    /// The free bytes on those pages.
    pub pinned: u64,
    /// Whether some of the blocks were not sampled, and only resemble the site's samples.
    pub is_inferred: bool,
}

/// Threads that have ended and were never joined.
pub struct Unjoined {
    pub threads: u64,
    pub resident: u64,
    /// The function and the line that started the most of them, if that is known.
    pub site: Option<(String, String)>,
}

impl Answer<'_> {
    pub fn unjoined_threads(&mut self) -> Unjoined {
        let sites = self.resident_account().map(|account| account.sum.unjoined).unwrap_or_default();
        let resident = sites.iter().map(|site| site.resident).fold(0, u64::saturating_add);
        let mut unjoined = Unjoined { threads: self.unjoined_thread_count(), resident, site: None };
        let known = sites.iter().filter_map(|site| Some((site.stack?, site.threads)));
        if let Some((stack, _)) = known.max_by_key(|&(_, threads)| threads) {
            let frames = self.names.fold(&self.profile.stacks, stack, 1).frames;
            unjoined.site = frames.first().map(|&frame| Grain::Line.parts(&self.names[frame]));
        }
        unjoined
    }

    /// How many threads have ended and were never joined.
    pub fn unjoined_thread_count(&self) -> u64 {
        let sites = self.resident_account().map(|account| account.sum.unjoined).unwrap_or_default();
        sites.iter().map(|site| u64::from(site.threads)).sum()
    }

    /// The account of each selected process at its scan with the most resident memory. There is none without such a scan.
    pub fn resident_account(&self) -> Option<Account<'_>> {
        let scanned =
            self.profile.images.iter().filter_map(|image| Some((image, &**image.scans.most_resident()?)));
        let mut processes = Vec::from_iter(scanned);
        processes.sort_by_key(|(_, report)| std::cmp::Reverse(report.findings.residence.total()));
        let mut sum = Residence::default();
        for (_, report) in processes.iter() {
            sum.add(&report.findings.residence);
        }
        sum.allocators.sort_by_key(|copy| std::cmp::Reverse(copy.total()));
        (!processes.is_empty()).then_some(Account { processes, sum })
    }

    /// The sites whose blocks keep free memory resident, with the one that pins the most first.
    pub fn pinning_sites(&mut self) -> Vec<PinningSite> {
        let reports = Vec::from_iter(
            self.profile.images.iter().filter_map(|image| image.scans.most_resident().map(Rc::clone)),
        );
        let question = self.question;
        let stacks = &self.profile.stacks;
        let mut sieve = StackMatcher::default();
        let mut sites = IndexMap::<Vec<String>, PinningSite>::new();
        for pin in reports.iter().flat_map(|report| &report.findings.residence.pins) {
            let is_kept = match pin.stack {
                Some(stack) => sieve.keeps(&question.patterns, &mut self.names, stacks, stack),
                None => question.patterns.focus.is_empty(),
            };
            if !is_kept {
                continue;
            }
            let depth = question.grouping.depth.unwrap_or(1);
            let frames = pin.stack.map_or(Vec::new(), |stack| self.names.fold(stacks, stack, depth).frames);
            let identity =
                frames.iter().map(|&frame| question.grouping.grain.identity(&self.names[frame])).collect();
            let site = sites.entry(identity).or_insert(PinningSite { frames, ..PinningSite::default() });
            site.count += pin.count;
            site.pinned = site.pinned.saturating_add(pin.pinned);
            site.is_inferred |= pin.is_inferred;
        }
        let mut sites = Vec::from_iter(sites.into_values());
        sites.sort_by_key(|site| std::cmp::Reverse(site.pinned));
        sites
    }
}

/// An allocator's name, with its module's if the processes have several copies of that allocator.
pub fn allocator_name(sum: &Residence, copy: &AllocatorUse) -> String {
    let Some(allocator) = copy.allocator else { return "the allocator".into() };
    let name = allocator.name();
    let copies = sum.allocators.iter().filter(|other| other.allocator == copy.allocator).count();
    if copies > 1 { format!("{name} ({})", copy.module) } else { name.into() }
}
