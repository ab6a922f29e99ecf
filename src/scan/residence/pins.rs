//! Finds the blocks that *pin* free memory, which keeps the allocator from giving it back. glibc gives back whole
//! pages, and the other allocators give back whole slabs.

use std::cmp::Reverse;
use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::address::{Address, AddressRange};
use crate::format::{Count, Pin, StackId};
use crate::image::Image;
use crate::scan::graph::{Graph, size_class};
use crate::scan::votes::Votes;

const MAX_PINS: usize = 200;

/// A group of pinning blocks: the recorded ones of one stack, or the unrecorded ones of one size class.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Pinner {
    Stack(StackId),
    Size(u64),
}

pub struct Pins<'a> {
    graph: &'a Graph,
    image: &'a Image,
    pins: IndexMap<Pinner, Pin, FxBuildHasher>,
    votes: Votes<u64>,
}

/// What is on one page.
#[derive(Default)]
struct PageUse {
    start: Address,
    /// Each block on the page, with the number of bytes that it has there.
    blocks: Vec<(usize, u64)>,
}

impl<'a> Pins<'a> {
    pub fn new(graph: &'a Graph, image: &'a Image) -> Self {
        Self { graph, image, pins: IndexMap::default(), votes: Votes::new() }
    }

    /// Adds the blocks of a slab. `used` and `free` are the slab's resident bytes.
    pub fn add_slab(&mut self, blocks: Range<usize>, used: u64, free: u64) {
        if is_mostly_empty(used, free) {
            let share = free / blocks.len() as u64;
            for block in blocks {
                self.add(block, share, true);
            }
        }
    }

    /// Adds the blocks of a heap that has blocks of all sizes. Each block has a header of `header_bytes` before it.
    pub fn add_pages(&mut self, blocks: Range<usize>, heap: &Range<Address>, header_bytes: u64) {
        let page_bytes = self.image.page_bytes();
        let mut page = PageUse::default();
        for block in blocks {
            let range = self.graph.blocks().range(block);
            let chunk = (range.start - header_bytes..range.end).overlap(heap);
            // Only a block's first and last pages can have anything else on them.
            let first = chunk.start.align_down(page_bytes);
            let last = (chunk.end - 1).align_down(page_bytes);
            let ends: &[Address] = if last > first { &[first, last] } else { &[first] };
            for &start in ends {
                if page.start != start {
                    self.add_page(&page);
                    page.start = start;
                    page.blocks.clear();
                }
                page.blocks.push((block, chunk.overlap(&start.span(page_bytes)).bytes()));
            }
        }
        self.add_page(&page);
    }

    /// Returns the groups that pin the most memory, the largest first.
    pub fn finish(self) -> Vec<Pin> {
        let mut pins = Vec::new();
        for (pinner, pin) in self.pins.into_iter().filter(|(_, pin)| pin.count.blocks > 0) {
            let parts = match pinner {
                Pinner::Stack(stack) => vec![(Some(stack), pin.count)],
                Pinner::Size(class) => self.votes.share(&class, pin.count),
            };
            pins.extend(parts.into_iter().map(|(stack, count)| Pin {
                stack,
                is_inferred: stack.is_some() && matches!(pinner, Pinner::Size(_)),
                count,
                pinned: (pin.pinned as f64 * count.blocks as f64 / pin.count.blocks as f64) as u64,
            }));
        }
        pins.sort_by_key(|pin| Reverse(pin.pinned));
        pins.truncate(MAX_PINS);
        pins
    }

    fn add_page(&mut self, page: &PageUse) {
        let range = page.start.span(self.image.page_bytes());
        let used: u64 = page.blocks.iter().map(|&(_, bytes)| bytes).sum();
        let free = range.bytes().saturating_sub(used);
        if is_mostly_empty(used, free) && self.image.resident.bytes_within(range.clone()) > 0 {
            let share = free / page.blocks.len() as u64;
            for &(block, _) in &page.blocks {
                // A small block that spans two such pages is counted only on the one where it begins.
                let begins_here = range.contains(&self.graph.blocks().start(block));
                let is_counted = begins_here || self.graph.size(block) > range.bytes();
                self.add(block, share, is_counted);
            }
        }
    }

    /// Charges `pinned` bytes to a block's group. The block itself is added to the group's count if it `is_counted`.
    fn add(&mut self, block: usize, pinned: u64, is_counted: bool) {
        let class = size_class(self.graph.blocks().usable_size(block));
        let pinner = match self.graph.recorded(block) {
            Some(recorded) => {
                self.votes.cast(class, recorded);
                Pinner::Stack(recorded.stack)
            }
            None => Pinner::Size(class),
        };
        let pin = self.pins.entry(pinner).or_default();
        if is_counted {
            pin.count += Count::block(self.graph.size(block));
        }
        pin.pinned += pinned;
    }
}

fn is_mostly_empty(used: u64, free: u64) -> bool {
    used > 0 && used <= free
}
