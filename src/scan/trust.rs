//! Decides which dead words a verdict may pass over. A wrong type may cost a name, but must never make a false leak.
//!
//! A word is dead only according to its block's type, so it is passed over only if that type is trusted. A type
//! is trusted if it fills the block, and either a vtable has told it or a chain of trusted blocks leads to the
//! block. A pointer that does not own may dangle, so it vouches for a type only if no untyped pointer, and no
//! pointer of another type, leads to the same block.
//!
//! A thread may be half way through changing a block that its stack or its registers point into. All the words of
//! such a block count as alive, and so do the words of the buffers whose lengths that block stores.

use super::compact::Bits;
use super::graph::Graph;
use super::roots::Roots;
use super::walk::{BlockView, Grip, Link, NONE, Walk};
use crate::format::Arrangement;
use crate::symbols::fields::TypeEvidence;

/// What has been found out about one block.
#[derive(Clone, Copy, Default)]
struct BlockEvidence {
    /// A stack or a register points into the block.
    is_busy: bool,
    /// A word that does not agree with the block's type may be what really keeps the block.
    is_vague: bool,
    /// An owner says that the block has another type.
    is_disputed: bool,
    /// The block's words may be in use although its container does not count them.
    is_unsettled: bool,
    is_trusted: bool,
}

/// Spreads trust from the roots, and from the blocks that have vtables, along the links that vouch for a type.
struct Trust<'a> {
    walk: &'a Walk,
    /// This is indexed by rank.
    evidence: Vec<BlockEvidence>,
    /// The ranks of the trusted blocks whose links have yet to be followed.
    unvisited: Vec<u32>,
}

/// Lists the blocks that count as reachable although only dead words lead to them, because those words may not be
/// passed over. `is_held` is indexed by rank.
pub fn doubtful_targets(graph: &Graph, roots: &Roots, walk: &Walk, is_held: &Bits) -> Vec<usize> {
    // Any thread may be changing a variable without having a pointer to it, so a dead root is never passed over.
    let dead_roots = walk.root_links.iter().filter(|root| root.link.to == NONE);
    let mut targets: Vec<usize> = dead_roots.map(|root| root.block as usize).collect();
    let dead_words = dead_words_to_unheld_blocks(graph, walk, is_held);
    if dead_words.is_empty() {
        return targets;
    }
    let evidence = Trust::find(graph, roots, walk);
    for (holder, target) in dead_words {
        let BlockEvidence { is_trusted, is_busy, is_unsettled, .. } = evidence[holder];
        if !is_trusted || is_busy || is_unsettled {
            targets.push(target);
        }
    }
    targets
}

/// Lists the dead words that lead from a held block to an unheld one, each as its holder's rank and its target's
/// number.
fn dead_words_to_unheld_blocks(graph: &Graph, walk: &Walk, is_held: &Bits) -> Vec<(usize, usize)> {
    let mut words = Vec::new();
    if walk.labels.iter().all(|label| label.strength.grip != Grip::Dead) {
        return words;
    }
    let held_rank = |block: usize| walk.rank(block).filter(|&rank| is_held.get(rank));
    for block in 0..graph.blocks().count() {
        let Some(rank) = held_rank(block) else { continue };
        for (link, pointer) in walk.links.of(rank).zip(graph.pointers.of(block)) {
            if link.to == NONE && held_rank(pointer.edge.to()).is_none() {
                words.push((rank, pointer.edge.to()));
            }
        }
    }
    words
}

fn is_counted_elsewhere(view: BlockView) -> bool {
    matches!(view, BlockView::Typed { is_counted_elsewhere: true, .. })
}

impl<'a> Trust<'a> {
    fn find(graph: &Graph, roots: &Roots, walk: &'a Walk) -> Vec<BlockEvidence> {
        let mut trust =
            Self { walk, evidence: vec![BlockEvidence::default(); walk.count()], unvisited: Vec::new() };
        trust.mark_objections(graph, roots);
        for rank in 0..walk.count() {
            if walk.view_of_rank(rank).contents().is_some_and(|contents| contents.is_self_evident) {
                trust.accept(rank as u32);
            }
        }
        for root in &walk.root_links {
            trust.follow(root.link, false, true);
        }
        while let Some(from) = trust.unvisited.pop() {
            let BlockEvidence { is_busy, is_unsettled, .. } = trust.evidence[from as usize];
            // A deque's chunks are counted by the deque, and not by the index that points to them.
            let kind = walk.view_of_rank(from as usize).kind();
            let is_index = kind.is_some_and(|kind| walk.kinds[&kind].arrangement == Arrangement::Index);
            for link in walk.links.of(from as usize) {
                trust.follow(link, !is_busy, is_busy || (is_index && is_unsettled));
            }
        }
        trust.evidence
    }

    /// Notes all that speaks against each block's type.
    fn mark_objections(&mut self, graph: &Graph, roots: &Roots) {
        let walk = self.walk;
        for root in roots.all.iter().filter(|root| roots.area(root).is_on_stack()) {
            if let Some(rank) = walk.rank(root.edge.to()) {
                self.evidence[rank].is_busy = true;
            }
        }
        for &rank in walk.pools.keys() {
            self.evidence[rank as usize].is_unsettled = true;
        }
        for block in (0..graph.blocks().count()).filter(|&block| walk.rank(block).is_none()) {
            for rank in graph.pointers_in(block).filter_map(|pointer| walk.rank(pointer.edge.to())) {
                self.evidence[rank].is_vague = true;
            }
        }
        for root in &walk.root_links {
            self.object(root.link);
        }
        for from in 0..walk.count() {
            for link in walk.links.of(from).filter(|link| link.to != from as u32) {
                self.object(link);
            }
        }
    }

    /// Notes what a link says against the type of the block that it leads to.
    fn object(&mut self, link: Link) {
        let Some(evidence) = self.evidence.get_mut(link.to as usize) else { return };
        let label = self.walk.label(link);
        let claimed = self.walk.view(label.view);
        let adopted = self.walk.view_of_rank(link.to as usize);
        if claimed.agrees_with(adopted) {
            return;
        }
        match label.strength.grip {
            Grip::Borrows if claimed == BlockView::Unknown => {}
            Grip::WordOnStack => {}
            Grip::Owns if claimed.basis() > Some(TypeEvidence::Bytes) => evidence.is_disputed = true,
            grip => {
                evidence.is_vague = true;
                // The program may keep things in a buffer's spare room, through a pointer of its own.
                evidence.is_unsettled |= grip < Grip::Borrows && is_counted_elsewhere(adopted);
            }
        }
    }

    /// Lets a link vouch for the type of the block that it leads to. `may_own` says that the owning pointers of the
    /// link's holder are sound, and `is_changing` that a thread may be changing the holder.
    fn follow(&mut self, link: Link, may_own: bool, is_changing: bool) {
        let Some(evidence) = self.evidence.get_mut(link.to as usize) else { return };
        let label = self.walk.label(link);
        let claimed = self.walk.view(label.view);
        if claimed.basis() < Some(TypeEvidence::Exact)
            || !claimed.agrees_with(self.walk.view_of_rank(link.to as usize))
        {
            return;
        }
        evidence.is_unsettled |= is_changing && is_counted_elsewhere(claimed);
        let is_sound_owner = may_own && claimed.basis() == Some(TypeEvidence::Owned);
        if is_sound_owner || !evidence.is_vague {
            self.accept(link.to);
        }
    }

    fn accept(&mut self, rank: u32) {
        let evidence = &mut self.evidence[rank as usize];
        if !evidence.is_disputed && !evidence.is_trusted {
            evidence.is_trusted = true;
            self.unvisited.push(rank);
        }
    }
}
