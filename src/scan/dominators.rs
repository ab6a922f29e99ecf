//! Finds, for each vertex of a graph, the nearest one through which every path from vertex 0 leads.
//!
//! This is the Semi-NCA algorithm. Nothing here recurses, since a linked list may have millions of nodes.

use super::lists::Lists;

const NONE: u32 = u32::MAX;

/// Returns each vertex's immediate dominator. That is 0 for vertex 0, and for any vertex that vertex 0 does not
/// lead to.
pub fn dominators(successors: &Lists<u32>) -> Vec<u32> {
    // The algorithm works on *numbers*, which count the vertices in the order of a depth-first search.
    let mut numbers = vec![NONE; successors.vertices()];
    let mut parents = Vec::with_capacity(successors.vertices());
    successors.depth_first(|vertex, path| {
        numbers[vertex as usize] = parents.len() as u32;
        parents.push(path.last().map_or(0, |&parent| numbers[parent as usize]));
    });
    let reversed_edges = successors.pairs().map(|(from, to)| (numbers[to as usize], numbers[from as usize]));
    // The search for a semidominator starts from the parent, so the edge from the parent adds nothing.
    let other_edges = reversed_edges.filter(|&(to, from)| from != NONE && from != parents[to as usize]);
    let semidominators = semidominators(&parents, &Lists::gather(parents.len(), other_edges));

    // The immediate dominator is the nearest ancestor that is not numbered above the semidominator.
    let mut nearest = parents;
    for number in 1..nearest.len() {
        while nearest[number] > semidominators[number] {
            nearest[number] = nearest[nearest[number] as usize];
        }
    }

    // The table of semidominators has the right length for the way back from numbers to vertices, and is reused.
    let mut vertices = semidominators;
    for (vertex, &number) in (0..).zip(&numbers) {
        if number != NONE {
            vertices[number as usize] = vertex;
        }
    }
    let dominator_of =
        |number: u32| if number == NONE { 0 } else { vertices[nearest[number as usize] as usize] };
    numbers.into_iter().map(dominator_of).collect()
}

/// Returns, for each vertex, the lowest vertex from which a path leads to it through higher vertices alone.
fn semidominators(parents: &[u32], predecessors: &Lists<u32>) -> Vec<u32> {
    let mut semidominators = parents.to_vec();
    // The vertices that are done form a forest. Each has a shortcut upward, and the lowest semidominator
    // among the vertices that the shortcut skips, itself included.
    let mut shortcuts = parents.to_vec();
    let mut lowest = parents.to_vec();
    let mut path = Vec::new();
    for vertex in (1..parents.len()).rev() {
        let is_done = |other: u32| other as usize > vertex;
        for &predecessor in predecessors.of(vertex as u32) {
            let mut upper = predecessor;
            while is_done(upper) && is_done(shortcuts[upper as usize]) {
                path.push(upper as usize);
                upper = shortcuts[upper as usize];
            }
            while let Some(lower) = path.pop() {
                let above = shortcuts[lower] as usize;
                lowest[lower] = lowest[lower].min(lowest[above]);
                shortcuts[lower] = shortcuts[above];
            }
            let candidate = if is_done(predecessor) { lowest[predecessor as usize] } else { predecessor };
            semidominators[vertex] = semidominators[vertex].min(candidate);
        }
        lowest[vertex] = semidominators[vertex];
    }
    semidominators
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const VERTICES: u32 = 14;

    /// The vertices that 0 leads to without passing `removed`.
    fn reachable(edges: &[(u32, u32)], removed: u32) -> Vec<u32> {
        let mut found = if removed == 0 { Vec::new() } else { vec![0] };
        while let Some(&(_, to)) =
            edges.iter().find(|(from, to)| found.contains(from) && !found.contains(to) && *to != removed)
        {
            found.push(to);
        }
        found
    }

    proptest! {
        #![proptest_config(Config {
            cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]
        #[test]
        fn a_vertexs_dominators_are_those_without_which_it_is_out_of_reach(
            edges in prop::collection::vec((0..VERTICES, 0..VERTICES), 10..40),
        ) {
            let nearest = dominators(&Lists::gather(VERTICES as usize, edges.iter().copied()));
            for vertex in reachable(&edges, NONE) {
                let above = |&lower: &u32| (lower != 0).then(|| nearest[lower as usize]);
                let mut found = Vec::from_iter(std::iter::successors(Some(vertex), above));
                found.sort_unstable();
                let truth = (0..VERTICES).filter(|&other| !reachable(&edges, other).contains(&vertex));
                prop_assert_eq!(found, Vec::from_iter(truth));
            }
        }
    }

    #[test]
    fn a_long_list_that_is_linked_both_ways_needs_no_stack() {
        let last = 1_000_000;
        let edges = (0..last).flat_map(|vertex| [(vertex, vertex + 1), (vertex + 1, vertex)]);
        let nearest = dominators(&Lists::gather(last as usize + 1, edges.chain([(1, last)])));
        assert!(nearest[2..].iter().all(|&dominator| dominator == 1));
    }
}
