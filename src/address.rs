//! A place in another process's memory.

use std::fmt;
use std::ops::{Add, AddAssign, Range, Sub};

/// An address in another process.
///
/// Arithmetic on addresses wraps instead of panicking, because many come from a heap that may be damaged.
/// An address that has wrapped simply cannot be read. Every `alignment` must be a power of two.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    #[inline]
    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    #[inline]
    pub fn is_aligned(self, alignment: u64) -> bool {
        self.0 & (alignment - 1) == 0
    }

    #[inline]
    pub fn align_down(self, alignment: u64) -> Self {
        Self(self.0 & !(alignment - 1))
    }

    #[inline]
    pub fn align_up(self, alignment: u64) -> Self {
        Self(self.0.saturating_add(alignment - 1)).align_down(alignment)
    }

    pub fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    /// The range of this many bytes that begins here. It is cut off at the end of the address space.
    #[inline]
    pub fn span(self, bytes: u64) -> Range<Self> {
        self..Self(self.0.saturating_add(bytes))
    }

    /// This address and those that follow it at a fixed distance, without end.
    pub fn steps(self, bytes: u64) -> impl Iterator<Item = Self> + Clone {
        (0u64..).map(move |step| self + step.wrapping_mul(bytes))
    }

    pub fn range(numbers: Range<u64>) -> Range<Self> {
        Self(numbers.start)..Self(numbers.end)
    }
}

/// Extra methods for ranges of addresses.
pub trait AddressRange {
    /// The range's length, which is 0 if the range is empty.
    fn bytes(&self) -> u64;
    /// The addresses that are in both ranges. The result may be empty.
    fn overlap(&self, other: &Self) -> Self;
}

impl AddressRange for Range<Address> {
    #[inline]
    fn bytes(&self) -> u64 {
        self.end.0.saturating_sub(self.start.0)
    }

    #[inline]
    fn overlap(&self, other: &Self) -> Self {
        self.start.max(other.start)..self.end.min(other.end)
    }
}

impl Add<u64> for Address {
    type Output = Self;

    #[inline]
    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl AddAssign<u64> for Address {
    #[inline]
    fn add_assign(&mut self, bytes: u64) {
        *self = *self + bytes;
    }
}

impl Sub<u64> for Address {
    type Output = Self;

    #[inline]
    fn sub(self, bytes: u64) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

impl Sub for Address {
    type Output = u64;

    #[inline]
    fn sub(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#x}", self.0)
    }
}
