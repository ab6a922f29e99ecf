//! The census of jemalloc 5.1 to 5.4: its metadata, the tree of its extents, their blocks, and the caches.
//!
//! The metadata is found first, by its headers, and tells the release and the size classes. A variable that points
//! into the metadata then leads to the tree. No symbol is needed, so a build may have any prefix, and each copy of
//! jemalloc in a process gets a census of its own.

mod caches;
mod count;
mod extents;
mod layout;
mod metadata;
#[cfg(test)]
mod tests;
mod tree;

use self::caches::CacheSearch;
use self::count::ExtentCounter;
use self::extents::Extents;
use self::metadata::Metadata;
use super::libc_threads::LibcThreads;
use super::{AllocatorHeap, AllocatorInstance, Census, HeapContents, words};
use crate::address::Address;
use crate::format::Allocator;
use crate::image::{Image, PageCache};

/// This many bytes at the start of an arena's metadata include its pointer to its extent hooks, and no extent's record.
const HOOKS_BYTES: u64 = 2048;

/// Returns one census for each copy of jemalloc in the image.
pub fn take(image: &Image, threads: &LibcThreads) -> Vec<Census> {
    let metadata = Metadata::find(image);
    if metadata.blocks().is_empty() {
        return Vec::new();
    }
    let mut censuses = Vec::new();
    // For each base block, the index of the census that has records in it. An arena that has never had an extent
    // may be any copy's, and is left to the first.
    let mut owners = vec![0; metadata.blocks().len()];
    for (tree, pointers) in tree::find(image, &metadata) {
        let extents = Extents::list(image, &metadata, &tree);
        let records = extents.all.iter().map(|extent| extent.record);
        let leaves = tree.leaves.iter().map(|leaf| leaf.address);
        for block in records.chain(leaves).filter_map(|address| metadata.index_at(address)) {
            owners[block] = censuses.len();
        }
        let memory = PageCache::new(image);
        let mut search = CacheSearch { image, metadata: &metadata, extents: &extents, memory };
        let caches = search.find(&tree, &pointers, threads);
        let mut census = ExtentCounter::new(image, &metadata, &extents, &caches).finish();
        census.held.extend(search.orphans(&caches));
        census.instances[0].module = Some(tree.module.range.start);
        censuses.push(census);
    }
    for (block, owner) in metadata.blocks().iter().zip(owners) {
        if block.layout.is_some()
            && let Some(census) = censuses.get_mut(owner)
        {
            census.heaps.push(AllocatorHeap::new(block.range.clone(), HeapContents::Metadata));
        }
    }
    let hooks = possible_extent_hooks(image, &metadata);
    for census in &mut censuses {
        census.held.extend(&hooks);
        census.heaps.sort_by_key(|heap| heap.range.start);
    }
    let has_unknown_copy =
        censuses.is_empty() || metadata.blocks().iter().any(|block| block.layout.is_none());
    if has_unknown_copy {
        censuses.push(Census::abstention(AllocatorInstance::of(Allocator::Jemalloc)));
    }
    censuses
}

/// Returns the words that may point to an arena's extent hooks. The program may have allocated those hooks, and left
/// the only pointer to them with jemalloc.
fn possible_extent_hooks(image: &Image, metadata: &Metadata) -> Vec<Address> {
    let first_blocks = metadata.blocks().iter().filter(|block| block.is_first);
    let words = first_blocks.flat_map(|block| words::nonzero(image, block.range.start.span(HOOKS_BYTES)));
    words.map(|(_, word)| Address(word)).filter(|&word| !metadata.contains(word)).collect()
}
