//! What a frame can say of a block's type, and which sizes of block a type explains.

use std::rc::Rc;

use super::layout::{TypeEntry, TypeSummary};
use crate::format::{Arrangement, BlockKind};

/// The alignment of the counts of an `Arc`, and of the count that `new[]` stores before its elements.
const HEADER_ALIGNMENT: u64 = 8;

/// What a block holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockType {
    /// The name as a person would write it, such as `vector<Row>`, `Order` or `std::string`.
    pub name: Rc<str>,
    /// The size of one element of an array, or else the size of the whole value.
    pub size: Option<u64>,
    /// How many of the `size` bytes are pointers.
    pub pointer_bytes: Option<u64>,
    /// The rule that found the type, in a few words.
    pub rule: &'static str,
    pub(in crate::symbols) id: Option<TypeEntry>,
    pub(super) fit: Fit,
}

impl BlockType {
    /// A type of which only the name is known.
    pub fn named(name: &str, rule: &'static str) -> Self {
        Self { name: name.into(), size: None, pointer_bytes: None, rule, id: None, fit: Fit::One }
    }

    /// The type that a scan has found.
    pub fn of_kind(kind: &BlockKind, rule: &'static str) -> Self {
        let fit = match kind.arrangement {
            Arrangement::Array | Arrangement::Index => Fit::Many,
            Arrangement::Table => Fit::SwissTable,
            Arrangement::One | Arrangement::Node | Arrangement::Branch | Arrangement::Task => Fit::One,
        };
        // The size that a scan gives for a node is that of its element, which would be wrong for the block.
        if matches!(kind.arrangement, Arrangement::Node | Arrangement::Branch) {
            return Self::named(&kind.name, rule);
        }
        Self {
            size: kind.value_size,
            pointer_bytes: kind.pointer_bytes,
            fit,
            ..Self::named(&kind.name, rule)
        }
    }

    pub fn kind(&self) -> BlockKind {
        let arrangement = match self.fit {
            Fit::One | Fit::AtLeast => Arrangement::One,
            Fit::Many | Fit::ManyAfter(_) => Arrangement::Array,
            Fit::SwissTable => Arrangement::Table,
        };
        BlockKind {
            name: self.name.to_string(),
            value_size: self.size,
            pointer_bytes: self.pointer_bytes,
            arrangement,
        }
    }

    /// Whether the block holds any number of elements.
    pub fn is_array(&self) -> bool {
        !matches!(self.fit, Fit::One | Fit::AtLeast)
    }

    /// How many elements a block of so many bytes has room for, if it is an array.
    pub fn capacity(&self, bytes: u64) -> Option<u64> {
        if !self.is_array() {
            return None;
        }
        let size = self.size?;
        match self.fit {
            // A small table keeps one bucket free, and any other an eighth of them.
            Fit::SwissTable => table_buckets(size, bytes).map(|buckets| buckets - (buckets / 8).max(1)),
            _ => bytes.checked_sub(self.header_bytes())?.checked_div(size),
        }
    }

    /// The number of bytes before the first element.
    pub(in crate::symbols) fn header_bytes(&self) -> u64 {
        if let Fit::ManyAfter(header) = self.fit { header } else { 0 }
    }
}

/// The number of buckets of the hashbrown table that fills a block exactly. The buckets are followed by a
/// control byte for each, and by one more group of control bytes.
fn table_buckets(bucket_bytes: u64, block: u64) -> Option<u64> {
    /// A group has 16 control bytes on x86-64, and 8 elsewhere.
    const GROUP_WIDTHS: [u64; 2] = [16, 8];
    const ADDRESS_BITS: u32 = 48;
    let table_bytes = |buckets: u64, group: u64| {
        buckets.checked_mul(bucket_bytes)?.checked_next_multiple_of(group)?.checked_add(buckets + group)
    };
    // The smallest table has four buckets.
    let mut bucket_counts = (2..ADDRESS_BITS).map(|power| 1 << power);
    bucket_counts
        .find(|&buckets| GROUP_WIDTHS.iter().any(|&group| table_bytes(buckets, group) == Some(block)))
}

/// What one frame says of the block that was allocated under it.
pub enum Clue {
    /// The frame is part of a container's code. It may know the type of the elements, the container, both or
    /// neither.
    Buffer { element: Option<TypeSummary>, container: Option<ContainerName> },
    /// The frame allocates a node of a C++ container.
    Node(Guess),
    /// The frame is part of Rust's `Vec`, on which `String` and others are built. It may know the elements.
    Vector(Option<TypeSummary>),
    /// The frame is library code that says nothing, though its caller may.
    Silent,
    /// The frame suggests these types, the best first. A `wrapper` returns untyped memory, so its caller may
    /// know more.
    Guesses { guesses: Vec<Guess>, wrapper: bool },
}

impl Clue {
    /// A layer of an allocator, which only passes the request on.
    pub const ALLOCATOR: Self = Self::Buffer { element: None, container: None };
    /// The user's code, which says nothing and so ends the search.
    pub const UNKNOWN: Self = Self::Guesses { guesses: Vec::new(), wrapper: false };

    /// A clue with a single guess.
    pub fn only(of: TypeSummary, fit: Fit, rule: &'static str) -> Self {
        Self::Guesses { guesses: vec![Guess { of, fit, rule, rank: Rank::BEST }], wrapper: false }
    }
}

/// How a container's block is named.
#[derive(Clone, Copy)]
pub enum ContainerName {
    /// The texts that stand before and after the name of the element.
    Around(&'static str, &'static str),
    /// The name of a container of bytes.
    Text(&'static str),
}

#[derive(Clone)]
pub struct Guess {
    pub of: TypeSummary,
    pub fit: Fit,
    pub rule: &'static str,
    /// Guesses of one rank are equally good, so two that fit and differ leave the block untyped.
    pub rank: Rank,
}

/// How good a guess is. A lower rank is better, and `looseness` counts before `weakness`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// How many sizes the guess would explain: any exact size is better evidence than any multiple.
    pub looseness: u8,
    /// How weak the evidence for the guess is, from 0 for the strongest.
    pub weakness: u8,
}

impl Rank {
    pub const EXACT_SIZE: u8 = 0;
    pub const MULTIPLE: u8 = 1;
    pub const ANY_SIZE: u8 = 2;
    pub const BEST: Self = Self { looseness: Self::EXACT_SIZE, weakness: 0 };
}

/// Which sizes of block a type explains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fit {
    One,
    /// A struct that ends in a flexible array.
    AtLeast,
    Many,
    /// Elements after a header of this many bytes. The block may be padded to the header's alignment.
    ManyAfter(u64),
    /// The buckets of Rust's hash table, and their control bytes.
    SwissTable,
}

impl Fit {
    fn explains(self, value_bytes: u64, block: u64) -> bool {
        match self {
            Self::One => block == value_bytes,
            Self::AtLeast => block >= value_bytes,
            Self::Many => block.is_multiple_of(value_bytes),
            Self::ManyAfter(header) => {
                let Some(spare) = block.checked_sub(header).and_then(|rest| rest.checked_rem(value_bytes))
                else {
                    return false;
                };
                let is_padding = spare < HEADER_ALIGNMENT && block.is_multiple_of(HEADER_ALIGNMENT);
                spare == 0 || is_padding
            }
            Self::SwissTable => table_buckets(value_bytes, block).is_some(),
        }
    }
}

impl Guess {
    /// Whether the guess explains a block of this size. A type without a size comes only from a container's
    /// own frames, which need no check.
    pub fn fits(&self, block: u64) -> bool {
        self.of.size.is_none_or(|value_bytes| self.fit.explains(value_bytes, block))
    }

    pub fn answer_for(&self, block: u64) -> Option<BlockType> {
        if !self.fits(block) {
            return None;
        }
        let TypeSummary { id, name, size, pointer_bytes } = self.of.clone();
        Some(BlockType { name, size, pointer_bytes, rule: self.rule, id, fit: self.fit })
    }
}
