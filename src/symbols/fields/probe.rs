//! The question that is asked of a type about one word, and the answers that a library container can give.

use super::ids::{FieldId, TypeId};
use super::{Claim, Extent, Fields, Hold, Memory, Target, WORD_BYTES};

/// A word, within the value that has been descended to.
#[derive(Clone, Copy)]
pub(super) struct Probe<'m> {
    pub memory: &'m dyn Memory,
    /// That of the value.
    pub address: u64,
    pub of: TypeId,
    /// That of the word within the value.
    pub offset: u64,
    pub extent: Option<Extent>,
    pub target: Target,
}

impl Probe<'_> {
    pub fn number(&self, offset: u64, bytes: u64) -> Option<u64> {
        self.memory.number(self.address.wrapping_add(offset), bytes)
    }

    pub fn word(&self, offset: u64) -> Option<u64> {
        self.number(offset, WORD_BYTES)
    }

    /// Whether the word lies wholly within some bytes of the value.
    pub fn is_within(&self, start: u64, bytes: u64) -> bool {
        self.offset >= start && self.offset - start + WORD_BYTES <= bytes
    }

    /// The same word within a part of the value, which begins at or before it.
    pub fn enter(self, of: TypeId, start: u64) -> Self {
        let address = self.address.wrapping_add(start);
        Self { address, of, offset: self.offset.saturating_sub(start), extent: None, ..self }
    }
}

/// What a container says of one of its words.
pub(super) enum Inside {
    /// It is within a live value, which begins at `start`.
    Value {
        of: TypeId,
        start: u64,
    },
    /// The same, but nothing says that the value is still there.
    MaybeValue {
        of: TypeId,
        start: u64,
    },
    Pointer(Hold, Option<Claim>),
    /// It leads to nothing of a known type.
    Word(Hold),
    /// It lies past the last element that the block has room for.
    Beyond,
    /// It is what the plain struct says, and if that is a pointer, it holds in this way.
    Pointers(Hold),
    /// The same for a pointer that shares its block by a count.
    Counted,
    Plain,
}

impl Inside {
    pub const DEAD: Self = Self::Word(Hold::Dead);
    pub const BORROWS: Self = Self::Word(Hold::Borrows);
    /// The container does not add up, so it is being changed, or it is not there at all.
    pub const INCONSISTENT: Self = Self::Word(Hold::Unknown);

    pub fn owns(claim: Option<Claim>) -> Self {
        claim.map_or(Self::INCONSISTENT, |claim| Self::Pointer(Hold::Owns, Some(claim)))
    }
}

pub(super) type WordReader = Box<dyn Fn(&mut Fields, &Probe) -> Inside>;

pub(super) struct Container {
    pub read: WordReader,
    /// The step that it is in a path that shows private fields too.
    pub field: Option<FieldId>,
    /// It stands for a block whose live elements only its container can count.
    pub is_counted_elsewhere: bool,
}
