//! The figures of every bucket, stored so that what is zero takes no room.
//!
//! A block counts in several columns at once, such as "allocated", "freed" and "temporary". The blocks of
//! one bucket use few of those combinations, so a bucket is a short list of cells, one for each combination.
//! Counting a block is then one addition, and a column is the sum of the cells that include it.

use std::ops::{BitOr, BitOrAssign};

use super::tally::{Figures, PackedTally, Tally};

/// A set of the columns of [`Figures`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Columns(u8);

impl Columns {
    pub const NONE: Self = Self(0);
    pub const ALLOCATED: Self = Self(1);
    pub const FREED: Self = Self(1 << 1);
    pub const TEMPORARY: Self = Self(1 << 2);
    pub const LIVE: Self = Self(1 << 3);
    pub const GAINED: Self = Self(1 << 4);
    pub const SHED: Self = Self(1 << 5);
    /// Live at the peak of the whole process tree.
    pub const PEAK: Self = Self(1 << 6);
    /// Live at the peak of the block's own process.
    pub const OWN_PEAK: Self = Self(1 << 7);

    /// These columns if the condition holds, or else none.
    #[inline(always)]
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    fn includes(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Columns {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Columns {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// Cells are numbered from 1, so this number ends a bucket's list of cells.
const NO_CELL: u32 = 0;

/// The blocks of one bucket that count in exactly these columns.
#[derive(Debug)]
struct ColumnCell {
    columns: Columns,
    /// The bucket's next older cell.
    next: u32,
    tally: PackedTally,
}

#[derive(Debug, Default)]
pub(super) struct Cells {
    /// Each bucket's newest cell.
    newest: Vec<u32>,
    cells: Vec<ColumnCell>,
    /// How many cells there were when the checkpoint was set, or 0 if there is none. Those cells are not changed.
    checkpoint: u32,
}

impl Cells {
    pub fn add_bucket(&mut self) {
        self.newest.push(NO_CELL);
    }

    /// Where to add the blocks of a bucket that count in just these columns.
    #[inline(always)]
    pub fn tally_mut(&mut self, bucket: u32, columns: Columns) -> &mut PackedTally {
        let mut number = self.newest[bucket as usize];
        while number > self.checkpoint {
            let cell = &self.cells[number as usize - 1];
            if cell.columns == columns {
                return &mut self.cells[number as usize - 1].tally;
            }
            number = cell.next;
        }
        self.add_cell(bucket, columns)
    }

    #[inline(never)]
    fn add_cell(&mut self, bucket: u32, columns: Columns) -> &mut PackedTally {
        let index = self.cells.len();
        let next = std::mem::replace(&mut self.newest[bucket as usize], index as u32 + 1);
        self.cells.push(ColumnCell { columns, next, tally: PackedTally::Empty });
        &mut self.cells[index].tally
    }

    /// Adds a bucket's figures to `figures`, with `peak` as the column of the peak.
    pub fn add_to(&self, figures: &mut Figures, bucket: u32, peak: Columns) {
        let mut number = self.newest[bucket as usize];
        while number != NO_CELL {
            let cell = &self.cells[number as usize - 1];
            number = cell.next;
            let tally = cell.tally.unpack();
            let sums: [(Columns, &mut Tally); 7] = [
                (Columns::ALLOCATED, &mut figures.allocated),
                (Columns::FREED, &mut figures.freed),
                (Columns::TEMPORARY, &mut figures.temporary),
                (Columns::LIVE, &mut figures.live),
                (Columns::GAINED, &mut figures.gained),
                (Columns::SHED, &mut figures.shed),
                (peak, &mut figures.peak),
            ];
            for (column, sum) in sums {
                if cell.columns.includes(column) {
                    *sum += &tally;
                }
            }
        }
    }

    /// From now on, additions go to new cells, which [`Self::roll_back`] drops again.
    pub fn set_checkpoint(&mut self) {
        self.checkpoint = self.cells.len() as u32;
    }

    pub fn roll_back(&mut self) {
        for newest in &mut self.newest {
            while *newest > self.checkpoint {
                *newest = self.cells[*newest as usize - 1].next;
            }
        }
        self.cells.truncate(self.checkpoint as usize);
        self.checkpoint = 0;
    }
}
