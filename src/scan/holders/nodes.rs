//! The tree while it grows. A node stands for all the blocks that are held in the same way.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::scan::pointers::FunctionTable;
use crate::scan::walk::{BlockView, PointerLabel, ViewId, Walk, Way};
use crate::symbols::fields::KindId;

// Past any of the next four limits, a block gets no new node, and counts in the node of its holder.
const MAX_NODES: usize = 200_000;
const MAX_DEPTH: u8 = 60;
/// Without types, nearly every block may have a path of its own, so steps by offset have tighter limits.
const MAX_OFFSET_NODES: usize = MAX_NODES / 2;
const MAX_OFFSETS_IN_A_ROW: u8 = 8;

/// This many of the holders of a shared block are remembered.
const MAX_SHARERS: usize = 16;
/// A node remembers this many of the ways by which its blocks point to each other.
const MAX_LINKS: usize = 16;
/// The cache of followed pointers is emptied once it has this many entries.
const MAX_FOLLOWED: usize = 2 * MAX_NODES;

/// The node above all the roots.
pub const TOP: u32 = 0;

/// How a node follows from its parent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum NodeStep {
    Top,
    /// A variable, a function or an area. The number is an index into the walk's origins.
    Root(u32),
    /// A variable of the function above it. The number is an index into the walk's origins.
    Local(u32),
    /// The blocks that only a doubtful pointer leads to.
    Doubtful,
    Pointer {
        way: Way,
        depth: u32,
    },
    /// The blocks that several nodes hold together.
    Shared(SharersId),
}

/// What the blocks of one node have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum NodeLikeness {
    /// The node has no blocks of its own.
    Nothing,
    Untyped,
    Table(FunctionTable),
    Kind(KindId),
}

impl NodeLikeness {
    pub fn of(view: BlockView) -> Self {
        match view {
            BlockView::Table(table) => Self::Table(table),
            view => view.kind().map_or(Self::Untyped, Self::Kind),
        }
    }
}

/// What tells one node from all others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeKey {
    pub parent: u32,
    pub step: NodeStep,
    pub likeness: NodeLikeness,
    /// Some step on the path to the node is a guess.
    pub is_guess: bool,
}

pub struct GrowingNode {
    pub key: NodeKey,
    /// The ways by which the node's blocks point to each other, such as the `next` of a list.
    pub links: Vec<Way>,
    /// How many pointers lead this way to blocks that have several holders.
    pub pointers: u64,
    depth: u8,
    /// How many of the last steps on the path to the node are by offset.
    offsets_in_a_row: u8,
}

/// An index into [`Nodes::sharers`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SharersId(u32);

impl SharersId {
    pub const NOBODY: Self = Self(0);
}

/// The nodes that a shared block would be in, if each of its holders were the only one.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Sharers {
    /// The nodes are in order, and none lies under another.
    pub nodes: Vec<u32>,
    /// The lowest node that is above all the sharers, including those that `nodes` had no room for.
    above: u32,
}

pub struct Nodes {
    /// A parent comes before its children, and a sharer before what it shares.
    pub all: Vec<GrowingNode>,
    /// The parent of each node. The keys have it too, but a climb through this small table stays in the cache.
    parents: Vec<u32>,
    pub sharers: IndexSet<Sharers, FxBuildHasher>,
    by_key: FxHashMap<NodeKey, u32>,
    /// The results of [`Self::follow`], by its arguments.
    followed: FxHashMap<(u32, u32, ViewId), u32>,
    /// The results of [`Self::join`], by its arguments.
    joined: FxHashMap<(SharersId, u32), SharersId>,
}

impl Nodes {
    pub fn new() -> Self {
        let key =
            NodeKey { parent: TOP, step: NodeStep::Top, likeness: NodeLikeness::Nothing, is_guess: false };
        Self {
            all: vec![GrowingNode { key, links: Vec::new(), pointers: 0, depth: 0, offsets_in_a_row: 0 }],
            parents: vec![TOP],
            sharers: IndexSet::from_iter([Sharers::default()]),
            by_key: FxHashMap::default(),
            followed: FxHashMap::default(),
            joined: FxHashMap::default(),
        }
    }

    fn key(&self, node: u32) -> NodeKey {
        self.all[node as usize].key
    }

    /// Returns a node, then its parent, and so on up to the last node below the top.
    fn ancestry(&self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(node), |&node| Some(self.parents[node as usize]))
            .take_while(|&node| node != TOP)
    }

    fn common_ancestor(&self, mut first: u32, mut second: u32) -> u32 {
        while first != second {
            // A parent comes before its children, so the later node cannot be an ancestor of the other.
            let later = if first > second { &mut first } else { &mut second };
            *later = self.parents[*later as usize];
        }
        first
    }

    /// Whether `lower` is `upper`, or lies under it.
    fn is_within(&self, mut lower: u32, upper: u32) -> bool {
        while lower > upper {
            lower = self.parents[lower as usize];
        }
        lower == upper
    }

    /// Finds or makes the node that has a key. If there is no room for a new node, it returns the key's parent.
    pub fn child(&mut self, mut key: NodeKey) -> u32 {
        let parent = &self.all[key.parent as usize];
        key.is_guess |= parent.key.is_guess;
        if let Some(&known) = self.by_key.get(&key) {
            return known;
        }
        let is_by_offset =
            matches!(key.step, NodeStep::Pointer { way: Way::Offset { .. } | Way::Element(_), .. });
        let offsets_in_a_row = match key.step {
            _ if matches!(key.likeness, NodeLikeness::Kind(_)) => 0,
            NodeStep::Shared(_) => parent.offsets_in_a_row,
            _ if is_by_offset => parent.offsets_in_a_row + 1,
            _ => 0,
        };
        let max_nodes = if is_by_offset { MAX_OFFSET_NODES } else { MAX_NODES };
        let has_room = self.all.len() < max_nodes
            && parent.depth < MAX_DEPTH
            && offsets_in_a_row <= MAX_OFFSETS_IN_A_ROW;
        if !has_room && key.parent != TOP {
            return key.parent;
        }
        let node = self.all.len() as u32;
        let depth = parent.depth + 1;
        self.all.push(GrowingNode { key, links: Vec::new(), pointers: 0, depth, offsets_in_a_row });
        self.parents.push(key.parent);
        self.by_key.insert(key, node);
        node
    }

    /// Returns the node of a block that has this `view`, when a pointer with this `label` leads to it from the
    /// node `from`.
    #[inline]
    pub fn follow(&mut self, walk: &Walk, from: u32, label: u32, view: ViewId) -> u32 {
        if let Some(&known) = self.followed.get(&(from, label, view)) {
            return known;
        }
        let node = self.step(from, walk.labels.get(label), NodeLikeness::of(walk.view(view)));
        if self.followed.len() >= MAX_FOLLOWED {
            self.followed.clear();
        }
        self.followed.insert((from, label, view), node);
        node
    }

    fn step(&mut self, from: u32, label: &PointerLabel, likeness: NodeLikeness) -> u32 {
        let holder = self.key(from);
        let is_guess = holder.is_guess || label.is_guess;
        let is_like = match likeness {
            NodeLikeness::Kind(_) => matches!(label.way, Way::Fields(_)),
            _ => label.leads_to_like,
        };
        // A pointer to a block like its holder, as in a list or a tree, stays within the holder's node.
        if is_like && holder.likeness == likeness && holder.is_guess == is_guess {
            let links = &mut self.all[from as usize].links;
            if label.way != Way::ITSELF && links.len() < MAX_LINKS && !links.contains(&label.way) {
                links.push(label.way);
            }
            return from;
        }
        // A step that is on the path already leads back to that step's node. A structure that contains itself
        // therefore takes one node for each field, however deep it is.
        let key = NodeKey {
            parent: from,
            step: NodeStep::Pointer { way: label.way, depth: label.depth },
            likeness,
            is_guess,
        };
        let is_repeated = |&node: &u32| NodeKey { parent: from, ..self.key(node) } == key;
        let is_anonymous = label.way == Way::ITSELF && !matches!(likeness, NodeLikeness::Kind(_));
        if !is_anonymous && let Some(repeated) = self.ancestry(from).find(is_repeated) {
            return repeated;
        }
        self.child(key)
    }

    /// Adds one more node to the sharers of a block. A node that is a guess counts only if all the sharers are
    /// guesses.
    pub fn join(&mut self, known: SharersId, node: u32) -> SharersId {
        if let Some(&joined) = self.joined.get(&(known, node)) {
            return joined;
        }
        let joined = match self.with_sharer(&self.sharers[known.0 as usize], node) {
            Some(sharers) => SharersId(self.sharers.insert_full(sharers).0 as u32),
            None => known,
        };
        self.joined.insert((known, node), joined);
        joined
    }

    /// Returns some sharers with a node among them, or `None` if the node changes nothing.
    fn with_sharer(&self, known: &Sharers, node: u32) -> Option<Sharers> {
        let are_guesses = known.nodes.first().map(|&first| self.key(first).is_guess);
        let is_guess = self.key(node).is_guess;
        if are_guesses.is_none() || (are_guesses == Some(true) && !is_guess) {
            return Some(Sharers { nodes: vec![node], above: node });
        }
        if are_guesses != Some(is_guess) || self.ancestry(node).any(|above| known.nodes.contains(&above)) {
            return None;
        }
        let above = self.common_ancestor(known.above, node);
        let is_past_the_last = known.nodes.get(MAX_SHARERS - 1).is_some_and(|&last| last < node);
        if is_past_the_last && above == known.above {
            return None;
        }
        let mut nodes = Vec::with_capacity(known.nodes.len() + 1);
        nodes.extend(known.nodes.iter().filter(|&&other| !self.is_within(other, node)));
        nodes.insert(nodes.partition_point(|&other| other < node), node);
        nodes.truncate(MAX_SHARERS);
        Some(Sharers { nodes, above })
    }

    pub fn sharers(&self, id: SharersId) -> &[u32] {
        &self.sharers[id.0 as usize].nodes
    }

    /// Returns the sharers, beginning with those that have the most pointers.
    pub fn main_sharers(&self, id: SharersId) -> Vec<u32> {
        let mut nodes = self.sharers(id).to_vec();
        nodes.sort_by_key(|&node| std::cmp::Reverse(self.all[node as usize].pointers));
        nodes
    }

    /// Whether a block really has several sharers, so that none of them retains it alone.
    pub fn are_several(&self, id: SharersId) -> bool {
        let Sharers { nodes, above } = &self.sharers[id.0 as usize];
        nodes.first().is_some_and(|first| first != above)
    }

    /// Returns the node of a block that has these sharers.
    pub fn shared(&mut self, id: SharersId, likeness: NodeLikeness) -> u32 {
        let Sharers { nodes, above } = &self.sharers[id.0 as usize];
        if !self.are_several(id) {
            return *above;
        }
        let key = NodeKey {
            parent: *above,
            step: NodeStep::Shared(id),
            likeness,
            is_guess: self.key(nodes[0]).is_guess,
        };
        self.child(key)
    }
}
