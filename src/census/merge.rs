//! Joins the censuses of all the allocators in a process into one.

use std::iter::Peekable;
use std::ops::Range;

use rangemap::RangeSet;

use super::{AllocatorHeap, Blocks, Census};
use crate::address::{Address, AddressRange};

pub fn merge(mut parts: Vec<Census>) -> Census {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    let memories = Vec::from_iter(parts.iter().map(memory_of));
    for (index, part) in parts.iter_mut().enumerate() {
        for (other_index, other_memory) in memories.iter().enumerate() {
            if other_index != index {
                remove_nested_memory(part, other_memory);
            }
        }
    }
    let mut all = Census { blocks: merge_blocks(&mut parts), ..Census::default() };
    for mut part in parts {
        let first_instance = all.instances.len();
        let renumber =
            |heap: AllocatorHeap| AllocatorHeap { instance: first_instance + heap.instance, ..heap };
        all.heaps.extend(part.heaps.into_iter().map(renumber));
        all.broken.extend(part.broken.into_iter().map(renumber));
        part.allocators.retain(|allocator| !all.allocators.contains(allocator));
        all.allocators.append(&mut part.allocators);
        all.instances.append(&mut part.instances);
        all.in_thread_caches.append(&mut part.in_thread_caches);
        all.internal_blocks.append(&mut part.internal_blocks);
        all.own.append(&mut part.own);
        all.held.append(&mut part.held);
        all.doubts.append(&mut part.doubts);
    }
    all.heaps.sort_by_key(|heap| heap.range.start);
    all.internal_blocks.sort_unstable();
    all.broken.sort_by_key(|heap| heap.range.start);
    all
}

/// All the memory that a census attributes to its allocator.
pub fn memory_of(census: &Census) -> RangeSet<Address> {
    let ranges = census.heaps.iter().chain(&census.broken).map(|heap| heap.range.clone());
    ranges.filter(|range| !range.is_empty()).collect()
}

/// Removes the blocks inside which another allocator has its `inner` memory.
///
/// A program may allocate a large block, and give it to a second allocator to manage. Such a block gets no verdict,
/// and the parts of it that the second allocator does not account for count as roots.
fn remove_nested_memory(census: &mut Census, inner: &RangeSet<Address>) {
    let mut outer_blocks = Vec::new();
    for run in inner.iter() {
        if let Some(block) = census.blocks.at(run.start)
            && run.overlap(&census.blocks.range(block)) == *run
        {
            outer_blocks.push(block);
        }
    }
    outer_blocks.dedup();
    for &block in &outer_blocks {
        let block = census.blocks.range(block);
        let index = census.heaps.partition_point(|heap| heap.range.end <= block.start);
        let Some(heap) = census.heaps.get(index).cloned() else { continue };
        let sides = [heap.range.start..block.start, block.end..heap.range.end];
        let remains = sides
            .into_iter()
            .filter(|side| !side.is_empty())
            .map(|range| AllocatorHeap { range, ..heap.clone() });
        census.heaps.splice(index..=index, remains);
        census.broken.extend(inner.gaps(&block).map(AllocatorHeap::unknown));
    }
    census.blocks.remove(&outer_blocks);
}

/// Takes the blocks out of all parts, and merges them in order of address. A block that overlaps an earlier one can
/// only be data that looks like a block, and is left out.
fn merge_blocks(parts: &mut [Census]) -> Blocks {
    let taken = parts.iter_mut().map(|part| std::mem::take(&mut part.blocks));
    let mut lists = Vec::from_iter(taken.filter(|blocks| blocks.count() > 0));
    if let Some(overflowed) = lists.iter().position(Blocks::has_overflowed) {
        return lists.swap_remove(overflowed);
    }
    if lists.len() <= 1 {
        return lists.pop().unwrap_or_default();
    }
    let mut cursors = Vec::from_iter(lists.iter().map(|blocks| blocks.iter().peekable()));
    let mut merged = Blocks::default();
    let mut end = Address::NULL;
    while let Some(block) = take_lowest(&mut cursors) {
        if block.start >= end {
            end = block.end;
            merged.push(block);
        }
    }
    merged
}

/// Advances the cursor whose next block has the lowest address, and returns that block.
fn take_lowest(cursors: &mut [Peekable<impl Iterator<Item = Range<Address>>>]) -> Option<Range<Address>> {
    let heads = cursors.iter_mut().filter_map(|cursor| Some((cursor.peek()?.start, cursor)));
    let (_, lowest) = heads.min_by_key(|&(start, _)| start)?;
    lowest.next()
}
