//! What is worth saying beside a row: what its blocks hold, who calls it, and what its names lack.

use rustc_hash::FxHashMap;

use super::{Answer, FrameId, Grain, Metric, Row, trend};
use crate::format::ModuleAddress;
use crate::profile::{Facet, Tally, Typer};
use crate::symbols::{Frame, Role};
use crate::units::{format_bytes, format_count};

/// Only so many of a row's heaviest buckets are examined, because each one may open more debug info.
const MOST_MEMBERS: usize = 200;
/// How far out to look for a caller that has a name.
const CALLER_REACH: usize = 12;
/// The share of a row that one caller needs, to be shown beside it.
const DOMINANT: f64 = 0.6;
/// A site may be a wrapper if it has this share of a table, and at least this many callers.
const WRAPPER_SHARE: f64 = 0.4;
const WRAPPER_CALLERS: usize = 4;

/// A type is listed beside a row if it has this share of the row's bytes, and is among the first few.
const LEAST_TYPE_SHARE: f64 = 0.05;
const MOST_TYPES: usize = 3;
/// A module without lines is worth a note if its sites have this share of a table.
const NOTABLE_MODULE_SHARE: f64 = 0.1;

/// Adds a bucket to a list for [`Answer::what`]. The heaviest must be added first, since all buckets beyond
/// [`MOST_MEMBERS`] are summed into one last entry.
pub(super) fn add_member(members: &mut Vec<(u32, Tally)>, bucket: u32, tally: &Tally) {
    match members.get_mut(MOST_MEMBERS) {
        Some((_, rest)) => *rest += tally,
        None => members.push((bucket, *tally)),
    }
}

impl Answer<'_> {
    /// The types of some buckets' blocks, the largest share first, as in `vector<Row>, 65,536 × 72 B`.
    pub fn what(&mut self, members: &[(u32, Tally)]) -> Option<String> {
        let mut bytes_by_type = self.bytes_by_type(members);
        if bytes_by_type.contains_key(&None) && self.names.learn_types_from_scans(&self.profile) {
            bytes_by_type = self.bytes_by_type(members);
        }
        let total: Tally = members.iter().map(|(_, tally)| tally).sum();
        let mut shares = Vec::from_iter(bytes_by_type);
        shares.retain(|&(_, bytes)| bytes >= LEAST_TYPE_SHARE * total.bytes);
        shares.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        if shares.iter().all(|(number, _)| number.is_none()) {
            return None;
        }
        let name =
            |number: Option<u32>| number.map_or("untyped", |number| &self.names.block_type(number).name);
        let mut parts: Vec<_> =
            shares.iter().take(MOST_TYPES).map(|&(number, _)| name(number).to_string()).collect();
        if let [(Some(number), _)] = shares[..]
            && total.blocks == 1.0
        {
            parts.extend(self.array_length(number, total.bytes as u64));
        }
        Some(parts.join(", "))
    }

    /// The bytes that some buckets have of each type, by the type's number. `None` stands for untyped blocks.
    fn bytes_by_type(&mut self, members: &[(u32, Tally)]) -> FxHashMap<Option<u32>, f64> {
        let mut bytes_by_type = FxHashMap::<Option<u32>, f64>::default();
        for (bucket, tally) in members.iter().filter(|(_, tally)| !tally.is_empty()).take(MOST_MEMBERS) {
            let bucket = &self.profile.ledger.buckets[*bucket as usize];
            let sizes = tally.sizes();
            // A tally keeps only its least and its largest size, so each stands for half of the bytes.
            for size in [sizes.min, sizes.max] {
                let number = match bucket.facet {
                    Facet::Unsampled(shape) => self.names.type_of_shape(self.profile.ledger.shapes[shape]),
                    _ => self.names.type_of(&self.profile.stacks, bucket.stack, size),
                };
                *bytes_by_type.entry(number).or_default() += tally.bytes / 2.0;
            }
        }
        bytes_by_type
    }

    /// Describes one block of so many `bytes` as an array, such as `65,536 × 72 B`, if its type is an array's.
    fn array_length(&self, type_number: u32, bytes: u64) -> Option<String> {
        let block_type = self.names.block_type(type_number);
        let element_size = block_type.size.filter(|&size| size > 1)?;
        let capacity = block_type.capacity(bytes)?;
        Some(format!("{} × {}", format_count(capacity as f64), format_bytes(element_size as f64)))
    }

    /// The blocks that the metric counts in each of a row's buckets.
    pub fn counted(&self, row: &Row) -> Vec<(u32, Tally)> {
        // A trend is the row's own, and is made of the blocks that its rising buckets allocate.
        let mut metric = self.metric;
        let mut buckets = row.members.clone();
        if metric == Metric::Trend {
            metric = Metric::Allocated;
            buckets.retain(|&bucket| trend::rises_alone(&self.profile, bucket));
            if buckets.is_empty() {
                buckets = row.members.clone();
            }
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

    /// What a row's blocks hold, and the dependency that allocates them. If neither is known, it names the library
    /// function or the wrapper that the site calls.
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
        let Some(&bucket) = row.members.first() else { return false };
        let Some(&site) = self.fold(bucket, 1).frames.first() else { return false };
        let Some(module) = self.names.module(site) else { return false };
        let at = ModuleAddress { module, address: self.names[site].address };
        let address = self.names.address(&self.profile.stacks, at);
        !self.names.symbolizer.describes_types(address)
    }

    /// Suggests folding the first row's function if it looks like a wrapper of the allocator: it takes much of the
    /// table, with blocks of several sizes, for many callers.
    pub fn fold_suggestion(&mut self, rows: &[Row]) -> Option<String> {
        let total: f64 = rows.iter().map(|row| row.value.abs()).sum();
        let row = rows.first().filter(|row| row.value.abs() >= WRAPPER_SHARE * total)?;
        let &[site] = &row.frames[..] else { return None };
        let sizes = self.counted(row).iter().map(|(_, tally)| tally).sum::<Tally>().sizes();
        let callers = self.callers(row);
        let is_spread =
            callers.len() >= WRAPPER_CALLERS && callers.iter().all(|(_, share)| *share < DOMINANT);
        if !is_spread || sizes.min == sizes.max {
            return None;
        }
        let name = self.names[site].written_function()?;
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
        let mut values = FxHashMap::<String, (Frame, f64)>::default();
        for &bucket in row.members.iter().take(MOST_MEMBERS) {
            let frames = self.fold(bucket, CALLER_REACH).frames;
            let Some(caller) = self.telling_caller(site, &frames) else { continue };
            let (_, value) = values.entry(Grain::Function.label(caller)).or_insert((caller.clone(), 0.0));
            *value += self.metric.value(&self.figures(bucket));
        }
        values.into_values().map(|(caller, value)| (caller, value / row.value)).collect()
    }

    /// The nearest caller in a folded stack that is another of the user's functions than the site's, or else the
    /// nearest one that has no name.
    fn telling_caller(&self, site: FrameId, frames: &[FrameId]) -> Option<&Frame> {
        let is_code = |frame: &&FrameId| self.names.module(**frame).is_some();
        let callers = || frames.iter().skip(1).filter(is_code).map(|&frame| &self.names[frame]);
        let is_other_function = |caller: &&Frame| {
            caller.role == Role::User
                && caller.function.is_some()
                && caller.written_function() != self.names[site].written_function()
        };
        callers().find(is_other_function).or_else(|| callers().find(|caller| caller.function.is_none()))
    }

    /// Says what went wrong with any module, and how to get lines for the module that most needs them. `sites` are
    /// the frames that are shown, each with its share of the total.
    pub fn symbol_notes(&self, sites: impl Iterator<Item = (FrameId, f64)>) -> Vec<String> {
        let mut shares = FxHashMap::<String, f64>::default();
        for (site, share) in sites.filter(|(site, _)| self.names.module(*site).is_some()) {
            if let Some(advice) = self.names.symbolizer.advice(&self.names[site]) {
                *shares.entry(advice).or_default() += share.abs();
            }
        }
        let mut notes = self.names.symbolizer.warnings();
        let commonest = shares.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        if let Some((advice, share)) = commonest
            && share >= NOTABLE_MODULE_SHARE
            && !notes.contains(&advice)
        {
            notes.push(advice);
        }
        notes
    }

    /// [`Self::symbol_notes`] for rows of the metric.
    pub fn row_notes(&self, rows: &[Row]) -> Vec<String> {
        let total: f64 = rows.iter().map(|row| row.own.abs()).sum();
        self.symbol_notes(rows.iter().filter_map(|row| Some((*row.frames.first()?, row.own / total))))
    }
}
