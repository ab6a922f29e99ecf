//! A cache for small reads whose addresses are in no order, but are often near earlier ones.

use super::Image;
use crate::address::Address;

/// No architecture has smaller pages, so a piece can be read whole or not at all.
const PIECE_BYTES: usize = 4096;
const SLOTS: usize = 1024;
/// The multiplier of Fibonacci hashing, which is 2^64 divided by the golden ratio.
const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

struct CachedPiece {
    start: Address,
    is_readable: bool,
    bytes: [u8; PIECE_BYTES],
}

/// Keeps up to 4 MiB of what it has read, since each read of a live image is a system call.
pub struct PageCache<'a> {
    image: &'a Image,
    slots: Vec<Option<Box<CachedPiece>>>,
}

impl<'a> PageCache<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, slots: std::iter::repeat_with(|| None).take(SLOTS).collect() }
    }

    /// Fills `bytes` from an address. Returns `None` unless all of them can be read.
    pub fn read(&mut self, mut address: Address, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let known = self.bytes_from(address)?;
            let length = known.len().min(bytes.len());
            bytes.split_off_mut(..length)?.copy_from_slice(&known[..length]);
            address += length as u64;
        }
        Some(())
    }

    pub fn word(&mut self, address: Address) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word)?;
        Some(u64::from_le_bytes(word))
    }

    /// The bytes from an address to the end of its piece.
    fn bytes_from(&mut self, address: Address) -> Option<&[u8]> {
        let start = address.align_down(PIECE_BYTES as u64);
        // Different stacks and heaps have the same low bits, so the slot depends on the upper bits too.
        let hash = start.0.wrapping_mul(HASH_MULTIPLIER);
        let slot = (hash >> (u64::BITS - SLOTS.ilog2())) as usize;
        let unused =
            || Box::new(CachedPiece { start: Address::MAX, is_readable: false, bytes: [0; PIECE_BYTES] });
        let piece = self.slots[slot].get_or_insert_with(unused);
        if piece.start != start {
            piece.start = start;
            piece.is_readable = self.image.read(start, &mut piece.bytes).is_some();
        }
        if !piece.is_readable {
            return None;
        }
        Some(&piece.bytes[(address - start) as usize..])
    }
}
