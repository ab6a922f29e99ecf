//! Gathers buckets into rows, and ranks them.

use std::hash::{Hash, Hasher};

use hashbrown::HashTable;
use rustc_hash::FxHasher;

use super::{Answer, FrameId, Grain, Grouping, Metric, trend};
use crate::profile::{Facet, Figures, Interner};

/// Some buckets that go by one name. There may be a million rows, so their figures are summed only when
/// [`Answer::figures_of`] is asked.
#[derive(Clone, Debug)]
pub struct Row {
    pub facet: Facet,
    /// The frames of the row's heaviest bucket that name it, the innermost first.
    pub frames: Box<[FrameId]>,
    /// The metric's value.
    pub value: f64,
    /// Under `--children`, the part of the value that the row's innermost frame has allocated itself.
    pub own: f64,
    /// Its buckets, the heaviest first.
    pub members: Vec<u32>,
}

/// Which buckets make rows. The others need not be symbolized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowScope {
    /// The buckets that have blocks which the metric counts.
    Counted,
    /// The buckets that have any recorded blocks.
    Recorded,
    /// Those too whose blocks only a census has found.
    Every,
}

/// `--top` and `--percent-limit`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub top: Option<usize>,
    pub percent: f64,
}

impl Limits {
    /// How many rows to show, given their `values` with the largest first. `usual` stands in for `--top`, and for
    /// either of them 0 means no limit.
    pub fn count(&self, values: impl Iterator<Item = f64>, total: f64, usual: usize) -> usize {
        let top = match self.top.unwrap_or(usual) {
            0 => usize::MAX,
            top => top,
        };
        let least = total.abs() * self.percent / 100.0;
        values.take(top).take_while(|value| value.abs() >= least).count()
    }
}

impl Answer<'_> {
    /// A bucket's figures as its row shows them. In a process's row, the peak is that process's own.
    pub fn figures(&self, bucket: u32) -> Figures {
        self.figures_of_all(&[bucket])
    }

    pub fn figures_of(&self, row: &Row) -> Figures {
        self.figures_of_all(&row.members)
    }

    /// The figures of some distinct buckets together.
    pub fn figures_of_all(&self, buckets: &[u32]) -> Figures {
        let mut figures = self.sums(buckets);
        figures.trend = trend::of(&self.profile, buckets, &figures);
        figures
    }

    /// The figures of some distinct buckets without their trend, which is slow to work out.
    pub fn sums(&self, buckets: &[u32]) -> Figures {
        let mut figures = Figures::default();
        for &bucket in buckets.iter() {
            self.profile.ledger.add_to_row(&mut figures, bucket);
        }
        figures
    }

    /// The rows that were asked for, the largest first.
    pub fn rows(&mut self, scope: RowScope) -> Vec<Row> {
        self.rows_by(self.question.grouping, scope)
    }

    /// The rows of another grouping than the question's, the largest first.
    pub fn rows_by(&mut self, grouping: Grouping, scope: RowScope) -> Vec<Row> {
        self.gather(&self.kept.clone(), grouping, scope)
    }

    /// The rows that just these buckets make, the largest first.
    pub(super) fn rows_of(&mut self, buckets: &[u32]) -> Vec<Row> {
        self.gather(buckets, self.question.grouping, RowScope::Every)
    }

    /// One row, broken down by call path.
    pub fn stacks_of(&mut self, row: &Row, depth: usize) -> Vec<Row> {
        self.gather(
            &row.members,
            Grouping { grain: Grain::Line, depth: Some(depth), children: false },
            RowScope::Recorded,
        )
    }

    /// The buckets that are in scope, each with its value, the heaviest first.
    fn weigh(&self, buckets: &[u32], scope: RowScope) -> Vec<(u32, f64)> {
        // Any bucket may add to a row's trend, though it has none of its own.
        let (metric, scope) = if self.metric == Metric::Trend {
            (Metric::Allocated, RowScope::Recorded)
        } else {
            (self.metric, scope)
        };
        let weigh = |&number: &u32| {
            let figures = self.sums(&[number]);
            let is_counted = !metric.tally(&figures).is_empty()
                || self.metric == Metric::Trend && !figures.shed.is_empty();
            let recorded = [&figures.allocated, &figures.freed, &figures.live];
            let wanted = match scope {
                RowScope::Counted => is_counted,
                RowScope::Recorded => is_counted || recorded.iter().any(|tally| !tally.is_empty()),
                RowScope::Every => true,
            };
            wanted.then(|| (number, metric.value(&figures)))
        };
        let mut weighed = Vec::from_iter(buckets.iter().filter_map(weigh));
        weighed.sort_unstable_by(|a, b| b.1.abs().total_cmp(&a.1.abs()).then(a.0.cmp(&b.0)));
        weighed
    }

    /// Gathers buckets into rows, the largest first.
    fn gather(&mut self, buckets: &[u32], grouping: Grouping, scope: RowScope) -> Vec<Row> {
        let mut set = RowSet::new(grouping.grain);
        for (bucket, value) in self.weigh(buckets, scope) {
            let facet = self.profile.ledger.buckets[bucket as usize].facet;
            let path = set.places.path(self, bucket, grouping);
            let depth = grouping.depth.filter(|&depth| depth > 0).unwrap_or(path.len());
            // Under `--children` a row begins at every frame of the path, and otherwise only at the site.
            let row_count = if grouping.children { path.len().max(1) } else { 1 };
            for first in 0..row_count {
                let end = first.saturating_add(depth).min(path.len());
                let row = set.row(facet, &path[first..end]);
                // A recursive function is in a stack many times, but holds its blocks once.
                if row.members.last() == Some(&bucket) {
                    continue;
                }
                row.members.push(bucket);
                row.value += value;
                if first == 0 {
                    row.own += value;
                }
            }
        }
        let mut rows = set.into_rows();
        if self.metric == Metric::Trend {
            for row in &mut rows {
                // Up to here the row was weighed by its allocated bytes, which now only apportion its trend.
                let trend = self.figures_of(row).trend.bytes;
                row.own = if row.value > 0.0 { trend * row.own / row.value } else { trend };
                row.value = trend;
            }
        }
        if scope == RowScope::Counted && matches!(self.metric, Metric::Growth | Metric::Trend) {
            rows.retain(|row| row.value != 0.0);
        }
        rows.sort_by(|a, b| b.value.abs().total_cmp(&a.value.abs()));
        rows
    }

    /// A row's name, on one line.
    pub fn key(&self, row: &Row, grain: Grain) -> String {
        let frames: Vec<_> = row.frames.iter().map(|&frame| grain.label(&self.names[frame])).collect();
        match self.facet_label(row.facet) {
            Some(facet) if frames.is_empty() => facet,
            Some(facet) => format!("{facet}: {}", frames.join(" ← ")),
            None => frames.join(" ← "),
        }
    }
}

/// The rows that have been made so far, which can be found by their facet and frames.
struct RowSet {
    places: Places,
    rows: Vec<Row>,
    /// The hash and the index of each row. Both are short, since there may be a million rows.
    index: HashTable<(u32, u32)>,
}

impl RowSet {
    fn new(grain: Grain) -> Self {
        Self { places: Places::new(grain), rows: Vec::new(), index: HashTable::new() }
    }

    /// The row with this facet and these frames. It is made if there is none yet.
    fn row(&mut self, facet: Facet, frames: &[FrameId]) -> &mut Row {
        let hash = self.places.hash(facet, frames);
        let is_same = |&(_, number): &(u32, u32)| {
            let row = &self.rows[number as usize];
            row.facet == facet && self.places.of(&row.frames).eq(self.places.of(frames))
        };
        let entry = self.index.entry(widen(hash), is_same, |&(hash, _)| widen(hash));
        let (_, number) = *entry.or_insert((hash, self.rows.len() as u32)).get();
        if number as usize == self.rows.len() {
            // Most rows have one bucket, and a vector's first growth would make room for four.
            let members = Vec::with_capacity(1);
            self.rows.push(Row { facet, frames: frames.into(), value: 0.0, own: 0.0, members });
        }
        &mut self.rows[number as usize]
    }

    fn into_rows(self) -> Vec<Row> {
        self.rows
    }
}

/// Repeats a short hash in both halves of a word, because the hash table uses both its high and its low bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Gives each frame a number, which is the same for the frames that a grain does not tell apart.
struct Places {
    grain: Grain,
    identities: Interner<String>,
    /// The number of each frame that has been met, by its id.
    numbers: Vec<Option<u32>>,
}

impl Places {
    fn new(grain: Grain) -> Self {
        Self { grain, identities: Interner::default(), numbers: Vec::new() }
    }

    /// As many of a bucket's frames as the grouping needs.
    fn path(&mut self, answer: &mut Answer, bucket: u32, grouping: Grouping) -> Vec<FrameId> {
        let Some(depth) = grouping.depth else { return Vec::new() };
        // By file or module, the frames of calls within one of those are merged, so more than `depth` may be needed.
        let is_coarse = matches!(self.grain, Grain::File | Grain::Module);
        let depth = if grouping.children || is_coarse && depth > 1 { 0 } else { depth };
        let mut frames = answer.fold(bucket, depth).frames;
        for &frame in &frames {
            self.numbers.resize(self.numbers.len().max(frame.0 as usize + 1), None);
            self.numbers[frame.0 as usize]
                .get_or_insert_with(|| self.identities.intern(self.grain.identity(&answer.names[frame])));
        }
        if is_coarse {
            frames.dedup_by_key(|frame| self.numbers[frame.0 as usize]);
        }
        frames
    }

    /// The numbers of frames that [`Self::path`] has returned.
    fn of(&self, frames: &[FrameId]) -> impl Iterator<Item = Option<u32>> {
        frames.iter().map(|frame| self.numbers[frame.0 as usize])
    }

    fn hash(&self, facet: Facet, frames: &[FrameId]) -> u32 {
        let mut hasher = FxHasher::default();
        facet.hash(&mut hasher);
        for number in self.of(frames).flatten() {
            hasher.write_u32(number);
        }
        hasher.finish() as u32
    }
}
