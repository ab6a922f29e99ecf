//! A sparse table of buckets by time: what each allocated, and how its live bytes moved, in each stretch of
//! the recording.
//!
//! The bins are of equal width, which doubles whenever the recording outgrows them. A bucket has an entry
//! only for the bins in which something happened to it. Entries hold changes, so those of any set of buckets
//! add up to the series of that set.

use rustc_hash::FxHashMap;

use super::block::LiveBlock;
use super::selection::Window;
use crate::format::Time;

/// Past this many entries, which take 64 bytes each, the bins are made wider than was asked.
const MOST_ENTRIES: usize = 1 << 20;
/// The bins are never made so wide that fewer than this many are in use.
const FEWEST_BINS: u64 = 16;

/// An estimate of some blocks, or of a change in them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quantity {
    pub bytes: f64,
    pub blocks: f64,
}

impl Quantity {
    #[inline]
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.blocks += other.blocks;
    }
}

/// What happened to one bucket in one bin.
#[derive(Clone, Copy, Debug, Default)]
pub struct BinEntry {
    pub bin: u32,
    /// What was allocated in the bin.
    pub allocated: Quantity,
    /// What was live at the bin's end, less what was live at its start. The first bin also has what was
    /// live before the window.
    pub change: Quantity,
    /// The change in the variance of the live bytes.
    pub variance: f64,
    /// The variances of the allocated bytes and blocks.
    pub allocated_variance: f32,
    pub allocated_block_variance: f32,
    /// How far the live bytes fell below those at the bin's start. It is 0 or negative.
    dip: f64,
}

impl BinEntry {
    /// Adds what happened afterwards.
    #[inline]
    pub fn append(&mut self, later: &Self) {
        self.dip = self.dip.min(self.change.bytes + later.dip);
        self.allocated.add(later.allocated);
        self.change.add(later.change);
        self.variance += later.variance;
        self.allocated_variance += later.allocated_variance;
        self.allocated_block_variance += later.allocated_block_variance;
    }
}

/// The live bytes of some buckets together, in one bin.
#[derive(Clone, Copy, Debug, Default)]
pub struct BinLevel {
    /// The bytes that were live at the bin's end.
    pub bytes: f64,
    pub variance: f64,
    /// No fewer bytes were live at any instant of the bin.
    pub floor: f64,
}

#[derive(Debug, Default)]
pub struct TimeBins {
    /// Each bucket's entries, in the order of their bins within each recording.
    entries: Vec<Vec<BinEntry>>,
    entry_count: usize,
    /// The part of each bucket's first bin that was live before it.
    openings: FxHashMap<u32, BinEntry>,
    /// The first bin has yet to begin.
    is_early: bool,
    most_bins: u64,
    /// A bin is `1 << shift` ticks wide.
    shift: u32,
    /// How many ticks the longest recording covers.
    ticks: u64,
    start: Time,
    window: Window,
    /// The bin of the present. It is `None` once the window is over.
    current: Option<u32>,
    /// The last bin in which a process was running, if each one has ended or been held for its last scan.
    last_running: Option<u32>,
}

impl TimeBins {
    /// Between half of `most_bins` and all of them will be in use, unless the recording is shorter than that
    /// many ticks or the table grows too large.
    pub(super) fn new(most_bins: u16) -> Self {
        Self { most_bins: u64::from(most_bins).max(FEWEST_BINS), ..Self::default() }
    }

    /// Separate recordings are added up as if they had started together.
    pub(super) fn begin_recording(&mut self, window: &Window) {
        self.window = *window;
        self.start = window.from.max(window.opened);
        self.advance(window.opened);
    }

    pub(super) fn advance(&mut self, now: Time) {
        let last = self.window.to.map_or(now.0, |to| now.0.min(to.0.saturating_sub(1)));
        let elapsed = last.saturating_sub(self.start.0);
        self.ticks = self.ticks.max(elapsed.saturating_add(1));
        while self.needs_wider_bins() {
            self.widen();
        }
        self.is_early = now < self.start;
        let is_over = self.window.to.is_some_and(|to| now >= to);
        self.current = if is_over { None } else { Some((elapsed >> self.shift) as u32) };
    }

    fn needs_wider_bins(&self) -> bool {
        let bins = self.len() as u64;
        bins > self.most_bins || (self.entry_count > MOST_ENTRIES && bins >= 2 * FEWEST_BINS)
    }

    /// Notes when the last process stopped running, if all have.
    pub(super) fn note_standstill(&mut self, time: Option<Time>) {
        self.last_running = time.map(|time| (time.0.saturating_sub(self.start.0) >> self.shift) as u32);
    }

    /// Merges each pair of bins into one.
    fn widen(&mut self) {
        self.shift += 1;
        for entries in &mut self.entries {
            let before = entries.len();
            for entry in entries.iter_mut() {
                entry.bin /= 2;
            }
            entries.dedup_by(|later, earlier| {
                let same_bin = later.bin == earlier.bin;
                if same_bin {
                    earlier.append(later);
                }
                same_bin
            });
            entries.shrink_to_fit();
            self.entry_count -= before - entries.len();
        }
    }

    #[inline]
    pub(super) fn rise(&mut self, block: &LiveBlock) {
        let mut entry = entry_for(block, block.held, true, 1.0);
        if !block.carried && self.window.contains(block.time) {
            entry.allocated = entry.change;
            entry.allocated_variance = entry.variance as f32;
            entry.allocated_block_variance = block.weight().spread.powi(2) as f32;
        }
        let predates_first_file = block.carried && block.time <= self.window.opened;
        self.enter(block, entry, self.is_early || predates_first_file);
    }

    /// Takes away `bytes` of a block. `ends_block` says whether that was all that was left of it.
    #[inline]
    pub(super) fn fall(&mut self, block: &LiveBlock, bytes: u64, ends_block: bool) {
        let entry = entry_for(block, bytes, ends_block, -1.0);
        self.enter(block, BinEntry { dip: entry.change.bytes, ..entry }, self.is_early);
    }

    /// Adds a change to the present bin of a block's bucket. An opening is a change from before the first bin.
    #[inline]
    fn enter(&mut self, block: &LiveBlock, entry: BinEntry, is_opening: bool) {
        let Some(bucket) = block.bucket else { return };
        let Some(bin) = self.current else { return };
        if is_opening {
            self.openings.entry(bucket).or_default().append(&entry);
        }
        if self.entries.len() <= bucket as usize {
            self.entries.resize_with(bucket as usize + 1, Vec::new);
        }
        let entries = &mut self.entries[bucket as usize];
        match entries.last_mut() {
            Some(last) if last.bin == bin => last.append(&entry),
            _ => {
                // Where buckets are many, most have one entry or two. A plain push would make room for four.
                if entries.len() < 2 {
                    entries.reserve_exact(1);
                }
                entries.push(BinEntry { bin, ..entry });
                self.entry_count += 1;
            }
        }
    }

    /// How many bins are in use. The last may be only partly covered by the recording.
    pub fn len(&self) -> usize {
        (self.ticks.saturating_sub(1) >> self.shift) as usize + 1
    }

    /// How long a bin is. The first begins with the window, or with the first file if that is later.
    pub fn width(&self) -> Time {
        Time(1 << self.shift)
    }

    pub fn entries(&self, bucket: u32) -> &[BinEntry] {
        self.entries.get(bucket as usize).map_or(&[], Vec::as_slice)
    }

    /// What a bucket had live before the first bin, as a change from nothing.
    pub fn opening(&self, bucket: u32) -> Option<&BinEntry> {
        self.openings.get(&bucket)
    }

    /// The level of some buckets together, for every bin.
    pub fn levels(&self, buckets: &[u32]) -> Vec<BinLevel> {
        let mut levels = vec![BinLevel::default(); self.len()];
        for entry in buckets.iter().flat_map(|&bucket| self.entries(bucket)) {
            let change = &mut levels[entry.bin as usize];
            change.bytes += entry.change.bytes;
            change.variance += entry.variance;
            change.floor += entry.dip;
        }
        // So far each level holds its bin's changes. A running sum turns those into levels.
        let mut before = BinLevel::default();
        for level in &mut levels {
            level.floor += before.bytes;
            level.bytes += before.bytes;
            level.variance += before.variance;
            before = *level;
        }
        levels
    }

    /// Like [`Self::levels`], but without the bins after every process had stopped running.
    pub fn levels_while_running(&self, buckets: &[u32]) -> Vec<BinLevel> {
        let mut levels = self.levels(buckets);
        if let Some(last) = self.last_running {
            levels.truncate(last as usize + 1);
        }
        levels
    }
}

/// The change by `bytes` of a block, upward or downward as `sign` says.
#[inline]
fn entry_for(block: &LiveBlock, bytes: u64, counts_as_block: bool, sign: f64) -> BinEntry {
    let weight = block.weight();
    let bytes = bytes as f64;
    let blocks = if counts_as_block { sign * weight.blocks } else { 0.0 };
    BinEntry {
        change: Quantity { bytes: sign * bytes * weight.blocks, blocks },
        variance: sign * (bytes * weight.spread).powi(2),
        ..BinEntry::default()
    }
}
