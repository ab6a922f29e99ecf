//! Filters, groups and ranks a replay's buckets.
//!
//! A view puts a [`Question`], and gets an [`Answer`]. Each file of this folder gives `Answer` the methods for one topic.

pub mod advice;
mod caveats;
pub mod diff;
pub mod events;
mod folding;
pub mod gate;
mod grouping;
mod hints;
pub mod holders;
pub mod leaks;
mod metric;
mod names;
mod order;
pub mod rates;
pub mod resident;
mod rounding;
mod rows;
mod search;
pub mod seen;
pub mod suppressions;
pub mod timeline;
mod trend;

use std::path::PathBuf;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::profile::{Extras, Facet, Figures, Inputs, Plan, Profile, Selection};
use crate::symbols::Search;
use folding::FoldedStack;
pub use grouping::{By, Grain, Grouping};
pub use metric::{Measure, Metric};
pub use names::{Folding, FrameId, Names};
pub use order::Order;
pub use rows::{Limits, Row, RowScope};
pub use search::{Patterns, StackMatcher};

/// Everything that a view asks of its recordings.
#[derive(Clone, Debug)]
pub struct Question {
    pub inputs: Vec<PathBuf>,
    pub selection: Selection,
    pub patterns: Patterns,
    pub metric: Metric,
    pub by: By,
    pub grouping: Grouping,
    pub folding: Folding,
    pub limits: Limits,
    pub symfs: Option<PathBuf>,
    /// Whether no row will be asked for. That makes the replay far cheaper where there are many stacks.
    pub totals_only: bool,
    pub extras: Extras,
}

impl Question {
    /// The whole malloc heap at its peak, by site.
    pub fn about(inputs: Vec<PathBuf>) -> Self {
        Self {
            inputs,
            selection: Selection::default(),
            patterns: Patterns::default(),
            metric: Metric::Peak,
            by: By::Site,
            grouping: Grouping::new(By::Site, None, false),
            folding: Folding::default(),
            limits: Limits::default(),
            symfs: None,
            totals_only: false,
            extras: Extras::default(),
        }
    }

    /// The same question, for a view that never asks what became of the blocks that were not freed.
    pub fn without_leftovers(self) -> Self {
        Self { extras: Extras { leftovers: false, ..self.extras }, ..self }
    }

    /// The same question, which also looks for buffers that are grown step by step if it is about churn.
    pub fn with_chains(self) -> Self {
        let is_about_churn = matches!(self.metric, Metric::Allocated | Metric::Calls | Metric::Temporary);
        Self { extras: Extras { chains: is_about_churn && self.by != By::Lifetime, ..self.extras }, ..self }
    }

    /// The same question, with a trend for every row and for the totals.
    pub fn with_trends(self) -> Self {
        // A block's lifetime is known only once it has ended, so its row cannot be followed through time.
        let time_bins = self.extras.time_bins.or((self.by != By::Lifetime).then_some(trend::BINS));
        Self { extras: Extras { time_bins, ..self.extras }, ..self }
    }

    /// What the replay must do to answer this question.
    pub fn plan(&self) -> Plan {
        Plan {
            selection: self.selection.clone(),
            split: self.by.split(),
            extras: self.extras,
            without_stacks: self.totals_only,
            layers: None,
        }
    }

    pub fn names(&self) -> Names {
        Names::new(
            Search { symfs: self.symfs.clone(), recordings: self.inputs.clone() },
            self.folding.clone(),
        )
    }

    /// Replays the inputs. `progress` is told the length of each piece that is read.
    pub fn answer(&self, inputs: &Inputs, progress: &mut dyn FnMut(u64)) -> Result<Answer<'_>> {
        self.answer_with(inputs, self.names(), progress)
    }

    /// Replays the inputs with the names of an earlier answer on them, so that nothing is looked up twice.
    pub fn answer_with(
        &self,
        inputs: &Inputs,
        mut names: Names,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Answer<'_>> {
        let mut profile = Profile::replay(inputs, &self.plan(), &mut names, progress)?;
        // A scan comes after the blocks that it can give types to, so those take a second replay.
        let has_untyped = profile.ledger.buckets.iter().any(|bucket| bucket.facet == Facet::Type(None));
        if has_untyped && names.learn_types_from_scans(&profile) {
            drop(profile);
            profile = Profile::replay(inputs, &self.plan(), &mut names, &mut |_| {})?;
        }
        Ok(Answer::new(self, profile, names))
    }
}

/// A replay, ready to be gathered into rows.
pub struct Answer<'a> {
    pub question: &'a Question,
    pub metric: Metric,
    pub profile: Profile,
    pub names: Names,
    pub totals: Figures,
    /// The names by which advised commands refer to the recording's files.
    pub file_names: Vec<PathBuf>,
    /// The buckets that pass `--focus` and `--ignore`.
    kept: Vec<u32>,
    /// Whether the processes ran on more than one host, so that a pid alone does not tell them apart.
    many_hosts: bool,
    /// The paths of each image's last scan, once they have been asked for.
    paths: FxHashMap<u32, holders::Paths>,
}

impl<'a> Answer<'a> {
    pub fn new(question: &'a Question, profile: Profile, mut names: Names) -> Self {
        let mut sieve = StackMatcher::default();
        let mut kept = Vec::new();
        let mut totals = Figures::default();
        for (number, bucket) in (0..).zip(&profile.ledger.buckets) {
            if sieve.keeps(&question.patterns, &mut names, &profile.stacks, bucket.stack) {
                kept.push(number);
                profile.ledger.add_to(&mut totals, number);
            }
        }
        names.meet_modules(&profile.stacks);
        totals.trend = trend::of(&profile, &kept, &totals);
        let many_hosts = profile.images.windows(2).any(|pair| pair[0].host != pair[1].host);
        Self {
            question,
            metric: question.metric,
            profile,
            names,
            totals,
            file_names: question.inputs.clone(),
            kept,
            many_hosts,
            paths: FxHashMap::default(),
        }
    }

    /// Turns to another question with the same filters and the same split, which needs no replay of its own.
    pub fn ask_instead(&mut self, question: &'a Question) {
        self.question = question;
        self.metric = question.metric;
    }

    /// Lets later replays with these names give blocks the types that this one's scans have found.
    pub fn learn_types_from_scans(&mut self) {
        self.names.learn_types_from_scans(&self.profile);
    }

    /// The buckets that pass the filters.
    pub fn buckets(&self) -> &[u32] {
        &self.kept
    }

    pub fn measure(&self, figures: &Figures) -> Measure {
        self.metric.measure(figures, &self.profile.facts)
    }

    /// Folds a bucket's stack, as [`Names::fold`] does.
    pub fn fold(&mut self, bucket: u32, depth: usize) -> FoldedStack {
        self.names.fold(&self.profile.stacks, self.profile.ledger.buckets[bucket as usize].stack, depth)
    }
}
