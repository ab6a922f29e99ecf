//! Tells the words that point into blocks from the rest.

use std::ops::RangeInclusive;

use crate::address::Address;
use crate::image::Word;
use crate::scan::heap::ScannedHeap;
use crate::scan::pointers::Edge;

/// This mask removes the tag that a pointer may have in its top 16 bits.
const UNTAGGED: u64 = (1 << 48) - 1;
/// Below this address, many ordinary numbers look like pointers.
const LOW_ADDRESSES: Address = Address(1 << 32);
/// An unaligned word holds a block only if it points at most this far into it, as to the end of a header. A word
/// that leads further in is there by chance, or is a stale cursor such as those in the array that `epoll_wait` fills.
const LARGEST_HEADER: u32 = 64;

/// Where a sweep looks for pointers.
#[derive(Clone, Copy)]
pub enum Pass<'a> {
    /// The first pass looks in aligned words, which is where nearly all pointers are.
    Aligned,
    /// The second pass looks in packed structures, under tags, and in shared pages that are not mapped in.
    Odd(&'a Wanted<'a>),
}

/// The blocks to which the second pass looks for pointers.
pub struct Wanted<'a> {
    /// The blocks are in order, and there is at least one.
    pub blocks: &'a [usize],
    /// The program may use more of a block than it asked for, and so may point where otherwise only the allocator
    /// does.
    pub may_use_slack: bool,
}

impl Wanted<'_> {
    /// Returns where an aligned word leads, if it leads to a wanted block in a way that the first pass ignores.
    pub fn edge_of(&self, heap: &ScannedHeap, value: u64) -> Option<Edge> {
        let blocks = &heap.census.blocks;
        let address = Address(value & UNTAGGED);
        let block = blocks.at(address).filter(|&block| self.contains(block))?;
        let edge = Edge::new(block, address - blocks.start(block));
        let is_tagged = address.0 != value;
        let counts = if is_tagged {
            heap.edge_at(address).is_some() && (edge.depth() == 0 || address >= LOW_ADDRESSES)
        } else {
            self.may_use_slack && address < blocks.range(block).end && heap.edge_at(address).is_none()
        };
        counts.then_some(edge.made_odd())
    }

    fn contains(&self, block: usize) -> bool {
        self.blocks.binary_search(&block).is_ok()
    }
}

pub struct Sieve<'a> {
    heap: &'a ScannedHeap,
    pass: Pass<'a>,
    /// No address outside this range leads to a block that is looked for.
    extent: RangeInclusive<u64>,
    /// The last word that was sifted and the address after it, for a pointer that spans two pieces.
    tail: (u64, Address),
}

impl<'a> Sieve<'a> {
    pub fn new(heap: &'a ScannedHeap, pass: Pass<'a>) -> Self {
        let blocks = &heap.census.blocks;
        let extent = match pass {
            Pass::Aligned => blocks.extent(),
            Pass::Odd(wanted) => {
                blocks.start(wanted.blocks[0])..blocks.range(wanted.blocks[wanted.blocks.len() - 1]).end
            }
        };
        Self { heap, pass, extent: extent.start.0..=extent.end.0, tail: (0, Address::NULL) }
    }

    pub fn is_first_pass(&self) -> bool {
        matches!(self.pass, Pass::Aligned)
    }

    /// Passes each pointer among `words` to `keep`, with its address and the words that follow it.
    #[inline]
    pub fn sift(&mut self, address: Address, words: &[Word], keep: impl FnMut(Address, Edge, &[Word])) {
        match self.pass {
            Pass::Aligned => self.sift_aligned(address, words, keep),
            Pass::Odd(wanted) => self.sift_odd(wanted, address, words, keep),
        }
    }

    /// Sifts words that the first pass has not seen, in the ways of both passes.
    pub fn sift_unseen(
        &mut self,
        address: Address,
        words: &[Word],
        mut keep: impl FnMut(Address, Edge, &[Word]),
    ) {
        self.sift_aligned(address, words, &mut keep);
        self.sift(address, words, keep);
    }

    #[inline]
    fn is_within(&self, value: u64) -> bool {
        value.wrapping_sub(*self.extent.start()) <= self.extent.end() - self.extent.start()
    }

    #[inline]
    fn sift_aligned(&self, address: Address, words: &[Word], mut keep: impl FnMut(Address, Edge, &[Word])) {
        for (index, word) in words.iter().enumerate() {
            let value = u64::from_le_bytes(*word);
            if self.is_within(value)
                && let Some(edge) = self.heap.edge_at(Address(value))
            {
                keep(address + index as u64 * 8, edge, &words[index + 1..]);
            }
        }
    }

    #[inline(never)]
    fn sift_odd(
        &mut self,
        wanted: &Wanted,
        start: Address,
        words: &[Word],
        mut keep: impl FnMut(Address, Edge, &[Word]),
    ) {
        let mut previous = if self.tail.1 == start { self.tail.0 } else { 0 };
        for (address, word) in start.steps(8).zip(words) {
            let value = u64::from_le_bytes(*word);
            if self.is_within(value & UNTAGGED)
                && let Some(edge) = wanted.edge_of(self.heap, value)
            {
                keep(address, edge, &[]);
            }
            // A pointer that begins in the word before has its top byte in this one, and that byte is 0.
            if has_zero_byte(value) && previous | value != 0 {
                for shift in 1..8 {
                    let spanning = previous >> (8 * shift) | value << (64 - 8 * shift);
                    if self.is_within(spanning)
                        && let Some(edge) = self.unaligned_edge(wanted, Address(spanning))
                    {
                        keep(address - 8 + shift, edge, &[]);
                    }
                }
            }
            previous = value;
        }
        self.tail = (previous, start + words.len() as u64 * 8);
    }

    fn unaligned_edge(&self, wanted: &Wanted, address: Address) -> Option<Edge> {
        let edge = self.heap.edge_at(address)?;
        let deepest = if address < LOW_ADDRESSES { 0 } else { LARGEST_HEADER };
        let counts = edge.depth() <= deepest && wanted.contains(edge.to());
        counts.then_some(edge.made_odd())
    }
}

#[inline]
fn has_zero_byte(word: u64) -> bool {
    word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080 != 0
}
