//! The first stage of a scan, which finds the blocks. They come from a census, or else the recorded blocks stand in.

use super::pointers::Edge;
use super::records::Records;
use super::snapshot::{Maker, RecordedBlock, Snapshot};
use crate::address::Address;
use crate::census::libc_threads::LibcThreads;
use crate::census::recorded::{self, RecordedHeap};
use crate::census::{self, Census, CensusFailure, CensusHints};
use crate::format::{Allocator, Doubt, NoCensus, ScanStrength};
use crate::image::Image;

/// All the blocks of an image, and what is known of them before any pointer has been read.
pub struct ScannedHeap {
    pub strength: ScanStrength,
    /// Why the recorded blocks stand in, if they do.
    pub no_census: Option<NoCensus>,
    pub census: Census,
    pub records: Records,
    pub threads: LibcThreads,
    /// The account of resident memory needs this figure, and is made when the image can no longer be read.
    pub blank_in_huge_pages: u64,
}

impl ScannedHeap {
    /// Finds the blocks, and moves the recorded ones out of the snapshot. It fails with [`CensusFailure::Census`] only
    /// if the caller `can_retry` and another instant may be better.
    pub fn take(image: &Image, snapshot: &mut Snapshot, can_retry: bool) -> Result<Self, CensusFailure> {
        let threads = LibcThreads::find(image, snapshot.inheritance.is_some());
        let mut recorded = std::mem::take(&mut snapshot.recorded);
        recorded.sort_unstable_by_key(|block| block.start);
        let mut census = match take_census(image, &threads, &recorded, snapshot, can_retry) {
            Ok(census) => census,
            Err(CensusFailure::Census(reason @ (NoCensus::Busy | NoCensus::Inconsistent))) if can_retry => {
                return Err(reason.into());
            }
            Err(CensusFailure::Census(reason)) => {
                return Self::of_recorded(image, threads, recorded, snapshot, reason);
            }
            Err(failure) => return Err(failure),
        };
        let records =
            match Records::match_to(&census, image, &threads, recorded, snapshot.has_other_allocator) {
                Ok(records) => records,
                Err(recorded) => {
                    // A census that does not add up may have missed the block.
                    let reason =
                        if adds_up(&census) { NoCensus::OtherAllocator } else { NoCensus::Inconsistent };
                    drop(census);
                    return Self::of_recorded(image, threads, recorded, snapshot, reason);
                }
            };
        // If another allocator has a census too, that census knows better which of its memory may hold a block.
        if census.instances.len() == 1 && census.is_glibcs() {
            census.own.extend(snapshot.not_roots.iter().cloned());
        }
        Ok(Self {
            blank_in_huge_pages: census::blank_in_huge_pages(image, &census),
            strength: ScanStrength::Census,
            no_census: None,
            census,
            records,
            threads,
        })
    }

    /// Lets the recorded blocks stand in for a census that could not be taken, for the given `reason`.
    fn of_recorded(
        image: &Image,
        threads: LibcThreads,
        recorded: Vec<RecordedBlock>,
        snapshot: &Snapshot,
        reason: NoCensus,
    ) -> Result<Self, CensusFailure> {
        let recording = RecordedHeap {
            blocks: &mut recorded.iter().map(|block| block.start.span(block.size)),
            capacities: &snapshot.capacities,
            is_whole: snapshot.is_whole,
            malloc: snapshot.malloc.unwrap_or_default(),
            has_other_allocator: snapshot.has_other_allocator,
            other_memory: &snapshot.not_roots,
        };
        let (census, is_whole) = recorded::stand_in(image, recording)?;
        let strength = if is_whole { ScanStrength::Whole } else { ScanStrength::Partial };
        Ok(Self {
            blank_in_huge_pages: census::blank_in_huge_pages(image, &census),
            strength,
            no_census: Some(reason),
            census,
            records: Records::one_each(recorded),
            threads,
        })
    }

    /// Returns where a word with this value leads. The allocator's own pointer to the header after a block leads
    /// nowhere, unless the bytes that the program asked for may reach that far.
    #[inline]
    pub fn edge_at(&self, address: Address) -> Option<Edge> {
        let (block, range) = self.census.blocks.with_range_at(address)?;
        if address != range.start && self.census.is_next_header(&range, address) {
            let is_allocators = match self.records.of(block) {
                Some(recorded) => address > recorded.start + recorded.size,
                None => address == range.end,
            };
            if is_allocators {
                return None;
            }
        }
        Some(Edge::new(block, address - range.start))
    }

    /// How far `address` is into the program's part of its `block`, which may follow padding or a wrapper's header.
    /// If the block was not recorded, this is the least that it can be.
    pub fn depth_for_program(&self, block: usize, address: Address) -> u64 {
        let start = self.census.blocks.start(block);
        let handed_out = match self.records.of(block) {
            Some(recorded) => Some(recorded.start).filter(|&recorded| recorded <= address),
            None if self.census.may_be_padded(start) => {
                let aligned_starts = (0..u64::BITS).map(|shift| start.align_up(1 << shift));
                aligned_starts.take_while(|&aligned| aligned <= address).last()
            }
            None => None,
        };
        address - handed_out.unwrap_or(start)
    }
}

/// Takes a census. One that does not add up is accepted only if there is neither a retry nor a whole recording to
/// use instead.
fn take_census(
    image: &Image,
    threads: &LibcThreads,
    recorded: &[RecordedBlock],
    snapshot: &Snapshot,
    can_retry: bool,
) -> Result<Census, CensusFailure> {
    let is_recorded = |start: Address| {
        let found = recorded.binary_search_by_key(&start, |block| block.start);
        found.is_ok_and(|index| recorded[index].maker != Maker::Unknown)
    };
    let has_alternative = can_retry || snapshot.is_whole;
    let agent_memory = Vec::from_iter(snapshot.agent_memory(image));
    let hints = CensusHints {
        malloc: snapshot.malloc,
        is_recorded: &is_recorded,
        agent_memory: &agent_memory,
        needs_quiet: has_alternative,
    };
    let census = census::take(image, threads, hints)?;
    let has_only_glibc = census.allocators.iter().all(|&allocator| allocator == Allocator::Glibc);
    let misses_allocator = snapshot.has_other_allocator && has_only_glibc;
    let recording_is_better = snapshot.is_whole && census.has_abstention();
    if misses_allocator || recording_is_better {
        return Err(NoCensus::OtherAllocator.into());
    }
    if has_alternative && !adds_up(&census) {
        return Err(NoCensus::Inconsistent.into());
    }
    Ok(census)
}

/// Whether every allocator that has a census was counted without a doubt.
fn adds_up(census: &Census) -> bool {
    census.doubts.iter().all(|doubt| matches!(doubt, Doubt::NoCensus { .. }))
}
