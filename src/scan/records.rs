//! Matches the recorded blocks to the blocks of a census.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::snapshot::{Maker, RecordedBlock};
use crate::address::{Address, AddressRange};
use crate::census::Census;
use crate::census::libc_threads::LibcThreads;
use crate::format::BlockNumber;
use crate::image::Image;

/// No wrapper of malloc puts a header of more than this many bytes before a block.
const HEADER_BYTES: u64 = 256;

#[derive(Default)]
pub struct Records {
    recorded: Vec<RecordedBlock>,
    /// For each block, one more than its place in `recorded`, or 0 if it was not recorded. Most entries are 0,
    /// and pages of zeros take no memory.
    places: Vec<u32>,
    /// By block, how many bytes mimalloc has skipped to align the recorded block in it, if it has skipped any.
    paddings: FxHashMap<usize, u64>,
    /// The recorded blocks that were freed without passing a hook.
    pub freed: Vec<(Address, BlockNumber)>,
}

impl Records {
    /// Makes the records of a heap whose blocks are exactly the recorded ones.
    pub fn one_each(recorded: Vec<RecordedBlock>) -> Self {
        Self { places: (1..=recorded.len() as u32).collect(), recorded, ..Self::default() }
    }

    /// Finds the census's block for each of the `recorded` blocks, which are in order of address. If one of them
    /// comes from an allocator that has no census, they are all returned as the error. `may_have_pools` says that
    /// such an allocator may be cutting its blocks out of the census's blocks.
    pub fn match_to(
        census: &Census,
        image: &Image,
        threads: &LibcThreads,
        recorded: Vec<RecordedBlock>,
        may_have_pools: bool,
    ) -> Result<Self, Vec<RecordedBlock>> {
        let mut places = vec![0; census.blocks.count()];
        let mut paddings = FxHashMap::default();
        let mut freed = Vec::new();
        for (place, sample) in (1..).zip(&recorded) {
            let block =
                census.blocks.at(sample.start).filter(|&block| sample.start < census.blocks.range(block).end);
            let is_from_hook = sample.maker != Maker::Unknown;
            let is_pool =
                |block: usize| places[block] != 0 || is_cut_from(sample, census.blocks.range(block));
            if may_have_pools && is_from_hook && block.is_some_and(is_pool) {
                return Err(recorded);
            }
            match block.filter(|&block| places[block] == 0 && fits(sample, census.blocks.range(block))) {
                Some(block) if is_from_hook => {
                    places[block] = place;
                    if let Some(bytes) = padding_before(sample, census.blocks.start(block), census) {
                        paddings.insert(block, bytes);
                    }
                }
                // A block from before an attach has no stack, and so is treated as unrecorded.
                Some(_) => {}
                None if census.is_broken_at(sample.start) => {}
                None if is_from_hook && is_foreign(sample.start, census, image, threads) => {
                    return Err(recorded);
                }
                None => freed.push((sample.start, sample.number)),
            }
        }
        Ok(Self { recorded, places, paddings, freed })
    }

    #[inline]
    pub fn of(&self, block: usize) -> Option<&RecordedBlock> {
        if self.recorded.is_empty() {
            return None;
        }
        let place = self.places[block].checked_sub(1)?;
        self.recorded.get(place as usize)
    }

    /// Whether a pointer at `offset` in `block` was left in mimalloc's padding, as the link of its free list always is.
    ///
    /// A wrapper's header may look like padding, and hold blocks of the wrapper's own. Those are never recorded, so a
    /// pointer counts as left over only if its `target` is.
    #[inline]
    pub fn is_left_in_padding(&self, block: usize, offset: u32, target: usize) -> bool {
        let is_in_padding = self.paddings.get(&block).is_some_and(|&bytes| u64::from(offset) < bytes);
        is_in_padding && self.of(target).is_some()
    }
}

/// How many bytes lie between a block's `start` and the sample in it, if mimalloc may have skipped them to align it.
fn padding_before(sample: &RecordedBlock, start: Address, census: &Census) -> Option<u64> {
    let bytes = sample.start - start;
    let is_padding = (1..alignment_of(sample)).contains(&bytes) && census.may_be_padded(start);
    is_padding.then_some(bytes)
}

/// The largest alignment that a sample may have been asked to have.
fn alignment_of(sample: &RecordedBlock) -> u64 {
    1 << sample.start.0.trailing_zeros()
}

/// Whether a sample can be this block. It may begin a little way into the block, if a wrapper has put a header
/// before it.
fn fits(sample: &RecordedBlock, block: Range<Address>) -> bool {
    match sample.maker {
        Maker::Unknown => block == sample.start.span(sample.size),
        _ => sample.size <= block.end - sample.start,
    }
}

/// Whether a block is far larger than a sample in it, even with the sample's header and alignment.
fn is_cut_from(sample: &RecordedBlock, block: Range<Address>) -> bool {
    let with_overhead = sample.size.saturating_add(alignment_of(sample)).saturating_add(HEADER_BYTES);
    sample.start != block.start && block.bytes() / 2 > with_overhead
}

/// Whether an address is in memory that is mapped, and is not the allocator's.
fn is_foreign(address: Address, census: &Census, image: &Image, threads: &LibcThreads) -> bool {
    census.heap_at(address).is_none()
        && image.region_at(address).is_some_and(|region| region.is_writable)
        && !threads.stacks.contains(&address)
}
