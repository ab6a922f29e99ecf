//! A gzipped pprof profile, laid out as Go's heap profile is.

mod proto;
mod running;
mod tables;

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use flate2::write::GzEncoder;
use prost::Message;

pub use self::running::{RunningTotals, Shown};
use self::tables::{KnownLocations, Tables};
use super::destination::Destination;
use super::{progress, wording};
use crate::format::Time;
use crate::profile::Split;
use crate::query::{Answer, Grain, Grouping, Metric, Question, Row, Scope};

const SAMPLE_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

/// Which of the four sample types a profile has.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Values {
    /// alloc_objects, alloc_space, inuse_objects and inuse_space
    All,
    /// Only what is live at one instant
    Inuse,
    /// Only what was allocated over the recording's duration
    Alloc,
}

impl Values {
    /// Their places in [`SAMPLE_TYPES`].
    fn range(self) -> Range<usize> {
        match self {
            Self::All => 0..4,
            Self::Alloc => 0..2,
            Self::Inuse => 2..4,
        }
    }
}

const SAMPLES_AT_ONCE: usize = 1024;

/// An `output` of `-` is stdout.
pub fn write(question: &Question, values: Values, output: &Path) -> Result<()> {
    let destination = Destination::new(output, question.inputs.iter(), "a pprof profile is binary")?;
    let mut answer = progress::answer(question)?;
    let mut rows = answer.rows_by(Grouping { grain: Grain::Address, ..question.grouping }, Scope::Recorded);
    let total = answer.metric.value(&answer.totals);
    rows.truncate(question.limits.count(rows.iter().map(|row| row.value), total, 0));
    let notes = [answer.caveats(), answer.row_notes(&rows)].concat();
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
    Builder::new(&answer, values).write(&mut gzip, &rows, [answer.faults(), notes.clone()].concat())?;
    destination.write(&gzip.finish()?)?;
    wording::footnotes_aside(&answer.faults(), &notes)
}

struct Builder<'a> {
    answer: &'a Answer<'a>,
    values: Values,
    tables: Tables,
    known: KnownLocations<'a>,
}

fn nanos(time: Time) -> i64 {
    i64::try_from(time.0.saturating_mul(Time::TICK_NANOS)).unwrap_or(i64::MAX)
}

impl<'a> Builder<'a> {
    fn new(answer: &'a Answer<'a>, values: Values) -> Self {
        Self { answer, values, tables: Tables::new(), known: KnownLocations::default() }
    }

    fn write(mut self, out: &mut impl Write, rows: &'a [Row], comments: Vec<String>) -> io::Result<()> {
        let (facts, metric) = (&self.answer.profile.facts, self.answer.metric);
        let start = nanos(facts.window.opened.max(facts.window.from));
        let end = nanos(facts.window.to.map_or(facts.end, |to| to.min(facts.end)));
        let shown = match metric {
            Metric::Calls => 0,
            Metric::Allocated | Metric::Temporary => 1,
            Metric::Peak | Metric::Live | Metric::Growth | Metric::Trend => 3,
        };
        let types = self.values.range();
        let shown = if types.contains(&shown) { shown } else { types.end - 1 };
        // Parca adds up the profiles that have a duration, which is wrong for what is merely in use. So like
        // Go's heap profile, one that is about an instant has none.
        let (time, duration) = match metric {
            _ if shown < 2 => (start, (end - start).max(0)),
            Metric::Growth => (start, (end - start).max(0)),
            Metric::Peak => (nanos(facts.peak_time), 0),
            _ => (facts.window.at.map_or(end, nanos), 0),
        };
        self.tables.add_program(self.answer);
        let mut blocks = [0.0; 2];
        // Messages that follow one another are read as one, so the samples need not all be kept.
        for rows in rows.chunks(SAMPLES_AT_ONCE) {
            let sample = rows.iter().map(|row| self.sample(row, &mut blocks)).collect();
            out.write_all(&proto::Profile { sample, ..Default::default() }.encode_to_vec())?;
        }
        let rest = proto::Profile {
            sample_type: SAMPLE_TYPES[types].iter().map(|&kind| self.tables.value_type(kind)).collect(),
            default_sample_type: self.tables.string(SAMPLE_TYPES[shown].0),
            period_type: Some(self.tables.value_type(("space", "bytes"))),
            period: facts.intervals.overall.max(1) as i64,
            time_nanos: (facts.header.unix_millis as i64).saturating_mul(1_000_000).saturating_add(time),
            duration_nanos: duration,
            comment: comments.iter().map(|comment| self.tables.string(comment)).collect(),
            ..self.tables.profile()
        };
        out.write_all(&rest.encode_to_vec())
    }

    /// `blocks` are the running sums of the two counts. The format has only whole numbers, so each row
    /// takes up what rounding left over from those before it, and the totals stay unbiased.
    fn sample(&mut self, row: &'a Row, blocks: &mut [f64; 2]) -> proto::Sample {
        let (answer, figures) = (self.answer, &self.answer.figures_of(row));
        let tallies = match answer.metric {
            Metric::Temporary => [figures.temporary, figures.live],
            Metric::Peak | Metric::Growth | Metric::Trend => {
                [figures.allocated, answer.metric.tally(figures)]
            }
            _ => [figures.allocated, figures.live],
        };
        let value = tallies.iter().zip(blocks).flat_map(|(tally, sum)| {
            let before = std::mem::replace(sum, *sum + tally.blocks);
            [(sum.round() - before.round()) as i64, tally.bytes.round() as i64]
        });
        let value = Vec::from_iter(value)[self.values.range()].to_vec();
        let size =
            [&figures.allocated, &figures.live, &figures.freed].into_iter().find(|tally| tally.samples > 0);
        let num = size.map_or(0, |tally| tally.sizes().mean.round() as i64);
        let mut label = vec![proto::Label { key: self.tables.string("bytes"), num, ..Default::default() }];
        if let Some(name) =
            answer.facet_label(row.facet).filter(|_| answer.question.by.split() != Split::Size)
        {
            let key = self.tables.string(&answer.question.by.noun().0);
            label.push(proto::Label { key, text: self.tables.string(&name), num: 0 });
        }
        proto::Sample { location_id: self.tables.stack(answer, row, &mut self.known), value, label }
    }
}
