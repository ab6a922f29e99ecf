//! What kept a scan from being sure.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Allocator;

/// Something that a scan could not read, or that did not add up. With any doubt, a leak may have gone unseen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    /// Some pages of shared memory were not in the process's page tables, and could not be read.
    SharedMemoryUnread { name: String },
    /// The core file ends before its last segment does.
    CutCore,
    /// The core file was written without memory that the program may have written.
    LeftOutOfCore { address: u64 },
    /// An arena's blocks could not be followed past this address. The rest of that memory counts as a root.
    BrokenChunk { allocator: Allocator, arena: u32, address: u64 },
    /// A list of free blocks breaks off at this address, so the rest of it looks lost.
    BrokenFreeList { allocator: Allocator, address: u64 },
    /// The allocator's totals say that it has memory which was not found. That counts as a root.
    MemoryNotFound { allocator: Allocator },
    /// A thread was changing an arena, and may have taken some free blocks off their list.
    LockedArena { allocator: Allocator, arena: u32 },
    /// The record of the slab or block at this address does not add up. That memory counts as a root.
    BrokenRecord { allocator: Allocator, address: u64 },
    /// An allocator's heap was not counted, since memrec does not know its layout. Its memory counts as a root.
    NoCensus { allocator: Option<Allocator> },
}

impl Doubt {
    /// Whether this doubt keeps an unreachable block from being called lost.
    pub fn bars_lost(&self) -> bool {
        !matches!(
            self,
            Self::BrokenChunk { .. }
                | Self::MemoryNotFound { .. }
                | Self::BrokenRecord { .. }
                | Self::NoCensus { .. }
        )
    }

    /// Whether the scan may have missed pointers, but still knows of every block.
    pub fn is_about_roots(&self) -> bool {
        matches!(
            self,
            Self::SharedMemoryUnread { .. } | Self::LeftOutOfCore { .. } | Self::LockedArena { .. }
        )
    }
}

/// Gives the cause, and then what the user can do about it.
impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const DAMAGE: &str =
            "a thread was inside malloc, or the heap is corrupt (AddressSanitizer would tell)";
        match self {
            Self::SharedMemoryUnread { name } => write!(
                out,
                "shared memory that could hold pointers was not read ({name}); root can read any, and files of up \
                 to 256 MiB"
            ),
            Self::CutCore => {
                write!(out, "the core file is cut; dump it again with more room, and a higher ulimit -c")
            }
            Self::LeftOutOfCore { address } => write!(
                out,
                "the core file lacks the writable memory at {address:#x}, which could hold pointers; scan the \
                 running process, or dump it with a coredump_filter of 0x7f and no MADV_DONTDUMP"
            ),
            Self::BrokenChunk { arena, address, .. } => {
                write!(out, "arena {arena} does not add up from the chunk at {address:#x} on: {DAMAGE}")
            }
            Self::BrokenFreeList { address, .. } => {
                write!(out, "a list of free chunks does not add up from {address:#x} on: {DAMAGE}")
            }
            Self::LockedArena { arena, .. } => write!(
                out,
                "a thread was inside malloc, and had arena {arena} locked; scan at another moment"
            ),
            Self::BrokenRecord { allocator, address } => {
                write!(
                    out,
                    "{}'s record of the memory at {address:#x} does not add up: {DAMAGE}",
                    allocator.name()
                )
            }
            Self::NoCensus { allocator: Some(Allocator::Go) } => {
                write!(out, "Go's own heap was not counted; use Go's profiler for that")
            }
            Self::NoCensus { allocator } => {
                let subject = match allocator {
                    Some(known) => format!("this build of {}", known.name()),
                    None => "its allocator".into(),
                };
                write!(
                    out,
                    "memrec does not know how {subject} lays out its heap, so its blocks have no verdict; start the \
                     program under `memrec record --leak-check`, which needs no census"
                )
            }
            Self::MemoryNotFound { .. } => {
                write!(out, "the heap does not add up to the allocator's totals: {DAMAGE}")
            }
        }
    }
}
