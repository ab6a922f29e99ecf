//! Counts the blocks of each node, and keeps the nodes that are worth storing.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::HolderTree;
use super::nodes::{NodeLikeness, NodeStep, Nodes, TOP};
use crate::format::{Area, Count, HolderNode, NodeId, Offsets, Shape, StackId, Step};
use crate::scan::graph::{Graph, vtable};
use crate::scan::snapshot::ModuleMap;
use crate::scan::walk::{NONE, Walk, Way};

/// This many nodes are stored for their size, which keeps a stored tree to a few hundred KiB.
const MAX_STORED: usize = 10_000;
/// A small node that names a root is stored too, if it is among the first this many nodes.
const MAX_NAMING_ROOTS: usize = 2 * MAX_STORED;
/// A node is stored with this many of its stacks.
const MAX_STACKS: usize = 3;
/// Blocks that retain less than one part in this many of the heap get no node.
const FINEST_PART: u64 = 20_000;

/// The figures of one node.
#[derive(Clone, Copy, Default)]
struct Sums {
    own: Count,
    retained: Count,
    /// The sizes of the smallest and the largest of its own blocks.
    smallest: u64,
    largest: u64,
    /// The number of elements in its containers, if any of them is known.
    length: Option<u64>,
    unused_bytes: u64,
}

/// The samples of one stack in one node.
#[derive(Default)]
struct Sampled {
    count: Count,
    /// The bytes that the samples stand for.
    estimated_bytes: f64,
}

/// This is keyed by a node and a stack.
type SamplesByNode = FxHashMap<(u32, StackId), Sampled>;

/// Turns the grown tree into the stored one. Both tables of blocks refer to the nodes of the grown tree.
pub fn store(
    graph: &Graph,
    walk: &Walk,
    modules: &ModuleMap,
    nodes: &Nodes,
    node_of_rank: &[u32],
    mut node_of_block: Vec<u32>,
) -> HolderTree {
    let mut sums = vec![Sums { smallest: u64::MAX, ..Sums::default() }; nodes.all.len()];
    let mut samples = add_blocks(&mut sums, graph, &node_of_block);
    add_fills(&mut sums, walk, node_of_rank);
    add_retained(&mut sums, nodes);
    let is_kept = choose(nodes, &sums);

    let mut tree =
        StoredTree { walk, modules, nodes, stored: Vec::new(), places: vec![NONE; nodes.all.len()] };
    for node in 1..nodes.all.len() {
        if is_kept[node] {
            tree.add(node, sums[node]);
        } else {
            tree.add_to_parent(node, sums[node]);
        }
    }
    samples.retain(|&(node, _), _| is_kept[node as usize]);
    tree.add_stacks(samples);
    for node in node_of_block.iter_mut().filter(|node| **node != NONE) {
        *node = tree.places[*node as usize];
    }
    HolderTree { nodes: tree.stored, node_of_block }
}

/// Counts each block in its node, and returns the samples among the blocks.
fn add_blocks(sums: &mut [Sums], graph: &Graph, node_of_block: &[u32]) -> SamplesByNode {
    let mut samples = SamplesByNode::default();
    for (block, &node) in node_of_block.iter().enumerate().filter(|&(_, &node)| node != NONE) {
        let size = graph.size(block);
        let sum = &mut sums[node as usize];
        sum.own += Count::block(size);
        sum.smallest = sum.smallest.min(size);
        sum.largest = sum.largest.max(size);
        if let Some(recorded) = graph.recorded(block) {
            let sampled = samples.entry((node, recorded.stack)).or_default();
            sampled.count += Count::block(size);
            sampled.estimated_bytes += f64::from(recorded.weight) * size as f64;
        }
    }
    samples
}

/// Adds the length and the unused bytes of each container to the node of its main block.
fn add_fills(sums: &mut [Sums], walk: &Walk, node_of_rank: &[u32]) {
    // A block that was claimed twice counts by its later claim, which is the better one.
    let mut fills = walk.fills.clone();
    fills.reverse();
    fills.sort_by_key(|&(rank, _)| rank);
    fills.dedup_by_key(|&mut (rank, _)| rank);
    for (rank, fill) in fills {
        let Some(sum) = sums.get_mut(node_of_rank[rank as usize] as usize) else { continue };
        if let Some(length) = fill.length {
            sum.length = Some(length.saturating_add(sum.length.unwrap_or(0)));
        }
        sum.unused_bytes = sum.unused_bytes.saturating_add(fill.unused_bytes);
    }
}

/// Sums what each node retains. A parent comes before its children, so one pass backward is enough.
fn add_retained(sums: &mut [Sums], nodes: &Nodes) {
    for (index, node) in nodes.all.iter().enumerate().rev() {
        let own = sums[index].own;
        sums[index].retained += own;
        if index != TOP as usize {
            let retained = sums[index].retained;
            sums[node.key.parent as usize].retained += retained;
        }
    }
}

/// Returns, for each node, whether it is stored. The largest nodes are, and so are every root that holds anything and
/// the parents and the sharers of all stored nodes.
fn choose(nodes: &Nodes, sums: &[Sums]) -> Vec<bool> {
    let min_bytes = sums[TOP as usize].retained.bytes / FINEST_PART;
    let is_notable = |&node: &usize| sums[node].retained.blocks > 0 && sums[node].retained.bytes >= min_bytes;
    let mut largest: Vec<usize> = (1..nodes.all.len()).filter(is_notable).collect();
    largest.sort_by_key(|&node| (Reverse(sums[node].retained.bytes), node));
    let mut is_kept = vec![false; nodes.all.len()];
    for node in largest.into_iter().take(MAX_STORED) {
        is_kept[node] = true;
    }
    for (index, node) in nodes.all.iter().enumerate() {
        // The name of a root may be a step or two below it, and the report of a leak needs that name however small
        // the leak is.
        let names_root = match nodes.all[node.key.parent as usize].key.step {
            NodeStep::Top => true,
            NodeStep::Root(_) | NodeStep::Local(_) => index < MAX_NAMING_ROOTS,
            _ => false,
        };
        if names_root && sums[index].retained.blocks > 0 {
            is_kept[index] = true;
        }
    }
    for (index, node) in nodes.all.iter().enumerate().rev() {
        if is_kept[index] {
            is_kept[node.key.parent as usize] = true;
            if let NodeStep::Shared(id) = node.key.step {
                for &sharer in nodes.sharers(id) {
                    is_kept[sharer as usize] = true;
                }
            }
        }
    }
    is_kept
}

/// The stored tree, while the nodes of the grown tree are added to it in order.
struct StoredTree<'a> {
    walk: &'a Walk,
    modules: &'a ModuleMap,
    nodes: &'a Nodes,
    stored: Vec<HolderNode>,
    /// For each node of the grown tree, its place in `stored`, or else that of the nearest stored node above it.
    places: Vec<u32>,
}

impl StoredTree<'_> {
    fn add(&mut self, index: usize, sums: Sums) {
        let node = &self.nodes.all[index];
        let mut shape =
            Shape { smallest: sums.smallest.min(sums.largest), largest: sums.largest, ..Shape::default() };
        match node.key.likeness {
            NodeLikeness::Kind(kind) => shape.kind = Some(self.walk.kinds[&kind].key()),
            NodeLikeness::Table(table) => shape.vtable = vtable(table, self.modules),
            NodeLikeness::Nothing | NodeLikeness::Untyped => {}
        }
        let step = self.step(node.key.step);
        if let Step::Shared(sharers) = &step {
            // A reader finds a shared block's type by way of its sharers.
            for sharer in sharers {
                let sharer = &mut self.stored[sharer.0 as usize];
                if sharer.own.blocks == 0 {
                    sharer.shape = shape;
                }
            }
        }
        let parent = self.places[node.key.parent as usize];
        let links = node.links.iter().map(|&way| self.step_of_pointer(way, 0)).collect();
        self.places[index] = self.stored.len() as u32;
        self.stored.push(HolderNode {
            parent: if parent == NONE { None } else { Some(NodeId(parent)) },
            step,
            is_guess: node.key.is_guess,
            own: sums.own,
            smaller: Count::default(),
            shape,
            length: sums.length,
            unused_bytes: sums.unused_bytes,
            links,
            stacks: Vec::new(),
        });
    }

    /// Counts the blocks of a node that is not stored in the nearest stored node above it.
    fn add_to_parent(&mut self, index: usize, sums: Sums) {
        let parent = self.places[self.nodes.all[index].key.parent as usize];
        self.places[index] = parent;
        if parent != NONE {
            self.stored[parent as usize].smaller += sums.own;
        }
    }

    fn step(&self, step: NodeStep) -> Step {
        match step {
            NodeStep::Root(origin) => self.walk.origins[origin as usize].root.clone(),
            NodeStep::Local(origin) => {
                Step::Fields(self.walk.origins[origin as usize].local.iter().cloned().collect())
            }
            NodeStep::Top | NodeStep::Doubtful => Step::Area(Area::Doubtful),
            NodeStep::Pointer { way, depth } => self.step_of_pointer(way, depth),
            NodeStep::Shared(id) => {
                let sharers = self.nodes.main_sharers(id).into_iter();
                Step::Shared(sharers.map(|sharer| NodeId(self.places[sharer as usize])).collect())
            }
        }
    }

    fn step_of_pointer(&self, way: Way, depth: u32) -> Step {
        match way {
            Way::Fields(path) => Step::Fields(self.walk.paths[&path].clone()),
            Way::Offset { offset, .. } => Step::Offset { offsets: Offsets::single(offset), depth },
            Way::Element(array) => Step::Offset { offsets: self.walk.arrays[array as usize], depth },
        }
    }

    /// Gives each stored node the stacks that have allocated the most of it, each with the mean size of its samples.
    fn add_stacks(&mut self, samples: SamplesByNode) {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(|(key, sampled), (other_key, other)| {
            other.estimated_bytes.total_cmp(&sampled.estimated_bytes).then(key.cmp(other_key))
        });
        for ((node, stack), Sampled { count, .. }) in samples {
            if let Some(node) = self.stored.get_mut(self.places[node as usize] as usize)
                && node.stacks.len() < MAX_STACKS
            {
                node.stacks.push((stack, count.bytes / count.blocks));
            }
        }
    }
}
