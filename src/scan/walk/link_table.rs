//! The labelled pointers of all the blocks that a walk has reached.

use std::ops::Range;

use crate::scan::compact::SmallNumbers;

/// This value stands for the absence of a rank or an index.
pub const NONE: u32 = u32::MAX;

/// A pointer that has been labelled.
#[derive(Clone, Copy)]
pub struct Link {
    /// The rank of the block that it leads to, or [`NONE`] if the word is dead or is an untyped pointer into its own
    /// block. Until the walk has finished, this is the block's number instead.
    pub to: u32,
    /// An index into the walk's `labels`.
    pub label: u32,
}

/// A block has one link for each of its pointers, in the same order, and the blocks are in order of rank. A link's
/// *place* is its index among all the links.
#[derive(Default)]
pub struct LinkTable {
    /// By rank, the place of each block's first link.
    starts: Vec<u32>,
    /// The two fields of the links are stored apart, which lets the labels take less room.
    targets: Vec<u32>,
    labels: SmallNumbers,
}

impl LinkTable {
    pub fn with_capacity(blocks: usize, links: usize) -> Self {
        Self {
            starts: Vec::with_capacity(blocks),
            targets: Vec::with_capacity(links),
            labels: SmallNumbers::with_capacity(links),
        }
    }

    /// Adds the block of the next rank, with room for its links.
    #[inline]
    pub fn add_block(&mut self, links: usize) {
        self.starts.push(self.count() as u32);
        self.targets.extend(std::iter::repeat_n(NONE, links));
        self.labels.push_zeros(links);
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.targets.len()
    }

    #[inline]
    pub fn get(&self, place: usize) -> Link {
        Link { to: self.targets[place], label: self.labels.get(place) }
    }

    #[inline]
    pub fn set(&mut self, place: usize, link: Link) {
        self.targets[place] = link.to;
        self.labels.set(place, link.label);
    }

    /// Makes a link lead nowhere.
    #[inline]
    pub fn cut(&mut self, place: usize) {
        self.targets[place] = NONE;
    }

    /// The places of the links of the block that has this rank.
    #[inline]
    pub fn places_of(&self, rank: usize) -> Range<usize> {
        let end = self.starts.get(rank + 1).map_or(self.count(), |&end| end as usize);
        self.starts[rank] as usize..end
    }

    /// The links of the block that has this rank.
    #[inline]
    pub fn of(&self, rank: usize) -> impl Iterator<Item = Link> {
        self.places_of(rank).map(|place| self.get(place))
    }

    /// Changes where each link leads.
    pub fn map_targets(&mut self, change: impl Fn(u32) -> u32) {
        for target in &mut self.targets {
            *target = change(*target);
        }
    }

    /// Where each link leads, by place.
    pub fn targets(&self) -> &[u32] {
        &self.targets
    }
}
