//! Holders, groups and cycles as format 2 stored them. It had offsets and vtables, but no types.

use serde::Deserialize;

use crate::format::{self, Area, Count, NodeId, Offsets, StackId, Step, Verdict, Vtable};

/// How far up the tree a referrer's ancestors are followed. A damaged file may have a far deeper tree.
const MOST_ANCESTORS: usize = 64;

#[derive(Deserialize)]
pub struct HolderNode {
    place: Place,
    own: Count,
    retained: Count,
    shape: Shape,
    links: Vec<u32>,
    stacks: Vec<(StackId, u64)>,
    referrers: Vec<Referrer>,
}

#[derive(Clone, Copy, Deserialize)]
enum Place {
    Area(Area),
    /// The offsets are not used, since the node's referrers repeat them.
    Under {
        parent: NodeId,
        _offsets: Offsets,
    },
    /// Several areas lead to the blocks.
    Shared,
}

/// Pointers from one node's blocks, or from an area, to another node's.
#[derive(Clone, Copy, Deserialize)]
struct Referrer {
    node: NodeId,
    offsets: Offsets,
    depth: u32,
    _pointers: u64,
}

#[derive(Clone, Copy, Deserialize)]
struct Shape {
    smallest: u64,
    largest: u64,
    vtable: Option<Vtable>,
}

#[derive(Deserialize)]
pub struct Group {
    verdict: Verdict,
    count: Count,
    shape: Shape,
    stack: Option<StackId>,
}

#[derive(Deserialize)]
pub struct Cycle(Vec<CycleStep>);

#[derive(Deserialize)]
struct CycleStep {
    shape: Shape,
    stack: Option<StackId>,
    offset: u32,
}

impl HolderNode {
    fn parent(&self) -> Option<NodeId> {
        if let Place::Under { parent, .. } = self.place { Some(parent) } else { None }
    }
}

impl Referrer {
    fn step(&self) -> Step {
        Step::Offset { offsets: self.offsets, depth: self.depth }
    }
}

/// Converts the tree, in which each node keeps its id. For each referrer of a shared node, a node with no
/// blocks is added at the end.
pub fn convert(old_nodes: Vec<HolderNode>) -> Vec<format::HolderNode> {
    let mut nodes = Vec::<format::HolderNode>::new();
    let mut added = Vec::new();
    for (id, old) in (0..).map(NodeId).zip(&old_nodes) {
        // Pointers from the node's own subtree do not hold it.
        let referrers: Vec<_> =
            old.referrers.iter().filter(|referrer| !is_in_subtree(&old_nodes, referrer.node, id)).collect();
        let step = match (old.place, &referrers[..]) {
            (Place::Area(area), _) => Step::Area(area),
            (Place::Under { parent, .. }, [only]) if only.node == parent => only.step(),
            _ => {
                let mut sharers = Vec::new();
                for referrer in referrers {
                    sharers.push(NodeId((old_nodes.len() + added.len()) as u32));
                    added.push(empty_node(Some(referrer.node), referrer.step(), old.shape));
                }
                Step::Shared(sharers)
            }
        };
        // `smaller` begins as all that a node retains beyond its own blocks, and each child takes its part out.
        if let Some(parent) = old.parent().and_then(|parent| nodes.get_mut(parent.0 as usize)) {
            parent.smaller = parent.smaller.without(old.retained);
        }
        let link = |&offset| Step::Offset { offsets: Offsets::single(offset), depth: 0 };
        nodes.push(format::HolderNode {
            own: old.own,
            smaller: old.retained.without(old.own),
            links: old.links.iter().map(link).collect(),
            stacks: old.stacks.clone(),
            ..empty_node(old.parent(), step, old.shape)
        });
    }
    nodes.extend(added);
    nodes
}

/// Whether `node` is `root` or one of its descendants.
fn is_in_subtree(nodes: &[HolderNode], node: NodeId, root: NodeId) -> bool {
    let parent_of = |child: &NodeId| nodes.get(child.0 as usize)?.parent().filter(|parent| parent < child);
    let ancestors = std::iter::successors(Some(node), parent_of);
    ancestors.take(MOST_ANCESTORS).any(|ancestor| ancestor == root)
}

fn empty_node(parent: Option<NodeId>, step: Step, shape: Shape) -> format::HolderNode {
    format::HolderNode {
        parent,
        step,
        is_guess: true,
        own: Count::default(),
        smaller: Count::default(),
        shape: shape.into(),
        length: None,
        unused_bytes: 0,
        links: Vec::new(),
        stacks: Vec::new(),
    }
}

impl From<Shape> for format::Shape {
    fn from(Shape { smallest, largest, vtable }: Shape) -> Self {
        Self { smallest, largest, vtable, kind: None }
    }
}

impl From<Group> for format::Group {
    fn from(Group { verdict, count, shape, stack }: Group) -> Self {
        Self { verdict, count, shape: shape.into(), stack }
    }
}

impl From<Cycle> for format::Cycle {
    fn from(Cycle(steps): Cycle) -> Self {
        Self(steps.into_iter().map(Into::into).collect())
    }
}

impl From<CycleStep> for format::CycleStep {
    fn from(CycleStep { shape, stack, offset }: CycleStep) -> Self {
        Self { shape: shape.into(), stack, offset }
    }
}
