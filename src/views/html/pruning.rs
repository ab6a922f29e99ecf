//! Chooses the stacks that fit on a page.
//!
//! The largest are kept whole. The others lose their callers but keep their site, so that the tables stay
//! exact. Only when even those are too many do they lose their thread, and at last their site. Nothing
//! leaves the totals.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::frames::FrameTree;
use super::sources::WantedLines;
use crate::profile::{Facet, TimeBins};
use crate::query::{Answer, FrameId};

const LOST_CALLERS: &str = "[callers of smaller stacks]";
const LOST_SITES: &str = "[smaller sites]";

/// How much of each thing the whole stacks may have together.
#[derive(Clone, Copy)]
pub struct Budget {
    stacks: usize,
    nodes: usize,
    frames: usize,
    bin_entries: usize,
}

impl Budget {
    /// What a browser opens within a second.
    pub const FULL: Self = Self { stacks: 110_000, nodes: 800_000, frames: 6_000_000, bin_entries: 400_000 };

    pub fn divided_by(self, parts: usize) -> Self {
        Self {
            stacks: self.stacks / parts,
            nodes: self.nodes / parts,
            frames: self.frames / parts,
            bin_entries: self.bin_entries / parts,
        }
    }
}

/// What tells one row of the page's table from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowKey {
    /// The innermost frame's node.
    pub node: u32,
    /// How many frames lie inside the site, and are folded away.
    pub folded_inner: u32,
    /// How many frames are left after folding.
    pub folded_length: u32,
    pub image: u32,
    /// `None` for several threads.
    pub tid: Option<u32>,
    pub block_type: Option<u32>,
}

/// The rows, each with its buckets.
#[derive(Default)]
pub struct Pruned {
    pub rows: IndexMap<RowKey, Vec<u32>, FxBuildHasher>,
    pub tree: FrameTree,
    /// The buckets that are not whole.
    pub shortened: Vec<u32>,
}

pub fn prune(answer: &mut Answer, budget: Budget, wanted_lines: &mut WantedLines) -> Pruned {
    let mut pruned = Pruned::default();
    let (mut frames_used, mut entries_used) = (0, 0);
    for bucket in heaviest_first(answer) {
        let has_room = pruned.rows.len() < budget.stacks
            && pruned.tree.node_count() < budget.nodes
            && frames_used < budget.frames
            && entries_used < budget.bin_entries;
        let depth = if has_room { answer.question.grouping.depth.unwrap_or(0) } else { 1 };
        let path = UnfoldedPath::of(answer, bucket, depth);
        let Facet::Detailed { image, tid, block_type } = answer.profile.ledger.buckets[bucket as usize].facet
        else {
            unreachable!("the page's replay is split in detail");
        };
        let (folded_inner, folded_length) = (path.own.start as u32, path.own.len() as u32);
        let mut key = RowKey { node: 0, folded_inner, folded_length, image, tid: Some(tid), block_type };
        if has_room {
            key.node = pruned.tree.add_path(FrameTree::ROOT, &path.frames, &answer.names);
            frames_used += path.frames.len();
            entries_used += time_bins(answer).entries(bucket).len();
        } else {
            key = pruned.shorten(key, &path.frames[..path.own.end], answer, budget);
            pruned.shortened.push(bucket);
        }
        path.frames[path.own].iter().for_each(|&frame| wanted_lines.add(frame, &answer.names));
        pruned.rows.entry(key).or_default().push(bucket);
    }
    pruned
}

impl Pruned {
    /// The most detailed row that a stack without its callers can have. `inner` ends with its site.
    fn shorten(&mut self, whole: RowKey, inner: &[FrameId], answer: &Answer, budget: Budget) -> RowKey {
        let callers = self.tree.add_marker(LOST_CALLERS);
        let node = self.tree.add_path(callers, inner, &answer.names);
        let with_thread = RowKey { node, folded_length: whole.folded_length + 1, ..whole };
        let with_site = RowKey { tid: None, ..with_thread };
        let step = budget.stacks / 5;
        for (key, limit) in [(with_thread, budget.stacks + step), (with_site, budget.stacks + 2 * step)] {
            if self.rows.len() < limit || self.rows.contains_key(&key) {
                return key;
            }
        }
        RowKey { node: self.tree.add_marker(LOST_SITES), folded_inner: 0, folded_length: 1, ..with_site }
    }
}

pub fn time_bins<'a>(answer: &'a Answer) -> &'a TimeBins {
    answer.profile.time_bins.as_ref().expect("the page's replay keeps time bins")
}

/// By the largest share that each bucket has of any metric, at any time.
fn heaviest_first(answer: &Answer) -> Vec<u32> {
    let totals = &answer.totals;
    let share = |part: f64, whole: f64| part.abs() / whole.max(1.0);
    let weigh = |&bucket: &u32| {
        let figures = answer.sums(&[bucket]);
        let (_, highest) =
            time_bins(answer).entries(bucket).iter().fold((0.0, 0.0), |(level, most), entry| {
                (level + entry.change.bytes, f64::max(most, level + entry.change.bytes))
            });
        let shares = [
            share(figures.peak.bytes.max(highest), totals.peak.bytes),
            share(figures.live.bytes, totals.live.bytes),
            share(figures.allocated.bytes, totals.allocated.bytes),
            share(figures.allocated.blocks, totals.allocated.blocks),
        ];
        (shares.into_iter().fold(0.0, f64::max), bucket)
    };
    let mut weighed: Vec<_> = answer.buckets().iter().map(weigh).collect();
    weighed.sort_by(|a, b| b.0.total_cmp(&a.0));
    weighed.into_iter().map(|(_, bucket)| bucket).collect()
}

/// Every frame of a stack, innermost first, and where among them the folded stack lies.
struct UnfoldedPath {
    frames: Vec<FrameId>,
    own: std::ops::Range<usize>,
}

impl UnfoldedPath {
    /// With a `depth` other than 0, the frames further out than that are left off.
    fn of(answer: &mut Answer, bucket: u32, depth: usize) -> Self {
        let folded = answer.fold(bucket, depth).frames;
        let (stacks, names) = (&answer.profile.stacks, &mut answer.names);
        let stack = answer.profile.ledger.buckets[bucket as usize].stack;
        let (mut frames, mut own, mut matched) = (Vec::new(), 0..0, 0);
        for frame in stacks.frames(stack).flat_map(|raw| names.expand(stacks, raw)) {
            if matched == folded.len() && depth != 0 {
                break;
            }
            frames.push(frame);
            if folded.get(matched) == Some(&frame) {
                own = if matched == 0 { frames.len() - 1 } else { own.start }..frames.len();
                matched += 1;
            }
        }
        Self { frames, own }
    }
}
