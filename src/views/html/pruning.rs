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
        let path = BothPaths::of(answer, bucket, depth);
        let Facet::Detailed { image, tid, block_type } = answer.profile.ledger.buckets[bucket as usize].facet
        else {
            unreachable!("the page's replay is split in detail");
        };
        let caller = if has_room { FrameTree::ROOT } else { pruned.tree.add_marker(LOST_CALLERS) };
        let (node, site_node) = path.add_to(&mut pruned.tree, caller, &answer.names);
        let folded_length = path.folded.len() as u32 + u32::from(!has_room);
        let mut key = RowKey { node, site_node, folded_length, image, tid: Some(tid), block_type };
        if has_room {
            frames_used += path.frames.len();
            entries_used += time_bins(answer).entries(bucket).len();
        } else {
            key = pruned.coarsen(key, budget);
            pruned.shortened.push(bucket);
        }
        path.folded.iter().for_each(|&frame| wanted_lines.add(frame, &answer.names));
        pruned.rows.entry(key).or_default().push(bucket);
    }
    pruned
}

impl Pruned {
    /// The most detailed row that there is room for, for a stack without its callers.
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

/// A stack with all its frames and without those that are folded away, both innermost first.
struct BothPaths {
    frames: Vec<FrameId>,
    folded: Vec<FrameId>,
}

impl BothPaths {
    /// With a `depth` other than 0, the frames further out than that are left off.
    fn of(answer: &mut Answer, bucket: u32, depth: usize) -> Self {
        let folded = answer.fold(bucket, depth).frames;
        let (stacks, names) = (&answer.profile.stacks, &mut answer.names);
        let stack = answer.profile.ledger.buckets[bucket as usize].stack;
        let (mut frames, mut matched) = (Vec::new(), 0);
        for frame in stacks.frames(stack).flat_map(|raw| names.expand(stacks, raw)) {
            if matched == folded.len() && depth != 0 {
                break;
            }
            frames.push(frame);
            matched += usize::from(folded.get(matched) == Some(&frame));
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
