//! What a frame can say of a block's type, and which sizes of block a type explains.

use std::rc::Rc;

use super::layout::{TypeEntry, TypeSummary};
use crate::format::{Arrangement, BlockKind};

/// What a block holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockType {
    /// As a person would write it: `vector<Row>`, `Order`, `std::string`.
    pub name: Rc<str>,
    /// Of one element, or of the whole value.
    pub size: Option<u64>,
    pub pointer_bytes: Option<u64>,
    /// Which rule named it, in a few words.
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
        // Of a node, a scan knows only the size of an element.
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
        let size = self.size.filter(|_| self.is_array())?;
        match self.fit {
            // A small table keeps one bucket free, and any other an eighth of them.
            Fit::SwissTable => table_buckets(size, bytes).map(|buckets| buckets - (buckets / 8).max(1)),
            _ => bytes.checked_sub(self.header_bytes())?.checked_div(size),
        }
    }

    /// What comes before the first element.
    pub(in crate::symbols) fn header_bytes(&self) -> u64 {
        if let Fit::ManyAfter(header) = self.fit { header } else { 0 }
    }
}

/// The buckets of the hash table that fills a block exactly. Each has a control byte, and one more group
/// of those follows, which is 16 wide on x86-64 and 8 elsewhere.
fn table_buckets(bucket_bytes: u64, block: u64) -> Option<u64> {
    let bytes = |buckets: u64, group: u64| {
        buckets.checked_mul(bucket_bytes)?.checked_next_multiple_of(group)?.checked_add(buckets + group)
    };
    (2..48)
        .map(|power| 1 << power)
        .find(|&buckets| [16, 8].iter().any(|&group| bytes(buckets, group) == Some(block)))
}

/// What one frame says of the block that was allocated under it.
pub enum Clue {
    /// Part of a container's code, which may know the elements, the container, both or neither.
    Buffer { element: Option<TypeSummary>, container: Option<ContainerName> },
    /// Part of the allocator of a C++ container's nodes.
    Node(Guess),
    /// Part of Rust's `Vec`, on which `String` and others are built.
    Vector(Option<TypeSummary>),
    /// Library code that says nothing, though its caller may.
    Silent,
    /// Guesses in order of rank. A `wrapper` returns untyped memory, so its caller may know more.
    Guesses { guesses: Vec<Guess>, wrapper: bool },
}

impl Clue {
    /// A layer of an allocator, which only passes the request on.
    pub const ALLOCATOR: Self = Self::Buffer { element: None, container: None };
    /// The user's code, which says nothing and so ends the search.
    pub const UNKNOWN: Self = Self::Guesses { guesses: Vec::new(), wrapper: false };

    pub fn only(of: TypeSummary, fit: Fit, rule: &'static str) -> Self {
        Self::Guesses { guesses: vec![Guess { of, fit, rule, rank: Rank::BEST }], wrapper: false }
    }
}

#[derive(Clone, Copy)]
pub enum ContainerName {
    /// What stands before and after the element's name.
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

/// How good a guess is. The lower is the better, and the first field counts before the second.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// How many sizes the guess would explain: any exact size is better evidence than any multiple.
    pub looseness: u8,
    /// How weak the evidence for it is.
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
    /// Elements after a header, padded to the header's alignment of 8.
    ManyAfter(u64),
    /// The buckets of Rust's hash table, and their control bytes.
    SwissTable,
}

impl Fit {
    fn holds(self, unit: u64, block: u64) -> bool {
        match self {
            Self::One => block == unit,
            Self::AtLeast => block >= unit,
            Self::Many => block.is_multiple_of(unit),
            Self::ManyAfter(header) => block
                .checked_sub(header)
                .and_then(|rest| rest.checked_rem(unit))
                .is_some_and(|spare| spare == 0 || spare < 8 && block.is_multiple_of(8)),
            Self::SwissTable => table_buckets(unit, block).is_some(),
        }
    }
}

impl Guess {
    /// Only a container's own frames give a type with no size, and they need no check.
    pub fn fits(&self, block: u64) -> bool {
        self.of.size.is_none_or(|unit| self.fit.holds(unit, block))
    }

    pub fn answer_for(&self, block: u64) -> Option<BlockType> {
        let TypeSummary { id, name, size, pointer_bytes } = self.of.clone();
        self.fits(block).then_some(BlockType {
            name,
            size,
            pointer_bytes,
            rule: self.rule,
            id,
            fit: self.fit,
        })
    }
}
