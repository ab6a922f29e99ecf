//! Where blocks are counted. All counting happens when a block ends, since only then is it known which
//! instants it lived through.

use rustc_hash::FxHashMap;

use super::facts::Image;
use super::peak::Peak;
use super::selection::Window;
use super::tally::{Figures, Tally, Weight};
use crate::format::{BlockNumber, Heap, Holder, StackId, Time};

/// A block that is freed within this many ticks, which is 1 ms, is temporary.
const TEMPORARY_TICKS: u64 = 10;

/// What, beside their stacks, tells blocks apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    #[default]
    None,
    Type,
    Thread,
    Process,
    Size,
    Lifetime,
}

/// A block's side of a [`Split`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Facet {
    None,
    /// The number that [`super::Typer`] gave.
    Type(Option<u32>),
    Thread {
        image: u32,
        tid: u32,
    },
    /// An index into [`super::Profile::images`].
    Process(u32),
    /// At most 2 to this many bytes, and more than half of that.
    Size(u32),
    /// Freed within 10 to this many milliseconds.
    Lifetime(u32),
    NeverFreed,
}

/// The blocks with one stack and facet.
#[derive(Clone, Debug)]
pub struct Bucket {
    pub stack: StackId,
    pub facet: Facet,
    pub figures: Figures,
}

/// What became of a block that was never freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    Lost,
    /// `owner` is the bucket of the lost block that holds it, if that passed the filters.
    Indirect {
        owner: Option<u32>,
    },
    Reachable(Holder),
    /// Its process was scanned, but the scan could not tell, or came before the block.
    Undecided,
    Unscanned {
        image: u32,
    },
}

/// A live sample.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub number: BlockNumber,
    pub size: u64,
    pub held: u64,
    pub interval: u64,
    pub time: Time,
    /// Counts the recording's blocks from 1.
    pub order: u64,
    /// `None` if it was filtered out, and bears only on when the peak is.
    pub bucket: Option<u32>,
    pub heap: Heap,
    /// Its allocation is in a file that was not read.
    pub carried: bool,
}

impl Block {
    #[inline]
    pub fn weight(&self) -> Weight {
        Weight::of(self.size, self.interval)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Freed,
    ProcessEnded,
    /// The block was live when the recording ended, or when its last process did.
    RecordingEnded,
}

/// How and when a block, or a part of it, ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub cause: Cause,
    pub time: Time,
    /// The order of the latest block by then.
    pub order: u64,
    /// The bytes that end, if the rest of the block lives on.
    pub part: Option<u64>,
}

/// The ended blocks that were live at the highest peak so far. A later peak voids them, which is
/// noticed only when the bucket is next touched.
#[derive(Clone, Copy, Debug, Default)]
struct AtPeak {
    order: u64,
    tally: Tally,
}

impl AtPeak {
    #[inline(always)]
    fn offer(&mut self, peak: &Peak, block: &Block, end: &End, tally: &Tally) {
        if (block.order..=end.order).contains(&peak.order) {
            if self.order != peak.order {
                *self = Self { order: peak.order, ..Self::default() };
            }
            self.tally += tally;
        }
    }

    fn take(&mut self, peak: &Peak) -> Tally {
        let Self { order, mut tally } = std::mem::take(self);
        tally.excess = peak.excess(tally.variance);
        if order == peak.order { tally } else { Tally::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub buckets: Vec<Bucket>,
    /// For each bucket of a replay split by process, what was live at that process's own peak.
    pub own_peaks: Vec<Tally>,
    /// The blocks that were never freed, by bucket.
    pub leftovers: FxHashMap<(u32, Fate), Tally>,
    numbers: FxHashMap<(StackId, Facet), u32>,
    /// The bucket that each stack used last.
    latest: Vec<Option<(Facet, u32)>>,
    at_peak: Vec<AtPeak>,
    at_own_peak: Vec<AtPeak>,
}

impl Ledger {
    #[inline(always)]
    pub(super) fn bucket(&mut self, stack: StackId, facet: Facet) -> u32 {
        match self.latest.get(stack.0 as usize) {
            Some(&Some((known, number))) if known == facet => number,
            _ => self.look_up(stack, facet),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, stack: StackId, facet: Facet) -> u32 {
        let next = self.buckets.len() as u32;
        // A stack that is not split has one bucket, which `latest` never forgets.
        let number =
            if facet == Facet::None { next } else { *self.numbers.entry((stack, facet)).or_insert(next) };
        if number == next {
            self.open_bucket(stack, facet);
        }
        self.latest.resize(self.latest.len().max(stack.0 as usize + 1), None);
        self.latest[stack.0 as usize] = Some((facet, number));
        number
    }

    fn open_bucket(&mut self, stack: StackId, facet: Facet) {
        self.buckets.push(Bucket { stack, facet, figures: Figures::default() });
        self.at_peak.push(AtPeak::default());
        if let Facet::Process(_) = facet {
            self.at_own_peak.push(AtPeak::default());
            self.own_peaks.push(Tally::default());
        }
    }

    /// Counts an ending block; `peaks` are the recording's and its own process's.
    #[inline(always)]
    pub(super) fn settle(&mut self, block: &Block, end: &End, window: &Window, peaks: [&Peak; 2]) {
        let Some(mut number) = block.bucket else { return };
        let (freed, age) = (end.cause == Cause::Freed, end.time.0.saturating_sub(block.time.0));
        if let Bucket { stack, facet: Facet::NeverFreed, .. } = self.buckets[number as usize]
            && freed
        {
            let millis = age.div_ceil(TEMPORARY_TICKS);
            let decade = millis.saturating_sub(1).checked_ilog10().map_or(0, |log| log + 1);
            number = self.bucket(stack, Facet::Lifetime(decade));
        }
        let (number, weight) = (number as usize, block.weight());
        let figures = &mut self.buckets[number].figures;
        let tally = match end.part {
            Some(bytes) => Tally::part(bytes, weight),
            None => Tally::block(block.size, block.held, weight),
        };

        let live_at = |time| block.time < time && time <= end.time;
        let inherited = block.carried && block.time <= window.opened;
        let at_start = (inherited || block.time < window.from) && window.from <= end.time;
        let at_end = match window.to {
            Some(to) => live_at(to),
            None => end.cause == Cause::RecordingEnded && window.from <= end.time,
        };
        match (at_start, at_end) {
            (false, true) => figures.gained += &tally,
            (true, false) => figures.shed += &tally,
            _ => {}
        }

        if !window.contains(block.time) {
            return;
        }
        if end.part.is_none() && !block.carried {
            figures.allocated += &Tally::block(block.size, block.size, weight);
        }
        if freed {
            figures.freed += &tally;
            if age <= TEMPORARY_TICKS && !block.carried {
                figures.temporary += &tally;
            }
        }
        if window.at.map_or(!freed, live_at) {
            figures.live += &tally;
        }
        self.at_peak[number].offer(peaks[0], block, end, &tally);
        if let Some(own) = self.at_own_peak.get_mut(number) {
            own.offer(peaks[1], block, end, &tally);
        }
    }

    /// Fixes the peaks of a recording whose blocks have all been settled.
    pub(super) fn close(&mut self, peak: &Peak, images: &[Image]) {
        for (number, bucket) in self.buckets.iter_mut().enumerate() {
            bucket.figures.peak += &self.at_peak[number].take(peak);
            if let Facet::Process(image) = bucket.facet {
                self.own_peaks[number] += &self.at_own_peak[number].take(&images[image as usize].peak);
            }
        }
    }
}
