//! Gives each recorded block its verdict, and gathers the others into groups that are alike.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::graph::{Graph, size_class};
use super::holders::HolderTree;
use super::lost::{CycleLink, Lost};
use super::reach::Reach;
use super::snapshot::ModuleMap;
use super::votes::Votes;
use super::walk::ViewId;
use crate::address::Address;
use crate::format::{BlockNumber, Count, Cycle, CycleStep, Group, Holder, Owner, Shape, StackId, Verdict};

/// Past this many kinds of blocks, further blocks are not told apart by their sizes, and further cycles are not
/// named.
const MAX_KINDS: usize = 10_000;
const MAX_CYCLE_STEPS: usize = 8;

#[derive(Default)]
pub struct JudgedBlocks {
    /// The verdicts of the recorded blocks, in order of number.
    pub recorded: Vec<(BlockNumber, Verdict)>,
    pub unrecorded: Vec<Group>,
    pub cycles: Vec<Cycle>,
}

/// What blocks must have in common to be taken for the same thing. The default is for blocks that are not told apart.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Likeness {
    size_class: u64,
    /// The address of the table of functions in the block.
    table: Option<Address>,
}

/// A cycle without its stacks. It has each block's likeness, and the offset of its pointer to the next block.
type Ring = Vec<(Likeness, u32)>;

/// Unrecorded blocks that go into one group, unless their stacks turn out to differ.
#[derive(Default)]
struct Pile {
    count: Count,
    shape: Shape,
}

struct Judge<'a> {
    graph: &'a Graph,
    modules: &'a ModuleMap,
    verdicts: JudgedBlocks,
    cycles: IndexSet<Cycle, FxBuildHasher>,
}

/// Gives the blocks their verdicts. Without `holders`, the reachable blocks get none.
pub fn judge(
    graph: &Graph,
    reach: &Reach,
    lost: &Lost,
    undecided: &[usize],
    holders: Option<&HolderTree>,
    modules: &ModuleMap,
) -> JudgedBlocks {
    let mut judge = Judge { graph, modules, verdicts: JudgedBlocks::default(), cycles: IndexSet::default() };
    judge.add_lost(lost);
    judge.add_undecided(undecided);
    if let Some(holders) = holders {
        judge.add_reachable(reach, holders);
    }
    judge.verdicts.recorded.sort_unstable_by_key(|&(number, _)| number);
    JudgedBlocks { cycles: judge.cycles.into_iter().collect(), ..judge.verdicts }
}

impl Judge<'_> {
    fn likeness(&self, block: usize) -> Likeness {
        Likeness {
            size_class: size_class(self.graph.blocks().usable_size(block)),
            table: self.graph.table_inside(block).map(|table| table.address),
        }
    }

    /// Returns a block's likeness, unless there are too many piles already.
    fn likeness_among(&self, pile_count: usize, block: usize) -> Likeness {
        if pile_count < MAX_KINDS { self.likeness(block) } else { Likeness::default() }
    }

    fn add_to(&self, pile: &mut Pile, block: usize) {
        let size = self.graph.size(block);
        if pile.count.blocks == 0 {
            pile.shape = self.graph.shape(block, self.modules);
        }
        pile.count += Count::block(size);
        pile.shape.smallest = pile.shape.smallest.min(size);
        pile.shape.largest = pile.shape.largest.max(size);
    }

    /// Adds a group for each part of a pile, and returns the index of the first, which is the largest.
    fn add_groups(&mut self, verdict: Verdict, pile: Pile, parts: Vec<(Option<StackId>, Count)>) -> u32 {
        let first = self.verdicts.unrecorded.len() as u32;
        let group = |(stack, count)| Group { verdict, count, shape: pile.shape, stack };
        self.verdicts.unrecorded.extend(parts.into_iter().map(group));
        first
    }

    fn add_reachable(&mut self, reach: &Reach, holders: &HolderTree) {
        let walk = &reach.walk;
        let kind_of_view: Vec<_> =
            walk.views.iter().map(|view| view.kind().map(|kind| walk.kinds[&kind].key())).collect();
        // These loads go all over the memory, and a loop of their own lets their cache misses overlap.
        let view_of_block: Vec<ViewId> = (0..self.graph.blocks().count())
            .map(|block| walk.rank(block).map_or(ViewId::UNKNOWN, |rank| walk.view_id_of_rank(rank)))
            .collect();
        let mut votes = Votes::new();
        let mut piles = IndexMap::<_, Pile, FxBuildHasher>::default();
        for (block, node) in holders.blocks() {
            let kind = kind_of_view[view_of_block[block].0 as usize];
            let mut key = (node, size_class(self.graph.blocks().usable_size(block)), kind);
            if let Some(recorded) = self.graph.recorded(block) {
                votes.cast(key, recorded);
                self.verdicts.recorded.push((recorded.number, Verdict::Reachable(Holder::Node(node))));
                continue;
            }
            if piles.len() >= MAX_KINDS && !piles.contains_key(&key) {
                key = (node, 0, kind);
            }
            self.add_to(piles.entry(key).or_default(), block);
        }
        for (key, mut pile) in piles {
            let (node, _, kind) = key;
            pile.shape.kind = kind;
            let parts = votes.share(&key, pile.count);
            self.add_groups(Verdict::Reachable(Holder::Node(node)), pile, parts);
        }
    }

    fn add_undecided(&mut self, blocks: &[usize]) {
        let mut piles = IndexMap::<Likeness, Pile, FxBuildHasher>::default();
        for &block in blocks {
            if let Some(recorded) = self.graph.recorded(block) {
                self.verdicts.recorded.push((recorded.number, Verdict::Undecided));
            } else {
                let likeness = self.likeness_among(piles.len(), block);
                self.add_to(piles.entry(likeness).or_default(), block);
            }
        }
        for pile in piles.into_values() {
            let parts = vec![(None, pile.count)];
            self.add_groups(Verdict::Undecided, pile, parts);
        }
    }

    fn add_lost(&mut self, lost: &Lost) {
        let mut votes = Votes::new();
        for &(block, _) in &lost.blocks {
            if let Some(recorded) = self.graph.recorded(block) {
                votes.cast(self.likeness(block), recorded);
            }
        }
        let owners_groups = self.add_owners(lost, &votes);
        self.add_indirect(lost, &owners_groups, &votes);
    }

    /// Judges the blocks that were lost along with an owner. `owners_groups` has the group of each unrecorded owner.
    fn add_indirect(&mut self, lost: &Lost, owners_groups: &FxHashMap<usize, u32>, votes: &Votes<Likeness>) {
        // The recorded owners of one stack make one row, so the first of them can stand for all.
        let mut representatives = FxHashMap::default();
        let mut piles = IndexMap::<_, Pile, FxBuildHasher>::default();
        for &(block, owner_block) in lost.blocks.iter().filter(|(block, owner)| block != owner) {
            let recorded_owner = self.graph.recorded(owner_block);
            let owner = match recorded_owner {
                Some(recorded) => Owner::Block(recorded.number),
                None => Owner::Group(owners_groups[&owner_block]),
            };
            let representative = match recorded_owner {
                Some(recorded) => *representatives.entry(recorded.stack).or_insert(owner),
                None => owner,
            };
            if let Some(recorded) = self.graph.recorded(block) {
                self.verdicts.recorded.push((recorded.number, Verdict::Indirect { owner }));
            } else {
                let likeness = self.likeness_among(piles.len(), block);
                self.add_to(piles.entry((representative, likeness)).or_default(), block);
            }
        }
        for ((owner, likeness), pile) in piles {
            let parts = votes.share(&likeness, pile.count);
            self.add_groups(Verdict::Indirect { owner }, pile, parts);
        }
    }

    /// Judges the blocks that were lost directly, and returns the index of the group of each unrecorded one.
    fn add_owners(&mut self, lost: &Lost, votes: &Votes<Likeness>) -> FxHashMap<usize, u32> {
        // Each pile has the cycle of its first block as an example.
        let mut piles = IndexMap::<(Likeness, Ring), (Pile, Vec<CycleLink>), FxBuildHasher>::default();
        let mut pile_of_owner = Vec::new();
        for &(block, _) in lost.blocks.iter().filter(|(block, owner)| block == owner) {
            let mut links = lost.cycles.get(&block).map_or(Vec::new(), |links| self.shorten(links));
            if let Some(recorded) = self.graph.recorded(block) {
                let cycle = self.name_cycle(&links, votes);
                self.verdicts.recorded.push((recorded.number, Verdict::Lost { cycle }));
                continue;
            }
            if piles.len() >= MAX_KINDS {
                links.clear();
            }
            let ring = links.iter().map(|link| (self.likeness(link.block), link.offset)).collect();
            let likeness = self.likeness_among(piles.len(), block);
            let entry = piles.entry((likeness, ring));
            pile_of_owner.push((block, entry.index()));
            let (pile, _) = entry.or_insert((Pile::default(), links));
            self.add_to(pile, block);
        }
        let mut group_of_pile = Vec::new();
        for ((likeness, _), (pile, links)) in piles {
            let cycle = self.name_cycle(&links, votes);
            let parts = votes.share(&likeness, pile.count);
            group_of_pile.push(self.add_groups(Verdict::Lost { cycle }, pile, parts));
        }
        pile_of_owner.into_iter().map(|(block, pile)| (block, group_of_pile[pile])).collect()
    }

    /// Merges the neighbouring links of a cycle that are alike, so that a ring of any length that is linked by
    /// one field has one link.
    fn shorten(&self, links: &[CycleLink]) -> Vec<CycleLink> {
        let mut links = links.to_vec();
        links.dedup_by_key(|link| (self.likeness(link.block), link.offset));
        links.truncate(MAX_CYCLE_STEPS);
        links
    }

    /// Returns the index of a cycle among those that are stored, unless it is empty or there is no room for it.
    fn name_cycle(&mut self, links: &[CycleLink], votes: &Votes<Likeness>) -> Option<u32> {
        if links.is_empty() {
            return None;
        }
        let describe = |&CycleLink { block, offset }: &CycleLink| {
            let stack = match self.graph.recorded(block) {
                Some(recorded) => Some(recorded.stack),
                None => {
                    let (likeliest_stack, _) = votes.share(&self.likeness(block), Count::block(0))[0];
                    likeliest_stack
                }
            };
            CycleStep { shape: self.graph.shape(block, self.modules), stack, offset }
        };
        let cycle = Cycle(links.iter().map(describe).collect());
        if self.cycles.len() >= MAX_KINDS && !self.cycles.contains(&cycle) {
            return None;
        }
        Some(self.cycles.insert_full(cycle).0 as u32)
    }
}
