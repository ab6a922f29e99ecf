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
    /// Innermost first, as its heaviest bucket has them.
    pub frames: Box<[FrameId]>,
    /// The metric's value.
    pub value: f64,
    /// The part of it that no callee allocated.
    pub own: f64,
    /// Its buckets, the heaviest first.
    pub members: Vec<u32>,
}

/// Which buckets make rows. The others need not be symbolized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Those that the metric counts.
    Counted,
    Recorded,
    /// Also those that only a census has found blocks of.
    Every,
}

/// `--top` and `--percent-limit`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub top: Option<usize>,
    pub percent: f64,
}

impl Limits {
    /// How many of some values, the largest first, to show. A `top` of 0 is no limit.
    pub fn count(&self, values: impl Iterator<Item = f64>, total: f64, usual: usize) -> usize {
        let top = Some(self.top.unwrap_or(usual)).filter(|&top| top > 0).unwrap_or(usize::MAX);
        values.take(top).take_while(|value| value.abs() >= total.abs() * self.percent / 100.0).count()
    }
}

impl Answer<'_> {
    /// A bucket's figures as a row has them: a process's row shows its own peak.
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

    /// The same without the trend, which is slow to work out and is no sum.
    pub fn sums(&self, buckets: &[u32]) -> Figures {
        let mut figures = Figures::default();
        buckets.iter().for_each(|&bucket| self.profile.ledger.add_to_row(&mut figures, bucket));
        figures
    }

    /// The rows that were asked for, the largest first.
    pub fn rows(&mut self, scope: Scope) -> Vec<Row> {
        self.rows_by(self.question.grouping, scope)
    }

    pub fn rows_by(&mut self, grouping: Grouping, scope: Scope) -> Vec<Row> {
        self.gather(&self.kept.clone(), grouping, scope)
    }

    /// The same for just these buckets.
    pub(super) fn rows_of(&mut self, buckets: &[u32]) -> Vec<Row> {
        self.gather(buckets, self.question.grouping, Scope::Every)
    }

    /// One row, broken down by call path.
    pub fn stacks_of(&mut self, row: &Row, depth: usize) -> Vec<Row> {
        self.gather(
            &row.members,
            Grouping { grain: Grain::Line, depth: Some(depth), children: false },
            Scope::Recorded,
        )
    }

    /// The buckets that are in scope, each with its value, the heaviest first.
    fn weigh(&self, buckets: &[u32], scope: Scope) -> Vec<(u32, f64)> {
        // Any bucket may add to a row's trend, though it has none of its own.
        let (metric, scope) = if self.metric == Metric::Trend {
            (Metric::Allocated, Scope::Recorded)
        } else {
            (self.metric, scope)
        };
        let weigh = |&number: &u32| {
            let figures = self.sums(&[number]);
            let others = [&figures.allocated, &figures.freed, &figures.live];
            let wanted = scope == Scope::Every
                || !metric.tally(&figures).is_empty()
                || self.metric == Metric::Trend && !figures.shed.is_empty()
                || scope == Scope::Recorded && others.iter().any(|tally| !tally.is_empty());
            wanted.then(|| (number, metric.value(&figures)))
        };
        let mut weighed = Vec::from_iter(buckets.iter().filter_map(weigh));
        weighed.sort_unstable_by(|a, b| b.1.abs().total_cmp(&a.1.abs()).then(a.0.cmp(&b.0)));
        weighed
    }

    fn gather(&mut self, buckets: &[u32], grouping: Grouping, scope: Scope) -> Vec<Row> {
        let mut places = Places::new(grouping.grain);
        let (mut rows, mut numbers) = (Vec::<Row>::new(), HashTable::<(u32, u32)>::new());
        for (bucket, value) in self.weigh(buckets, scope) {
            let facet = self.profile.ledger.buckets[bucket as usize].facet;
            let path = places.path(self, bucket, grouping);
            let depth = grouping.depth.filter(|&depth| depth > 0).unwrap_or(path.len());
            for first in 0..if grouping.children { path.len().max(1) } else { 1 } {
                let frames = &path[first..first.saturating_add(depth).min(path.len())];
                let hash = places.hash(facet, frames);
                let is_it = |&(_, number): &(u32, u32)| {
                    let row = &rows[number as usize];
                    row.facet == facet && places.of(&row.frames).eq(places.of(frames))
                };
                let entry = numbers.entry(widen(hash), is_it, |&(hash, _)| widen(hash));
                let number = entry.or_insert((hash, rows.len() as u32)).get().1 as usize;
                if number == rows.len() {
                    let members = Vec::with_capacity(1);
                    rows.push(Row { facet, frames: frames.into(), value: 0.0, own: 0.0, members });
                }
                let row = &mut rows[number];
                // A recursive function is in a stack many times, and holds its blocks once.
                if row.members.last() != Some(&bucket) {
                    row.members.push(bucket);
                    row.value += value;
                    row.own += if first == 0 { value } else { 0.0 };
                }
            }
        }
        drop(numbers);
        if self.metric == Metric::Trend {
            for row in &mut rows {
                let trend = self.figures_of(row).trend.bytes;
                (row.own, row.value) =
                    (if row.value > 0.0 { trend * row.own / row.value } else { trend }, trend);
            }
        }
        if scope == Scope::Counted && matches!(self.metric, Metric::Growth | Metric::Trend) {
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

/// Spreads a short hash over a word, of which a hash table reads both ends.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Numbers frames so that those that are the same at one grain are equal.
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
        // Calls within one file or module are no step at those grains.
        let coarse = matches!(self.grain, Grain::File | Grain::Module);
        let depth = if grouping.children || coarse && depth > 1 { 0 } else { depth };
        let mut frames = answer.fold(bucket, depth).frames;
        for &frame in &frames {
            self.numbers.resize(self.numbers.len().max(frame.0 as usize + 1), None);
            self.numbers[frame.0 as usize]
                .get_or_insert_with(|| self.identities.intern(self.grain.identity(&answer.names[frame])));
        }
        if coarse {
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
        self.of(frames).flatten().for_each(|number| hasher.write_u32(number));
        hasher.finish() as u32
    }
}
