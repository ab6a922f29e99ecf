//! A set of pages, as runs of neighbours.

use std::ops::Range;

use crate::address::{Address, AddressRange};

/// Ranges that are added in order of address, and merge where they touch.
#[derive(Clone, Debug, Default)]
pub struct Runs(Vec<Range<Address>>);

impl Runs {
    pub fn push(&mut self, range: Range<Address>) {
        match self.0.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.0.push(range),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<Address>> {
        self.0.iter().cloned()
    }

    /// Returns the rest of the run that has `address`, from that address on, or else the next run.
    pub fn next_from(&self, address: Address) -> Option<Range<Address>> {
        self.within(address..Address::MAX).next()
    }

    /// Returns the parts of the runs that lie within a range.
    pub fn within(&self, range: Range<Address>) -> impl Iterator<Item = Range<Address>> {
        let first = self.0.partition_point(|run| run.end <= range.start);
        let end = range.end;
        let overlapping = self.0[first..].iter().take_while(move |run| run.start < end);
        overlapping.map(move |run| run.overlap(&range)).filter(|part| !part.is_empty())
    }

    pub fn bytes_within(&self, range: Range<Address>) -> u64 {
        self.within(range).map(|run| run.bytes()).sum()
    }
}
