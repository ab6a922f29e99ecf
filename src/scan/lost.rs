//! Sorts the blocks that nothing reaches into *owners*, which were lost directly, and the blocks that went with them.

use rustc_hash::FxHashMap;

use super::graph::Graph;
use super::pointers::{Aim, Pointer};

// An entry in `OwnerSearch::owners` is one of the first two values, or else `FIRST_OWNER` plus the owner's number.
// Nearly all blocks are `NOT_LOST`, which is 0 so that the pages of their entries are never touched.
const NOT_LOST: u32 = 0;
const UNOWNED: u32 = 1;
const FIRST_OWNER: u32 = 2;

/// One block of a cycle.
#[derive(Clone, Copy)]
pub struct CycleLink {
    pub block: usize,
    /// The offset of its pointer to the cycle's next block.
    pub offset: u32,
}

#[derive(Default)]
pub struct Lost {
    /// The unreached blocks in order, each with its owner. An owner is its own owner.
    pub blocks: Vec<(usize, usize)>,
    /// For each owner that is part of a cycle, the shortest such cycle, beginning with the owner.
    pub cycles: FxHashMap<usize, Vec<CycleLink>>,
}

struct OwnerSearch<'a> {
    graph: &'a Graph,
    /// This is indexed by block.
    owners: Vec<u32>,
}

/// A block that a breadth-first search has found, and the pointer by which it was found.
struct Visit {
    block: u32,
    /// The index of the visit to the block that has the pointer.
    from: u32,
    offset: u32,
}

impl Lost {
    /// Chooses the owners among the `unreached` blocks. No unreached block leads to an owner, unless both are in
    /// one cycle.
    pub fn find(graph: &Graph, unreached: &[usize]) -> Self {
        if unreached.is_empty() {
            return Self::default();
        }
        let mut search = OwnerSearch { graph, owners: vec![NOT_LOST; graph.blocks().count()] };
        // In a first round, each block that is still unowned at its turn becomes a candidate, and claims all that it
        // leads to. No candidate leads to a later candidate, or it would have claimed that one.
        search.disown(unreached);
        let mut candidates = Vec::new();
        for &block in unreached {
            if search.claim(block).is_some() {
                candidates.push(block);
            }
        }
        // In a second round the candidates claim from the last to the first. Nothing else leads to a candidate
        // that is still unowned at its turn.
        search.disown(unreached);
        let mut cycles = FxHashMap::default();
        let mut replacements = FxHashMap::default();
        for candidate in candidates.into_iter().rev() {
            if let Some(mut cycle) = search.claim(candidate).filter(|cycle| !cycle.is_empty()) {
                rotate_to_owner(&mut cycle, graph);
                let owner = cycle[0].block;
                replacements.insert(candidate, owner);
                cycles.insert(owner, cycle);
            }
        }
        let with_owner = |&block: &usize| {
            let candidate = (search.owners[block] - FIRST_OWNER) as usize;
            (block, replacements.get(&candidate).copied().unwrap_or(candidate))
        };
        Self { blocks: unreached.iter().map(with_owner).collect(), cycles }
    }
}

/// Any block of a cycle could be its owner. This puts the same kind of block first in all cycles that are alike, so
/// that they make one finding.
fn rotate_to_owner(cycle: &mut [CycleLink], graph: &Graph) {
    let kind_of = |CycleLink { block, offset }| {
        let size = graph.blocks().usable_size(block);
        let table = graph.table_inside(block).map(|table| table.address);
        let stack = graph.recorded(block).map(|recorded| recorded.stack);
        (size, table, offset, stack)
    };
    let first = (0..cycle.len()).min_by_key(|&index| kind_of(cycle[index])).unwrap_or(0);
    cycle.rotate_left(first);
}

impl OwnerSearch<'_> {
    fn disown(&mut self, blocks: &[usize]) {
        for &block in blocks {
            self.owners[block] = UNOWNED;
        }
    }

    /// Makes a block the owner of all the unowned blocks that it leads to, and returns the shortest cycle through it,
    /// which is empty if there is none. Returns `None`, and changes nothing, if the block has an owner already.
    fn claim(&mut self, owner: usize) -> Option<Vec<CycleLink>> {
        if self.owners[owner] != UNOWNED {
            return None;
        }
        let mark = FIRST_OWNER + owner as u32;
        self.owners[owner] = mark;
        let mut visits = vec![Visit { block: owner as u32, from: 0, offset: 0 }];
        let mut return_to_owner = None;
        let mut current = 0;
        while let Some(visit) = visits.get(current) {
            let pointers = self.graph.pointers_in(visit.block as usize);
            for Pointer { offset, edge } in pointers.filter(|pointer| pointer.edge.aim() != Aim::Odd) {
                let visit = Visit { block: edge.to() as u32, from: current as u32, offset };
                if self.owners[edge.to()] == UNOWNED {
                    self.owners[edge.to()] = mark;
                    visits.push(visit);
                } else if edge.to() == owner {
                    return_to_owner.get_or_insert(visit);
                }
            }
            current += 1;
        }
        Some(return_to_owner.map_or(Vec::new(), |last| path_to(&last, &visits)))
    }
}

/// Returns the path by which a search came from its first block to the visit `last`.
fn path_to(last: &Visit, visits: &[Visit]) -> Vec<CycleLink> {
    let mut path = Vec::new();
    let mut visit = last;
    loop {
        let holder = &visits[visit.from as usize];
        path.push(CycleLink { block: holder.block as usize, offset: visit.offset });
        if visit.from == 0 {
            break;
        }
        visit = holder;
    }
    path.reverse();
    path
}
