//! Recognizes the tables of functions that tell a block's type, with no debug info.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::address::Address;
use crate::format::VtableFound;
use crate::image::{Backing, Image, Word};
use crate::scan::heap::ScannedHeap;
use crate::scan::pointers::FunctionTable;

/// A table of functions is looked for among this many of a block's first words.
const HEADER_WORDS: usize = 4;
/// A table of functions is looked for among this many of the words that follow a pointer.
pub const FOLLOWING_WORDS: usize = 3;
/// Trying an address costs a read, so a heap full of pointers to constants has only this many of them tried.
const MAX_TABLES_TRIED: usize = 20_000;

/// A part of a module that the program cannot write.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ModulePart {
    Constants,
    Code,
}

pub struct VtableFinder<'a> {
    image: &'a Image,
    /// The read-only parts of all modules, in order of address.
    parts: Vec<(Range<Address>, ModulePart)>,
    /// The addresses from the start of the first part to the end of the last.
    extent: Range<Address>,
    /// The gap between two parts that an address last fell into. It usually has the heap, and so most addresses.
    last_gap: Range<Address>,
    /// The answers for the addresses that have been tried.
    is_table: FxHashMap<Address, bool>,
}

impl<'a> VtableFinder<'a> {
    pub fn new(image: &'a Image) -> Self {
        let mut parts = Vec::new();
        for region in &image.regions {
            if region.backing == Backing::PrivateFile && !region.is_writable {
                let part = if region.is_executable { ModulePart::Code } else { ModulePart::Constants };
                parts.push((region.range.clone(), part));
            }
        }
        let extent = match (parts.first(), parts.last()) {
            (Some((first, _)), Some((last, _))) => first.start..last.end,
            _ => Range::default(),
        };
        Self { image, parts, extent, last_gap: Range::default(), is_table: FxHashMap::default() }
    }

    /// Finds a table among a block's first words. A table that follows a pointer is passed over, since it belongs to
    /// the block that the pointer leads to.
    #[inline]
    pub fn inside(&mut self, words: &[Word], heap: &ScannedHeap) -> Option<FunctionTable> {
        let follows_pointer =
            |index: usize| index > 0 && heap.census.blocks.at(address_in(words, index - 1)).is_some();
        let mut header = 0..words.len().min(HEADER_WORDS);
        let index =
            header.find(|&index| self.is_table(address_in(words, index)) && !follows_pointer(index))?;
        Some(FunctionTable {
            address: address_in(words, index),
            found: VtableFound::InBlock(index as u8 * 8),
        })
    }

    /// Finds a table among the words that follow a pointer. A Rust `dyn` has its vtable in the next word. A
    /// `std::function` has a spare word there, and then two functions.
    #[inline]
    pub fn beside(&mut self, following: &[Word]) -> Option<FunctionTable> {
        let next = address_in(following, 0);
        if self.is_table(next) {
            return Some(FunctionTable { address: next, found: VtableFound::AfterPointer });
        }
        let mut is_code = |index: usize| self.part_at(address_in(following, index)) == Some(ModulePart::Code);
        if is_code(1) && is_code(2) {
            return Some(FunctionTable {
                address: address_in(following, 1),
                found: VtableFound::FunctionManager,
            });
        }
        None
    }

    #[inline]
    fn is_table(&mut self, address: Address) -> bool {
        address.is_aligned(8)
            && self.part_at(address) == Some(ModulePart::Constants)
            && self.looks_like_table(address)
    }

    /// A table begins with the address of a function. The exception is Rust's vtable for a type with nothing to drop,
    /// which begins with a zero, a size and an alignment.
    fn looks_like_table(&mut self, address: Address) -> bool {
        if let Some(&known) = self.is_table.get(&address) {
            return known;
        }
        if self.is_table.len() == MAX_TABLES_TRIED {
            return false;
        }
        let is_table = match self.image.words(address) {
            Some([0, size, alignment]) => alignment.is_power_of_two() && size.is_multiple_of(alignment),
            Some([first, ..]) => self.part_at(Address(first)) == Some(ModulePart::Code),
            None => false,
        };
        self.is_table.insert(address, is_table);
        is_table
    }

    #[inline]
    fn part_at(&mut self, address: Address) -> Option<ModulePart> {
        if !self.extent.contains(&address) || self.last_gap.contains(&address) {
            return None;
        }
        let index = self.parts.partition_point(|(range, _)| range.end <= address);
        let (range, part) = &self.parts[index];
        if address < range.start {
            let (previous, _) = &self.parts[index - 1];
            self.last_gap = previous.end..range.start;
            return None;
        }
        Some(*part)
    }
}

/// Returns the word at `index` as an address, or null if there is no such word.
#[inline]
fn address_in(words: &[Word], index: usize) -> Address {
    words.get(index).map_or(Address::NULL, |word| Address(u64::from_le_bytes(*word)))
}
