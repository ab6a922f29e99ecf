//! Finds a live block's slot by its address.
//!
//! When every allocation is recorded, most blocks are small, lie close together, and are handled in about
//! the order of their addresses. A table for each page keeps such neighbours in one cache line, which a
//! hash table cannot. Any other block goes to a hash table, where it costs the same wherever it lies.

use rustc_hash::FxHashMap;

/// A block's index in the slab of live samples.
pub type Slot = u32;

/// A page has a cell for every 32 bytes, which is as close as glibc puts two blocks.
const CELL_SHIFT: u32 = 5;
const PAGE_SHIFT: u32 = 12;
/// A region is 4 MiB of addresses, whose pages are listed together.
const REGION_SHIFT: u32 = 22;
const CELLS_PER_PAGE: usize = 1 << (PAGE_SHIFT - CELL_SHIFT);
const PAGES_PER_REGION: usize = 1 << (REGION_SHIFT - PAGE_SHIFT);

/// A cell is 0 if no block begins in it. Otherwise its low [`CELL_SHIFT`] bits are those of the block's
/// address, and the others hold the block's slot plus 1.
type SlotCell = u32;
const MAX_SLOT_IN_CELL: Slot = (SlotCell::MAX >> CELL_SHIFT) - 1;

#[derive(Clone, Copy, Default)]
struct PageTable {
    /// The index of the page's table. It means nothing while `blocks` is 0.
    table: u32,
    /// How many blocks are in the table.
    blocks: u32,
}

#[derive(Default)]
pub struct AddressMap {
    /// Where each region's pages begin in `pages`.
    regions: FxHashMap<u64, usize>,
    pages: Vec<PageTable>,
    tables: Vec<[SlotCell; CELLS_PER_PAGE]>,
    /// The tables that no page is using. All their cells are 0.
    vacant_tables: Vec<u32>,
    /// How many blocks are in all tables together.
    in_tables: usize,
    /// The blocks that are in no table.
    scattered: FxHashMap<u64, Slot>,
}

impl AddressMap {
    /// Returns the slot that was at the address before. `is_crowded` says that the page is likely to get more
    /// blocks.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, slot: Slot, is_crowded: bool) -> Option<Slot> {
        if is_crowded && slot <= MAX_SLOT_IN_CELL && self.put_in_cell(address, slot) {
            return if self.scattered.is_empty() { None } else { self.scattered.remove(&address) };
        }
        self.insert_scattered(address, slot)
    }

    #[inline(never)]
    fn insert_scattered(&mut self, address: u64, slot: Slot) -> Option<Slot> {
        let displaced = self.take_from_cell(address);
        self.scattered.insert(address, slot).or(displaced)
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Slot> {
        self.take_from_cell(address).or_else(|| self.scattered.remove(&address))
    }

    pub fn get(&self, address: u64) -> Option<Slot> {
        self.get_from_cell(address).or_else(|| self.scattered.get(&address).copied())
    }

    fn get_from_cell(&self, address: u64) -> Option<Slot> {
        let first_page = self.regions.get(&(address >> REGION_SHIFT))?;
        let page = self.pages[first_page + page_in_region(address)];
        if page.blocks == 0 {
            return None;
        }
        let cell = self.tables[page.table as usize][cell_in_page(address)];
        if holds(cell, address) { Some(slot_in(cell)) } else { None }
    }

    pub fn len(&self) -> usize {
        self.in_tables + self.scattered.len()
    }

    /// Every address with its slot, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Slot)> {
        let in_tables = self.pages_in_use().flat_map(|(start, page)| self.blocks_in(start, page));
        let scattered = self.scattered.iter().map(|(&address, &slot)| (address, slot));
        in_tables.chain(scattered)
    }

    /// The pages that have a table, each with its first address.
    fn pages_in_use(&self) -> impl Iterator<Item = (u64, &PageTable)> {
        let pages = self.regions.iter().flat_map(|(&region, &first_page)| {
            let starts = (region << REGION_SHIFT..=u64::MAX).step_by(1 << PAGE_SHIFT);
            starts.zip(&self.pages[first_page..first_page + PAGES_PER_REGION])
        });
        pages.filter(|(_, page)| page.blocks > 0)
    }

    fn blocks_in(&self, page_start: u64, page: &PageTable) -> impl Iterator<Item = (u64, Slot)> {
        let starts = (page_start..=u64::MAX).step_by(1 << CELL_SHIFT);
        let filled = starts.zip(self.tables[page.table as usize]).filter(|&(_, cell)| cell != 0);
        filled.map(|(start, cell)| (start + u64::from(offset(cell)), slot_in(cell)))
    }

    /// Puts a block in its address's cell, unless another is there. Returns whether it did.
    #[inline(always)]
    fn put_in_cell(&mut self, address: u64, slot: Slot) -> bool {
        let first_page = match self.regions.get(&(address >> REGION_SHIFT)) {
            Some(&first_page) => first_page,
            None => self.add_region(address),
        };
        let page = &mut self.pages[first_page + page_in_region(address)];
        if page.blocks == 0 {
            page.table = self.vacant_tables.pop().unwrap_or_else(|| {
                self.tables.push([0; CELLS_PER_PAGE]);
                self.tables.len() as u32 - 1
            });
        }
        let cell = &mut self.tables[page.table as usize][cell_in_page(address)];
        let is_empty = *cell == 0;
        if is_empty {
            *cell = (slot + 1) << CELL_SHIFT | offset(address as u32);
            page.blocks += 1;
            self.in_tables += 1;
        }
        is_empty
    }

    /// Returns the index of the new region's first page.
    #[cold]
    fn add_region(&mut self, address: u64) -> usize {
        let first_page = self.pages.len();
        self.pages.resize(first_page + PAGES_PER_REGION, PageTable::default());
        self.regions.insert(address >> REGION_SHIFT, first_page);
        first_page
    }

    /// Empties the address's cell and returns its slot, if the block there begins at that very address.
    #[inline(always)]
    fn take_from_cell(&mut self, address: u64) -> Option<Slot> {
        let first_page = self.regions.get(&(address >> REGION_SHIFT))?;
        let page = &mut self.pages[first_page + page_in_region(address)];
        if page.blocks == 0 {
            return None;
        }
        let cell = &mut self.tables[page.table as usize][cell_in_page(address)];
        if !holds(*cell, address) {
            return None;
        }
        page.blocks -= 1;
        self.in_tables -= 1;
        if page.blocks == 0 {
            self.vacant_tables.push(page.table);
        }
        Some(slot_in(std::mem::take(cell)))
    }
}

#[inline(always)]
fn page_in_region(address: u64) -> usize {
    (address >> PAGE_SHIFT) as usize % PAGES_PER_REGION
}

#[inline(always)]
fn cell_in_page(address: u64) -> usize {
    (address >> CELL_SHIFT) as usize % CELLS_PER_PAGE
}

/// Whether the cell for an address holds a block that begins at exactly that address.
#[inline(always)]
fn holds(cell: SlotCell, address: u64) -> bool {
    cell != 0 && offset(cell) == offset(address as u32)
}

/// Where a block begins within its cell, given the cell or the block's address.
#[inline(always)]
fn offset(bits: u32) -> u32 {
    bits % (1 << CELL_SHIFT)
}

#[inline(always)]
fn slot_in(cell: SlotCell) -> Slot {
    (cell >> CELL_SHIFT) - 1
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_and_reuses_its_tables() {
        // These lie at the edges of a page, a region and the address space.
        const BASES: [u64; 5] = [0, 4090, 1 << 22, 1 << 52, u64::MAX - 99];
        let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
        let mut pick = |count: usize| random.next_u32() as usize % count;
        let mut map = AddressMap::default();
        let mut model = BTreeMap::new();
        for turn in 0..100_000 {
            let address = BASES[pick(BASES.len())] + pick(100) as u64;
            assert_eq!(map.get(address), model.get(&address).copied());
            // The map fills and empties by turns.
            let is_filling = turn % 10_000 < 5000;
            if pick(10) < 7 && is_filling {
                let slot = [turn as Slot, MAX_SLOT_IN_CELL, Slot::MAX][pick(3)];
                assert_eq!(map.insert(address, slot, pick(4) > 0), model.insert(address, slot));
            } else {
                assert_eq!(map.remove(address), model.remove(&address));
            }
            if turn % 1000 == 0 {
                assert_eq!(map.len(), model.len());
                assert_eq!(BTreeMap::from_iter(map.iter()), model);
            }
        }
        assert!(map.tables.len() <= 6);
    }
}
