//! Puts the blocks that have several holders into an order in which each comes after those that lead to it.
//!
//! A block with several holders is a *joint*. Any other block has one holder, and hangs in a tree from a joint or
//! from a root. Most blocks are of the second kind, so the graph of the joints is small, and only that graph
//! needs dominators.
//!
//! A pointer back to a joint's dominator is left out, since it keeps nothing alive. The rings that remain can be
//! entered in several places, like a list that has a head and a tail. Each such ring is one [`Knot`].

use super::dominators::dominators;
use super::lists::Lists;
use super::walk::{NONE, Walk};

/// A set of joints that all lead to each other. Most knots have a single joint.
pub struct Knot<'a> {
    /// Each member after the first comes after one that leads to it.
    pub members: &'a [KnotMember],
}

#[derive(Clone, Copy, Default)]
pub struct KnotMember {
    pub rank: u32,
    /// No other member of the same knot dominates this one.
    pub is_outer: bool,
}

pub struct Joints {
    /// This is indexed by rank.
    is_joint: Vec<bool>,
    knots: Lists<KnotMember>,
}

impl Joints {
    /// Finds the joints of a walk that has only its holding links left.
    pub fn find(walk: &Walk) -> Self {
        let mut holder_counts = vec![0u8; walk.count()];
        let from_roots = walk.root_links.iter().map(|root| &root.link.to);
        for &target in walk.links.targets().iter().chain(from_roots) {
            if let Some(count) = holder_counts.get_mut(target as usize) {
                *count = count.saturating_add(1);
            }
        }
        let is_joint: Vec<bool> = holder_counts.into_iter().map(|count| count > 1).collect();
        // Vertex 0 stands for all the roots, and the joints follow it.
        let joints = (0..walk.count() as u32).filter(|&rank| is_joint[rank as usize]);
        let ranks = Vec::from_iter(std::iter::once(NONE).chain(joints));
        if ranks.len() == 1 {
            return Self { is_joint, knots: Lists::with_capacity(0) };
        }
        let knots = knots(&contract(walk, &ranks), &ranks);
        Self { is_joint, knots }
    }

    #[inline]
    pub fn is_joint(&self, rank: u32) -> bool {
        self.is_joint[rank as usize]
    }

    /// Returns the knots. Each comes after all the knots that lead to it.
    pub fn knots(&self) -> impl Iterator<Item = Knot<'_>> {
        (0..self.knots.vertices() as u32).map(|knot| Knot { members: self.knots.of(knot) })
    }
}

/// Builds the graph of the joints, whose vertices have these `ranks`. An edge stands for a path on which no other
/// joint lies.
fn contract(walk: &Walk, ranks: &[u32]) -> Lists<u32> {
    let mut vertices = vec![NONE; walk.count()];
    for (vertex, &rank) in (0..).zip(ranks).skip(1) {
        vertices[rank as usize] = vertex;
    }
    let targets = |rank: u32| walk.links.of(rank as usize).map(|link| link.to);
    let mut successors = Lists::with_capacity(ranks.len());
    let mut unvisited = Vec::new();
    let mut found = Vec::new();
    for &rank in ranks {
        match rank {
            NONE => unvisited.extend(walk.root_links.iter().map(|root| root.link.to)),
            rank => unvisited.extend(targets(rank)),
        }
        while let Some(next) = unvisited.pop() {
            if next == NONE {
                continue;
            }
            match vertices[next as usize] {
                NONE => unvisited.extend(targets(next)),
                vertex => found.push(vertex),
            }
        }
        found.sort_unstable();
        found.dedup();
        successors.push(found.drain(..));
    }
    successors
}

/// Finds the strongly connected parts of the graph without its edges back to dominators, by Kosaraju's algorithm.
fn knots(successors: &Lists<u32>, ranks: &[u32]) -> Lists<KnotMember> {
    let tree = DominatorTree::of(successors);
    let forward_edges = successors.pairs().filter(|&(from, to)| !tree.dominates(to, from));
    let predecessors = Lists::gather(ranks.len(), forward_edges.map(|(from, to)| (to, from)));

    // A depth-first search never takes an edge to a dominator, so its order holds without those edges too.
    let mut order = successors.finishing_order();
    order.reverse();
    let mut knot_of = vec![NONE; ranks.len()];
    let mut count = 0;
    let mut unvisited = Vec::new();
    for &first in &order {
        if knot_of[first as usize] != NONE {
            continue;
        }
        unvisited.push(first);
        while let Some(vertex) = unvisited.pop() {
            if knot_of[vertex as usize] == NONE {
                knot_of[vertex as usize] = count;
                unvisited.extend(predecessors.of(vertex));
            }
        }
        count += 1;
    }
    // The first in the order is vertex 0, which is not a joint.
    let members = order.iter().skip(1).map(|&vertex| {
        let knot = knot_of[vertex as usize];
        let is_outer = knot_of[tree.parents[vertex as usize] as usize] != knot;
        (knot, KnotMember { rank: ranks[vertex as usize], is_outer })
    });
    Lists::gather(count as usize, members)
}

/// Tells in constant time whether one vertex dominates another. All its tables are indexed by vertex.
struct DominatorTree {
    /// The immediate dominators.
    parents: Vec<u32>,
    /// When a depth-first search of the tree is done with each vertex.
    finishing_times: Vec<u32>,
    /// How many vertices each one dominates, itself included.
    sizes: Vec<u32>,
}

impl DominatorTree {
    fn of(successors: &Lists<u32>) -> Self {
        let parents = dominators(successors);
        let children = Lists::gather(parents.len(), parents.iter().copied().zip(0..).skip(1));
        let mut finishing_times = vec![0; parents.len()];
        let mut sizes = vec![1; parents.len()];
        for (time, vertex) in (0..).zip(children.finishing_order()) {
            finishing_times[vertex as usize] = time;
            if vertex > 0 {
                sizes[parents[vertex as usize] as usize] += sizes[vertex as usize];
            }
        }
        Self { parents, finishing_times, sizes }
    }

    /// The vertices that `upper` dominates are exactly those that were finished just before it.
    fn dominates(&self, upper: u32, lower: u32) -> bool {
        let time_between =
            self.finishing_times[upper as usize].wrapping_sub(self.finishing_times[lower as usize]);
        time_between < self.sizes[upper as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each knot's vertices, with a minus for those that another of them dominates.
    fn knots_of(vertices: u32, edges: &[(u32, u32)]) -> Vec<Vec<i32>> {
        let knots =
            knots(&Lists::gather(vertices as usize, edges.iter().copied()), &Vec::from_iter(0..vertices));
        let signed =
            |member: &KnotMember| if member.is_outer { member.rank as i32 } else { -(member.rank as i32) };
        let all = (0..knots.vertices() as u32).map(|knot| Vec::from_iter(knots.of(knot).iter().map(signed)));
        all.filter(|knot| !knot.is_empty()).collect()
    }

    #[test]
    fn pointers_back_to_a_dominator_tie_no_knot() {
        assert_eq!(knots_of(4, &[(0, 1), (1, 2), (2, 1), (2, 3), (3, 2), (3, 1)]), [[1], [2], [3]]);
    }

    #[test]
    fn a_list_that_is_entered_at_both_ends_is_one_knot_and_comes_before_what_it_holds() {
        let list = [(0, 1), (0, 3), (1, 2), (2, 1), (2, 3), (3, 2), (1, 4), (3, 4)];
        assert_eq!(knots_of(5, &list), [vec![1, 2, 3], vec![4]]);
    }

    #[test]
    fn a_member_that_only_another_leads_to_is_not_outer() {
        assert_eq!(knots_of(4, &[(0, 1), (0, 3), (1, 2), (2, 3), (3, 1)]), [[1, -2, 3]]);
    }
}
