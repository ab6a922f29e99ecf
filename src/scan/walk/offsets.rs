//! Tells the elements of an array from the fields of a struct, where no type says which.

use rustc_hash::FxHashMap;

use super::{Walker, Way};
use crate::format::Offsets;
use crate::scan::graph::{Graph, size_class};
use crate::scan::pointers::Pointer;

/// This many pointers to like blocks are taken for the elements of an array.
const ARRAY_LENGTH: usize = 24;
/// Among this many pointers or more, even those that resemble few others are taken for elements.
const MAX_FIELDS: usize = 200;

/// Two arrays that have the same key are taken for the same kind of array.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ArrayKey {
    stride: u32,
    /// The size class of the blocks that the elements lead to, or 0 for blocks of any size.
    class: u64,
    /// The offset of the first element. It is set only for an array outside the heap, which its place names.
    first: Option<u32>,
}

/// The arrays among some pointers, by the size class that they lead to.
#[derive(Default)]
pub struct Arrays(FxHashMap<u64, Way>);

fn class_of(graph: &Graph, pointer: Pointer) -> u64 {
    size_class(graph.blocks().usable_size(pointer.edge.to()))
}

impl Arrays {
    /// Returns the way of one of the pointers. `holder` is the size class of the block that has it.
    pub fn way_of(&self, graph: &Graph, pointer: Pointer, holder: u64) -> Way {
        if !self.0.is_empty()
            && let Some(&element) = self.0.get(&class_of(graph, pointer))
        {
            return element;
        }
        Way::Offset { offset: pointer.offset, holder }
    }
}

impl Walker<'_, '_> {
    /// Finds the arrays among the pointers of one block, or of one variable if `is_root`.
    pub(super) fn find_arrays(
        &mut self,
        pointers: impl ExactSizeIterator<Item = Pointer>,
        is_root: bool,
    ) -> Arrays {
        let count = pointers.len();
        if count < ARRAY_LENGTH {
            return Arrays::default();
        }
        // A family is the pointers that lead to blocks of one size class.
        let mut families = FxHashMap::<u64, (usize, Offsets)>::default();
        for pointer in pointers {
            let offset = Offsets::single(pointer.offset);
            let (members, offsets) = families.entry(class_of(self.graph, pointer)).or_insert((0, offset));
            *members += 1;
            *offsets = offsets.union(offset);
        }
        let small_families = families.values().filter(|(members, _)| *members < ARRAY_LENGTH);
        let mixed_offsets = small_families.map(|&(_, offsets)| offsets).reduce(Offsets::union);
        let mut arrays = Arrays::default();
        for (class, (members, offsets)) in families {
            let (key_class, offsets) = match mixed_offsets {
                _ if members >= ARRAY_LENGTH => (class, offsets),
                Some(offsets) if count >= MAX_FIELDS => (0, offsets),
                _ => continue,
            };
            let key = ArrayKey {
                stride: offsets.stride,
                class: key_class,
                first: is_root.then_some(offsets.first),
            };
            let entry = self.walk.arrays.entry(key);
            arrays.0.insert(class, Way::Element(entry.index() as u32));
            entry.or_insert(offsets);
        }
        arrays
    }
}
