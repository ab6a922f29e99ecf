//! Where blocks are counted. All counting happens when a block ends, since only then is it known which
//! instants it lived through.

mod facets;

use rustc_hash::FxHashMap;

use super::block::{BlockEnd, EndCause, LiveBlock};
use super::columns::{Cells, Columns};
use super::facts::ProcessImage;
use super::peak::Peak;
use super::selection::Window;
use super::stacks::Interner;
use super::tally::{Figures, PackedTally, Tally};
use crate::format::{Holder, Shape, StackId};
pub use facets::{Facet, Split};

/// A block that is freed within this many ticks, which is 1 ms, is temporary.
const TEMPORARY_TICKS: u64 = 10;
const NO_BUCKET: u32 = u32::MAX;

/// The blocks with one stack and facet.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub stack: StackId,
    pub facet: Facet,
}

/// What became of a block that was never freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    /// If the block is part of a cycle, `cycle` is the index of its image and then an index into the cycles of
    /// that image's last scan.
    Lost {
        cycle: Option<(u32, u32)>,
    },
    /// `owner` is the bucket of the lost block that holds it, if that passed the filters.
    Indirect {
        owner: Option<u32>,
    },
    Reachable {
        holder: Holder,
        image: u32,
    },
    /// Its process was scanned, but the scan could not tell, or came before the block.
    Undecided,
    Unscanned {
        image: u32,
    },
}

/// How memrec knows of some blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Basis {
    Recorded,
    /// A census has counted them. Their stack, if they have one, is that of samples which they resemble.
    Census,
}

/// The blocks that were never freed, by their bucket, fate and basis.
pub type Leftovers = FxHashMap<(u32, Fate, Basis), PackedTally>;

/// A bucket's ended blocks that were live at the highest peak so far. A higher peak makes the tally obsolete,
/// but it is cleared only when the bucket is next touched.
#[derive(Debug, Default)]
struct AtPeak {
    /// The [`Peak::order`] of that peak.
    order: u64,
    tally: PackedTally,
}

impl AtPeak {
    #[inline(always)]
    fn tally_for(&mut self, peak: &Peak) -> &mut PackedTally {
        if self.order != peak.order {
            self.order = peak.order;
            self.tally.clear();
        }
        &mut self.tally
    }
}

/// The buckets and their figures. A bucket's number is its index in `buckets`.
#[derive(Debug, Default)]
pub struct Ledger {
    pub buckets: Vec<Bucket>,
    /// It is empty unless [`super::Extras::leftovers`] is set.
    pub leftovers: Leftovers,
    pub shapes: Interner<Shape>,
    cells: Cells,
    /// The bucket that each stack used last.
    latest: Vec<u32>,
    /// The buckets of the stacks that have more than one.
    numbers: FxHashMap<(StackId, Facet), u32>,
    /// For each bucket, what was live at the peak of the whole process tree.
    at_peak: Vec<AtPeak>,
    /// For each bucket, what was live at the peak of its own process. Only a split by process fills it.
    at_own_peak: Vec<AtPeak>,
    /// The recording is being closed, so its peaks cannot change any more.
    peaks_are_final: bool,
}

impl Ledger {
    /// Adds a bucket's figures to `figures`. The peak is that of the whole process tree.
    pub fn add_to(&self, figures: &mut Figures, bucket: u32) {
        self.cells.add_to(figures, bucket, Columns::PEAK);
    }

    /// Like [`Self::add_to`], except that a bucket of one process gives what was live at that process's own peak.
    pub fn add_to_row(&self, figures: &mut Figures, bucket: u32) {
        let is_of_process = self.buckets[bucket as usize].facet.process_with_own_peak().is_some();
        self.cells.add_to(figures, bucket, if is_of_process { Columns::OWN_PEAK } else { Columns::PEAK });
    }

    /// Returns the number of the bucket with this stack and facet, which is made if it is new.
    #[inline(always)]
    pub(super) fn bucket(&mut self, stack: StackId, facet: Facet) -> u32 {
        let latest = self.latest.get(stack.0 as usize).copied().unwrap_or(NO_BUCKET);
        match self.buckets.get(latest as usize) {
            Some(bucket) if bucket.facet == facet => latest,
            _ => self.look_up(stack, facet, latest),
        }
    }

    /// The slow path of [`Self::bucket`], for a facet other than that of the stack's `latest` bucket.
    #[inline(never)]
    fn look_up(&mut self, stack: StackId, facet: Facet, latest: u32) -> u32 {
        let mut known = None;
        if let Some(previous) = self.buckets.get(latest as usize) {
            // A bucket enters the hash table only when its stack goes on to another one.
            self.numbers.entry((stack, previous.facet)).or_insert(latest);
            known = self.numbers.get(&(stack, facet)).copied();
        }
        let number = known.unwrap_or_else(|| self.open_bucket(stack, facet));
        if self.latest.len() <= stack.0 as usize {
            self.latest.resize(stack.0 as usize + 1, NO_BUCKET);
        }
        self.latest[stack.0 as usize] = number;
        number
    }

    fn open_bucket(&mut self, stack: StackId, facet: Facet) -> u32 {
        self.buckets.push(Bucket { stack, facet });
        self.cells.add_bucket();
        self.buckets.len() as u32 - 1
    }

    /// Counts a block that ends. `peak` is that of the whole process tree, and `own_peak` that of the block's process.
    #[inline(always)]
    pub(super) fn settle(
        &mut self,
        block: &LiveBlock,
        end: &BlockEnd,
        window: &Window,
        peak: &Peak,
        own_peak: &Peak,
    ) {
        let Some(mut number) = block.bucket else { return };
        let Bucket { stack, facet } = self.buckets[number as usize];
        if facet == Facet::NeverFreed && end.cause == EndCause::Freed {
            number = self.bucket(stack, lifetime(block, end));
        }
        let mut columns = columns_of(block, end, window);
        if window.contains(block.time) {
            let lived_through = |peak: &Peak| (block.order..=end.order).contains(&peak.order);
            if lived_through(peak) {
                columns |= self.count_at_peak(number, Columns::PEAK, block, end, peak);
            }
            if facet.process_with_own_peak().is_some() && lived_through(own_peak) {
                columns |= self.count_at_peak(number, Columns::OWN_PEAK, block, end, own_peak);
            }
            let was_allocated_here = end.part.is_none() && !block.carried;
            if was_allocated_here && block.held != block.size {
                // A mapping that has shrunk was allocated at its full size, unlike what the other columns count.
                let allocated = self.cells.tally_mut(number, Columns::ALLOCATED);
                allocated.add_block(block.size, block.size, block.interval);
            } else {
                columns |= Columns::ALLOCATED.when(was_allocated_here);
            }
        }
        if columns != Columns::NONE {
            add_ending(self.cells.tally_mut(number, columns), block, end);
        }
    }

    /// Counts a block that was live at a peak, and returns no column. If the block needs no special treatment,
    /// this returns `column` instead, and the caller counts the block in that along with its other columns.
    #[inline(always)]
    fn count_at_peak(
        &mut self,
        bucket: u32,
        column: Columns,
        block: &LiveBlock,
        end: &BlockEnd,
        peak: &Peak,
    ) -> Columns {
        if !self.peaks_are_final {
            let all = if column == Columns::PEAK { &mut self.at_peak } else { &mut self.at_own_peak };
            if all.len() <= bucket as usize {
                all.resize_with(self.buckets.len(), AtPeak::default);
            }
            add_ending(all[bucket as usize].tally_for(peak), block, end);
        } else if block.interval == 0 {
            // A block that was certain to be sampled has no share in the peak's error.
            return column;
        } else {
            let mut tally = PackedTally::Empty;
            add_ending(&mut tally, block, end);
            add_at_final_peak(self.cells.tally_mut(bucket, column), &tally, peak);
        }
        Columns::NONE
    }

    /// Counts blocks that only a scan knows of. They count as live, and as live at the peak.
    pub(super) fn count_scanned(&mut self, bucket: u32, tally: &Tally) {
        self.cells.tally_mut(bucket, Columns::LIVE | Columns::PEAK | Columns::OWN_PEAK).add(tally);
    }

    /// Fixes the peaks of a recording whose events have all been replayed. What is still live is settled
    /// after this.
    pub(super) fn fix_peaks(&mut self, peak: &Peak, images: &[ProcessImage]) {
        self.peaks_are_final = true;
        let mut fix = |bucket: u32, column, at_peak: &AtPeak, peak: &Peak| {
            if at_peak.order == peak.order && !matches!(at_peak.tally, PackedTally::Empty) {
                add_at_final_peak(self.cells.tally_mut(bucket, column), &at_peak.tally, peak);
            }
        };
        for (bucket, at_peak) in (0..).zip(&self.at_peak) {
            fix(bucket, Columns::PEAK, at_peak, peak);
        }
        for (bucket, at_peak) in (0..).zip(&self.at_own_peak) {
            if let Some(image) = self.buckets[bucket as usize].facet.process_with_own_peak() {
                fix(bucket, Columns::OWN_PEAK, at_peak, &images[image as usize].peak);
            }
        }
    }

    /// Forgets what only the replay of one recording needs.
    pub(super) fn end_recording(&mut self) {
        self.at_peak = Vec::new();
        self.at_own_peak = Vec::new();
        self.peaks_are_final = false;
    }

    /// Forgets what only a replay needs.
    pub(super) fn end_replay(&mut self) {
        self.latest = Vec::new();
        self.numbers = FxHashMap::default();
    }

    /// Lets [`Self::roll_back`] undo the closing of a recording, so that its replay can go on.
    pub(super) fn set_checkpoint(&mut self) {
        self.cells.set_checkpoint();
    }

    pub(super) fn roll_back(&mut self) {
        self.cells.roll_back();
        self.peaks_are_final = false;
    }
}

/// The columns in which an ending block counts, apart from those of allocation and of the peaks.
#[inline(always)]
fn columns_of(block: &LiveBlock, end: &BlockEnd, window: &Window) -> Columns {
    let freed = end.cause == EndCause::Freed;
    let temporary = freed && !block.carried && end.time.0.saturating_sub(block.time.0) <= TEMPORARY_TICKS;
    // This is a shortcut for the usual case: the block begins and is freed in a window that has no later instant.
    if freed && !block.carried && window.from <= block.time && window.to.is_none() && window.at.is_none() {
        return Columns::FREED | Columns::TEMPORARY.when(temporary);
    }
    let live_at = |time| block.time < time && time <= end.time;
    let predates_first_file = block.carried && block.time <= window.opened;
    let live_at_start = (predates_first_file || block.time < window.from) && window.from <= end.time;
    let live_at_end = match window.to {
        Some(to) => live_at(to),
        None => end.cause == EndCause::RecordingEnded && window.from <= end.time,
    };
    let gained = Columns::GAINED.when(live_at_end && !live_at_start);
    let shed = Columns::SHED.when(live_at_start && !live_at_end);
    let growth = gained | shed;
    if !window.contains(block.time) {
        return growth;
    }
    let live = window.at.map_or(!freed, live_at);
    growth | Columns::FREED.when(freed) | Columns::TEMPORARY.when(temporary) | Columns::LIVE.when(live)
}

/// The facet of a freed block under [`Split::Lifetime`].
fn lifetime(block: &LiveBlock, end: &BlockEnd) -> Facet {
    let ticks = end.time.0.saturating_sub(block.time.0);
    if block.interval == 0 && block.order == end.order && ticks <= 1 {
        return Facet::Momentary;
    }
    let log_rounded_up = if ticks <= 1 { 0 } else { (ticks - 1).ilog10() + 1 };
    Facet::Lifetime(log_rounded_up)
}

/// Adds what ends to a tally: a whole block, or a part of a mapping.
#[inline(always)]
fn add_ending(tally: &mut PackedTally, block: &LiveBlock, end: &BlockEnd) {
    match end.part {
        Some(bytes) => tally.add(&Tally::part(bytes, block.weight())),
        None => tally.add_block(block.size, block.held, block.interval),
    }
}

/// Adds blocks that were live at a peak, with their share of its error.
fn add_at_final_peak(sum: &mut PackedTally, blocks: &PackedTally, peak: &Peak) {
    let mut tally = blocks.unpack();
    tally.excess = peak.excess(tally.variance);
    if tally.excess == 0.0 { sum.add_packed(blocks) } else { sum.add(&tally) }
}
