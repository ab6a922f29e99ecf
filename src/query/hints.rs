//! What is worth saying beside a row: what its blocks hold, who calls it, and what its names lack.

use rustc_hash::FxHashMap;

use super::{Answer, FrameId, Grain, Metric, Row, trend};
use crate::format::ModuleAddress;
use crate::profile::{Facet, Tally, Typer};
use crate::symbols::{Frame, Role};
use crate::units::{format_bytes, format_count};

/// A row's heaviest buckets say enough of it, and each one more may open more debug info.
const MOST_MEMBERS: usize = 200;
/// How far out to look for a caller that has a name.
const CALLER_REACH: usize = 12;
/// The share of a row that one caller needs, to be shown beside it.
const DOMINANT: f64 = 0.6;
/// The share of a table, and the number of callers, from which a site may be a wrapper.
const WRAPPER_SHARE: f64 = 0.4;
const WRAPPER_CALLERS: usize = 4;

/// Adds to a list for [`Answer::what`], the heaviest first. Those that are too light to be looked at share
/// its last entry.
pub(super) fn add_member(members: &mut Vec<(u32, Tally)>, bucket: u32, tally: &Tally) {
    match members.get_mut(MOST_MEMBERS) {
        Some((_, rest)) => *rest += tally,
        None => members.push((bucket, *tally)),
    }
}

impl Answer<'_> {
    /// `vector<Row>, 65,536 × 72 B`: the types of some buckets' blocks, the largest share first.
    pub fn what(&mut self, members: &[(u32, Tally)]) -> Option<String> {
        let mut shares = FxHashMap::<Option<u32>, f64>::default();
        for (bucket, tally) in members.iter().filter(|(_, tally)| !tally.is_empty()).take(MOST_MEMBERS) {
            let (bucket, sizes) = (&self.profile.ledger.buckets[*bucket as usize], tally.sizes());
            // The sizes in between are not kept; one stack's blocks seldom differ in type.
            for size in [sizes.min, sizes.max] {
                let number = match bucket.facet {
                    Facet::Unsampled(shape) => self.names.type_of_shape(self.profile.ledger.shapes[shape]),
                    _ => self.names.type_of(&self.profile.stacks, bucket.stack, size),
                };
                *shares.entry(number).or_default() += tally.bytes / 2.0;
            }
        }
        if shares.contains_key(&None) && self.names.learn_types_from_scans(&self.profile) {
            return self.what(members);
        }
        let total: Tally = members.iter().map(|(_, tally)| tally).sum();
        let mut shares: Vec<_> =
            shares.into_iter().filter(|(_, bytes)| *bytes >= 0.05 * total.bytes).collect();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        shares.iter().find(|(number, _)| number.is_some())?;
        let name =
            |number: Option<u32>| number.map_or("untyped", |number| &self.names.block_type(number).name);
        let mut what: Vec<_> = shares.iter().take(3).map(|(number, _)| name(*number).to_string()).collect();
        if let [(Some(number), _)] = shares[..]
            && let found = self.names.block_type(number)
            && let Some(size) = found.size.filter(|&size| size > 1 && total.blocks == 1.0)
            && let Some(capacity) = found.capacity(total.bytes as u64)
        {
            what.push(format!("{} × {}", format_count(capacity as f64), format_bytes(size as f64)));
        }
        Some(what.join(", "))
    }

    /// The blocks that the metric counts in each of a row's buckets.
    pub fn counted(&self, row: &Row) -> Vec<(u32, Tally)> {
        // A trend is the row's own, and is made of the blocks that its rising buckets allocate.
        let mut metric = self.metric;
        let mut buckets = row.members.clone();
        if metric == Metric::Trend {
            metric = Metric::Allocated;
            let rising =
                Vec::from_iter(buckets.iter().copied().filter(|&it| trend::rises_alone(&self.profile, it)));
            buckets = if rising.is_empty() { buckets } else { rising };
        }
        let mut members = Vec::new();
        for bucket in buckets {
            add_member(&mut members, bucket, &metric.blocks(&self.sums(&[bucket])));
        }
        members
    }

    /// The dependency, or the entry of a system library, through which a row's heaviest bucket allocates.
    pub fn dependency(&mut self, row: &Row) -> Option<String> {
        let path = self.fold(*row.members.first()?, 1);
        if let Some(frame) = path.dependency {
            return self.names[frame].package().map(String::from);
        }
        let entry = &self.names[path.library_entry?];
        Some(entry.written_function().unwrap_or(&entry.module).into())
    }

    /// Whether the stack of a row's heaviest bucket goes on beyond the row's frames.
    pub fn has_further_callers(&mut self, row: &Row) -> bool {
        let shown = row.frames.len();
        row.members.first().is_some_and(|&bucket| self.fold(bucket, shown + 1).frames.len() > shown)
    }

    /// What a row's blocks hold and the dependency that allocates them, or failing both, the library
    /// function or the wrapper that does.
    pub fn what_and_via(&mut self, row: &Row) -> Option<String> {
        let what = self.what(&self.counted(row));
        match (what, self.dependency(row)) {
            (Some(what), Some(package)) => Some(format!("{what}, via {package}")),
            (None, Some(package)) => Some(format!("via {package}")),
            (Some(what), None) => Some(what),
            (None, None) => {
                let via = self.fold(*row.members.first()?, 1).via?;
                let function =
                    self.names[via].written_function().filter(|name| !name.starts_with("operator new"))?;
                Some(format!("via {function}"))
            }
        }
    }

    /// Whether the site of a row's heaviest bucket was built without the debug info that types need.
    pub fn lacks_type_info(&mut self, row: &Row) -> bool {
        let site = row.members.first().and_then(|&bucket| self.fold(bucket, 1).frames.first().copied());
        let Some((site, module)) = site.and_then(|site| Some((site, self.names.module(site)?))) else {
            return false;
        };
        let at = ModuleAddress { module, address: self.names[site].address };
        let address = self.names.address(&self.profile.stacks, at);
        !self.names.symbolizer.describes_types(address)
    }

    /// Suggests folding the first row's function, where it looks like a wrapper that was not known for one:
    /// it takes much of the table, with blocks of several sizes, for many callers.
    pub fn fold_suggestion(&mut self, rows: &[Row]) -> Option<String> {
        let total: f64 = rows.iter().map(|row| row.value.abs()).sum();
        let row = rows.first().filter(|row| row.value.abs() >= WRAPPER_SHARE * total)?;
        let &[site] = &row.frames[..] else { return None };
        let sizes = self.counted(row).iter().map(|(_, tally)| tally).sum::<Tally>().sizes();
        let callers = self.callers(row);
        let is_spread =
            callers.len() >= WRAPPER_CALLERS && callers.iter().all(|(_, share)| *share < DOMINANT);
        let name = self.names[site].written_function().filter(|_| is_spread && sizes.min != sizes.max)?;
        Some(self.advice().on_wrapper(name, callers.len()))
    }
    /// The caller that accounts for most of a row that is one frame.
    pub fn dominant_caller(&mut self, row: &Row) -> Option<Frame> {
        let dominant = self.callers(row).into_iter().filter(|(_, share)| *share >= DOMINANT);
        dominant.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(caller, _)| caller)
    }

    /// The functions that call a row that is one frame, each with its share of the row.
    fn callers(&mut self, row: &Row) -> Vec<(Frame, f64)> {
        let &[site] = &row.frames[..] else { return Vec::new() };
        let mut shares = FxHashMap::<String, (Frame, f64)>::default();
        for &bucket in row.members.iter().take(MOST_MEMBERS) {
            let frames = self.fold(bucket, CALLER_REACH).frames;
            let callers = || {
                frames
                    .iter()
                    .skip(1)
                    .filter_map(|&frame| self.names.module(frame).map(|_| &self.names[frame]))
            };
            let named = callers().find(|caller| {
                caller.role == Role::User
                    && caller.function.is_some()
                    && caller.written_function() != self.names[site].written_function()
            });
            if let Some(caller) = named.or_else(|| callers().find(|caller| caller.function.is_none())) {
                let (_, share) = shares.entry(Grain::Function.label(caller)).or_insert((caller.clone(), 0.0));
                *share += self.metric.value(&self.figures(bucket));
            }
        }
        shares.into_values().map(|(caller, value)| (caller, value / row.value)).collect()
    }

    /// What went wrong with modules, and how to get lines for the one that most needs them: `sites` are
    /// the frames on show, each with its share of the total.
    pub fn symbol_notes(&self, sites: impl Iterator<Item = (FrameId, f64)>) -> Vec<String> {
        let mut shares = FxHashMap::<String, f64>::default();
        for (site, share) in sites.filter(|(site, _)| self.names.module(*site).is_some()) {
            if let Some(advice) = self.names.symbolizer.advice(&self.names[site]) {
                *shares.entry(advice).or_default() += share.abs();
            }
        }
        let mut notes = self.names.symbolizer.warnings();
        let most = shares.into_iter().filter(|(_, share)| *share >= 0.1).max_by(|a, b| a.1.total_cmp(&b.1));
        notes.extend(most.map(|(advice, _)| advice).filter(|advice| !notes.contains(advice)));
        notes
    }

    /// [`Self::symbol_notes`] for rows of the metric.
    pub fn row_notes(&self, rows: &[Row]) -> Vec<String> {
        let total: f64 = rows.iter().map(|row| row.own.abs()).sum();
        self.symbol_notes(rows.iter().filter_map(|row| Some((*row.frames.first()?, row.own / total))))
    }
}
