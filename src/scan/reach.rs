//! Decides which blocks are reachable, and which of the pointers to each are to count as holding it.
//!
//! A block is held by the strongest pointers that lead to it. If those all come from blocks that it holds itself,
//! as in a ring, then the strongest pointer from outside holds it too. Of several copies of a pointer on stacks,
//! only the first holds.

use super::compact::Bits;
use super::graph::Graph;
use super::pointers::Aim;
use super::roots::Roots;
use super::trust;
use super::walk::{NONE, Queues, Walk};

/// A finished walk, with the decision for each block and each link.
#[derive(Default)]
pub struct Reach {
    pub walk: Walk,
    /// By rank, whether a link holds each block. A block that the walk has reached may turn out to hang from a
    /// dead word.
    is_held: Bits,
    /// For each of the walk's links, and after those for each of its root links, whether it holds.
    holds: Bits,
    /// By block, whether only a doubtful pointer leads to it. This is empty if there is no such block.
    is_doubtful: Vec<bool>,
}

/// Finds the holding links, by spreading from the roots along the strongest ones.
struct Flood<'a> {
    walk: &'a Walk,
    /// By rank, the number of the weakest strength that still holds each block.
    needed: Vec<u8>,
    is_held: Bits,
    holds: Bits,
    /// The ranks of the held blocks whose links have yet to be followed.
    unvisited: Vec<u32>,
    /// The links that hold their blocks only if no stronger link can. Each is its place in `holds`, and the rank that
    /// it leads to.
    deferred: Queues<(u32, u32)>,
}

impl Reach {
    pub fn new(graph: &Graph, roots: &Roots, walk: Walk) -> Self {
        let Flood { is_held, holds, .. } = Flood::run(&walk);
        let mut reach = Self { walk, is_held, holds, is_doubtful: Vec::new() };
        let doubtful = trust::doubtful_targets(graph, roots, &reach.walk, &reach.is_held);
        reach.rescue(graph, doubtful);
        loop {
            let neighbours = reach.held_by_their_ends(graph, roots);
            if neighbours.is_empty() {
                return reach;
            }
            reach.rescue(graph, neighbours);
        }
    }

    /// Returns a block's rank, if some link holds the block.
    #[inline]
    pub fn rank(&self, block: usize) -> Option<usize> {
        self.walk.rank(block).filter(|&rank| self.is_held.get(rank))
    }

    #[inline]
    pub fn is_reachable(&self, block: usize) -> bool {
        self.rank(block).is_some() || self.is_doubtful.get(block) == Some(&true)
    }

    /// Lists the blocks that are not reachable, in order.
    pub fn unreached(&self, graph: &Graph) -> Vec<usize> {
        (0..graph.blocks().count()).filter(|&block| !self.is_reachable(block)).collect()
    }

    /// Cuts the links that do not hold, by making them lead to [`NONE`].
    pub fn cut_other_links(&mut self) {
        let link_count = self.walk.links.count();
        for place in (0..link_count).filter(|&place| !self.holds.get(place)) {
            self.walk.links.cut(place);
        }
        for (place, root) in (link_count..).zip(&mut self.walk.root_links) {
            if !self.holds.get(place) {
                root.link.to = NONE;
            }
        }
    }

    /// Takes some blocks to be reachable after all, with whatever any of their words leads to.
    fn rescue(&mut self, graph: &Graph, mut blocks: Vec<usize>) {
        while let Some(block) = blocks.pop() {
            if !self.is_reachable(block) {
                self.is_doubtful.resize(graph.blocks().count(), false);
                self.is_doubtful[block] = true;
                blocks.extend(graph.pointers_in(block).map(|pointer| pointer.edge.to()));
            }
        }
    }

    /// Lists the unreached blocks that a pointer to their end may hold. Where two blocks abut, a pointer to the
    /// start of the second is also just past the first. If there are two such pointers, one may be meant for each
    /// block.
    fn held_by_their_ends(&self, graph: &Graph, roots: &Roots) -> Vec<usize> {
        let count = graph.blocks().count();
        let is_candidate =
            |block: usize| !self.is_reachable(block) && block + 1 < count && abuts_next(graph, block);
        if !(0..count).any(is_candidate) {
            return Vec::new();
        }
        let mut pointers_to_start = vec![0u8; count];
        let reachable = (0..count).filter(|&block| self.is_reachable(block));
        let in_blocks = reachable.flat_map(|block| graph.pointers_in(block)).map(|pointer| pointer.edge);
        for edge in in_blocks.chain(roots.all.iter().map(|root| root.edge)) {
            if edge.aim() == Aim::Start {
                pointers_to_start[edge.to()] = pointers_to_start[edge.to()].saturating_add(1);
            }
        }
        (0..count).filter(|&block| is_candidate(block) && pointers_to_start[block + 1] > 1).collect()
    }
}

fn abuts_next(graph: &Graph, block: usize) -> bool {
    graph.recorded(block).is_some_and(|own| own.start + own.size == graph.blocks().start(block + 1))
}

impl<'a> Flood<'a> {
    fn run(walk: &'a Walk) -> Self {
        let mut flood = Self {
            walk,
            needed: strongest(walk),
            is_held: Bits::new(walk.count()),
            holds: Bits::new(walk.links.count() + walk.root_links.len()),
            unvisited: Vec::new(),
            deferred: Queues::new(),
        };
        flood.start_at_roots();
        flood.spread();
        flood.take_deferred();
        flood
    }

    fn start_at_roots(&mut self) {
        let walk = self.walk;
        for (place, root) in (walk.links.count() as u32..).zip(&walk.root_links) {
            if root.link.to == NONE {
                continue;
            }
            let label = walk.label(root.link);
            if !label.is_on_stack && label.strength.number() <= self.needed[root.link.to as usize] {
                self.hold(place as usize, root.link.to);
            } else {
                self.deferred.push(label.strength, (place, root.link.to));
            }
        }
    }

    /// Lets the weaker links hold what is still unheld, the strongest of them first.
    fn take_deferred(&mut self) {
        let walk = self.walk;
        while let Some((strength, (place, rank))) = self.deferred.pop() {
            let root = (place as usize).checked_sub(walk.links.count()).map(|index| walk.root_links[index]);
            let is_on_stack = root.is_some_and(|root| walk.label(root.link).is_on_stack);
            if !self.is_held.get(rank as usize) {
                self.needed[rank as usize] = strength;
            } else if is_on_stack || strength > self.needed[rank as usize] {
                continue;
            }
            self.hold(place as usize, rank);
            self.spread();
        }
    }

    #[inline]
    fn hold(&mut self, place: usize, rank: u32) {
        self.holds.set(place);
        if !self.is_held.get(rank as usize) {
            self.is_held.set(rank as usize);
            self.unvisited.push(rank);
        }
    }

    /// Follows the links of the blocks that have just become held.
    fn spread(&mut self) {
        let walk = self.walk;
        while let Some(from) = self.unvisited.pop() {
            for place in walk.links.places_of(from as usize) {
                let link = walk.links.get(place);
                if link.to == NONE || link.to == from {
                    continue;
                }
                let strength = walk.label(link).strength.within(walk.levels[from as usize]);
                if strength.number() <= self.needed[link.to as usize] {
                    self.hold(place, link.to);
                } else if !self.is_held.get(link.to as usize) {
                    self.deferred.push(strength, (place as u32, link.to));
                }
            }
        }
    }
}

/// Returns, by rank, the number of the strength of the strongest pointer to each block.
fn strongest(walk: &Walk) -> Vec<u8> {
    let mut strongest = vec![u8::MAX; walk.count()];
    let mut offer = |to: u32, number: u8| {
        if let Some(known) = strongest.get_mut(to as usize) {
            *known = number.min(*known);
        }
    };
    for root in &walk.root_links {
        offer(root.link.to, walk.label(root.link).strength.number());
    }
    for (from, &level) in walk.levels.iter().enumerate() {
        for link in walk.links.of(from).filter(|link| link.to != from as u32) {
            offer(link.to, walk.label(link).strength.within(level).number());
        }
    }
    strongest
}
