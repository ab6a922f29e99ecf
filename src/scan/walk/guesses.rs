//! Asks which struct an untyped block resembles, once for all the blocks that look alike.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Grip, NONE, Pending, Strength, TrustLevel, Walker};
use crate::scan::graph::size_class;
use crate::scan::pointers::{Edge, Pointer};
use crate::symbols::fields::{Contents, KindId, Specimen, TypeEvidence, TypeId};

/// A larger block is more likely to be a buffer.
const LARGEST_STRUCT: u64 = 2048;
/// A struct begins at its block's start, or after a small header.
const LARGEST_HEADER: u32 = 16;
/// Each new appearance takes a search of all structs, so a heap of ever different blocks gets only this many.
const MAX_APPEARANCES: usize = 2000;
/// A guess becomes a fact once this many pointers in blocks of other types claim the same type for its block.
const CONFIRMATIONS: u32 = 16;

/// What can be seen of a block without its type.
#[derive(PartialEq, Eq, Hash)]
struct Appearance {
    size: u64,
    /// Where in the block its struct would begin.
    start: u32,
    /// For each pointer, its offset, the size class that it leads to, and its depth.
    pointers: Vec<(u32, u64, u32)>,
}

#[derive(Default)]
pub struct Guesses {
    /// The types that pointers have vouched for, each with the number of its blocks.
    known: IndexMap<KindId, (TypeId, u64), FxBuildHasher>,
    by_appearance: FxHashMap<Appearance, Option<Contents>>,
    /// By block, each guess and how often it has been confirmed.
    unconfirmed: FxHashMap<usize, (Contents, u32)>,
}

impl Guesses {
    pub fn await_confirmation(&mut self, block: usize, guess: Contents) {
        if self.unconfirmed.len() < MAX_APPEARANCES {
            self.unconfirmed.insert(block, (guess, 0));
        }
    }

    /// Counts a block that has got a type, if a pointer vouches for that type.
    pub fn note(&mut self, contents: Contents) {
        if contents.basis == TypeEvidence::Exact {
            let (_, blocks) = self.known.entry(contents.kind).or_insert((contents.of, 0));
            *blocks += 1;
        }
    }
}

impl Walker<'_, '_> {
    /// Counts a pointer as evidence for a guess. The pointer is in a block with the contents `holder`, and its type
    /// says that the block it leads to has the contents `claimed`.
    pub(super) fn confirm_guess(&mut self, holder: Contents, edge: Edge, claimed: Contents) {
        let Some((guess, confirmations)) = self.guesses.unconfirmed.get_mut(&edge.to()) else { return };
        let claimed = self.fields.first_only(claimed);
        let agrees = claimed.start == guess.start && self.fields.is_same_type(claimed.of, guess.of);
        if !agrees || self.fields.is_same_type(holder.of, guess.of) {
            return;
        }
        *confirmations += 1;
        if *confirmations == CONFIRMATIONS {
            let contents = self.fields.contents(guess.of, guess.start, TypeEvidence::Exact);
            let view = self.view_id(contents);
            let pending = Pending {
                block: edge.to() as u32,
                view,
                claim: NONE,
                level: TrustLevel::Typed,
                depth: edge.depth(),
            };
            self.pending.push(Strength { level: TrustLevel::Typed, grip: Grip::Points }, pending);
        }
    }

    /// Guesses a block's struct. `depth` is that of the pointer that has led to the block, and `is_handle` says that
    /// the pointer's type is declared but not defined.
    pub(super) fn guess(&mut self, block: usize, depth: u32, is_handle: bool) -> Option<Contents> {
        let size = self.graph.blocks().usable_size(block);
        let pointers = self.graph.pointers.of(block);
        if pointers.is_empty() || size > LARGEST_STRUCT || depth > LARGEST_HEADER {
            return None;
        }
        let class_of = |edge: Edge| size_class(self.graph.blocks().usable_size(edge.to()));
        let describe = |pointer: &Pointer| (pointer.offset, class_of(pointer.edge), pointer.edge.depth());
        let appearance = Appearance { size, start: depth, pointers: pointers.iter().map(describe).collect() };
        if let Some(&known) = self.guesses.by_appearance.get(&appearance) {
            return known;
        }
        if self.guesses.by_appearance.len() == MAX_APPEARANCES {
            return None;
        }
        let targets: Vec<_> =
            pointers.iter().map(|pointer| (u64::from(pointer.offset), self.target(pointer.edge))).collect();
        let block = self.target(Edge::new(block, depth.into()));
        let specimen = Specimen { memory: self.process, block, pointers: &targets };
        let known: Vec<_> = self.guesses.known.values().copied().collect();
        let guess = self.fields.resembled_struct(specimen, &known, is_handle);
        self.guesses.by_appearance.insert(appearance, guess);
        guess
    }
}
