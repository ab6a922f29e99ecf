//! Walks the heap from its roots, and lets types flow along the pointers.
//!
//! The strongest pointers are followed first, so a block mostly gets its type from its owner. Each of a block's
//! pointers becomes a [`Link`] with a [`PointerLabel`], which says what field the pointer is and how well it holds. Dead
//! words are labelled but not followed.
//!
//! The walk gives each block that it reaches a *rank*, which is its place in the order of the walk. The later stages
//! index their tables by rank, and so go through memory nearly in order wherever the blocks lie.

mod blocks;
mod guesses;
mod label_table;
mod labels;
mod link_table;
mod links;
mod locals;
mod offsets;
mod queues;
mod ranks;
mod variables;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use slab::Slab;

use self::guesses::Guesses;
use self::label_table::LabelTable;
pub use self::labels::{BlockView, Grip, PointerLabel, RootOrigin, Strength, TrustLevel, ViewId, Way};
pub use self::link_table::{Link, LinkTable, NONE};
use self::links::WordKey;
use self::offsets::ArrayKey;
pub use self::queues::Queues;
use self::ranks::Ranks;
use super::compact::SmallNumbers;
use super::graph::Graph;
use super::pointers::{Edge, FunctionTable};
use super::roots::Roots;
use super::types::Debuggee;
use crate::format::{BlockKind, FieldName, Offsets, Step};
use crate::symbols::fields::{
    Claim, Contents, Fields, Fill, Hold, KindId, Meaning, PathId, PointedBlock, TypeEvidence,
};

/// A pointer outside the heap that has been labelled.
#[derive(Clone, Copy)]
pub struct RootLink {
    pub link: Link,
    /// An index into [`Walk::origins`].
    pub origin: u32,
    /// The number of the block that it points into, which is kept even if the word is dead.
    pub block: u32,
}

/// All that a walk has found.
#[derive(Default)]
pub struct Walk {
    ranks: Ranks,
    /// By rank, the [`ViewId`] of what each block is taken to hold.
    view_ids: SmallNumbers,
    /// By rank, how far the path that led to each block is trusted.
    pub levels: Vec<TrustLevel>,
    pub links: LinkTable,
    /// Of two root links on stacks, the one that is more likely to own its block comes first.
    pub root_links: Vec<RootLink>,
    /// The ranks of the blocks in which several values have been found. The flag says whether two of the values have
    /// the same type, which makes the block an arena.
    pub pools: FxHashMap<u32, bool>,
    /// How full each container is, with the rank of the container's main block.
    pub fills: Vec<(u32, Fill)>,
    pub labels: LabelTable,
    pub views: IndexSet<BlockView, FxBuildHasher>,
    pub origins: IndexSet<RootOrigin, FxBuildHasher>,
    /// For each kind of untyped array, the offsets of the pointers in the first such array that was met.
    pub arrays: IndexMap<ArrayKey, Offsets, FxBuildHasher>,
    pub paths: FxHashMap<PathId, Vec<FieldName>>,
    pub kinds: FxHashMap<KindId, BlockKind>,
    /// Whether any variable that has a type points into the heap.
    pub had_types: bool,
}

impl Walk {
    pub fn new(graph: &Graph, roots: &Roots, fields: &mut Fields, process: &Debuggee) -> Self {
        // Reserved memory costs nothing until it is used, whereas tables that grow leave their old copies behind.
        let blocks = graph.blocks().count();
        let mut walk = Self {
            view_ids: SmallNumbers::with_capacity(blocks),
            levels: Vec::with_capacity(blocks),
            links: LinkTable::with_capacity(blocks, graph.pointers.all.len()),
            ranks: Ranks::new(graph),
            ..Self::default()
        };
        walk.views.insert(BlockView::Unknown);
        let beside_roots = roots.all.iter().filter_map(|root| Some((root.edge.to() as u32, root.table?)));
        let mut walker = Walker {
            walk,
            graph,
            fields,
            process,
            pending: Queues::new(),
            claims: Slab::new(),
            view_ids: FxHashMap::default(),
            last_view: None,
            tables_beside: beside_roots.chain(graph.pointers.tables_beside.iter().copied()).collect(),
            runtime_blocks: FxHashSet::default(),
            inlays: FxHashSet::default(),
            guesses: Guesses::default(),
            unnamed: Vec::new(),
            meanings: FxHashMap::default(),
        };
        walker.add_roots(roots);
        walker.walk.had_types =
            walker.walk.origins.iter().any(|origin| !matches!(origin.root, Step::Area(_)));
        while let Some((_, pending)) = walker.pending.pop() {
            walker.arrive(pending);
        }
        walker.finish()
    }

    /// How many blocks the walk has reached.
    pub fn count(&self) -> usize {
        self.levels.len()
    }

    /// Returns a block's rank, if the walk has reached the block.
    #[inline]
    pub fn rank(&self, block: usize) -> Option<usize> {
        self.ranks.get(block)
    }

    #[inline]
    pub fn label(&self, link: Link) -> &PointerLabel {
        self.labels.get(link.label)
    }

    #[inline]
    pub fn view(&self, id: ViewId) -> BlockView {
        self.views[id.0 as usize]
    }

    #[inline]
    pub fn view_of_rank(&self, rank: usize) -> BlockView {
        self.view(self.view_id_of_rank(rank))
    }

    #[inline]
    pub fn view_id_of_rank(&self, rank: usize) -> ViewId {
        ViewId(self.view_ids.get(rank))
    }

    /// Replaces the block numbers in all the links by ranks. This goes all over the memory, and a loop of its own
    /// lets the cache misses overlap.
    fn rank_links(&mut self) {
        self.links.map_targets(|block| self.ranks.or_none(block));
        for root in &mut self.root_links {
            root.link.to = self.ranks.or_none(root.link.to);
        }
    }

    /// Cuts a link whose word is dead, and weakens one that leads to an arena.
    #[inline]
    fn finish_link(&mut self, link: Link) -> Link {
        let grip = self.label(link).strength.grip;
        if grip == Grip::Dead {
            return Link { to: NONE, ..link };
        }
        let is_plain_pointer = (Grip::Points..=Grip::PointsToPart).contains(&grip);
        let leads_to_arena = is_plain_pointer && self.pools.get(&link.to) == Some(&true);
        if !leads_to_arena || self.view(self.label(link).view).basis() <= Some(TypeEvidence::Bytes) {
            return link;
        }
        // The pointer to an arena's first object holds the arena no better than the pointers to its other objects.
        let mut label = *self.label(link);
        label.strength.grip = Grip::PointsInside;
        Link { label: self.labels.id(label), ..link }
    }

    /// An arena is not named after the first object that was found in it, unless an owner gave it that type.
    fn forget_types_of_arenas(&mut self) {
        for (&rank, &is_arena) in &self.pools {
            if is_arena && self.view_of_rank(rank as usize).basis() < Some(TypeEvidence::MayOwn) {
                self.view_ids.set(rank as usize, ViewId::UNKNOWN.0);
            }
        }
    }
}

/// A pointer that has yet to be followed.
#[derive(Clone, Copy)]
struct Pending {
    block: u32,
    view: ViewId,
    /// An index into [`Walker::claims`] if the pointer's type says more than `view` does, or else [`NONE`].
    claim: u32,
    level: TrustLevel,
    /// How many bytes into its block the pointer leads.
    depth: u32,
}

/// The state of a walk that is under way. Its methods are spread over the files of this folder.
struct Walker<'w, 'f> {
    walk: Walk,
    graph: &'w Graph,
    fields: &'w mut Fields<'f>,
    process: &'w Debuggee<'w>,
    pending: Queues<Pending>,
    claims: Slab<Claim>,
    view_ids: FxHashMap<Contents, ViewId>,
    /// The entry of `view_ids` that was last looked up. Long stretches of a walk need only that one.
    last_view: Option<(Contents, ViewId)>,
    /// By block, the table of functions that follows a pointer to it.
    tables_beside: FxHashMap<u32, FunctionTable>,
    /// The blocks that libc's variables point to, such as a `FILE`. They often have words left over from earlier
    /// uses.
    runtime_blocks: FxHashSet<u32>,
    /// The values that have been explained in a block beside its first, each as the block's rank and an offset.
    inlays: FxHashSet<(u32, u64)>,
    guesses: Guesses,
    /// The pointers of the current block that no type names, each with its place among the block's pointers. This is
    /// a field only so that its memory is reused.
    unnamed: Vec<(u32, Hold)>,
    /// The meanings that were found without reading any memory, and so hold for all words with the same key.
    meanings: FxHashMap<WordKey, Meaning>,
}

impl Walker<'_, '_> {
    fn finish(self) -> Walk {
        let Self { mut walk, fields, .. } = self;
        walk.rank_links();
        let has_dead_words = walk.labels.iter().any(|label| label.strength.grip == Grip::Dead);
        if has_dead_words || !walk.pools.is_empty() {
            for place in 0..walk.links.count() {
                let link = walk.finish_link(walk.links.get(place));
                walk.links.set(place, link);
            }
        }
        for index in 0..walk.root_links.len() {
            walk.root_links[index].link = walk.finish_link(walk.root_links[index].link);
        }
        walk.forget_types_of_arenas();
        for label in walk.labels.iter() {
            if let Way::Fields(path) = label.way {
                walk.paths.entry(path).or_insert_with(|| fields.path(path));
            }
        }
        for kind in walk.views.iter().filter_map(|view| view.kind()) {
            walk.kinds.entry(kind).or_insert_with(|| fields.kind(kind).clone());
        }
        walk
    }

    fn target(&self, edge: Edge) -> PointedBlock {
        let range = self.graph.blocks().range(edge.to());
        PointedBlock { start: range.start.0, size: range.end - range.start, depth: edge.depth().into() }
    }

    #[inline]
    fn view_id(&mut self, contents: Contents) -> ViewId {
        if let Some((last_contents, id)) = self.last_view
            && last_contents == contents
        {
            return id;
        }
        let id = *self.view_ids.entry(contents).or_insert_with(|| {
            let value = self.fields.kind_of(contents.of);
            let is_counted_elsewhere = self.fields.is_counted_elsewhere(contents);
            let view = BlockView::Typed { contents, value, is_counted_elsewhere };
            ViewId(self.walk.views.insert_full(view).0 as u32)
        });
        self.last_view = Some((contents, id));
        id
    }
}
