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
use crate::query::{Answer, FrameId, Names};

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
    /// The most that a browser opens within a second.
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
    /// The site's node. The folded stack is the first `folded_length` frames from there outward.
    pub site_node: u32,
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
    /// The buckets whose stacks have lost their callers.
    pub shortened: Vec<u32>,
}

/// Makes the rows of an answer within a budget. The source lines of their frames are added to `wanted_lines`.
pub fn prune(answer: &mut Answer, budget: Budget, wanted_lines: &mut WantedLines) -> Pruned {
    let mut pruned = Pruned::default();
    let mut frames_used = 0;
    let mut entries_used = 0;
    for bucket in heaviest_first(answer) {
        let has_room = pruned.rows.len() < budget.stacks
            && pruned.tree.node_count() < budget.nodes
            && frames_used < budget.frames
            && entries_used < budget.bin_entries;
        let depth = if has_room { answer.question.grouping.depth.unwrap_or(0) } else { 1 };
        let path = BothPaths::of(answer, bucket, depth);
        let Facet::Detailed { image, tid, block_type } = answer.profile.ledger.buckets[bucket as usize].facet
        else {
            unreachable!("the page's replay is split in detail");
        };
        let caller = if has_room { FrameTree::ROOT } else { pruned.tree.add_marker(LOST_CALLERS) };
        let (node, site_node) = path.add_to(&mut pruned.tree, caller, &answer.names);
        // The marker that stands for the lost callers is one more frame.
        let folded_length = path.folded.len() as u32 + u32::from(!has_room);
        let mut key = RowKey { node, site_node, folded_length, image, tid: Some(tid), block_type };
        if has_room {
            frames_used += path.frames.len();
            entries_used += time_bins(answer).entries(bucket).len();
        } else {
            key = pruned.coarsen(key, budget);
            pruned.shortened.push(bucket);
        }
        for &frame in path.folded.iter() {
            wanted_lines.add(frame, &answer.names);
        }
        pruned.rows.entry(key).or_default().push(bucket);
    }
    pruned
}

impl Pruned {
    /// For a stack without its callers, the most detailed row that there is room for. Rows with threads may exceed the
    /// budget by a fifth, and rows with only sites by another fifth.
    fn coarsen(&mut self, with_thread: RowKey, budget: Budget) -> RowKey {
        let with_site = RowKey { tid: None, ..with_thread };
        let step = budget.stacks / 5;
        for (key, limit) in [(with_thread, budget.stacks + step), (with_site, budget.stacks + 2 * step)] {
            if self.rows.len() < limit || self.rows.contains_key(&key) {
                return key;
            }
        }
        let node = self.tree.add_marker(LOST_SITES);
        RowKey { node, site_node: node, folded_length: 1, ..with_site }
    }
}

pub fn time_bins<'a>(answer: &'a Answer) -> &'a TimeBins {
    answer.profile.time_bins.as_ref().expect("the page's replay keeps time bins")
}

/// The buckets, ordered by the largest share that each has of any metric at any time.
fn heaviest_first(answer: &Answer) -> Vec<u32> {
    let totals = &answer.totals;
    let share = |part: f64, whole: f64| part.abs() / whole.max(1.0);
    let weigh = |&bucket: &u32| {
        let figures = answer.sums(&[bucket]);
        let mut level = 0.0;
        let mut highest = 0.0_f64;
        for entry in time_bins(answer).entries(bucket) {
            level += entry.change.bytes;
            highest = highest.max(level);
        }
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

/// A stack with all its frames and without those that are folded away, both innermost first.
struct BothPaths {
    frames: Vec<FrameId>,
    folded: Vec<FrameId>,
}

impl BothPaths {
    /// With a `depth` other than 0, the frames further out than that are left off.
    fn of(answer: &mut Answer, bucket: u32, depth: usize) -> Self {
        let folded = answer.fold(bucket, depth).frames;
        let stacks = &answer.profile.stacks;
        let names = &mut answer.names;
        let stack = answer.profile.ledger.buckets[bucket as usize].stack;
        let mut frames = Vec::new();
        let mut matched = 0;
        for frame in stacks.frames(stack).flat_map(|raw| names.expand(stacks, raw)) {
            if matched == folded.len() && depth != 0 {
                break;
            }
            frames.push(frame);
            if folded.get(matched) == Some(&frame) {
                matched += 1;
            }
        }
        Self { frames, folded }
    }

    /// Returns the nodes of the innermost frame and of the site. Mostly the folded stack is a stretch of
    /// the whole one, and needs no nodes of its own.
    fn add_to(&self, tree: &mut FrameTree, caller: u32, names: &Names) -> (u32, u32) {
        match (0..self.frames.len()).find(|&site| self.frames[site..].starts_with(&self.folded)) {
            Some(site) => {
                let site_node = tree.add_path(caller, &self.frames[site..], names);
                (tree.add_path(site_node, &self.frames[..site], names), site_node)
            }
            None => (tree.add_path(caller, &self.frames, names), tree.add_path(caller, &self.folded, names)),
        }
    }
}
