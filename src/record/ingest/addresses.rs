//! Finds a live block's slot by its address.
//!
//! When every allocation is recorded, most blocks are small, lie close together, and are handled in about
//! the order of their addresses. A table for each page keeps such neighbours in one cache line, which a
//! hash table cannot. Any other block goes to a hash table, where it costs the same wherever it lies.

use rustc_hash::FxHashMap;

pub type Slot = u32;

/// A page has a cell for every 32 bytes, which is as close as glibc puts two blocks.
const CELL_SHIFT: u32 = 5;
const PAGE_SHIFT: u32 = 12;
const REGION_SHIFT: u32 = 22;
const CELLS: usize = 1 << (PAGE_SHIFT - CELL_SHIFT);
const PAGES: usize = 1 << (REGION_SHIFT - PAGE_SHIFT);

/// One more than a block's slot, above the low bits of its address; 0 if no block begins there.
type Cell = u32;
const MAX_SLOT_IN_CELL: Slot = (Cell::MAX >> CELL_SHIFT) - 1;

/// The table of one page, if `blocks` is not 0.
#[derive(Clone, Copy, Default)]
struct Page {
    table: u32,
    blocks: u32,
}

#[derive(Default)]
pub struct AddressMap {
    /// Where each region's pages begin in `pages`.
    regions: FxHashMap<u64, usize>,
    pages: Vec<Page>,
    tables: Vec<[Cell; CELLS]>,
    vacant_tables: Vec<u32>,
    in_tables: usize,
    scattered: FxHashMap<u64, Slot>,
}

impl AddressMap {
    /// Returns the slot that was at the address. `is_crowded` says that more blocks are likely in its page.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, slot: Slot, is_crowded: bool) -> Option<Slot> {
        if is_crowded && slot <= MAX_SLOT_IN_CELL && self.fill_empty_cell(address, slot) {
            return if self.scattered.is_empty() { None } else { self.scattered.remove(&address) };
        }
        self.insert_scattered(address, slot)
    }

    #[inline(never)]
    fn insert_scattered(&mut self, address: u64, slot: Slot) -> Option<Slot> {
        let displaced = self.empty_cell(address);
        self.scattered.insert(address, slot).or(displaced)
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Slot> {
        self.empty_cell(address).or_else(|| self.scattered.remove(&address))
    }

    pub fn get(&self, address: u64) -> Option<Slot> {
        let in_table = || {
            let page = self.pages[self.regions.get(&(address >> REGION_SHIFT))? + page_in_region(address)];
            let cell = (page.blocks > 0).then(|| self.tables[page.table as usize][cell_in_page(address)])?;
            holds(cell, address).then(|| slot_in(cell))
        };
        in_table().or_else(|| self.scattered.get(&address).copied())
    }

    pub fn len(&self) -> usize {
        self.in_tables + self.scattered.len()
    }

    /// Every address with its slot, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Slot)> {
        let pages = self.regions.iter().flat_map(|(&region, &first)| {
            (region << REGION_SHIFT..=u64::MAX)
                .step_by(1 << PAGE_SHIFT)
                .zip(&self.pages[first..first + PAGES])
        });
        let in_tables = pages.filter(|(_, page)| page.blocks > 0).flat_map(|(start, page)| {
            let cells = (start..=u64::MAX).step_by(1 << CELL_SHIFT).zip(self.tables[page.table as usize]);
            cells
                .filter(|&(_, cell)| cell != 0)
                .map(|(start, cell)| (start + u64::from(offset(cell)), slot_in(cell)))
        });
        in_tables.chain(self.scattered.iter().map(|(&address, &slot)| (address, slot)))
    }

    /// Returns whether the address's cell was empty.
    #[inline(always)]
    fn fill_empty_cell(&mut self, address: u64, slot: Slot) -> bool {
        let first = self.regions.get(&(address >> REGION_SHIFT)).copied();
        let first = first.unwrap_or_else(|| self.add_region(address));
        let page = &mut self.pages[first + page_in_region(address)];
        if page.blocks == 0 {
            page.table = self.vacant_tables.pop().unwrap_or_else(|| {
                self.tables.push([0; CELLS]);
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

    #[cold]
    fn add_region(&mut self, address: u64) -> usize {
        let first = self.pages.len();
        self.pages.resize(first + PAGES, Page::default());
        self.regions.insert(address >> REGION_SHIFT, first);
        first
    }

    /// Returns the slot, if the address's cell held it.
    #[inline(always)]
    fn empty_cell(&mut self, address: u64) -> Option<Slot> {
        let first = self.regions.get(&(address >> REGION_SHIFT))?;
        let page = &mut self.pages[first + page_in_region(address)];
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
    (address >> PAGE_SHIFT) as usize % PAGES
}

#[inline(always)]
fn cell_in_page(address: u64) -> usize {
    (address >> CELL_SHIFT) as usize % CELLS
}

/// Whether the cell for an address holds a block that begins just there.
#[inline(always)]
fn holds(cell: Cell, address: u64) -> bool {
    cell != 0 && offset(cell) == offset(address as u32)
}

/// Where a block begins within its cell, given the cell or the block's address.
#[inline(always)]
fn offset(bits: u32) -> u32 {
    bits % (1 << CELL_SHIFT)
}

#[inline(always)]
fn slot_in(cell: Cell) -> Slot {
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
        let (mut random, mut map) =
            (TestRng::deterministic_rng(RngAlgorithm::XorShift), AddressMap::default());
        let (mut model, mut pick) = (BTreeMap::new(), |count: usize| random.next_u32() as usize % count);
        for turn in 0..100_000 {
            let address = [0, 4090, 1 << 22, 1 << 52, u64::MAX - 99][pick(5)] + pick(100) as u64;
            assert_eq!(map.get(address), model.get(&address).copied());
            // The map fills and empties by turns.
            if pick(10) < [7, 0][turn / 5000 % 2] {
                let slot = [turn as Slot, MAX_SLOT_IN_CELL, Slot::MAX][pick(3)];
                assert_eq!(map.insert(address, slot, pick(4) > 0), model.insert(address, slot));
            } else {
                assert_eq!(map.remove(address), model.remove(&address));
            }
            if turn % 1000 == 0 {
                assert!(map.len() == model.len() && map.iter().collect::<BTreeMap<_, _>>() == model);
            }
        }
        assert!(map.tables.len() <= 6);
    }
}
