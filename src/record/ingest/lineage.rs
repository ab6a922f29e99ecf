//! Where a process comes from, which tells a scan whose blocks are whose.

use std::sync::Arc;

use rangemap::RangeSet;

use crate::address::Address;
use crate::format::ProcessId;
use crate::process::maps::Mapping;

#[derive(Default)]
pub struct Lineage {
    /// The recorded process that has started it, which may have ended.
    pub parent: Option<ProcessId>,
    pub is_forked: bool,
    /// The parent had only the thread that forked.
    pub parent_was_alone: bool,
    /// What was writable when it registered, where that may come to matter.
    pub first_memory: Option<Arc<RangeSet<Address>>>,
    /// Another recorded process may share pages with it that it has written itself.
    pub has_had_children: bool,
}

/// What a process can write to.
pub(super) fn writable_memory(mappings: &[Mapping]) -> Option<Arc<RangeSet<Address>>> {
    let writable = mappings.iter().filter(|mapping| mapping.writable);
    let memory = RangeSet::from_iter(writable.map(|mapping| Address::range(mapping.range.clone())));
    // A process that has ended has no mappings.
    (!memory.is_empty()).then(|| Arc::new(memory))
}
