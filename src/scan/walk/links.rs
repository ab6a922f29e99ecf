//! Labels the pointers of a block whose type is settled, and queues them to be followed.

use std::ops::Range;

use super::{
    Grip, Link, NONE, Pending, PointerLabel, RootLink, RootOrigin, Strength, TrustLevel, ViewId, Walker, Way,
};
use crate::scan::graph::size_class;
use crate::scan::pointers::{Edge, Pointer};
use crate::symbols::fields::{
    Claim, Contents, Hold, LiveElements, Meaning, PathId, TypeEvidence, TypedValue,
};

/// Each element of an array has an offset of its own, so the table of meanings is emptied once it has this many.
const MAX_REMEMBERED: usize = 4096;

/// All that the meaning of a word depends on, unless the types have to read memory.
#[derive(PartialEq, Eq, Hash)]
pub struct WordKey {
    holder: Contents,
    offset: u32,
    target_size: u64,
    depth: u32,
}

fn says_more_than_contents(claim: &Claim) -> bool {
    claim.extent.is_some() || claim.fill.is_some() || claim.is_running_task
}

/// Whether the types have neither a name for a word nor a type for its block.
fn is_unnamed(meaning: &Meaning) -> bool {
    meaning.path == PathId::EMPTY
        && meaning.claim.is_none()
        && matches!(meaning.hold, Hold::Unknown | Hold::Scrap)
}

impl<'w> Walker<'w, '_> {
    /// Asks the types what a pointer in a value means, unless the answer is known from a word just like it.
    fn meaning_of(&mut self, value: &TypedValue, Pointer { offset, edge }: Pointer) -> Meaning {
        let target = self.target(edge);
        if value.extent.is_some() {
            return self.fields.explain(value, offset.into(), target);
        }
        let key = WordKey { holder: value.contents, offset, target_size: target.size, depth: edge.depth() };
        if let Some(&known) = self.meanings.get(&key) {
            return known;
        }
        let reads_before = self.process.reads();
        let meaning = self.fields.explain(value, offset.into(), target);
        if self.process.reads() == reads_before {
            if self.meanings.len() == MAX_REMEMBERED {
                self.meanings.clear();
            }
            self.meanings.insert(key, meaning);
        }
        meaning
    }

    /// Makes the label of a word that types have explained.
    pub(super) fn label_by_type(&mut self, meaning: &Meaning, edge: Edge, is_local: bool) -> PointerLabel {
        let strength = Strength::of(meaning, edge.aim(), edge.depth(), is_local);
        PointerLabel {
            way: Way::Fields(meaning.path),
            strength,
            view: meaning.claim.map_or(ViewId::UNKNOWN, |claim| self.view_id(claim.contents)),
            is_guess: strength.level != TrustLevel::Typed,
            is_on_stack: is_local,
            leads_to_like: false,
            depth: 0,
        }
    }

    /// Makes a link, and queues it to be followed unless it can tell nothing new. `holder` is the trust level of the
    /// block or the root that has the pointer.
    #[inline(always)]
    pub(super) fn link(
        &mut self,
        label: PointerLabel,
        edge: Edge,
        claim: Option<Claim>,
        holder: TrustLevel,
    ) -> Link {
        let block = edge.to() as u32;
        let is_news = match self.walk.rank(edge.to()) {
            _ if label.strength.grip == Grip::Dead => false,
            Some(rank) => claim.is_some_and(|claim| self.use_of(rank, claim.contents).is_some()),
            None => true,
        };
        if is_news {
            let claim = match claim {
                Some(claim) if says_more_than_contents(&claim) => self.claims.insert(claim) as u32,
                _ => NONE,
            };
            let level = label.strength.level.max(holder);
            let pending = Pending { block, view: label.view, claim, level, depth: edge.depth() };
            self.pending.push(label.strength.within(holder), pending);
        }
        Link { to: block, label: self.walk.labels.id(label) }
    }

    pub(super) fn add_root(
        &mut self,
        origin: RootOrigin,
        label: PointerLabel,
        edge: Edge,
        claim: Option<Claim>,
    ) {
        let origin = self.walk.origins.insert_full(origin).0 as u32;
        let link = self.link(label, edge, claim, TrustLevel::Typed);
        self.walk.root_links.push(RootLink { link, origin, block: edge.to() as u32 });
    }

    /// Describes a block to the types, as a value with these contents.
    pub(super) fn value(
        &self,
        block: usize,
        contents: Contents,
        extent: Option<LiveElements>,
    ) -> TypedValue<'w> {
        let address = self.graph.blocks().start(block).0;
        TypedValue { memory: self.process, address, contents, extent, is_local: false }
    }

    /// Labels some of a block's pointers, which are given by their places among the block's pointers.
    pub(super) fn explain(&mut self, block: usize, claim: Option<Claim>, places: Range<usize>) {
        let rank = self.walk.ranks.of_reached(block);
        let pointers = self.graph.pointers.of(block);
        let first_link = self.walk.links.places_of(rank).start;
        let level = self.walk.levels[rank];
        let value = claim.map(|claim| self.value(block, claim.contents, claim.extent));
        let is_guess = claim.is_some_and(|claim| claim.contents.basis == TypeEvidence::Guess);
        for place in places {
            let pointer = pointers[place];
            self.walk.ranks.fetch_early(&[pointer.edge.to()], self.graph);
            let mut meaning = match &value {
                Some(value) => self.meaning_of(value, pointer),
                None => Meaning::UNKNOWN,
            };
            // An abridged block has kept only one of its words to each target. That word may be dead while another
            // is not.
            if meaning.hold == Hold::Dead && self.graph.is_abridged(block) {
                meaning.hold = Hold::Scrap;
            }
            if is_unnamed(&meaning) {
                self.unnamed.push((place as u32, meaning.hold));
                continue;
            }
            let mut label = self.label_by_type(&meaning, pointer.edge, false);
            label.is_guess |= is_guess;
            if level > TrustLevel::Typed
                && let Some(holder) = claim
                && let Some(claimed) = meaning.claim
            {
                self.confirm_guess(holder.contents, pointer.edge, claimed.contents);
            }
            let link = self.link(label, pointer.edge, meaning.claim, level);
            self.walk.links.set(first_link + place, link);
        }
        if !self.unnamed.is_empty() {
            self.label_by_offsets(block, claim.is_some());
        }
    }

    /// Labels the pointers of a block that are in `unnamed`, by their offsets or as the elements of an array.
    fn label_by_offsets(&mut self, block: usize, has_type: bool) {
        let rank = self.walk.ranks.of_reached(block);
        let pointers = self.graph.pointers.of(block);
        let first_link = self.walk.links.places_of(rank).start;
        let level = self.walk.levels[rank];
        let size = self.graph.blocks().usable_size(block);
        let class = size_class(size);
        let mut unnamed = std::mem::take(&mut self.unnamed);
        let arrays = self.find_arrays(unnamed.iter().map(|&(place, _)| pointers[place as usize]), false);
        for (place, hold) in unnamed.drain(..) {
            let pointer = pointers[place as usize];
            // An arena is full of words that point into itself. They hold nothing, and untyped they tell nothing.
            if pointer.edge.to() == block {
                self.walk.links.cut(first_link + place as usize);
                continue;
            }
            let own_level = if hold == Hold::Scrap { TrustLevel::Scrap } else { TrustLevel::Untyped };
            let way = arrays.way_of(self.graph, pointer, class);
            let strength = Strength::of_word(own_level, pointer.edge.aim());
            let mut label = PointerLabel::of_word(way, strength, pointer.edge);
            label.leads_to_like = !has_type && self.graph.blocks().usable_size(pointer.edge.to()) == size;
            let link = self.link(label, pointer.edge, None, level);
            self.walk.links.set(first_link + place as usize, link);
        }
        self.unnamed = unnamed;
    }
}
