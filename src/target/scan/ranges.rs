//! A set of addresses.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges, as start and end.
#[derive(Clone, Debug, Default)]
pub struct RangeSet(BTreeMap<u64, u64>);

impl RangeSet {
    pub fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.0.insert(range.start, range.end);
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        for Range { start, end } in self.overlapping(range.clone()) {
            self.0.remove(&start);
            self.0.extend(
                [(start, range.start), (range.end, end)].into_iter().filter(|(start, end)| start < end),
            );
        }
    }

    pub fn contains(&self, address: u64) -> bool {
        self.0.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    /// The parts of `range` that are not in the set, in order.
    pub fn gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (mut gaps, mut start) = (Vec::new(), range.start);
        for taken in self.overlapping(range.clone()).into_iter().rev() {
            gaps.push(start..taken.start);
            start = taken.end;
        }
        gaps.push(start..range.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// From the highest down.
    fn overlapping(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let below = self.0.range(..range.end).rev().map(|(&start, &end)| start..end);
        below.take_while(|taken| taken.end > range.start && !range.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::RangeSet;

    #[test]
    fn ranges_split_and_overlap() {
        let mut set = RangeSet::default();
        set.insert(10..50);
        set.insert(40..70);
        set.remove(20..30);
        assert_eq!(set.gaps(0..100), [0..10, 20..30, 70..100]);
        assert_eq!(set.gaps(35..60), []);
    }
}
