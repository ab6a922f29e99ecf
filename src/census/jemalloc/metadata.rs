//! The memory that jemalloc keeps its own records in, which it calls base blocks.

use std::ops::Range;

use super::layout::{ARENA_BITS, BuildLayout};
use crate::address::Address;
use crate::census::words;
use crate::image::Image;

/// Each base block begins at a multiple of this, and is a multiple of it long.
pub const ALIGNMENT: u64 = 2 << 20;

pub struct BaseBlock {
    pub range: Range<Address>,
    /// `None` for a release that memrec does not know.
    pub layout: Option<BuildLayout>,
    /// This is its arena's first base block, which begins with the arena's extent hooks.
    pub is_first: bool,
}

/// The base blocks of all copies of jemalloc in a process, in order of address.
pub struct Metadata(Vec<BaseBlock>);

impl Metadata {
    pub fn find(image: &Image) -> Self {
        let mut blocks = Vec::<BaseBlock>::new();
        for start in words::written_boundaries(image, ALIGNMENT) {
            if blocks.last().is_none_or(|last| last.range.end <= start) {
                blocks.extend(read_header(image, start));
            }
        }
        Self(blocks)
    }

    pub fn blocks(&self) -> &[BaseBlock] {
        &self.0
    }

    /// The index in [`Self::blocks`] of the base block that contains an address.
    pub fn index_at(&self, address: Address) -> Option<usize> {
        let index = self.0.partition_point(|block| block.range.end <= address);
        let block = self.0.get(index)?;
        if block.range.contains(&address) { Some(index) } else { None }
    }

    pub fn contains(&self, address: Address) -> bool {
        self.index_at(address).is_some()
    }

    pub fn layout_at(&self, address: Address) -> Option<BuildLayout> {
        self.0[self.index_at(address)?].layout
    }
}

/// Reads the base block at `start`, if there is one. A base block begins with its size, the address of the previous
/// base block, and an extent's record that describes its own unused part.
fn read_header(image: &Image, start: Address) -> Option<BaseBlock> {
    let [size, earlier, bits, unused, unused_bytes] = image.words(start)?;
    let range = start.span(size);
    let is_header = Address(size).is_aligned(ALIGNMENT)
        && Address(earlier).is_aligned(ALIGNMENT)
        && bits & ARENA_BITS == ARENA_BITS
        && (start + 1..=range.end).contains(&Address(unused))
        && unused_bytes < size
        && image.region_at(range.end - 1).is_some();
    if !is_header {
        return None;
    }
    Some(BaseBlock { range, layout: BuildLayout::of_classless_record(bits), is_first: earlier == 0 })
}
