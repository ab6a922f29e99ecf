//! Where a process comes from, which tells a scan whose blocks are whose.

use std::sync::Arc;

use rangemap::RangeSet;

use crate::address::Address;
use crate::format::ProcessId;
use crate::process::maps::Mapping;

#[derive(Default)]
pub struct Lineage {
    /// The recorded process that has started this one. It may have ended since.
    pub parent: Option<ProcessId>,
    pub is_forked: bool,
    /// The parent had only the thread that forked.
    pub parent_was_alone: bool,
    /// The memory that was writable when a forked process registered. Only there can it have inherited
    /// blocks. This is not kept with `--sample exact`, where every block of its own is known.
    pub first_memory: Option<Arc<RangeSet<Address>>>,
    /// The process has started a recorded one, so pages that it has written itself may be shared too.
    pub has_had_children: bool,
}

/// The memory that a process can write to, or `None` if it has ended and so has no mappings.
pub(super) fn writable_memory(mappings: &[Mapping]) -> Option<Arc<RangeSet<Address>>> {
    let writable = mappings.iter().filter(|mapping| mapping.writable);
    let memory = RangeSet::from_iter(writable.map(|mapping| Address::range(mapping.range.clone())));
    if memory.is_empty() { None } else { Some(Arc::new(memory)) }
}
