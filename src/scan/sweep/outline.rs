//! A rough outline of where some blocks lie, which turns most other words away before any search.

use std::ops::Range;

use crate::address::{Address, AddressRange};
use crate::scan::compact::Bits;

/// The outline is drawn in tiles of 64 KiB.
const TILE_SHIFT: u32 = 16;
/// Tiles that lie a multiple of 4 GiB apart share a flag, so that the flags stay in the processor's nearest cache.
const TILES: usize = 1 << 16;

pub struct Outline {
    /// The start of the first block, and the distance from there to the end of the last.
    start: u64,
    bytes: u64,
    /// The tiles that a block or its end lies in. The modules often lie between two parts of a heap, and without
    /// these flags each pointer to a function or a constant would take a search.
    tiles: Bits,
}

impl Outline {
    /// The blocks must be in order of address.
    pub fn of(blocks: impl Iterator<Item = Range<Address>>) -> Self {
        let mut tiles = Bits::new(TILES);
        let mut extent: Option<Range<Address>> = None;
        for block in blocks {
            let first_tile = block.start.0 >> TILE_SHIFT;
            let last_tile = block.end.0 >> TILE_SHIFT;
            for tile in (first_tile..=last_tile).take(TILES) {
                tiles.set(tile as usize % TILES);
            }
            extent.get_or_insert(block.clone()).end = block.end;
        }
        let extent = extent.unwrap_or_default();
        Self { start: extent.start.0, bytes: extent.bytes(), tiles }
    }

    /// Whether a value may point into one of the blocks, or just past it.
    #[inline]
    pub fn may_contain(&self, value: u64) -> bool {
        value.wrapping_sub(self.start) <= self.bytes && self.tiles.get((value >> TILE_SHIFT) as usize % TILES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_every_block_with_its_end_and_not_the_space_between() {
        let blocks = [0x5000_ff00..0x5001_0000, 0x7000_0000..0x7003_0010];
        let outline = Outline::of(blocks.iter().cloned().map(Address::range));
        for block in blocks {
            assert!((block.start..=block.end).all(|value| outline.may_contain(value)));
        }
        assert!([0, 0x5000_feff, 0x6000_0000, 0x7003_0011].iter().all(|&value| !outline.may_contain(value)));
    }

    #[test]
    fn without_blocks_it_has_nothing() {
        assert!(!Outline::of(std::iter::empty()).may_contain(0));
    }
}
