//! Lists the blocks in an image from the allocators' own records, and tells which memory is the allocators' own.
//!
//! No census needs symbols. Each recognizes its allocator's structures by their shape, and checks what it finds
//! against the allocator's own totals. A census never guesses: whatever does not add up becomes a [`Doubt`], or the
//! allocator is left uncounted.
//!
//! | Part | Job |
//! |---|---|
//! | `glibc`, `jemalloc`, `mimalloc` | Count one allocator each |
//! | `merge` | Joins the censuses of the allocators in one process |
//! | `recorded` | Makes a census from the recorded blocks, where the allocator cannot be read |
//! | `blocks` | Stores the blocks compactly, and finds the block at an address |
//! | `libc_threads` | Finds each thread's stack and thread-locals |
//! | `in_flight` | Tells which of an allocator's structures a thread may be changing |
//! | `huge_pages`, `words` | Estimate the unused part of huge pages, and search memory for words |

mod blocks;
mod glibc;
mod huge_pages;
mod in_flight;
mod jemalloc;
pub mod libc_threads;
mod merge;
mod mimalloc;
pub mod recorded;
mod words;

use std::ops::Range;

use object::Object;

pub use blocks::Blocks;
#[cfg(test)]
pub use glibc::fake::FakeMalloc;
pub use huge_pages::blank_in_huge_pages;

use self::libc_threads::LibcThreads;
use crate::address::Address;
use crate::format::{Allocator, Doubt, NoCensus, ScanFailure};
use crate::image::{Image, Module};
use crate::module_kind::ModuleKind;

/// The blocks of a process, and the memory of its allocators.
#[derive(Default)]
pub struct Census {
    /// The allocators whose heaps were counted.
    pub allocators: Vec<Allocator>,
    /// Each copy of an allocator that was found, counted or not.
    pub instances: Vec<AllocatorInstance>,
    /// The program's `malloc` is not glibc's.
    pub replaces_malloc: bool,
    /// The blocks that the program has allocated and not freed.
    pub blocks: Blocks,
    /// The free blocks in glibc's thread caches, in order of address.
    pub in_thread_caches: Vec<Range<Address>>,
    /// The allocators' memory, in order of address. The words between its blocks are not roots.
    pub heaps: Vec<AllocatorHeap>,
    /// The allocators' state outside the heaps. Its words are not roots either.
    pub own: Vec<Range<Address>>,
    /// The starts of the blocks that an allocator has taken for itself, in order. They are not among `blocks`.
    pub internal_blocks: Vec<Address>,
    /// The variables of a module whose allocator is not understood. There, only a pointer to a block's start counts
    /// as a root: the allocator's pointer to the free memory after a block would look like one just past that block.
    pub allocator_variables: Option<Range<Address>>,
    /// Blocks that must never be called lost. A thread is allocating or freeing them, or they may be no blocks at
    /// all, but data of the program that looks like a header.
    pub held: Vec<Address>,
    /// The allocators' memory in which the blocks could not be followed. All its words count as roots.
    pub broken: Vec<AllocatorHeap>,
    pub doubts: Vec<Doubt>,
}

/// One copy of an allocator. A process may have several, each linked into a different module.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AllocatorInstance {
    /// `None` if memrec does not recognize the allocator.
    pub allocator: Option<Allocator>,
    /// The start of the module that contains the allocator.
    pub module: Option<Address>,
}

/// Memory that an allocator has from the kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct AllocatorHeap {
    pub range: Range<Address>,
    pub contents: HeapContents,
    /// An index into the census's instances.
    pub instance: usize,
    /// An index into that instance's arenas.
    pub arena: Option<usize>,
    /// The bytes of its free blocks that are in threads' caches. For glibc, see [`Census::in_thread_caches`] instead.
    pub cached_bytes: u64,
}

/// What a [`AllocatorHeap`] is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapContents {
    /// Blocks of any size.
    Mixed,
    /// Blocks of one size. A slab can be given back to the kernel only as a whole.
    Slab { block_bytes: u64 },
    /// A single block.
    Block,
    /// Pages that have been freed, and that the allocator gives back in time.
    Freed,
    /// Pages that have been given back, or were never used.
    Reserve,
    /// The allocator's own records.
    Metadata,
    /// Memory whose blocks could not be followed.
    Unknown,
}

impl AllocatorHeap {
    pub fn new(range: Range<Address>, contents: HeapContents) -> Self {
        Self { range, contents, instance: 0, arena: None, cached_bytes: 0 }
    }

    pub fn of_arena(range: Range<Address>, contents: HeapContents, arena: usize) -> Self {
        Self { arena: Some(arena), ..Self::new(range, contents) }
    }

    pub fn unknown(range: Range<Address>) -> Self {
        Self::new(range, HeapContents::Unknown)
    }
}

impl AllocatorInstance {
    /// A copy of a known allocator, in a module that has not been identified.
    fn of(allocator: Allocator) -> Self {
        Self { allocator: Some(allocator), module: None }
    }

    /// The allocator in a module that defines `malloc`. It is recognized by the module's other functions.
    fn in_module(module: &Module) -> Self {
        let telltales = [
            ("tc_malloc", Allocator::Tcmalloc),
            ("mi_malloc", Allocator::Mimalloc),
            ("mallctl", Allocator::Jemalloc),
        ];
        let known = telltales.into_iter().find(|(function, _)| module.symbol(function).is_some());
        Self { allocator: known.map(|(_, allocator)| allocator), module: Some(module.range.start) }
    }
}

/// Why there is no census.
#[derive(Debug, PartialEq)]
pub enum CensusFailure {
    /// The allocator cannot be counted, but the recorded blocks may still be scanned.
    Census(NoCensus),
    /// The image cannot be read, so no scan is possible.
    Scan(ScanFailure),
}

impl From<NoCensus> for CensusFailure {
    fn from(reason: NoCensus) -> Self {
        Self::Census(reason)
    }
}

impl From<std::io::Error> for CensusFailure {
    fn from(error: std::io::Error) -> Self {
        Self::Scan(error.into())
    }
}

/// What the caller knows that an image does not show.
#[derive(Clone, Copy)]
pub struct CensusHints<'a> {
    /// The address of the malloc that the program calls.
    pub malloc: Option<Address>,
    /// Whether the program is known to have been handed the block at an address.
    pub is_recorded: &'a dyn Fn(Address) -> bool,
    /// The memory that the agent has mapped, whose data may look like an allocator's.
    pub agent_memory: &'a [Range<Address>],
    /// Give up at once if an arena is locked, because the caller can try again.
    pub needs_quiet: bool,
}

impl Default for CensusHints<'_> {
    fn default() -> Self {
        Self { malloc: None, is_recorded: &|_| false, agent_memory: &[], needs_quiet: false }
    }
}

/// Counts the heap of every allocator in an image. If some can be counted and others cannot, the others are doubts.
pub fn take(image: &Image, threads: &LibcThreads, hints: CensusHints) -> Result<Census, CensusFailure> {
    let mut parts = jemalloc::take(image, threads);
    parts.extend(mimalloc::take(image));
    let has_others = parts.iter().any(|part| !part.allocators.is_empty());
    let others_memory = parts.iter().flat_map(merge::memory_of);
    let foreign = others_memory.chain(hints.agent_memory.iter().cloned()).collect();

    let replacement = replacement_of_malloc(image, hints.malloc);
    let glibc_hints = if replacement.is_some() { CensusHints { malloc: None, ..hints } } else { hints };
    let glibc = match glibc::take(image, threads, glibc_hints, &foreign) {
        Ok(census) => Some(census),
        // The program may have no glibc at all.
        Err(CensusFailure::Census(NoCensus::OtherAllocator | NoCensus::UnknownLayout)) if has_others => None,
        Err(CensusFailure::Census(NoCensus::UnknownLayout)) if replacement.is_some() => None,
        Err(failure) => return Err(failure),
    };
    if glibc.is_none() && replacement.is_none() && image.modules.static_executable().is_none() {
        parts.push(Census::abstention(AllocatorInstance::of(Allocator::Glibc)));
    }

    if let Some(module) = replacement {
        let instance = AllocatorInstance::in_module(module);
        let is_found = parts.iter().any(|part| part.instances[0].module == instance.module);
        let is_glibc_used = glibc.as_ref().is_some_and(|census| census.blocks.count() > 0);
        // A module may define `malloc` only to pass the calls on to glibc.
        let may_pass_on = instance.allocator.is_none() && hints.malloc.is_none() && is_glibc_used;
        if !is_found && !may_pass_on {
            if hints.malloc.is_some() || !has_others {
                return Err(NoCensus::OtherAllocator.into());
            }
            let mut census = Census::abstention(instance);
            // The memory from `brk` is not glibc's, so it may be this allocator's.
            if !is_glibc_used && let Some(range) = glibc::below_break(image) {
                census.broken.push(AllocatorHeap::unknown(range));
            }
            parts.push(census);
        }
    }

    // Only a recorder knows the address of malloc, and a recorder has already reported Go's heap as a gap.
    if hints.malloc.is_none() && image.modules.executable().is_some_and(is_go) {
        parts.push(Census::abstention(AllocatorInstance::of(Allocator::Go)));
    }
    parts.extend(glibc);
    Ok(Census { replaces_malloc: replacement.is_some(), ..merge::merge(parts) })
}

/// The module whose `malloc` the program calls in place of glibc's. `malloc` is that function's address, if known.
fn replacement_of_malloc(image: &Image, malloc: Option<Address>) -> Option<&Module> {
    match malloc {
        Some(malloc) if glibc::has_code_at(image, malloc) => None,
        Some(malloc) => image.modules.at(malloc),
        None => {
            let candidates = image.modules.executable().into_iter().chain(image.modules.iter());
            candidates
                .filter(|module| module.kind == ModuleKind::Other)
                .find(|module| module.export("malloc").is_some())
        }
    }
}

fn is_go(module: &Module) -> bool {
    let file = module.file().and_then(|bytes| object::File::parse(bytes).ok());
    file.is_some_and(|file| file.section_by_name(".go.buildinfo").is_some())
}

impl Census {
    /// Begins the census of one copy of an allocator.
    fn of(allocator: Allocator) -> Self {
        let instance = AllocatorInstance::of(allocator);
        Self { allocators: vec![allocator], instances: vec![instance], ..Self::default() }
    }

    /// The census of a copy whose heap cannot be counted. It has no blocks, and a doubt that names the allocator.
    fn abstention(instance: AllocatorInstance) -> Self {
        let doubt = Doubt::NoCensus { allocator: instance.allocator };
        Self { instances: vec![instance], doubts: vec![doubt], ..Self::default() }
    }

    /// Notes a slab or a block whose record does not add up. Only the first one is named in a doubt.
    fn add_broken(&mut self, allocator: Allocator, range: Range<Address>) {
        if self.broken.is_empty() {
            self.doubts.push(Doubt::BrokenRecord { allocator, address: range.start.0 });
        }
        self.broken.push(AllocatorHeap::unknown(range));
    }

    /// Whether the program's `malloc` is glibc's.
    pub fn is_glibcs(&self) -> bool {
        !self.replaces_malloc
    }

    /// Whether some allocator has been found whose heap was not counted.
    pub fn has_abstention(&self) -> bool {
        self.doubts.iter().any(|doubt| matches!(doubt, Doubt::NoCensus { .. }))
    }

    pub fn heap_at(&self, address: Address) -> Option<&AllocatorHeap> {
        heap_among(&self.heaps, address)
    }

    /// Whether the block at `address` may begin with padding. mimalloc cuts an aligned block out of a larger one, and
    /// its records show only the larger.
    pub fn may_be_padded(&self, address: Address) -> bool {
        let allocator = self.heap_at(address).and_then(|heap| self.instances[heap.instance].allocator);
        allocator == Some(Allocator::Mimalloc)
    }

    pub fn is_broken_at(&self, address: Address) -> bool {
        heap_among(&self.broken, address).is_some()
    }

    fn is_in_glibcs_heap(&self, block: Address) -> bool {
        // A recorded block that has a mapping to itself is in no heap.
        let instance = self.heap_at(block).map_or(0, |heap| heap.instance);
        self.instances.get(instance).is_some_and(|instance| instance.allocator == Some(Allocator::Glibc))
    }

    /// Whether `address`, which is in the last word of a block or just past it, is the start of the allocator's next
    /// structure, such as glibc's next chunk. The allocator keeps pointers to those among its thread-locals, and
    /// leaves them behind on stacks and in freed memory. Such a pointer does not hold the block.
    #[inline]
    pub fn is_next_header(&self, block: &Range<Address>, address: Address) -> bool {
        if address != block.end.align_down(glibc::CHUNK_ALIGNMENT) {
            return false;
        }
        self.is_in_glibcs_heap(block.start)
            || self.internal_blocks.binary_search(&address).is_ok()
            || self.heap_at(address).is_some_and(|heap| heap.contents == HeapContents::Metadata)
    }

    /// If a block that nothing leads to is a thread's cache, returns it with all the free blocks in it.
    pub fn abandoned_cache(&self, image: &Image, block: usize) -> Option<Vec<usize>> {
        if !self.is_in_glibcs_heap(self.blocks.start(block)) {
            return None;
        }
        glibc::abandoned_cache(image, &self.blocks, block)
    }
}

/// Finds the heap that contains an address. `heaps` must be in order of address.
fn heap_among(heaps: &[AllocatorHeap], address: Address) -> Option<&AllocatorHeap> {
    let index = heaps.partition_point(|heap| heap.range.end <= address);
    heaps.get(index).filter(|heap| heap.range.contains(&address))
}

/// Whether the program may call `malloc_usable_size`, and so may use more of a block than it asked for.
pub fn may_know_usable_sizes(image: &Image) -> bool {
    if image.modules.static_executable().is_some() {
        return true;
    }
    let mut program_modules = image.modules.iter().filter(|module| module.kind == ModuleKind::Other);
    program_modules.any(|module| module.imports("malloc_usable_size") != Some(false))
}
