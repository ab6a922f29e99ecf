//! The areas of memory that hold the trampolines in a patched process.
//!
//! ```text
//! header: the agent's PatchSupport | the area's length | start and end of the first patched prologue
//! slot:   PatchedFunction | a pointer to that | the address after the prologue | the trampoline
//! slot:   ...
//! ```
//!
//! An area has one slot for each function, and must lie within a jump's reach of them all. The process can
//! run an area's code but never write to it. memrec writes there as a debugger would.

use std::ops::Range;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;

use crate::arch::native::trampoline::{self, LONGEST_PROLOGUE, REACH, TRAMPOLINE_BYTES};
use crate::process::maps::Mapping;
use crate::process::memory::ProcessMemory;
use crate::process::seccomp::ThreadFilters;
use crate::process::status::page_bytes;
use crate::process::trace::{Borrowed, HeldThread};
use crate::seccomp::{Call, PRIVATE_MEMORY};
use crate::wire::patching::{PatchSupport, PatchedFunction};

pub type Support = PatchSupport<u64>;
/// The agent's [`Support`], as it lies in the process. An area is recognized by beginning with these bytes.
pub type SupportBytes = [u8; size_of::<Support>()];

const SUPPORT_BYTES: u64 = size_of::<Support>() as u64;
const HEADER_BYTES: u64 = (SUPPORT_BYTES + 3 * 8).next_multiple_of(16);
/// The part of a slot that comes before its trampoline.
pub const SLOT_DATA_BYTES: u64 = (size_of::<PatchedFunction>() + 2 * 8).next_multiple_of(16) as u64;
const SLOT_BYTES: u64 = SLOT_DATA_BYTES + TRAMPOLINE_BYTES;

const ACCESS: i32 = libc::PROT_READ | libc::PROT_EXEC;
const FLAGS: i32 = PRIVATE_MEMORY | libc::MAP_FIXED_NOREPLACE;
/// Neighbouring areas merge into one mapping. A mapping that is larger than this is taken for generated code,
/// and is not searched for areas.
const MAX_MAPPING_BYTES: u64 = 4 << 20;
/// How many pages before a trampoline are searched for the start of its area.
const MAX_AREA_PAGES: u64 = 16;
/// Programs may not map memory below this address.
const LOWEST_ADDRESS: u64 = 64 << 10;

/// The length of an area with this many slots.
pub fn length_for(slots: usize) -> u64 {
    (HEADER_BYTES + SLOT_BYTES * slots as u64).next_multiple_of(page_bytes())
}

/// The address of a slot in the area that begins at `area`.
pub fn slot_address(area: u64, index: usize) -> u64 {
    area + HEADER_BYTES + SLOT_BYTES * index as u64
}

/// Recognizes and sets up the areas of one process.
pub struct Areas<'a> {
    pub memory: &'a ProcessMemory,
    pub support: SupportBytes,
}

impl Areas<'_> {
    /// Whether an area begins shortly before this address.
    pub fn contain(&self, address: u64) -> bool {
        let page_number = address / page_bytes();
        (0..MAX_AREA_PAGES).any(|back| self.has_header_at(page_number.saturating_sub(back) * page_bytes()))
    }

    fn has_header_at(&self, page: u64) -> bool {
        let mut bytes: SupportBytes = [0; _];
        self.memory.read(page, &mut bytes).is_ok() && bytes == self.support
    }

    /// Writes an area's header. `first_prologue` later shows whether the area is still in use.
    pub fn write_header(&self, area: &Range<u64>, first_prologue: &Range<u64>) -> Result<()> {
        let words = [area.end - area.start, first_prologue.start, first_prologue.end].map(u64::to_le_bytes);
        let header = [&self.support, words.as_flattened()].concat();
        Ok(self.memory.write(area.start, &header)?)
    }

    /// Finds an area whose module has been unloaded, and that is near enough and long enough to be used
    /// again.
    pub fn find_abandoned(&self, mappings: &[Mapping], near: u64, length: u64) -> Option<Range<u64>> {
        let may_hold_areas = |mapping: &&Mapping| {
            let is_small = mapping.range.end - mapping.range.start <= MAX_MAPPING_BYTES;
            mapping.executable && !mapping.writable && mapping.inode == 0 && is_small
        };
        let pages_of = |mapping: &Mapping| mapping.range.clone().step_by(page_bytes() as usize);
        let pages = mappings.iter().filter(may_hold_areas).flat_map(pages_of);
        let starts = pages.filter(|&page| page.abs_diff(near) < REACH && self.has_header_at(page));
        starts.filter_map(|start| self.abandoned_at(start)).find(|area| area.end - area.start >= length)
    }

    /// Returns the area that begins at `start`, unless its first function still jumps there.
    fn abandoned_at(&self, start: u64) -> Option<Range<u64>> {
        let [length, function, prologue_end] = self.memory.words(start + SUPPORT_BYTES)?;
        let area = start..start.checked_add(length)?;
        let mut buffer = [0; LONGEST_PROLOGUE as usize];
        let prologue = buffer.get_mut(..prologue_end.checked_sub(function)? as usize)?;
        let is_in_use = self.memory.read(function, prologue).is_ok()
            && trampoline::jump_target(function, prologue).is_some_and(|target| area.contains(&target));
        if is_in_use { None } else { Some(area) }
    }

    /// Has a thread map a new area near an address.
    pub fn map_new(
        &self,
        thread: &mut HeldThread,
        mappings: &[Mapping],
        near: u64,
        length: u64,
    ) -> Result<Range<u64>> {
        let address = free_place(mappings, near, length).context("no address near it is free")?;
        ThreadFilters::of(thread.tid()).allow(Borrowed::CALLS.iter().chain(&[Call::mmap(ACCESS, FLAGS)]))?;
        let mut thread = Borrowed::new(thread, Vec::new(), self.memory)?;
        let no_file = u64::MAX;
        let arguments = [address, length, ACCESS as u64, FLAGS as u64, no_file, 0];
        let result = thread.system_call(libc::SYS_mmap, arguments)?;
        let start = u64::try_from(result)
            .map_err(|_| anyhow!("it may not map code ({})", Errno::from_raw(-result as i32).desc()))?;
        Ok(start..start + length)
    }
}

/// Finds the start of the unmapped range that is closest to `near`. Only the top of each gap between mappings
/// is considered, since the heap grows up from the bottom of one. The gap below the stack is left for the
/// stack.
fn free_place(mappings: &[Mapping], near: u64, length: u64) -> Option<u64> {
    let gap_starts = [LOWEST_ADDRESS].into_iter().chain(mappings.iter().map(|mapping| mapping.range.end));
    let place_in_gap = |(gap_start, above): (u64, &Mapping)| {
        if above.name_starts_with("[stack") {
            return None;
        }
        above.range.start.checked_sub(length).filter(|&start| start >= gap_start)
    };
    let closest = gap_starts.zip(mappings).filter_map(place_in_gap).min_by_key(|start| start.abs_diff(near));
    closest.filter(|start| start.abs_diff(near) < REACH)
}
