//! What scans found.
//!
//! `ScanBegan` marks the moment at which a process was held. Once the analysis is done, `Scan` follows,
//! then the verdicts of the recorded blocks, and then `ScanEnded`. The process may have ended by then.

use std::collections::BTreeSet;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::{
    Allocator, Area, BlockKind, BlockNumber, Count, Cycle, Doubt, HolderNode, Limit, ModuleAddress, ModuleId,
    NodeId, Residence, Shape, StackId, Step,
};

/// Which blocks a scan knew of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScanStrength {
    /// Every block had been recorded.
    Whole,
    /// The allocator's own heap gave every block, recorded or not.
    Census,
    /// The scan knew only the samples. It finds those to which nothing points, but neither cycles nor the
    /// blocks that a lost block holds.
    Partial,
}

/// Why a scan was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Occasion {
    Exit,
    /// The process was about to be sent SIGTERM, or the recording to be finished.
    End,
    /// A command or the `--scan` option asked for it while the process ran.
    Meanwhile,
}

/// Why a scan went by the recorded blocks alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoCensus {
    OtherAllocator,
    /// malloc's variables are not laid out as in any glibc that memrec knows.
    UnknownLayout,
    /// malloc's chunks or its free lists do not add up.
    Inconsistent,
    /// A thread stayed inside malloc.
    Busy,
}

/// Why a scan that was begun came to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScanFailure {
    Ended,
    Unreadable {
        errno: i32,
    },
    PtraceRefused {
        errno: i32,
    },
    WouldNotStop,
    StayedInAllocator,
    /// The thread that asked for it was inside the allocator, as in a signal's handler.
    AskedFromAllocator,
    /// The thread that asked for it gave up waiting, and went on running during the scan.
    CallerLeft,
    NoPagemap,
    TooLarge,
    /// The recorder could not start a thread.
    NoThread,
    /// memrec itself has gone wrong.
    Fault,
    /// memrec would have run out of memory.
    DoesNotFit(Limit),
}

impl From<io::Error> for ScanFailure {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ESRCH | libc::ENOENT) | None => Self::Ended,
            Some(errno) => Self::Unreadable { errno },
        }
    }
}

/// What a scan found, beside the verdicts of the recorded blocks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// The process's samples from this one on came after the scan.
    pub first_later: BlockNumber,
    pub no_census: Option<NoCensus>,
    /// For how long the process stood still.
    pub pause_micros: u64,
    /// All the blocks that the scan knew of.
    pub heap: Count,
    pub unrecorded: Vec<Group>,
    pub cycles: Vec<Cycle>,
    /// The unreachable blocks that a forked process had from its parent. They have no verdict.
    pub inherited: Count,
    pub holders: Vec<HolderNode>,
    /// The types that the shapes refer to, in order of key.
    pub kinds: Vec<BlockKind>,
    /// The scan had the type of some variable that points into the heap.
    pub had_types: bool,
    pub residence: Residence,
    /// The allocators whose heaps were counted.
    pub censuses: Vec<Allocator>,
    /// Why a leak may have gone unseen, or a block has no verdict.
    pub doubts: Vec<Doubt>,
}

/// Blocks that a census found and that were not recorded, with one verdict and of about one size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub verdict: Verdict,
    pub count: Count,
    pub shape: Shape,
    /// The stack of samples that these blocks resemble.
    pub stack: Option<StackId>,
}

/// The verdict of some recorded blocks with consecutive numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerdictRun {
    /// How many block numbers are skipped before this run. The note's first run counts from 0, and each other
    /// from the end of the run before it.
    pub gap: u64,
    pub length: u8,
    pub verdict: Verdict,
}

/// What a scan found of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// `cycle` is an index into [`Findings::cycles`]. One block of each cycle is called lost.
    Lost {
        cycle: Option<u32>,
    },
    /// Held only by lost blocks.
    Indirect {
        owner: Owner,
    },
    Reachable(Holder),
    /// Nothing that was read leads to it, but one of [`Findings::doubts`] keeps it from being called lost.
    Undecided,
}

/// The lost block that holds another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Owner {
    Block(BlockNumber),
    /// An index into [`Findings::unrecorded`].
    Group(u32),
}

/// What keeps a block alive. Format 1 stored only the root from which it was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Holder {
    Node(NodeId),
    Global(ModuleAddress),
    /// A thread's stack or registers.
    Stack,
    ThreadLocal,
    /// Memory that the program mapped itself.
    Mapping,
    /// The dynamic loader allocated the block, or one that holds it.
    Loader,
}

impl Findings {
    /// Calls `visit` on every module id in the findings. It may change the id.
    pub fn each_module(&mut self, mut visit: impl FnMut(&mut ModuleId)) {
        for node in &mut self.holders {
            match &mut node.step {
                Step::Area(Area::Globals(module) | Area::ThreadLocals(Some(module))) => visit(module),
                Step::Area(Area::Frame { at, .. } | Area::Register { at, .. }) => visit(&mut at.module),
                _ => {}
            }
        }
        let steps = self.cycles.iter_mut().flat_map(|cycle| &mut cycle.0).map(|step| &mut step.shape);
        let groups = self.unrecorded.iter_mut().map(|group| &mut group.shape);
        let shapes = self.holders.iter_mut().map(|node| &mut node.shape).chain(steps).chain(groups);
        for vtable in shapes.filter_map(|shape| shape.vtable.as_mut()) {
            visit(&mut vtable.at.module);
        }
    }

    /// Stores those of `kinds` that some shape in the findings refers to.
    pub fn keep_kinds(&mut self, kinds: impl Iterator<Item = BlockKind>) {
        let of_holders = self.holders.iter().filter_map(|node| node.shape.kind);
        let of_groups = self.unrecorded.iter().filter_map(|group| group.shape.kind);
        let used: BTreeSet<_> = of_holders.chain(of_groups).collect();
        self.kinds = kinds.filter(|kind| used.contains(&kind.key())).collect();
        self.kinds.sort_by_cached_key(|kind| (kind.key(), kind.pointer_bytes, kind.arrangement as u8));
        self.kinds.dedup_by_key(|kind| kind.key());
    }

    pub fn kind(&self, shape: Shape) -> Option<&BlockKind> {
        let found = self.kinds.binary_search_by_key(&shape.kind?, BlockKind::key).ok()?;
        Some(&self.kinds[found])
    }

    /// Replaces every stack id in the findings, and removes those for which `replace` gives `None`.
    pub fn replace_stacks(&mut self, mut replace: impl FnMut(StackId) -> Option<StackId>) {
        for node in &mut self.holders {
            node.stacks.retain_mut(|(stack, _)| {
                let Some(new) = replace(*stack) else { return false };
                *stack = new;
                true
            });
        }
        let steps = self.cycles.iter_mut().flat_map(|cycle| &mut cycle.0).map(|step| &mut step.stack);
        let groups = self.unrecorded.iter_mut().map(|group| &mut group.stack);
        for stack in steps.chain(groups).chain(self.residence.stack_ids()) {
            *stack = stack.and_then(&mut replace);
        }
    }

    /// Whether every index in the findings is in range, and each node comes after its parent.
    pub fn is_coherent(&self) -> bool {
        for (index, node) in self.holders.iter().enumerate() {
            if node.parent.is_some_and(|parent| parent.0 as usize >= index) {
                return false;
            }
            if let Step::Shared(sharers) = &node.step
                && sharers.iter().any(|sharer| sharer.0 as usize >= self.holders.len())
            {
                return false;
            }
        }
        self.unrecorded.iter().all(|group| self.has_parts_of(group.verdict))
    }

    /// Whether the cycle, group or node that a verdict refers to is in these findings.
    pub fn has_parts_of(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Lost { cycle } => cycle.is_none_or(|cycle| (cycle as usize) < self.cycles.len()),
            Verdict::Indirect { owner: Owner::Group(group) } => (group as usize) < self.unrecorded.len(),
            Verdict::Indirect { owner: Owner::Block(_) } | Verdict::Undecided => true,
            Verdict::Reachable(Holder::Node(node)) => (node.0 as usize) < self.holders.len(),
            Verdict::Reachable(_) => false,
        }
    }
}

/// The recorder itself sends this text to whoever asked for the scan. That is why the wording is here, and not
/// with that of the gaps in `query`.
impl fmt::Display for ScanFailure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Ended => write!(out, "it ended during the scan"),
            Self::Unreadable { errno } => write!(
                out,
                "its memory cannot be read ({}), as after a change of user; record it as root",
                io::Error::from_raw_os_error(errno)
            ),
            Self::PtraceRefused { errno } => write!(
                out,
                "its threads cannot be held, since ptrace was refused ({}); end any debugger, or allow ptrace, \
                 as with docker run --cap-add SYS_PTRACE",
                io::Error::from_raw_os_error(errno)
            ),
            Self::WouldNotStop => write!(out, "a thread would not stop; scan again"),
            Self::StayedInAllocator => write!(out, "a thread stayed inside the allocator; scan again"),
            Self::AskedFromAllocator => {
                write!(
                    out,
                    "it was inside the allocator at the time; scan it from outside any signal handler"
                )
            }
            Self::CallerLeft => {
                write!(out, "it gave up waiting while the recorder stood still; record again")
            }
            Self::NoPagemap => {
                write!(out, "this kernel has no /proc/PID/pagemap, as under gVisor; scan on another")
            }
            Self::TooLarge => write!(
                out,
                "it has written to mappings of over 4 TiB, as a sanitizer's build does, or has over 2 billion \
                 pointers; scan a build without a sanitizer"
            ),
            Self::DoesNotFit(limit) => {
                write!(out, "memrec has too little memory for that; {}", limit.remedy())
            }
            Self::Fault => write!(out, "memrec met a fault of its own; scan again"),
            Self::NoThread => write!(out, "memrec cannot start a thread; raise ulimit -u and ulimit -v"),
        }
    }
}
