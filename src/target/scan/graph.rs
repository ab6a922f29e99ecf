//! Who points at whom. Edges arrive in the order of their blocks, and only those that may still
//! matter are kept, so the memory need be read only once.

/// Where the first pointer to a reachable block, or to its holder, was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Stack,
    ThreadLocal,
    Loader,
    /// In a global, or in a mapping.
    Memory(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Reachable(Root),
    Lost,
    Indirect { owner: u64 },
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unreached,
    /// An index into the roots.
    Reached(u32),
    /// By a lost block.
    Owned(u32),
}

pub struct Graph {
    states: Vec<State>,
    roots: Vec<Root>,
    /// Where each block's edges begin, up to the last block that has any.
    first_edges: Vec<u32>,
    edges: Vec<u32>,
    pending: Vec<u32>,
}

impl Graph {
    pub fn new(blocks: usize) -> Self {
        let (states, first_edges) = (vec![State::Unreached; blocks], Vec::with_capacity(blocks));
        Self { states, roots: Vec::new(), first_edges, edges: Vec::new(), pending: Vec::new() }
    }

    pub fn reach(&mut self, block: usize, root: Root) {
        if self.states[block] == State::Unreached {
            self.roots.push(root);
            self.spread(block, State::Reached(self.roots.len() as u32 - 1));
        }
    }

    /// `from` must not be below that of any earlier edge.
    pub fn edge(&mut self, from: usize, to: usize) {
        match (self.states[from], self.states[to]) {
            // With no room for the edge, the block is given the benefit of the doubt.
            (State::Unreached, State::Unreached) if self.edges.len() == u32::MAX as usize => {
                self.reach(to, Root::Memory(0))
            }
            (State::Unreached, State::Unreached) => {
                self.first_edges.resize(from + 1, self.edges.len() as u32);
                self.edges.push(to as u32);
            }
            (reached, State::Unreached) => self.spread(to, reached),
            _ => {}
        }
    }

    /// Gives `state` to a block and to all unreached blocks that it leads to.
    fn spread(&mut self, block: usize, state: State) {
        self.states[block] = state;
        self.pending.push(block as u32);
        while let Some(from) = self.pending.pop() {
            let bound =
                |index: u32| self.first_edges.get(index as usize).map_or(self.edges.len(), |&at| at as usize);
            for &to in &self.edges[bound(from)..bound(from + 1)] {
                if self.states[to as usize] == State::Unreached {
                    self.states[to as usize] = state;
                    self.pending.push(to);
                }
            }
        }
    }

    /// Leaves unreached only blocks that no lost block leads to, and one block of each cycle that
    /// nothing else does.
    pub fn find_owners(&mut self) {
        // No candidate leads to a later one, or that would have been taken. So when the search is
        // made again from the last, each that is still unreached at its turn has nothing above it.
        let candidates = self.claim(0..self.states.len());
        self.states
            .iter_mut()
            .filter(|state| matches!(state, State::Owned(_)))
            .for_each(|state| *state = State::Unreached);
        for owner in self.claim(candidates.into_iter().rev()) {
            self.states[owner] = State::Unreached;
        }
    }

    /// Has each block that is unreached at its turn own all that it leads to, and returns those blocks.
    fn claim(&mut self, blocks: impl Iterator<Item = usize>) -> Vec<usize> {
        let claims = |&block: &usize| {
            let unreached = self.states[block] == State::Unreached;
            if unreached {
                self.spread(block, State::Owned(block as u32));
            }
            unreached
        };
        blocks.filter(claims).collect()
    }

    pub fn finding(&self, block: usize, number: impl Fn(usize) -> u64) -> Finding {
        match self.states[block] {
            State::Unreached => Finding::Lost,
            State::Reached(root) => Finding::Reachable(self.roots[root as usize]),
            State::Owned(owner) => Finding::Indirect { owner: number(owner as usize) },
        }
    }
}

#[cfg(test)]
#[allow(clippy::needless_range_loop, reason = "the model is a matrix")]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const BLOCKS: usize = 12;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]
        #[test]
        fn findings_agree_with_the_transitive_closure(
            edges in prop::collection::vec((0..BLOCKS, 0..BLOCKS), 0..20),
        ) {
            let mut graph = Graph::new(BLOCKS);
            let mut leads = [[false; BLOCKS]; BLOCKS];
            graph.reach(5, Root::Stack);
            for from in 0..BLOCKS {
                leads[from][from] = true;
                for &(_, to) in edges.iter().filter(|edge| edge.0 == from && edge.1 != from) {
                    graph.edge(from, to);
                    leads[from][to] = true;
                }
            }
            graph.find_owners();
            for via in 0..BLOCKS {
                for (from, to) in (0..BLOCKS * BLOCKS).map(|pair| (pair / BLOCKS, pair % BLOCKS)) {
                    leads[from][to] |= leads[from][via] && leads[via][to];
                }
            }
            let finding = |block| graph.finding(block, |index| index as u64);
            for block in 0..BLOCKS {
                prop_assert_eq!(matches!(finding(block), Finding::Reachable(_)), leads[5][block]);
                if let Finding::Indirect { owner } = finding(block) {
                    prop_assert!(leads[owner as usize][block] && finding(owner as usize) == Finding::Lost);
                } else if finding(block) == Finding::Lost {
                    let mut above = (0..BLOCKS).filter(|&other| other != block && leads[other][block]);
                    prop_assert!(above.all(|other| leads[block][other] && finding(other) != Finding::Lost));
                }
            }
        }
    }
}
