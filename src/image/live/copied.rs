//! The image of a forked copy, for which the process is held only as long as the fork takes.
//!
//! Whatever takes time in proportion to the process's memory is found out before the process is held, or from the
//! copy afterwards.

use std::collections::BTreeMap;

use super::epoll;
use super::hold::Stopped;
use super::pages::Pages;
use super::set_aside::{self, Overlaid, SetAside};
use super::source::{LiveMemory, region_of};
use crate::address::{Address, AddressRange};
use crate::arch::native::PROCESSOR;
use crate::image::{Backing, Image, Region, Runs, Thread};
use crate::process::maps::{self, Mapping};
use crate::process::smaps::{self, MeasuredMapping};
use crate::process::status::{self, page_bytes};
use crate::process::trace::ForkedCopy;
use crate::process::{Pid, Tid};
use crate::process::{forking, seccomp};

/// A smaller process is read in little more time than it takes to fork it.
const MIN_PRIVATE_BYTES: u64 = 8 << 20;
/// Finding the written pages of more address space than this would make a long pause by itself.
const MAX_SPACE_SET_ASIDE: u64 = 16 << 30;

/// What a process's memory was like a moment before it was held.
pub struct Survey {
    /// The mappings, in order of address.
    mappings: Vec<MeasuredMapping>,
    resident: Runs,
}

impl Survey {
    /// Surveys a process. Returns `None` unless a fork would be harmless and would shorten the pause.
    pub fn for_fork(pid: Pid) -> Option<Self> {
        // This test is quick, and rules out most processes.
        let (private_bytes, _) = status::resident(pid)?;
        if private_bytes < MIN_PRIVATE_BYTES {
            return None;
        }
        let mappings = smaps::read(pid).ok()?;
        let not_preserved = mappings.iter().filter(|measured| is_not_preserved(measured));
        let bytes: u64 = not_preserved.clone().map(|measured| measured.resident + measured.swapped).sum();
        let space: u64 = not_preserved.map(|measured| region_of(measured).range.bytes()).sum();
        if bytes > set_aside::MAX_BYTES
            || space > MAX_SPACE_SET_ASIDE
            || !forking::is_harmless(pid, &mappings)
        {
            return None;
        }
        seccomp::prepare(pid, ForkedCopy::calls());
        let regions = Vec::from_iter(mappings.iter().map(region_of));
        let resident = Pages::read(pid.into(), mappings.iter().zip(&regions)).ok()?.resident;
        Some(Self { mappings, resident })
    }

    /// Gives a mapping the flags and the sizes that the survey found at its addresses.
    fn measure(&self, mapping: Mapping) -> MeasuredMapping {
        match overlapping(&self.mappings, &mapping) {
            Some(surveyed) if surveyed.mapping.inode == mapping.inode => surveyed.for_mapping(mapping),
            _ => MeasuredMapping::new(mapping),
        }
    }
}

/// Whether a fork leaves a mapping out, wipes it, or lets it go on changing.
fn is_not_preserved(measured: &MeasuredMapping) -> bool {
    // The kernel's flags `dc` and `wf` stand for "do not copy" and "wipe on fork".
    let is_kept_from_children = measured.has_flag("dc") || measured.has_flag("wf");
    let region = region_of(measured);
    let is_the_programs = !matches!(region.backing, Backing::Device | Backing::Kernel);
    region.is_shared_data() || (is_kept_from_children && is_the_programs)
}

/// The first of `all`, which are in order of address, that has an address in common with `mapping`.
fn overlapping<'a>(all: &'a [MeasuredMapping], mapping: &Mapping) -> Option<&'a MeasuredMapping> {
    let index = all.partition_point(|measured| measured.mapping.range.end <= mapping.range.start);
    let first = all.get(index)?;
    (first.mapping.range.start < mapping.range.end).then_some(first)
}

/// A forked copy, with everything else that has to be taken while the process is held.
pub struct Copied<'a> {
    copy: ForkedCopy<'a>,
    /// One of the process's own threads.
    tid: Tid,
    /// The process's own mappings, with the sizes from the survey.
    mappings: Vec<MeasuredMapping>,
    set_aside: SetAside,
    threads: Vec<Thread>,
    kept_by_kernel: Vec<u64>,
}

impl<'a> Copied<'a> {
    /// Sets aside what a fork would not preserve, and forks. Returns `None` if the process has to stay held after
    /// all.
    pub fn take(stopped: &mut Stopped<'a>, survey: &Survey) -> Option<Self> {
        let tid = stopped.tid();
        let mappings: Vec<MeasuredMapping> =
            maps::read(tid).ok()?.into_iter().map(|mapping| survey.measure(mapping)).collect();
        let set_aside = read_not_preserved(tid, &mappings)?;
        let threads = stopped.threads();
        // The copy begins by writing to the stack of the thread that forks it, so no stack may be set aside.
        let has_stack_set_aside =
            |thread: &Thread| set_aside.ranges.bytes_within(thread.lowest_in_use.span(1)) > 0;
        if threads.iter().any(has_stack_set_aside) {
            return None;
        }
        let kept_by_kernel = epoll::event_data(tid);
        Some(Self { copy: stopped.fork()?, tid, mappings, set_aside, threads, kept_by_kernel })
    }

    /// Makes the image, which can be read for as long as the copy is kept. Returns `None` if the copy lacks some
    /// memory, because the process changed its mappings after the survey.
    pub fn into_image(self, survey: &Survey) -> Option<(Image, ForkedCopy<'a>)> {
        let Self { copy, tid, mappings, set_aside, threads, kept_by_kernel } = self;
        let copy_tid = Tid::from(copy.pid());
        let measured = merge(mappings, smaps::read(copy.pid()).ok()?, &set_aside.ranges)?;
        let regions = Vec::from_iter(measured.iter().map(region_of));
        let Pages { written, resident } = find_pages(copy_tid, &measured, &regions, &set_aside, survey)?;
        let mappings = measured.into_iter().map(|measured| measured.mapping).collect();
        let memory = LiveMemory::open(copy_tid, mappings).ok()?;
        let modules = memory.modules_with_files_of(tid, &regions);
        let image = Image {
            memory: Box::new(Overlaid { copy: memory, set_aside }),
            processor: &PROCESSOR,
            page_bytes: page_bytes(),
            modules,
            regions,
            written,
            resident,
            threads,
            kept_by_kernel,
            doubts: Vec::new(),
        };
        Some((image, copy))
    }
}

/// Reads those of a held process's mappings that a fork does not preserve.
fn read_not_preserved(tid: Tid, mappings: &[MeasuredMapping]) -> Option<SetAside> {
    let not_preserved = mappings.iter().filter(|measured| is_not_preserved(measured));
    let regions: Vec<Region> = not_preserved.clone().map(region_of).collect();
    let regions: Vec<&Region> = regions.iter().collect();
    let memory =
        LiveMemory::open(tid, not_preserved.map(|measured| measured.mapping.clone()).collect()).ok()?;
    let pages = Pages::of_regions(tid, &regions).ok()?;
    SetAside::read(&memory, &regions, pages)
}

/// Finds the written and the resident pages of each region, in the copy or among those that were set aside.
fn find_pages(
    copy: Tid,
    measured: &[MeasuredMapping],
    regions: &[Region],
    set_aside: &SetAside,
    survey: &Survey,
) -> Option<Pages> {
    let is_in_copy = |region: &Region| set_aside.ranges.bytes_within(region.range.clone()) == 0;
    let copied_regions = measured.iter().zip(regions).filter(|(_, region)| is_in_copy(region));
    let in_copy = Pages::read(copy, copied_regions).ok()?;
    let mut all = Pages::default();
    for region in regions {
        let pages = if is_in_copy(region) { &in_copy } else { &set_aside.pages };
        for run in pages.written.within(region.range.clone()) {
            all.written.push(run);
        }
        // Among pages that two processes share, the kernel's page of zeros cannot be told from the others. Where
        // that has left resident pages uncounted, the survey from before the fork knows better.
        let has_uncounted_pages =
            region.is_anonymous() && pages.resident.bytes_within(region.range.clone()) < region.resident;
        let resident = if has_uncounted_pages { &survey.resident } else { &pages.resident };
        for run in resident.within(region.range.clone()) {
            all.resident.push(run);
        }
    }
    Some(all)
}

/// Gives the process's own mappings the sizes that they have in the copy, which are those of the image's instant.
/// Returns `None` if a mapping that a fork does not preserve has not been set aside.
fn merge(
    own: Vec<MeasuredMapping>,
    in_copy: Vec<MeasuredMapping>,
    set_aside: &Runs,
) -> Option<Vec<MeasuredMapping>> {
    let is_set_aside = |measured: &MeasuredMapping| {
        set_aside.bytes_within(Address::range(measured.mapping.range.clone())) > 0
    };
    let in_copy = Vec::from_iter(in_copy.into_iter().filter(|measured| !is_set_aside(measured)));
    if in_copy.iter().any(is_not_preserved) {
        return None;
    }
    let mut merged = BTreeMap::new();
    for measured in own {
        let chosen = match overlapping(&in_copy, &measured.mapping) {
            // A fork does not map in the pages that it can find in a file again.
            Some(copied) if copied.mapping.inode != 0 => {
                copied.with_resident(copied.resident.max(measured.resident))
            }
            Some(copied) => copied.clone(),
            None if is_set_aside(&measured) => measured,
            None if matches!(region_of(&measured).backing, Backing::Device | Backing::Kernel) => measured,
            None => return None,
        };
        merged.insert(chosen.mapping.range.start, chosen);
    }
    Some(merged.into_values().collect())
}
