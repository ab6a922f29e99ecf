//! Accounts for every resident byte.

mod heaps;
mod pins;
mod unjoined;
mod variables;

use std::cmp::Reverse;
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use self::heaps::Heaps;
use super::graph::Graph;
use crate::address::{Address, AddressRange};
use crate::census::{AllocatorHeap, HeapContents};
use crate::format::{Residence, ScanStrength};
use crate::image::{Backing, Image, Region};
use crate::module_kind::ModuleKind;

/// What a part of an anonymous mapping is known to be used for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MemoryUse {
    Heap,
    Stack,
    Agent,
}

/// Splits an image's resident memory by what it is used for. `agent` is the memory that the agent has mapped.
pub fn account(graph: &Graph, image: &Image, agent: &RangeSet<Address>) -> Residence {
    let census = &graph.heap.census;
    let mut heaps = Heaps::new(graph, image);
    let mut uses =
        RangeMap::from_iter(graph.heap.threads.stacks.iter().map(|stack| (stack.clone(), MemoryUse::Stack)));
    uses.extend(agent.iter().map(|range| (range.clone(), MemoryUse::Agent)));
    for heap in census.heaps.iter().chain(&census.broken).filter(|heap| !heap.range.is_empty()) {
        heaps.add(heap);
        uses.insert(heap.range.clone(), MemoryUse::Heap);
    }
    if graph.heap.strength == ScanStrength::Whole {
        // Without a census, a block that has a mapping to itself is in none of the heaps.
        let is_apart =
            |block: &Range<Address>| !block.is_empty() && uses.get(&block.start) != Some(&MemoryUse::Heap);
        for range in Vec::from_iter(graph.blocks().iter().filter(is_apart)) {
            heaps.add(&AllocatorHeap::new(range.clone(), HeapContents::Block));
            uses.insert(range, MemoryUse::Heap);
        }
    }
    let (mut allocators, pins) = heaps.finish();
    for (allocator, instance) in allocators.iter_mut().zip(&census.instances) {
        if let Some(module) = instance.module.and_then(|start| image.modules.at(start)) {
            allocator.module = module.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
            allocator.variables = variables::read_by(allocator, module);
        }
    }
    allocators.retain(|allocator| allocator.total() > 0);
    allocators.sort_by_key(|allocator| Reverse(allocator.total()));
    let mut residence = Residence {
        allocators,
        pins,
        unjoined: unjoined::find(graph, image),
        threads: image.threads.len() as u32,
        blank_in_huge_pages: graph.heap.blank_in_huge_pages,
        ..Residence::default()
    };
    for region in &image.regions {
        add_region(&mut residence, image, region, &uses);
    }
    residence
}

/// Adds the resident bytes of a region to the account, except for those in heaps, which are counted already.
fn add_region(
    residence: &mut Residence,
    image: &Image,
    region: &Region,
    uses: &RangeMap<Address, MemoryUse>,
) {
    residence.huge_pages += region.huge;
    let mut rest = region.resident;
    for (range, used_for) in uses.overlapping(&region.range) {
        let bytes = image.resident.bytes_within(range.overlap(&region.range));
        rest = rest.saturating_sub(bytes);
        match used_for {
            MemoryUse::Heap => {}
            MemoryUse::Stack => residence.stacks += bytes,
            MemoryUse::Agent => residence.memrec += bytes,
        }
    }
    let module = image.modules.at(region.range.start);
    if region.is_memrecs() || module.is_some_and(|module| module.kind == ModuleKind::Agent) {
        residence.memrec += rest;
    } else if region.backing == Backing::Kernel {
        residence.other += rest;
    } else {
        let anonymous =
            if region.backing == Backing::SharedMemory { rest } else { region.anonymous.min(rest) };
        residence.files += rest - anonymous;
        if module.is_some() {
            residence.globals += anonymous;
        } else {
            residence.mappings += anonymous;
        }
    }
}
