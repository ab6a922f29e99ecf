//! Where a process's resident memory was at a scan.

use serde::{Deserialize, Serialize};

use super::{Allocator, Count, StackId};

/// The allocators' memory and the fields from `stacks` to `other` are resident bytes, and add up to the process's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Residence {
    /// There is one entry for each copy of an allocator, and the largest is first.
    pub allocators: Vec<AllocatorUse>,
    pub stacks: u64,
    /// The anonymous memory that is not known to be an allocator's.
    pub mappings: u64,
    pub globals: u64,
    pub files: u64,
    pub memrec: u64,
    pub other: u64,
    /// How many of the process's resident bytes are in transparent huge pages.
    pub huge_pages: u64,
    /// An estimate of how many bytes of those huge pages are zero and belong to no block.
    pub blank_in_huge_pages: u64,
    pub threads: u32,
    /// The largest pin is first.
    pub pins: Vec<Pin>,
    /// The memory of these threads is included in `stacks`.
    pub unjoined: Vec<UnjoinedThreads>,
}

impl Residence {
    pub fn total(&self) -> u64 {
        let allocators = self.of_allocators(AllocatorUse::total);
        saturating_sum([
            allocators,
            self.stacks,
            self.mappings,
            self.globals,
            self.files,
            self.memrec,
            self.other,
        ])
    }

    /// The sum of one figure over all allocators.
    pub fn of_allocators(&self, figure: impl Fn(&AllocatorUse) -> u64) -> u64 {
        saturating_sum(self.allocators.iter().map(figure))
    }

    pub fn blocks(&self) -> u64 {
        self.of_allocators(|allocator| allocator.blocks)
    }

    /// Every place in this account that may hold a stack id.
    pub fn stack_ids(&mut self) -> impl Iterator<Item = &mut Option<StackId>> {
        let pins = self.pins.iter_mut().map(|pin| &mut pin.stack);
        pins.chain(self.unjoined.iter_mut().map(|threads| &mut threads.stack))
    }

    /// Adds another process's figures, but not its pins.
    pub fn add(&mut self, more: &Self) {
        add_each([
            (&mut self.stacks, more.stacks),
            (&mut self.mappings, more.mappings),
            (&mut self.globals, more.globals),
            (&mut self.files, more.files),
            (&mut self.memrec, more.memrec),
            (&mut self.other, more.other),
            (&mut self.huge_pages, more.huge_pages),
            (&mut self.blank_in_huge_pages, more.blank_in_huge_pages),
        ]);
        self.threads = self.threads.saturating_add(more.threads);
        self.unjoined.extend(&more.unjoined);
        for added in &more.allocators {
            let is_same = |known: &&mut AllocatorUse| {
                known.allocator == added.allocator && known.module == added.module
            };
            match self.allocators.iter_mut().find(is_same) {
                Some(same) => same.add(added),
                None => self.allocators.push(added.clone()),
            }
        }
    }
}

/// The resident bytes of one copy of an allocator. The fields from `blocks` to `unsplit` add up to its total.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AllocatorUse {
    /// It is `None` if memrec does not know which allocator this is.
    pub allocator: Option<Allocator>,
    /// The name of the file that has the allocator's code. It is empty if that is not known.
    pub module: String,
    /// Those of the environment variables that memrec may advise which this allocator reads.
    pub variables: Vec<String>,
    pub blocks: u64,
    /// The blocks' headers, and the bytes by which their sizes were rounded up.
    pub rounding: u64,
    pub metadata: u64,
    /// Free memory that the allocator cannot give back, or that memrec cannot classify further.
    pub stranded: u64,
    /// Free blocks in the caches of threads.
    pub cached: u64,
    /// Free pages that the allocator would give back if it were asked to, if memrec knows that.
    pub returnable: Option<u64>,
    /// Memory that the allocator has not handed out, and that is resident all the same.
    pub reserve: u64,
    /// Memory that could not be split into the fields above, because not all blocks in it are known.
    pub unsplit: u64,
    /// The main arena is first.
    pub arenas: Vec<ArenaUse>,
    /// The size classes of its slabs, with the most free memory first.
    pub classes: Vec<ClassUse>,
}

impl AllocatorUse {
    pub fn overhead(&self) -> u64 {
        self.rounding.saturating_add(self.metadata)
    }

    pub fn free(&self) -> u64 {
        saturating_sum([self.stranded, self.cached, self.returnable.unwrap_or(0), self.reserve])
    }

    pub fn total(&self) -> u64 {
        saturating_sum([self.blocks, self.overhead(), self.free(), self.unsplit])
    }

    fn add(&mut self, more: &Self) {
        add_each([
            (&mut self.blocks, more.blocks),
            (&mut self.rounding, more.rounding),
            (&mut self.metadata, more.metadata),
            (&mut self.stranded, more.stranded),
            (&mut self.cached, more.cached),
            (&mut self.reserve, more.reserve),
            (&mut self.unsplit, more.unsplit),
        ]);
        if let Some(added) = more.returnable {
            self.returnable = Some(self.returnable.unwrap_or(0).saturating_add(added));
        }
        if self.variables.is_empty() {
            self.variables.clone_from(&more.variables);
        }
        self.arenas.extend(&more.arenas);
        for added in &more.classes {
            match self.classes.iter_mut().find(|class| class.block_bytes == added.block_bytes) {
                Some(same) => add_each([(&mut same.blocks, added.blocks), (&mut same.free, added.free)]),
                None => self.classes.push(*added),
            }
        }
    }
}

impl Allocator {
    /// The allocator's short name, as messages show it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Jemalloc => "jemalloc",
            Self::Mimalloc => "mimalloc",
            Self::Tcmalloc => "tcmalloc",
            Self::Go => "Go",
            Self::Sanitizer => "sanitizer",
            Self::Valgrind => "Valgrind",
            Self::OwnMalloc => "malloc",
            Self::OwnOperatorNew => "operator new",
        }
    }
}

/// The figures of a damaged file may be of any size, so sums must not overflow.
fn saturating_sum(figures: impl IntoIterator<Item = u64>) -> u64 {
    figures.into_iter().fold(0, u64::saturating_add)
}

/// Adds the second number of each pair to the first.
fn add_each<const N: usize>(sums: [(&mut u64, u64); N]) {
    for (sum, more) in sums {
        *sum = sum.saturating_add(more);
    }
}

/// Resident bytes of one arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArenaUse {
    pub resident: u64,
    pub free: u64,
}

/// The slabs whose blocks are of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClassUse {
    pub block_bytes: u64,
    /// How many blocks are in use.
    pub blocks: u64,
    /// The resident bytes of the slabs that are in no such block.
    pub free: u64,
}

/// Threads that have ended and were never joined, and that were started from one stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnjoinedThreads {
    pub stack: Option<StackId>,
    pub threads: u32,
    /// The resident bytes of their stacks.
    pub resident: u64,
}

/// Blocks that keep mostly empty pages or slabs from being given back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub stack: Option<StackId>,
    /// The blocks were not recorded, and the stack is that of samples which they resemble.
    pub is_inferred: bool,
    pub count: Count,
    /// The blocks' share of the free bytes in those pages or slabs.
    pub pinned: u64,
}
