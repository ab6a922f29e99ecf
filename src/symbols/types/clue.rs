//! What a frame can say of a block's type, and which sizes of block a type explains.

use std::rc::Rc;

use super::layout::Type;

/// What a block holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockType {
    /// As a person would write it: `vector<Row>`, `Order`, `std::string`.
    pub name: Rc<str>,
    /// Of one element, or of the whole value.
    pub size: Option<u64>,
    pub pointer_bytes: Option<u64>,
    /// The block holds any number of elements.
    pub array: bool,
    /// Which rule named it, in a few words.
    pub rule: &'static str,
}

/// What one frame says of the block that was allocated under it.
pub enum Clue {
    /// Part of a container's code, which may know the elements, the container, both or neither.
    Buffer { element: Option<Type>, container: Option<Container> },
    /// Part of the allocator of a C++ container's nodes.
    Node(Guess),
    /// Part of Rust's `Vec`, on which `String` and others are built.
    Vector(Option<Type>),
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

    pub fn only(of: Type, fit: Fit, rule: &'static str) -> Self {
        Self::Guesses { guesses: vec![Guess { of, fit, rule, rank: Rank::BEST }], wrapper: false }
    }
}

#[derive(Clone, Copy)]
pub enum Container {
    /// What stands before and after the element's name.
    Around(&'static str, &'static str),
    /// The name of a container of bytes.
    Text(&'static str),
}

#[derive(Clone)]
pub struct Guess {
    pub of: Type,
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
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    One,
    /// A struct that ends in a flexible array.
    AtLeast,
    Many,
    /// Elements after a header, padded to the header's alignment of 8.
    ManyAfter(u64),
    /// A power of two of buckets, each with a control byte, and 16 more of those.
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
            Self::SwissTable => (2..48).any(|power| {
                let (buckets, unit) = (1u128 << power, u128::from(unit));
                (buckets * unit).next_multiple_of(16) + buckets + 16 == u128::from(block)
            }),
        }
    }
}

impl Guess {
    /// Only a container's own frames give a type with no size, and they need no check.
    pub fn fits(&self, block: u64) -> bool {
        self.of.size.is_none_or(|unit| self.fit.holds(unit, block))
    }

    pub fn answer_for(&self, block: u64) -> Option<BlockType> {
        let array = !matches!(self.fit, Fit::One | Fit::AtLeast);
        let Type { name, size, pointer_bytes } = self.of.clone();
        self.fits(block).then_some(BlockType { name, size, pointer_bytes, array, rule: self.rule })
    }
}
