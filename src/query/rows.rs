//! Gathers buckets into rows, and ranks them.

use rustc_hash::FxHashMap;

use super::{Answer, FrameId, Grain, Grouping, Metric};
use crate::profile::{Facet, Figures, Interner};

#[derive(Clone, Debug)]
pub struct Row {
    pub facet: Facet,
    /// Innermost first, as its heaviest bucket has them.
    pub frames: Vec<FrameId>,
    pub figures: Figures,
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
    All,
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
        let ledger = &self.profile.ledger;
        let figures = ledger.buckets[bucket as usize].figures.clone();
        Figures { peak: ledger.own_peaks.get(bucket as usize).copied().unwrap_or(figures.peak), ..figures }
    }

    /// The rows that were asked for, the largest first.
    pub fn rows(&mut self, scope: Scope) -> Vec<Row> {
        self.rows_by(self.question.grouping, scope)
    }

    pub fn rows_by(&mut self, grouping: Grouping, scope: Scope) -> Vec<Row> {
        self.gather(&self.kept.clone(), grouping, scope)
    }

    /// One row, broken down by call path.
    pub fn stacks_of(&mut self, row: &Row, depth: usize) -> Vec<Row> {
        self.gather(
            &row.members,
            Grouping { grain: Grain::Line, depth: Some(depth), children: false },
            Scope::All,
        )
    }

    fn gather(&mut self, buckets: &[u32], grouping: Grouping, scope: Scope) -> Vec<Row> {
        let metric = self.metric;
        let mut buckets: Vec<_> = (buckets.iter().copied())
            .filter_map(|number| {
                let figures = self.figures(number);
                let others = [&figures.allocated, &figures.freed, &figures.live];
                let wanted = !metric.tally(&figures).is_empty()
                    || scope == Scope::All && others.iter().any(|tally| !tally.is_empty());
                wanted.then(|| (number, metric.value(&figures)))
            })
            .collect();
        buckets.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));

        let mut places = Places::new(grouping.grain);
        let mut numbers = FxHashMap::<(Facet, Vec<u32>), usize>::default();
        let mut rows: Vec<Row> = Vec::new();
        for (number, value) in buckets {
            let (facet, figures) = (self.profile.ledger.buckets[number as usize].facet, self.figures(number));
            let (frames, path) = places.path(self, number, grouping);
            let depth = grouping.depth.filter(|&depth| depth > 0).unwrap_or(path.len());
            for first in 0..if grouping.children { path.len().max(1) } else { 1 } {
                let range = first..first.saturating_add(depth).min(path.len());
                let row = *numbers.entry((facet, path[range.clone()].to_vec())).or_insert_with(|| {
                    let (frames, figures) = (frames[range].to_vec(), Figures::default());
                    rows.push(Row { facet, frames, figures, value: 0.0, own: 0.0, members: Vec::new() });
                    rows.len() - 1
                });
                let row = &mut rows[row];
                // A recursive function is in a stack many times, and holds its blocks once.
                if row.members.last() != Some(&number) {
                    row.members.push(number);
                    row.figures += &figures;
                    row.value += value;
                    row.own += if first == 0 { value } else { 0.0 };
                }
            }
        }
        if scope == Scope::Counted && metric == Metric::Growth {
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

/// Numbers frames so that those that are the same at one grain are equal.
struct Places {
    grain: Grain,
    identities: Interner<String>,
    numbers: FxHashMap<FrameId, u32>,
}

impl Places {
    fn new(grain: Grain) -> Self {
        Self { grain, identities: Interner::default(), numbers: FxHashMap::default() }
    }

    /// As many of a bucket's frames as the grouping needs, and their numbers.
    fn path(&mut self, answer: &mut Answer, bucket: u32, grouping: Grouping) -> (Vec<FrameId>, Vec<u32>) {
        let Some(depth) = grouping.depth else { return Default::default() };
        // Calls within one file or module are no step at those grains.
        let coarse = matches!(self.grain, Grain::File | Grain::Module);
        let depth = if grouping.children || coarse && depth > 1 { 0 } else { depth };
        let frames = answer.fold(bucket, depth).frames;
        let number = |frame: FrameId| {
            let identity = || self.identities.intern(self.grain.identity(&answer.names[frame]));
            (frame, *self.numbers.entry(frame).or_insert_with(identity))
        };
        let mut path: Vec<_> = frames.into_iter().map(number).collect();
        if coarse {
            path.dedup_by_key(|(_, place)| *place);
        }
        path.into_iter().unzip()
    }
}
