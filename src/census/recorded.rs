//! Makes a census from the recorded blocks, for a process whose allocator cannot be read.

use std::io;
use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::words::WORD_BYTES;
use super::{AllocatorHeap, AllocatorInstance, Census, HeapContents, glibc, replacement_of_malloc};
use crate::address::{Address, AddressRange};
use crate::allocators::usual_capacity;
use crate::format::Allocator;
use crate::image::{Image, ImageReader};

/// What a recorder knows of a process's heap.
pub struct RecordedHeap<'a> {
    /// Each block as it was asked for, in order of address.
    pub blocks: &'a mut dyn Iterator<Item = Range<Address>>,
    /// The usable size of each block for which the allocator has reported an unusual one, by the block's address.
    pub capacities: &'a FxHashMap<Address, u64>,
    /// Every live block has been recorded.
    pub is_whole: bool,
    /// The address of the malloc to which the hook passes its calls.
    pub malloc: Address,
    /// Blocks also come from an allocator that is linked into a module.
    pub has_other_allocator: bool,
    /// The memory that allocators other than glibc's have mapped.
    pub other_memory: &'a RangeSet<Address>,
}

/// Returns the census, and whether it is whole: that is, whether every block and all the allocators' memory are
/// known. If it is not whole, the allocators' memory is marked as `broken`, so that it counts as a root.
pub fn stand_in(image: &Image, recording: RecordedHeap) -> io::Result<(Census, bool)> {
    let is_glibc = glibc::has_code_at(image, recording.malloc);
    let has_only_glibc = is_glibc && !recording.has_other_allocator;
    let mut census = Census { replaces_malloc: !is_glibc, ..Census::default() };
    let mut other_memory = if has_only_glibc { RangeSet::new() } else { recording.other_memory.clone() };
    let mut glibc_memory = RangeSet::new();
    let mut is_whole = recording.is_whole;
    let mut heaps = Vec::new();
    if is_glibc {
        census.instances.push(AllocatorInstance::of(Allocator::Glibc));
        let malloc = glibc::Malloc::find(image).ok();
        census.own.extend(malloc.as_ref().and_then(|malloc| malloc.main_state()));
        match malloc.and_then(|malloc| malloc.arena_ranges()) {
            Some(ranges) => glibc_memory.extend(ranges),
            None => is_whole = false,
        }
        for range in glibc_memory.iter() {
            other_memory.remove(range.clone());
            heaps.push(AllocatorHeap::of_arena(range.clone(), HeapContents::Mixed, 0));
        }
    } else {
        other_memory.extend(glibc::below_break(image));
        census.allocator_variables = image.modules.at(recording.malloc).map(|module| module.variables());
    }
    let instance = census.instances.len();
    census.instances.push(other_instance(image, recording.malloc));
    heaps.extend(
        other_memory
            .into_iter()
            .map(|range| AllocatorHeap { instance, ..AllocatorHeap::new(range, HeapContents::Mixed) }),
    );
    heaps.sort_by_key(|heap| heap.range.start);

    let mut reader = ImageReader::new(image);
    let mut recorded = recording.blocks.peekable();
    while let Some(block) = recorded.next() {
        let size = block.bytes();
        let usable = if !is_whole {
            // The memory around the block is read as a root anyway, so the usable size does not matter.
            size.next_multiple_of(WORD_BYTES)
        } else if let Some(&capacity) = recording.capacities.get(&block.start) {
            capacity.max(size)
        } else if has_only_glibc || glibc_memory.contains(&block.start) {
            usable_size_in_glibc(image, &mut reader, &block)?
        } else {
            usual_capacity(size)
        };
        let next_start = recorded.peek().map_or(Address::MAX, |next| next.start);
        let end = block.start.span(usable).end.min(next_start);
        census.blocks.push(block.start..end);
    }

    if is_whole {
        census.own.extend(recording.other_memory.iter().cloned());
        census.heaps = heaps;
    } else {
        let as_broken =
            |heap: AllocatorHeap| AllocatorHeap { contents: HeapContents::Unknown, arena: None, ..heap };
        census.broken = heaps.into_iter().map(as_broken).collect();
    }
    Ok((census, is_whole))
}

/// The allocator to which all memory but glibc's is attributed. `malloc` is null if its address is not known.
fn other_instance(image: &Image, malloc: Address) -> AllocatorInstance {
    let malloc = if malloc.is_null() { None } else { Some(malloc) };
    match replacement_of_malloc(image, malloc) {
        Some(module) => AllocatorInstance::in_module(module),
        None => AllocatorInstance { allocator: None, module: None },
    }
}

/// Reads a block's usable size from its header. A size that is far from the recorded one shows a damaged header,
/// and is not used.
fn usable_size_in_glibc(image: &Image, reader: &mut ImageReader, block: &Range<Address>) -> io::Result<u64> {
    let size = block.bytes();
    let usable = glibc::usable_size(reader, block.start)?;
    let is_plausible = (size..=size + image.page_bytes()).contains(&usable);
    Ok(if is_plausible { usable } else { size.next_multiple_of(WORD_BYTES) })
}
