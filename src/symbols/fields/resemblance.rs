//! Guesses the struct that a `void *` leads to, from the block's size and from where its pointers are.
//!
//! A guess is made only if one struct explains the block better than any other.

use std::ops::RangeInclusive;

use super::form::Form;
use super::{
    Contents, DebuggeeMemory, Fields, Hold, PointedBlock, TypeEvidence, TypeId, TypedValue, WORD_BYTES,
};
use crate::format::BlockKind;
use crate::symbols::dwarf::Language;

/// A module with more structs of one size is not searched, because none of them would stand out. That is
/// common in C++.
const MAX_CANDIDATES: usize = 500;
/// The evidence that a struct needs, unless it is common. [`Fields::weight_of`] gives each pointer's share.
const LEAST_EVIDENCE: u32 = 3;
/// A struct is common if at least this many other blocks are known to have it. It then only needs to fit.
const COMMON_BLOCKS: u64 = 16;
/// Of two structs with equal evidence, one wins if it is more than this many times as common as the other.
const WINNING_RATIO: u64 = 16;
/// The most that an allocator is assumed to add when it rounds up the size of a struct.
const MAX_ROUNDING: u64 = 15;

/// A struct that fits a block.
#[derive(Clone, Copy)]
struct FittingStruct {
    of: TypeId,
    evidence: u32,
    /// How many other blocks are known to have this type.
    blocks: u64,
}

/// A block whose type is to be guessed.
#[derive(Clone, Copy)]
pub struct Specimen<'a> {
    pub memory: &'a dyn DebuggeeMemory,
    /// The block. Its `depth` is the offset at which the struct would begin.
    pub block: PointedBlock,
    /// The offset of each pointer in the block, and where that pointer leads.
    pub pointers: &'a [(u64, PointedBlock)],
}

impl Fields<'_> {
    /// Guesses the struct that a block holds.
    ///
    /// `known` lists the types of other blocks, each with the number of those blocks. `is_handle` says that
    /// the pointer to the block has a type that is only declared, as a library's opaque handle has.
    pub fn resembled_struct(
        &mut self,
        specimen: Specimen,
        known: &[(TypeId, u64)],
        is_handle: bool,
    ) -> Option<Contents> {
        let sizes = specimen.block.sizes_that_fill();
        let mut best = self.best_of_sizes(specimen, known, sizes.clone());
        if best.is_none() && is_handle {
            // A library often allocates more behind the struct of a handle, so a smaller struct may be right.
            best = self.best_of_sizes(specimen, &[], 0..=*sizes.start());
        }
        let contents = self.contents(best?, specimen.block.depth, TypeEvidence::Guess);
        Some(self.as_guess(contents))
    }

    /// Marks contents as a guess, which puts a `?` after the name of their type.
    pub fn as_guess(&mut self, contents: Contents) -> Contents {
        let kind = self.kind(contents.kind);
        if contents.basis == TypeEvidence::Bytes || kind.name.ends_with('?') {
            return contents;
        }
        let kind = self.table.add_kind(BlockKind { name: format!("{}?", kind.name), ..*kind });
        Contents { kind, basis: TypeEvidence::Guess, is_self_evident: false, ..contents }
    }

    /// The struct with one of these sizes that explains the block clearly better than any other.
    fn best_of_sizes(
        &mut self,
        specimen: Specimen,
        known: &[(TypeId, u64)],
        sizes: RangeInclusive<u64>,
    ) -> Option<TypeId> {
        let mut types = Vec::from_iter(self.structs_of_sizes(&sizes).into_iter().map(|of| (of, 0)));
        let has_size = |of: TypeId| self.size(of).is_some_and(|size| sizes.contains(&size));
        types.extend(known.iter().filter(|(of, _)| has_size(*of)));

        let mut candidates = Vec::new();
        for (of, blocks) in types {
            if let Some(evidence) = self.evidence_for(of, specimen)
                && (evidence >= LEAST_EVIDENCE || blocks >= COMMON_BLOCKS)
            {
                candidates.push(FittingStruct { of, evidence, blocks });
            }
        }
        let best = *candidates.iter().max_by_key(|candidate| (candidate.evidence, candidate.blocks))?;
        let is_close = |other: &FittingStruct| {
            other.evidence == best.evidence && other.blocks * WINNING_RATIO >= best.blocks
        };
        let has_rival =
            candidates.iter().any(|other| is_close(other) && !self.is_same_type(other.of, best.of));
        if has_rival { None } else { Some(best.of) }
    }

    /// The C structs and the program's own C++ classes that have one of these sizes, in all opened modules.
    fn structs_of_sizes(&mut self, sizes: &RangeInclusive<u64>) -> Vec<TypeId> {
        let mut structs = Vec::new();
        let binaries = self.modules.opened().filter(|binary| !binary.built_by_rustc());
        for debug_info in binaries.filter_map(|binary| binary.debug_info()) {
            for class in self.layouts.definitions.of_sizes(debug_info, sizes, MAX_CANDIDATES) {
                let language = class.language();
                if language == Language::C || !self.is_library(class, language) {
                    structs.extend(self.type_of(class, language));
                }
            }
        }
        structs
    }

    /// Adds up how strongly the block's pointers suggest a struct. The result is `None` if the block has a
    /// pointer where the struct has a number or the other way round, or if the struct covers none of the
    /// pointers.
    fn evidence_for(&mut self, of: TypeId, Specimen { memory, block, pointers }: Specimen) -> Option<u32> {
        let contents =
            Contents { basis: TypeEvidence::Partial, ..self.contents(of, block.depth, TypeEvidence::Guess) };
        let value = TypedValue { memory, address: block.start, contents, extent: None, is_local: false };
        let mut evidence = None;
        for offset in (block.depth..block.depth + self.size(of)?).step_by(WORD_BYTES as usize) {
            let Some(&(_, target)) = pointers.iter().find(|&&(at, _)| at == offset) else {
                let word = memory.number(block.start + offset, WORD_BYTES)?;
                // A word that is neither null nor a readable address must be a number.
                let is_number = word != 0 && memory.number(word, 1).is_none();
                if is_number && self.explain(&value, offset, PointedBlock::ANY).hold <= Hold::Opaque {
                    return None;
                }
                continue;
            };
            let meaning = self.explain(&value, offset, target);
            if meaning.hold > Hold::Borrows {
                return None;
            }
            let weight = meaning.claim.map_or(0, |claim| self.weight_of(claim.contents, target));
            *evidence.get_or_insert(0) += weight;
        }
        evidence
    }

    /// How much one pointer counts: 2 if its type has just the size of its block, and 1 if it leads to an
    /// array of pointers.
    fn weight_of(&mut self, contents: Contents, target: PointedBlock) -> u32 {
        if contents.basis <= TypeEvidence::Guess {
            return 0;
        }
        match (&*self.form(contents.of), self.size(contents.of)) {
            (Form::Array { element, .. }, _) => u32::from(self.table[*element].is_pointer),
            (_, Some(size)) if target.sizes_that_fill().contains(&size) => 2,
            _ => 0,
        }
    }
}

impl PointedBlock {
    /// A block that any type fits.
    const ANY: Self = Self { start: 0, size: u32::MAX as u64, depth: 0 };

    /// The sizes of the values that would fill the block from `depth` to its end, allowing for rounding.
    fn sizes_that_fill(self) -> RangeInclusive<u64> {
        let room = self.size.saturating_sub(self.depth);
        room.saturating_sub(MAX_ROUNDING)..=room
    }
}
