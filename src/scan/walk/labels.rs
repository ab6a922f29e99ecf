//! What the walk notes of each pointer and each block. Few of these notes differ, so each is stored once and
//! referred to by its index.

use crate::format::{FieldName, Step};
use crate::scan::pointers::{Aim, Edge, FunctionTable};
use crate::symbols::fields::{Contents, Hold, KindId, Meaning, PathId, TypeEvidence};

/// The most that a wrapper of malloc, or a string library, is taken to put in front of what it hands out.
const USUAL_HEADER: u32 = 16;
/// A label keeps a pointer's depth up to this many bytes. A reader needs the depth to fit a type to the block, but
/// the pointers into a large array must not each get a label of their own.
const MAX_LABELLED_DEPTH: u32 = 64;
/// A label has this value for any greater depth.
const DEEP: u32 = 1 << 12;

/// How far the least trusted step on the path to a pointer is trusted. The variants go from more trusted to less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TrustLevel {
    /// Types vouch for every step.
    Typed,
    /// A word of no known type, in a variable or a block.
    Untyped,
    /// A word in memory that the program has mapped by itself, or that the kernel keeps for it.
    Mapping,
    /// A word on a stack or in a register that no variable explains.
    Stack,
    /// A word whose type says that it is no pointer.
    Scrap,
    /// A word that libc or the loader keeps.
    Runtime,
    /// A word that is tagged or not aligned, or only may be a pointer.
    Odd,
}

/// How well a pointer holds its block, whatever the path to the pointer is. The variants go from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Grip {
    /// This is not a pointer, but stands for the fact that the block is a running task.
    Task,
    /// A container or a smart pointer.
    Owns,
    /// A container or a smart pointer whose value may have been moved away.
    MayOwn,
    /// A plain pointer whose type fills the block.
    Points,
    /// A plain pointer whose type fills the block, in a function's variable.
    PointsLocally,
    /// A plain pointer to the block's start, whose type explains only a part of the block.
    PointsToPart,
    /// A `void *`.
    Opaque,
    /// A plain pointer that is more likely to be a cursor than an owner.
    PointsInside,
    /// A reference, an iterator or a weak pointer.
    Borrows,
    /// An untyped word that points to the block's start.
    Word,
    /// An untyped word that points into the block.
    WordInside,
    /// An untyped word on a stack or in a register.
    WordOnStack,
    /// The types prove that the program will not read the word.
    Dead,
}

/// A stronger pointer compares as less. Of all the pointers to a block, the strongest ones hold it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Strength {
    pub level: TrustLevel,
    pub grip: Grip,
}

impl Strength {
    const GRIPS: usize = Grip::Dead as usize + 1;
    pub const COUNT: usize = (TrustLevel::Odd as usize + 1) * Self::GRIPS;

    /// Numbers the strengths in their order, from 0 up to [`Self::COUNT`].
    #[inline]
    pub fn number(self) -> u8 {
        (self.level as usize * Self::GRIPS + self.grip as usize) as u8
    }

    /// The strength of a word that no type explains.
    pub fn of_word(level: TrustLevel, aim: Aim) -> Self {
        match aim {
            Aim::Start => Self { level, grip: Grip::Word },
            Aim::Inside => Self { level, grip: Grip::WordInside },
            Aim::Odd => Self { level: TrustLevel::Odd, grip: Grip::Word },
        }
    }

    /// The strength of a word that has a meaning. `is_local` says that the word is in a function's variable.
    pub fn of(meaning: &Meaning, aim: Aim, depth: u32, is_local: bool) -> Self {
        let basis = meaning.claim.map(|claim| claim.contents.basis);
        let grip = match (meaning.hold, basis) {
            (Hold::Unknown | Hold::Scrap, _) if is_local => {
                let level = if meaning.hold == Hold::Scrap { TrustLevel::Scrap } else { TrustLevel::Stack };
                return Self { level, grip: Grip::WordOnStack };
            }
            (Hold::Unknown, _) => return Self::of_word(TrustLevel::Untyped, aim),
            (Hold::Scrap, _) => return Self::of_word(TrustLevel::Scrap, aim),
            (Hold::Dead, _) => Grip::Dead,
            (Hold::Owns, _) => Grip::Owns,
            (Hold::MayOwn, _) => Grip::MayOwn,
            (Hold::Borrows, _) => Grip::Borrows,
            (Hold::Points, Some(TypeEvidence::Partial)) if depth > 0 => Grip::PointsInside,
            (_, None | Some(TypeEvidence::Bytes)) if depth > USUAL_HEADER => Grip::PointsInside,
            (Hold::Opaque, _) => Grip::Opaque,
            (Hold::Points, None | Some(TypeEvidence::Bytes | TypeEvidence::Partial)) if is_local => {
                Grip::PointsInside
            }
            (Hold::Points, None | Some(TypeEvidence::Bytes | TypeEvidence::Partial)) => Grip::PointsToPart,
            (Hold::Points, _) if is_local => Grip::PointsLocally,
            (Hold::Points, _) => Grip::Points,
        };
        Self { level: TrustLevel::Typed, grip }
    }

    /// The strength of a pointer in a block that has the trust level `holder`. A pointer is trusted no more than its
    /// holder is, unless it owns its block.
    #[inline]
    pub fn within(self, holder: TrustLevel) -> Self {
        if self.grip <= Grip::MayOwn { self } else { Self { level: self.level.max(holder), ..self } }
    }
}

/// Where a pointer is in its block or its variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    Fields(PathId),
    Offset {
        offset: u32,
        /// The size class of the block that has the pointer. It tells apart equal offsets in unrelated structs.
        holder: u64,
    },
    /// The pointer is one of many alike, as in an array. The number is an index into the walk's `arrays`.
    Element(u32),
}

impl Way {
    /// The pointer is the whole variable or the whole element, and not a field of it.
    pub const ITSELF: Self = Self::Fields(PathId::EMPTY);
}

/// What the walk notes of a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PointerLabel {
    pub way: Way,
    pub strength: Strength,
    /// What the pointer's type says of the block that it leads to.
    pub view: ViewId,
    /// No type vouches that this is a live pointer of that name.
    pub is_guess: bool,
    /// The pointer is on a stack or in a register.
    pub is_on_stack: bool,
    /// No type is known, but the pointer leads to a block of the same size as its holder.
    pub leads_to_like: bool,
    /// How far into its block an untyped pointer leads, or [`DEEP`]. It is 0 for a typed pointer.
    pub depth: u32,
}

/// An index into the walk's `views`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ViewId(pub u32);

impl ViewId {
    pub const UNKNOWN: Self = Self(0);
}

/// What a block is taken to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockView {
    Unknown,
    /// The block has a table of functions that no symbol explains now. A reader with more symbols may explain it.
    Table(FunctionTable),
    Typed {
        contents: Contents,
        /// The kind of the value itself, which is the same whichever pointer leads to it.
        value: KindId,
        /// Only its container knows which of its elements are alive.
        is_counted_elsewhere: bool,
    },
}

impl BlockView {
    pub fn contents(self) -> Option<Contents> {
        if let Self::Typed { contents, .. } = self { Some(contents) } else { None }
    }

    pub fn basis(self) -> Option<TypeEvidence> {
        self.contents().map(|contents| contents.basis)
    }

    /// What the block is called. A type that explains only a part of a block does not name the block.
    pub fn kind(self) -> Option<KindId> {
        self.contents()
            .filter(|contents| contents.basis != TypeEvidence::Partial)
            .map(|contents| contents.kind)
    }

    /// Whether both views have a value of the same kind at the same place.
    pub fn agrees_with(self, other: Self) -> bool {
        match (self, other) {
            (
                Self::Typed { contents, value, .. },
                Self::Typed { contents: others, value: other_value, .. },
            ) => contents.start == others.start && value == other_value,
            _ => false,
        }
    }
}

/// What a pointer outside the heap is part of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RootOrigin {
    pub root: Step,
    /// If the root is a function, this is the name of its variable.
    pub local: Option<FieldName>,
}

impl PointerLabel {
    /// The label of a word that no type explains.
    pub fn of_word(way: Way, strength: Strength, edge: Edge) -> Self {
        let is_deep = edge.aim() == Aim::Odd || edge.depth() > MAX_LABELLED_DEPTH;
        let depth = if is_deep { DEEP } else { edge.depth() };
        let view = ViewId::UNKNOWN;
        Self { way, strength, view, is_guess: true, is_on_stack: false, leads_to_like: false, depth }
    }
}
