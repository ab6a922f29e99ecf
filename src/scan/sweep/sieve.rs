//! Tells the words that point into blocks from the rest.

use super::outline::Outline;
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
const LARGEST_HEADER: u64 = 64;

/// Where a sweep looks for pointers.
#[derive(Clone, Copy)]
pub enum Pass<'a> {
    /// The first pass looks in aligned words, which is where nearly all pointers are.
    Aligned,
    /// The second pass looks in packed structures, under tags, and in shared pages that are not mapped in.
    Odd(&'a Wanted<'a>),
}

impl Pass<'_> {
    /// The outline of the blocks to which the pass looks for pointers.
    pub(super) fn outline(self, heap: &ScannedHeap) -> Outline {
        let blocks = &heap.census.blocks;
        match self {
            Self::Aligned => Outline::of(blocks.iter()),
            Self::Odd(wanted) => Outline::of(wanted.blocks.iter().map(|&block| blocks.range(block))),
        }
    }
}

/// The blocks to which the second pass looks for pointers.
pub struct Wanted<'a> {
    /// The blocks are in order.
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
            heap.edge_at(address).is_some()
                && (address >= LOW_ADDRESSES || heap.depth_for_program(block, address) == 0)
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
    /// Where the blocks that are looked for lie.
    outline: &'a Outline,
    /// The last word that was sifted, which is kept for a pointer that spans two pieces.
    last_word: u64,
    last_word_end: Address,
}

impl<'a> Sieve<'a> {
    pub fn new(heap: &'a ScannedHeap, pass: Pass<'a>, outline: &'a Outline) -> Self {
        Self { heap, pass, outline, last_word: 0, last_word_end: Address::NULL }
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

    /// Passes each aligned word that may be a pointer to `keep`, with its address, its value and the words that
    /// follow it.
    #[inline]
    pub fn find_candidates(
        &self,
        address: Address,
        words: &[Word],
        mut keep: impl FnMut(Address, Address, &[Word]),
    ) {
        let outline = self.outline;
        for (index, word) in words.iter().enumerate() {
            let value = u64::from_le_bytes(*word);
            if outline.may_contain(value) {
                keep(address + index as u64 * 8, Address(value), &words[index + 1..]);
            }
        }
    }

    #[inline]
    fn sift_aligned(&self, address: Address, words: &[Word], mut keep: impl FnMut(Address, Edge, &[Word])) {
        self.find_candidates(address, words, |place, value, following| {
            if let Some(edge) = self.heap.edge_at(value) {
                keep(place, edge, following);
            }
        });
    }

    #[inline]
    fn sift_odd(
        &mut self,
        wanted: &Wanted,
        start: Address,
        words: &[Word],
        mut keep: impl FnMut(Address, Edge, &[Word]),
    ) {
        let outline = self.outline;
        let mut previous = if self.last_word_end == start { self.last_word } else { 0 };
        for (index, word) in words.iter().enumerate() {
            let value = u64::from_le_bytes(*word);
            if outline.may_contain(value & UNTAGGED) || has_unaligned_within(outline, previous, value) {
                self.look_closely(wanted, start + index as u64 * 8, previous, value, &mut keep);
            }
            previous = value;
        }
        self.last_word = previous;
        self.last_word_end = start + words.len() as u64 * 8;
    }

    /// Looks for odd pointers in the word at `address`, and for those that begin in the `previous` word and end
    /// in it.
    #[cold]
    fn look_closely(
        &self,
        wanted: &Wanted,
        address: Address,
        previous: u64,
        value: u64,
        keep: &mut impl FnMut(Address, Edge, &[Word]),
    ) {
        if self.outline.may_contain(value & UNTAGGED)
            && let Some(edge) = wanted.edge_of(self.heap, value)
        {
            keep(address, edge, &[]);
        }
        for skipped in 1..8 {
            let unaligned = unaligned_word(previous, value, skipped);
            if self.outline.may_contain(unaligned)
                && let Some(edge) = self.unaligned_edge(wanted, Address(unaligned))
            {
                keep(address - 8 + skipped, edge, &[]);
            }
        }
    }

    fn unaligned_edge(&self, wanted: &Wanted, address: Address) -> Option<Edge> {
        let edge = self.heap.edge_at(address)?;
        let deepest = if address < LOW_ADDRESSES { 0 } else { LARGEST_HEADER };
        let counts = wanted.contains(edge.to()) && self.heap.depth_for_program(edge.to(), address) <= deepest;
        counts.then_some(edge.made_odd())
    }
}

/// Whether any of the unaligned words that begin in `previous` and end in `next` may lie within an outline.
#[inline]
fn has_unaligned_within(outline: &Outline, previous: u64, next: u64) -> bool {
    // The top byte of a pointer is 0, and would lie in `next`.
    has_zero_byte(next)
        && previous | next != 0
        && (1..8).any(|skipped| outline.may_contain(unaligned_word(previous, next, skipped)))
}

/// Returns the word that begins `skipped` bytes into `previous` and ends in `next`.
#[inline]
fn unaligned_word(previous: u64, next: u64, skipped: u64) -> u64 {
    (previous >> (8 * skipped)) | (next << (64 - 8 * skipped))
}

#[inline]
fn has_zero_byte(word: u64) -> bool {
    const LOW_BITS: u64 = 0x0101_0101_0101_0101;
    const HIGH_BITS: u64 = 0x8080_8080_8080_8080;
    // Subtracting 1 from each byte sets a high bit that was clear only if some byte is 0.
    word.wrapping_sub(LOW_BITS) & !word & HIGH_BITS != 0
}
