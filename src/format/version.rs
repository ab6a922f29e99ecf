//! The formats that can be read.

use serde::de::DeserializeOwned;

use super::model::{Event, Importance};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// Written by memrec 0.1. Its records have no lengths, and its types are those of `format1.rs`.
    One = 1,
    /// Written by memrec 0.2. A scan's findings have the types of `format2/`.
    Two = 2,
    /// Written by this memrec.
    #[default]
    Three = 3,
}

impl Version {
    pub const LATEST: Self = Self::Three;

    pub fn from_number(number: u32) -> Option<Self> {
        [Self::One, Self::Two, Self::Three].into_iter().find(|&version| version as u32 == number)
    }

    /// The event that stands for a record or chunk which this memrec does not know. Format 1 is frozen, so
    /// there anything unknown is damage, and the result is `None`.
    pub fn skip(self, importance: Importance) -> Option<Event> {
        if self == Self::One { None } else { Some(Event::Skipped(importance)) }
    }

    /// Takes a value off the front of `input`. `Old` is the type that format 1 stored for a `T`.
    #[inline]
    pub fn take<Old, T>(self, input: &mut &[u8]) -> Option<T>
    where
        Old: DeserializeOwned + Into<T>,
        T: DeserializeOwned,
    {
        match self {
            Self::One => take::<Old>(input).map(Old::into),
            Self::Two | Self::Three => take(input),
        }
    }
}

/// Takes a value off the front of `input`. Use it for types that every format stores in the same way.
#[inline]
pub fn take<T: DeserializeOwned>(input: &mut &[u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(input).ok()?;
    *input = rest;
    Some(value)
}
