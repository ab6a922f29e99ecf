//! What the recorder knows of a process that is to be scanned.

use std::ops::Range;
use std::sync::Arc;

use rangemap::{RangeMap, RangeSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::room::Room;
use crate::address::Address;
use crate::format::{BlockNumber, ModuleAddress, ModuleId, StackId};
use crate::image::{Image, Runs};
use crate::wire::MAX_OWN_MAPPINGS;

/// A snapshot is taken while the process's threads are held, and so belongs to the same instant as the image.
#[derive(Default)]
pub struct Snapshot {
    pub recorded: Vec<RecordedBlock>,
    /// By address, the usable sizes of those recorded blocks for which the allocator reported an unusual one.
    pub capacities: FxHashMap<Address, u64>,
    /// Every live block is among the recorded ones.
    pub is_whole: bool,
    /// The address of the malloc beneath the hook.
    pub malloc: Option<Address>,
    /// Blocks also come from an allocator that is linked into a module.
    pub has_other_allocator: bool,
    /// The address of the list that the agent keeps of its own mappings.
    pub own_mappings: Option<Address>,
    /// The memory that an allocator other than glibc's has obtained from the kernel.
    pub not_roots: RangeSet<Address>,
    /// Addresses in the blocks that the program has asked LeakSanitizer to ignore.
    pub ignored: Vec<Address>,
    /// If this is `None`, the modules are numbered as the image has them.
    pub modules: Option<ModuleMap>,
    pub room: Room,
    /// This is `None` unless the process was forked.
    pub inheritance: Option<Inheritance>,
}

impl Snapshot {
    /// Reads the list that the agent keeps of its mappings. The list has a count, and then a start and a length for each.
    pub fn agent_memory(&self, image: &Image) -> RangeSet<Address> {
        /// A length is a whole number of pages, and the agent keeps flags in its low bits.
        const FLAGS: u64 = 0xfff;
        let Some(list) = self.own_mappings else { return RangeSet::new() };
        let count = image.word(list).unwrap_or(0).min(MAX_OWN_MAPPINGS as u64) as usize;
        let words = image.words_up_to(list + 8, 2 * count);
        let ranges = words.as_chunks().0.iter().map(|&[start, length]| Address(start).span(length & !FLAGS));
        ranges.filter(|range| !range.is_empty()).collect()
    }
}

/// A live sample.
#[derive(Clone, Copy, Debug)]
pub struct RecordedBlock {
    pub start: Address,
    pub size: u64,
    pub number: BlockNumber,
    pub stack: StackId,
    /// How many blocks it stands for, itself included.
    pub weight: f32,
    pub maker: Maker,
}

/// Who allocated a block. The loader and the allocator's own library may keep their blocks in ways that no scan sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Program,
    Loader,
    Allocator,
    /// The block is from before an attach, so it has no stack and its size is the usable one.
    Unknown,
}

/// What tells a forked process's own unrecorded blocks from those that it had from its parent.
#[derive(Clone, Default)]
pub struct Inheritance {
    /// Every allocation since the fork is recorded, so all other blocks are the parent's.
    pub has_missed_none: bool,
    /// The memory that was writable at the fork. A block anywhere else is the child's.
    pub memory_at_fork: Option<Arc<RangeSet<Address>>>,
    /// The pages that are still shared, and that the child has thus not written to.
    pub shared_pages: Runs,
    /// The addresses of the blocks that the parent's last scan found lost.
    pub lost_by_parent: Arc<FxHashSet<Address>>,
    /// The parent has ended without a scan, so nobody else will answer for what it had lost.
    pub is_orphan: bool,
    /// The parent had no other thread, whose registers may have had the only pointer to a block.
    pub parent_was_alone: bool,
}

/// A process's modules. A scan's results number them in the order in which they were given.
#[derive(Default)]
pub struct ModuleMap(RangeMap<Address, (ModuleId, u64)>);

impl ModuleMap {
    /// Takes each module's addresses and load bias. Where two modules overlap, the later one counts.
    pub fn new(modules: impl Iterator<Item = (Range<Address>, u64)>) -> Self {
        let numbered = modules.zip(0..).map(|((range, bias), index)| (range, (ModuleId(index), bias)));
        Self(numbered.filter(|(range, _)| !range.is_empty()).collect())
    }

    pub(super) fn of_image(image: &Image) -> Self {
        Self::new(image.modules.iter().map(|module| (module.range.clone(), module.bias)))
    }

    /// Returns the module that has an address, and the corresponding address in that module's file.
    pub fn locate(&self, address: Address) -> Option<ModuleAddress> {
        let &(module, bias) = self.0.get(&address)?;
        Some(ModuleAddress { module, address: (address - bias).0 })
    }
}
