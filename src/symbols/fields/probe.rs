//! The question that is asked of a type about one word, and the answers that a library container can give.

use super::ids::{FieldId, TypeId};
use super::{Claim, DebuggeeMemory, Fields, Hold, LiveElements, PointedBlock, WORD_BYTES};

/// The word that is asked about, as seen from the value that the descent has reached.
#[derive(Clone, Copy)]
pub(super) struct Probe<'m> {
    pub memory: &'m dyn DebuggeeMemory,
    /// The address of the value.
    pub address: u64,
    /// The type of the value.
    pub of: TypeId,
    /// The offset of the word within the value.
    pub offset: u64,
    pub extent: Option<LiveElements>,
    /// The block that the word points into.
    pub target: PointedBlock,
}

impl Probe<'_> {
    /// Reads a number at an offset of the value.
    pub fn number(&self, offset: u64, bytes: u64) -> Option<u64> {
        self.memory.number(self.address.wrapping_add(offset), bytes)
    }

    pub fn word(&self, offset: u64) -> Option<u64> {
        self.number(offset, WORD_BYTES)
    }

    /// Whether the word lies wholly within the `bytes` bytes that begin at offset `start` of the value.
    pub fn is_within(&self, start: u64, bytes: u64) -> bool {
        self.offset >= start && self.offset - start + WORD_BYTES <= bytes
    }

    /// The same word, as seen from a member or an element that begins at offset `start`.
    pub fn enter(self, of: TypeId, start: u64) -> Self {
        let address = self.address.wrapping_add(start);
        Self { address, of, offset: self.offset.saturating_sub(start), extent: None, ..self }
    }
}

/// What a container says of one of its words.
pub(super) enum Inside {
    /// The word lies within a live value, which begins at `start`.
    Value { of: TypeId, start: u64 },
    /// The word lies within a value that begins at `start`, and that may have been moved away or never set.
    MaybeValue { of: TypeId, start: u64 },
    /// The word is a pointer, and the container may know what its block holds.
    Pointer(Hold, Option<Claim>),
    /// The word leads to nothing of a known type.
    Word(Hold),
    /// The word lies past the last element that the block has room for.
    Beyond,
    /// The container's members are to be read as a plain struct's, and any pointer among them has this hold.
    Pointers(Hold),
    /// Like `Pointers`, for an owning pointer that shares its block through a reference count.
    Counted,
    /// The container's members are to be read as a plain struct's.
    Plain,
}

impl Inside {
    pub const DEAD: Self = Self::Word(Hold::Dead);
    pub const BORROWS: Self = Self::Word(Hold::Borrows);
    /// The container's fields contradict each other. It is being changed, or the memory holds no such
    /// container.
    pub const INCONSISTENT: Self = Self::Word(Hold::Unknown);

    /// An owning pointer. Without a claim, its block does not fit what the container says.
    pub fn owns(claim: Option<Claim>) -> Self {
        claim.map_or(Self::INCONSISTENT, |claim| Self::Pointer(Hold::Owns, Some(claim)))
    }
}

/// Explains the words of one container type. It captures the offsets of the container's members.
pub(super) type WordReader = Box<dyn Fn(&mut Fields, &Probe) -> Inside>;

/// A library type whose workings memrec knows.
pub(super) struct Container {
    pub read: WordReader,
    /// The step that stands for the container in a path that shows private fields too.
    pub field: Option<FieldId>,
    /// The type stands for a block whose live elements only the owning container can count.
    pub is_counted_elsewhere: bool,
}
