//! Gives each reachable block its node in the tree of holders. A node retains what would be freed without it.
//!
//! A block with one holder gets a node by that holder's node and the pointer's field. A block with several holders
//! goes under the node that holds them all. In this way all the elements of an array, or all the nodes of a list or a
//! tree, end up in one node.

mod nodes;
mod stored;

use self::nodes::{NodeKey, NodeLikeness, NodeStep, Nodes, SharersId, TOP};
use super::graph::Graph;
use super::reach::Reach;
use super::retention::{Joints, Knot};
use super::snapshot::ModuleMap;
use super::walk::{Link, LinkTable, NONE, Walk};
use crate::format::{HolderNode, NodeId};

pub struct HolderTree {
    pub nodes: Vec<HolderNode>,
    /// By block, the stored node that has it, or else the nearest stored node above. It is [`NONE`] for a block
    /// that is not reachable.
    node_of_block: Vec<u32>,
}

impl HolderTree {
    /// Returns the reachable blocks in order, each with its node.
    pub fn blocks(&self) -> impl Iterator<Item = (usize, NodeId)> {
        let all = self.node_of_block.iter().enumerate();
        all.filter(|&(_, &node)| node != NONE).map(|(block, &node)| (block, NodeId(node)))
    }
}

/// Goes along the holding links, and places each block in a node.
struct BlockPlacer<'a> {
    walk: &'a Walk,
    joints: &'a Joints,
    nodes: Nodes,
    /// By rank, each block's node once it has one.
    node_of: Vec<u32>,
    /// By rank, the nodes that have led to each joint so far. This is empty if there are no joints.
    sharers: Vec<SharersId>,
    /// The ranks of the placed blocks whose links have yet to be followed.
    unvisited: Vec<u32>,
}

/// Builds the tree of holders. This uses up the links of the walk, to free their memory early.
pub fn build(graph: &Graph, reach: &mut Reach, modules: &ModuleMap) -> HolderTree {
    reach.cut_other_links();
    let walk = &reach.walk;
    let joints = Joints::find(walk);
    let with_sharers = if joints.knots().next().is_some() { walk.count() } else { 0 };
    let mut placer = BlockPlacer {
        walk,
        joints: &joints,
        nodes: Nodes::new(),
        node_of: vec![NONE; walk.count()],
        sharers: vec![SharersId::NOBODY; with_sharers],
        unvisited: Vec::new(),
    };
    for root in walk.root_links.iter().filter(|root| root.link.to != NONE) {
        let node = placer.node_of_origin(root.origin);
        placer.follow(node, root.link);
        placer.spread();
    }
    for knot in joints.knots() {
        placer.place_knot(&knot);
    }
    let BlockPlacer { mut nodes, node_of, .. } = placer;
    let doubtful = nodes.child(NodeKey {
        parent: TOP,
        step: NodeStep::Doubtful,
        likeness: NodeLikeness::Untyped,
        is_guess: true,
    });
    reach.walk.links = LinkTable::default();
    let node_of_block = (0..graph.blocks().count()).map(|block| match reach.rank(block) {
        Some(rank) => node_of[rank],
        None if reach.is_reachable(block) => doubtful,
        None => NONE,
    });
    stored::store(graph, &reach.walk, modules, &nodes, &node_of, node_of_block.collect())
}

impl BlockPlacer<'_> {
    fn node_of_origin(&mut self, origin: u32) -> u32 {
        let key = NodeKey {
            parent: TOP,
            step: NodeStep::Root(origin),
            likeness: NodeLikeness::Nothing,
            is_guess: false,
        };
        let root = self.nodes.child(key);
        if self.walk.origins[origin as usize].local.is_none() {
            return root;
        }
        self.nodes.child(NodeKey { parent: root, step: NodeStep::Local(origin), ..key })
    }

    /// Follows a link from the node `from`. It places the link's block, or if that is a joint, notes one more sharer.
    #[inline]
    fn follow(&mut self, from: u32, link: Link) {
        let to = link.to as usize;
        if link.to == NONE || self.node_of[to] != NONE {
            return;
        }
        let node = self.nodes.follow(self.walk, from, link.label, self.walk.view_id_of_rank(to));
        if self.joints.is_joint(link.to) {
            self.nodes.all[node as usize].pointers += 1;
            self.sharers[to] = self.nodes.join(self.sharers[to], node);
        } else {
            self.node_of[to] = node;
            self.unvisited.push(link.to);
        }
    }

    /// Places all that hangs from the blocks that have just been placed.
    fn spread(&mut self) {
        while let Some(from) = self.unvisited.pop() {
            for link in self.walk.links.of(from as usize) {
                self.follow(self.node_of[from as usize], link);
            }
        }
    }

    /// Places the members of a knot. Any entry to a knot leads to all of it, so several entries share the whole knot.
    fn place_knot(&mut self, Knot { members }: &Knot) {
        let mut entries = SharersId::NOBODY;
        if members.len() > 1 {
            for member in *members {
                for node in self.nodes.sharers(self.sharers[member.rank as usize]).to_vec() {
                    entries = self.nodes.join(entries, node);
                }
            }
        }
        let is_shared = self.nodes.are_several(entries);
        for member in *members {
            let rank = member.rank as usize;
            let sharers = if is_shared && member.is_outer { entries } else { self.sharers[rank] };
            self.node_of[rank] = self.nodes.shared(sharers, NodeLikeness::of(self.walk.view_of_rank(rank)));
            self.unvisited.push(member.rank);
            self.spread();
        }
    }
}
