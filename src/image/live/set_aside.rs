//! The memory that a fork does not preserve, read while the process is held: what it shares with others, and
//! what it has told the kernel to keep from its children.

use std::io;
use std::ops::Range;

use super::pages::Pages;
use crate::address::{Address, AddressRange};
use crate::image::{Memory, Region, Runs, Word, read_up_to};

/// A process that has more such memory than this is held for the whole scan, which needs no copy of it.
pub const MAX_BYTES: u64 = 64 << 20;

struct SetAsidePiece {
    start: Address,
    bytes: Vec<u8>,
    /// The piece is from shared memory that the process had not mapped in.
    is_absent: bool,
}

impl SetAsidePiece {
    fn end(&self) -> Address {
        self.start + self.bytes.len() as u64
    }
}

/// The contents of some regions, as they were at one instant.
pub struct SetAside {
    pub ranges: Runs,
    pub pages: Pages,
    /// The pieces are in order of address, and the memory between them is all zeros.
    pieces: Vec<SetAsidePiece>,
    /// The starts of the regions whose absent pages could not all be read.
    incomplete: Vec<Address>,
}

impl SetAside {
    /// Reads some regions, which are in order of address and have these `pages`. Returns `None` if they hold too
    /// much, or cannot be read.
    pub fn read(memory: &dyn Memory, regions: &[&Region], pages: Pages) -> Option<Self> {
        let mut total: u64 = pages.written.iter().map(|run| run.bytes()).sum();
        if total > MAX_BYTES {
            return None;
        }
        let mut pieces = Vec::new();
        for run in pages.written.iter() {
            let mut bytes = vec![0; run.bytes() as usize];
            if read_up_to(memory, run.start, &mut bytes) < bytes.len() {
                return None;
            }
            pieces.push(SetAsidePiece { start: run.start, bytes, is_absent: false });
        }
        let mut incomplete = Vec::new();
        for region in regions.iter().filter(|region| region.is_shared_data()) {
            let mut keep = |start, words: &[Word]| {
                total += size_of_val(words) as u64;
                if total <= MAX_BYTES {
                    pieces.push(SetAsidePiece {
                        start,
                        bytes: words.as_flattened().to_vec(),
                        is_absent: true,
                    });
                }
            };
            if !memory.read_absent(region, &pages.written, &mut keep) {
                incomplete.push(region.range.start);
            }
        }
        if total > MAX_BYTES {
            return None;
        }
        pieces.sort_by_key(|piece| piece.start);
        let mut ranges = Runs::default();
        for region in regions {
            ranges.push(region.range.clone());
        }
        Some(Self { ranges, pages, pieces, incomplete })
    }

    /// Fills the start of `bytes` from a range that is set aside, and returns how many bytes it has filled.
    fn read_some(&self, range: Range<Address>, bytes: &mut [u8]) -> usize {
        let next_index = self.pieces.partition_point(|piece| piece.end() <= range.start);
        let next = self.pieces.get(next_index);
        let length_up_to = |end: Address| bytes.len().min((end.min(range.end) - range.start) as usize);
        match next {
            Some(piece) if piece.start <= range.start => {
                let length = length_up_to(piece.end());
                let offset = (range.start - piece.start) as usize;
                bytes[..length].copy_from_slice(&piece.bytes[offset..offset + length]);
                length
            }
            _ => {
                let length = length_up_to(next.map_or(Address::MAX, |piece| piece.start));
                bytes[..length].fill(0);
                length
            }
        }
    }
}

/// The memory of a forked copy, in which the regions that were set aside replace the copy's own.
pub struct Overlaid<M> {
    pub copy: M,
    pub set_aside: SetAside,
}

impl<M: Memory> Memory for Overlaid<M> {
    fn read_some(&self, address: Address, bytes: &mut [u8]) -> io::Result<usize> {
        match self.set_aside.ranges.next_from(address) {
            Some(range) if range.start == address => Ok(self.set_aside.read_some(range, bytes)),
            Some(range) => {
                let length = bytes.len().min((range.start - address) as usize);
                self.copy.read_some(address, &mut bytes[..length])
            }
            None => self.copy.read_some(address, bytes),
        }
    }

    fn read_absent(&self, region: &Region, _: &Runs, visit: &mut dyn FnMut(Address, &[Word])) -> bool {
        let absent = self.set_aside.pieces.iter().filter(|piece| piece.is_absent);
        for piece in absent.filter(|piece| region.range.contains(&piece.start)) {
            visit(piece.start, piece.bytes.as_chunks().0);
        }
        !self.set_aside.incomplete.contains(&region.range.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Sevens;

    impl Memory for Sevens {
        fn read_some(&self, _: Address, bytes: &mut [u8]) -> io::Result<usize> {
            bytes.fill(7);
            Ok(bytes.len())
        }
    }

    #[test]
    fn a_read_passes_from_the_copy_through_pieces_and_holes_and_back() {
        let mut ranges = Runs::default();
        ranges.push(Address(12)..Address(18));
        let pieces = vec![SetAsidePiece { start: Address(13), bytes: vec![1, 2, 3], is_absent: false }];
        let set_aside = SetAside { ranges, pages: Pages::default(), pieces, incomplete: Vec::new() };
        let memory = Overlaid { copy: Sevens, set_aside };
        let mut bytes = [9; 10];
        assert_eq!(read_up_to(&memory, Address(10), &mut bytes), 10);
        assert_eq!(bytes, [7, 7, 0, 1, 2, 3, 0, 0, 7, 7]);
        assert_eq!(read_up_to(&memory, Address(15), &mut bytes[..2]), 2);
        assert_eq!(bytes[..2], [3, 0]);
    }
}
