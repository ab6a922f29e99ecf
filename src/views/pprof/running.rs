//! The profile of a recording that goes on, as Go's runtime gives it: what is in use now, and all that has ever been
//! allocated. A scraper subtracts one such profile from the next, so a stack's sample never changes its identity.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use indexmap::IndexMap;
use prost::Message;

use super::tables::{KnownLocations, PprofTables};
use super::{ALLOC_SPACE, INUSE_OBJECTS, INUSE_SPACE, SAMPLE_TYPES, nanos, proto, unix_nanos};
use crate::profile::{Facet, Tally};
use crate::query::{Answer, Grain, Grouping, RowScope};

/// The four values of each stack, by the ids of its locations.
type Samples = IndexMap<Vec<u64>, [f64; 4]>;

/// The sample type that a viewer shows first. Its value is its index among the types.
#[derive(Clone, Copy)]
pub enum Shown {
    AllocatedBytes = ALLOC_SPACE as isize,
    BytesInUse = INUSE_SPACE as isize,
}

/// The totals of a recording over all its files so far. They grow with the number of different stacks, and not with
/// the number of files.
pub struct RunningTotals {
    tables: PprofTables,
    /// What was allocated in the files that are over.
    earlier: Samples,
}

impl RunningTotals {
    pub fn new() -> Self {
        Self { tables: PprofTables::new(), earlier: Samples::new() }
    }

    /// Takes in a file that is over. The next one restates the blocks that are still in use.
    pub fn add_finished_file(&mut self, answer: &mut Answer) {
        self.earlier = self.totals_with(answer);
        for values in self.earlier.values_mut() {
            values[INUSE_OBJECTS..].fill(0.0);
        }
    }

    /// The gzipped profile of the earlier files and the current one.
    pub fn encode(
        &mut self,
        answer: &mut Answer,
        shown: Shown,
        mut comments: Vec<String>,
    ) -> io::Result<Vec<u8>> {
        let sample = |(location_id, values): (Vec<u64>, [f64; 4])| proto::Sample {
            location_id,
            value: values.map(|value| value.round() as i64).into(),
            label: Vec::new(),
        };
        let sample = self.totals_with(answer).into_iter().map(sample).collect();
        comments.extend(answer.seen().lost_events());
        let facts = &answer.profile.facts;
        let tables = &mut self.tables;
        let mut profile = proto::Profile {
            sample,
            sample_type: SAMPLE_TYPES.map(|kind| tables.value_type(kind)).into(),
            default_sample_type: tables.string(SAMPLE_TYPES[shown as usize].0),
            period_type: Some(tables.value_type(("space", "bytes"))),
            period: facts.intervals.overall.max(1) as i64,
            time_nanos: unix_nanos(&facts.header, nanos(facts.end)),
            ..tables.profile()
        };
        // Comments name processes and files, and would pile up in the lasting tables. So they go only into this copy.
        for comment in comments {
            profile.comment.push(profile.string_table.len() as i64);
            profile.string_table.push(comment);
        }
        let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&profile.encode_to_vec())?;
        gzip.finish()
    }

    /// The totals of the earlier files, with those of an answer added.
    fn totals_with(&mut self, answer: &mut Answer) -> Samples {
        let rows = answer
            .rows_by(Grouping { grain: Grain::Address, depth: Some(0), children: false }, RowScope::Recorded);
        let mut samples = self.earlier.clone();
        let mut known = KnownLocations::default();
        self.tables.add_program(answer);
        for row in &rows {
            let figures = answer.sums(&row.members);
            // What an ended process never freed counts as live in a report, but is no longer in use.
            let has_ended = |image: u32| answer.profile.images[image as usize].ended.is_some();
            let in_use = if matches!(row.facet, Facet::Process(image) if has_ended(image)) {
                Tally::default()
            } else {
                figures.live
            };
            let values = [figures.allocated.blocks, figures.allocated.bytes, in_use.blocks, in_use.bytes];
            let sums = samples.entry(self.tables.stack(answer, row, &mut known)).or_default();
            for (sum, value) in sums.iter_mut().zip(values) {
                *sum += value;
            }
        }
        samples
    }
}
