//! The graph of a heap: its blocks, and the pointers between them.

use rustc_hash::FxHashMap;

use super::heap::ScannedHeap;
use super::pointers::{Aim, Edge, FunctionTable, Pointer, Pointers, RootWord};
use super::snapshot::{ModuleMap, RecordedBlock};
use crate::census::Blocks;
use crate::format::{Shape, Vtable};

/// The distance from the first word of a `std::vector` to its last.
const VECTOR_SPAN: u32 = 16;
/// Up to this size, every size is a class of its own.
const LARGEST_EXACT_CLASS: u64 = 512;
const CLASSES_PER_DOUBLING: u64 = 8;

pub struct Graph {
    pub heap: ScannedHeap,
    pub pointers: Pointers,
}

impl Graph {
    #[inline]
    pub fn blocks(&self) -> &Blocks {
        &self.heap.census.blocks
    }

    /// Marks the pointers in the spare capacity of every `std::vector` as [`Aim::Odd`]. They are left over from an
    /// earlier use of the memory, so unless a type explains them, they hold only blocks that nothing else holds.
    pub fn doubt_spare_capacity(&mut self, roots: &[RootWord]) {
        let in_blocks = (self.pointers.all.array_windows())
            .filter(|[first, _, last]| last.offset == first.offset.wrapping_add(VECTOR_SPAN))
            .map(|pointers| pointers.map(|pointer| pointer.edge));
        let in_roots = (roots.array_windows())
            .filter(|[first, _, last]| last.address == first.address + u64::from(VECTOR_SPAN))
            .map(|words| words.map(|word| word.edge));
        let mut used_bytes = FxHashMap::<usize, u32>::default();
        for [start, end, _] in in_blocks.chain(in_roots).filter(|&edges| self.is_vector(edges)) {
            let used = used_bytes.entry(start.to()).or_default();
            *used = end.depth().max(*used);
        }
        for (buffer, used) in used_bytes {
            let places = self.pointers.places_of(buffer);
            for pointer in self.pointers.all[places].iter_mut().filter(|pointer| pointer.offset >= used) {
                pointer.edge = pointer.edge.made_odd();
            }
        }
    }

    /// Whether three neighbouring pointers look like a vector with spare capacity. A vector points to the start of
    /// its buffer, to the end of its elements, and to the end of its buffer.
    fn is_vector(&self, [start, end, capacity]: [Edge; 3]) -> bool {
        let is_one_buffer =
            start.aim() == Aim::Start && end.to() == start.to() && capacity.to() == start.to();
        is_one_buffer
            && end.depth() < capacity.depth()
            && u64::from(capacity.depth()) >= self.size(start.to()) / 2
    }

    /// A block's pointers to other blocks.
    #[inline]
    pub fn pointers_in(&self, block: usize) -> impl Iterator<Item = Pointer> {
        self.pointers.of(block).iter().copied().filter(move |pointer| pointer.edge.to() != block)
    }

    #[inline]
    pub fn recorded(&self, block: usize) -> Option<&RecordedBlock> {
        self.heap.records.of(block)
    }

    /// Whether some of a block's pointers were left out, because they repeat others that it has.
    pub fn is_abridged(&self, block: usize) -> bool {
        self.pointers.abridged.binary_search(&(block as u32)).is_ok()
    }

    /// The size that the program asked for if the block was recorded, or else its usable size.
    #[inline]
    pub fn size(&self, block: usize) -> u64 {
        self.recorded(block).map_or_else(|| self.blocks().usable_size(block), |recorded| recorded.size)
    }

    /// Frees the memory of the pointers. No block's pointers may be asked for afterwards.
    pub fn forget_pointers(&mut self) {
        let forgotten = std::mem::take(&mut self.pointers);
        self.pointers.tables_inside = forgotten.tables_inside;
    }

    /// The table of functions among a block's first words, if it has one.
    pub fn table_inside(&self, block: usize) -> Option<FunctionTable> {
        let tables = &self.pointers.tables_inside;
        let index = tables.binary_search_by_key(&(block as u32), |&(block, _)| block).ok()?;
        Some(tables[index].1)
    }

    pub fn shape(&self, block: usize, modules: &ModuleMap) -> Shape {
        let size = self.size(block);
        let vtable = self.table_inside(block).and_then(|table| vtable(table, modules));
        Shape { smallest: size, largest: size, vtable, kind: None }
    }
}

/// Describes a table of functions as a recording stores it.
pub fn vtable(table: FunctionTable, modules: &ModuleMap) -> Option<Vtable> {
    Some(Vtable { at: modules.locate(table.address)?, found: table.found })
}

/// Rounds a usable size up, so that blocks of nearly the same size fall into one class.
#[inline]
pub fn size_class(usable: u64) -> u64 {
    if usable <= LARGEST_EXACT_CLASS {
        return usable;
    }
    let power_of_two_below = 1 << usable.ilog2();
    usable.next_multiple_of(power_of_two_below / CLASSES_PER_DOUBLING)
}
