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
use self::tables::{KnownLocations, PprofTables};
use super::destination::Destination;
use super::{progress, wording};
use crate::format::{Header, Time};
use crate::profile::Split;
use crate::query::{Answer, Grain, Grouping, Metric, Question, Row, RowScope};

const SAMPLE_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

/// The index of each type in [`SAMPLE_TYPES`].
const ALLOC_OBJECTS: usize = 0;
const ALLOC_SPACE: usize = 1;
const INUSE_OBJECTS: usize = 2;
const INUSE_SPACE: usize = 3;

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
    /// The indices of these types in [`SAMPLE_TYPES`].
    fn range(self) -> Range<usize> {
        match self {
            Self::All => ALLOC_OBJECTS..INUSE_SPACE + 1,
            Self::Alloc => ALLOC_OBJECTS..ALLOC_SPACE + 1,
            Self::Inuse => INUSE_OBJECTS..INUSE_SPACE + 1,
        }
    }
}

/// So many samples are encoded at a time.
const SAMPLES_AT_ONCE: usize = 1024;

/// Writes the profile to `output`, for which `-` is stdout.
pub fn write(question: &Question, values: Values, output: &Path) -> Result<()> {
    let destination = Destination::new(output, question.inputs.iter(), "a pprof profile is binary")?;
    let mut answer = progress::answer(question)?;
    let mut rows =
        answer.rows_by(Grouping { grain: Grain::Address, ..question.grouping }, RowScope::Recorded);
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
    tables: PprofTables,
    known: KnownLocations<'a>,
}

/// A time of the recording, in nanoseconds since its start.
fn nanos(time: Time) -> i64 {
    i64::try_from(time.0.saturating_mul(Time::TICK_NANOS)).unwrap_or(i64::MAX)
}

/// The wall clock, so many nanoseconds into a recording.
fn unix_nanos(header: &Header, elapsed: i64) -> i64 {
    (header.unix_millis as i64).saturating_mul(1_000_000).saturating_add(elapsed)
}

impl<'a> Builder<'a> {
    fn new(answer: &'a Answer<'a>, values: Values) -> Self {
        Self { answer, values, tables: PprofTables::new(), known: KnownLocations::default() }
    }

    fn write(mut self, out: &mut impl Write, rows: &'a [Row], comments: Vec<String>) -> io::Result<()> {
        let facts = &self.answer.profile.facts;
        let types = self.values.range();
        let shown = self.default_type();
        let (time, duration) = self.time_and_duration(shown);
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
            time_nanos: unix_nanos(&facts.header, time),
            duration_nanos: duration,
            comment: comments.iter().map(|comment| self.tables.string(comment)).collect(),
            ..self.tables.profile()
        };
        out.write_all(&rest.encode_to_vec())
    }

    /// The index of the sample type that a viewer shows first. That is the metric's own, if the profile has it.
    fn default_type(&self) -> usize {
        let of_metric = match self.answer.metric {
            Metric::Calls => ALLOC_OBJECTS,
            Metric::Allocated | Metric::Temporary => ALLOC_SPACE,
            Metric::Peak | Metric::Live | Metric::Growth | Metric::Trend => INUSE_SPACE,
        };
        let types = self.values.range();
        if types.contains(&of_metric) { of_metric } else { types.end - 1 }
    }

    /// When the profile begins and how long it lasts, in nanoseconds.
    ///
    /// Parca adds up the profiles that have a duration, which is wrong for what is merely in use. So a profile that
    /// is about one instant has no duration, as in Go.
    fn time_and_duration(&self, default_type: usize) -> (i64, i64) {
        let facts = &self.answer.profile.facts;
        let metric = self.answer.metric;
        let start = nanos(facts.window.opened.max(facts.window.from));
        let end = nanos(facts.window.to.map_or(facts.end, |to| to.min(facts.end)));
        if default_type <= ALLOC_SPACE || metric == Metric::Growth {
            (start, (end - start).max(0))
        } else if metric == Metric::Peak {
            (nanos(facts.peak_time), 0)
        } else {
            (facts.window.at.map_or(end, nanos), 0)
        }
    }

    /// Makes a row's sample. `block_sums` has the running sums of the allocated blocks and of those in use. The format
    /// has only whole numbers, so each row takes up what rounding left over before it, and the totals stay unbiased.
    fn sample(&mut self, row: &'a Row, block_sums: &mut [f64; 2]) -> proto::Sample {
        let answer = self.answer;
        let figures = answer.figures_of(row);
        let tallies = match answer.metric {
            Metric::Temporary => [figures.temporary, figures.live],
            Metric::Peak | Metric::Growth | Metric::Trend => {
                [figures.allocated, answer.metric.tally(&figures)]
            }
            _ => [figures.allocated, figures.live],
        };
        let mut values = Vec::new();
        for (tally, sum) in tallies.iter().zip(block_sums) {
            let before = sum.round();
            *sum += tally.blocks;
            values.extend([(sum.round() - before) as i64, tally.bytes.round() as i64]);
        }
        let sampled =
            [&figures.allocated, &figures.live, &figures.freed].into_iter().find(|tally| tally.samples > 0);
        let mean_size = sampled.map_or(0, |tally| tally.sizes().mean.round() as i64);
        let mut label = vec![proto::Label { key: self.tables.string("bytes"), num: mean_size, text: 0 }];
        if answer.question.by.split() != Split::Size
            && let Some(name) = answer.facet_label(row.facet)
        {
            let key = self.tables.string(&answer.question.by.noun().0);
            label.push(proto::Label { key, text: self.tables.string(&name), num: 0 });
        }
        let location_id = self.tables.stack(answer, row, &mut self.known);
        proto::Sample { location_id, value: values[self.values.range()].to_vec(), label }
    }
}
