//! The census of glibc's malloc: its arenas, their chunks, and the caches of free chunks.

mod arenas;
mod caches;
mod chunks;
#[cfg(test)]
pub mod fake;
mod heaps;
mod inside;
mod links;
#[cfg(test)]
mod tests;

use std::ops::Range;

use rangemap::RangeSet;

pub use arenas::Malloc;
pub use caches::abandoned_cache;
pub use chunks::{CHUNK_ALIGNMENT, usable_size};

use super::libc_threads::LibcThreads;
use super::{Census, CensusFailure, CensusHints};
use crate::address::Address;
use crate::format::{Allocator, Doubt, NoCensus};
use crate::image::{Backing, Image};

/// Takes the census of glibc's malloc. `foreign` is the memory of other allocators and of the agent, whose data may
/// look like chunks.
pub fn take(
    image: &Image,
    threads: &LibcThreads,
    hints: CensusHints,
    foreign: &RangeSet<Address>,
) -> Result<Census, CensusFailure> {
    if hints.malloc.is_some_and(|malloc| !has_code_at(image, malloc)) {
        return Err(NoCensus::OtherAllocator.into());
    }
    let malloc = Malloc::find(image)?;
    let mut census = Census::of(Allocator::Glibc);
    if let Some(locked) = malloc.arenas.iter().position(|arena| arena.is_locked) {
        if hints.needs_quiet {
            return Err(NoCensus::Busy.into());
        }
        census.doubts.push(Doubt::LockedArena { allocator: Allocator::Glibc, arena: locked as u32 });
    }
    census.own.extend(malloc.main_state());
    heaps::walk(image, &malloc, foreign, &mut census)?;
    let in_flight = inside::words_of_threads_inside(image, &malloc, hints.malloc);
    caches::take_out(image, &malloc, threads, &in_flight, hints.is_recorded, &mut census);
    census.held.extend(inside::blocks_in_flight(&in_flight, &census.blocks));
    Ok(census)
}

/// Whether an address is in the module that has glibc's malloc.
pub fn has_code_at(image: &Image, address: Address) -> bool {
    image.modules.libcs().iter().any(|libc| libc.range.contains(&address))
}

/// The memory that the program has from `brk`, if it has any.
pub fn below_break(image: &Image) -> Option<Range<Address>> {
    let parts = image.regions.iter().filter(|region| region.backing == Backing::Break);
    parts.map(|region| region.range.clone()).reduce(|all, next| all.start..next.end)
}
