//! Searches an image's memory for words: in tables that are mostly empty, and among a module's variables.

use std::ops::Range;

use crate::address::{Address, AddressRange};
use crate::image::{Image, ImageReader, Module};

pub const WORD_BYTES: u64 = 8;
/// A table is read in pieces of this size. They are small, because a caller may stop at any word.
const PIECE_BYTES: u64 = 4096;

/// Reads as many words of the `bytes` from `start` on as are readable.
pub fn read(image: &Image, start: Address, bytes: u64) -> Vec<u64> {
    image.words_up_to(start, (bytes / WORD_BYTES) as usize)
}

/// Yields the address and the value of each word in a range that is not zero. Only written pages are read.
pub fn nonzero(image: &Image, range: Range<Address>) -> impl Iterator<Item = (Address, u64)> {
    let pieces = image.written.within(range).flat_map(|run| {
        let starts = run.start.steps(PIECE_BYTES).take_while(move |&start| start < run.end);
        starts.map(move |start| start.span(PIECE_BYTES).overlap(&run))
    });
    let words =
        pieces.flat_map(|piece| piece.start.steps(WORD_BYTES).zip(read(image, piece.start, piece.bytes())));
    words.filter(|&(_, word)| word != 0)
}

/// Returns the address and the value of each word among a module's variables whose value is `wanted`.
pub fn among_variables(
    reader: &mut ImageReader,
    module: &Module,
    wanted: impl Fn(Address) -> bool,
) -> Vec<(Address, Address)> {
    let mut found = Vec::new();
    let result = reader.read(module.variables(), |start, words| {
        for (index, word) in words.iter().enumerate() {
            let value = Address(u64::from_le_bytes(*word));
            if !value.is_null() && wanted(value) {
                found.push((start + WORD_BYTES * index as u64, value));
            }
        }
    });
    // The read fails if the process has ended. The sweep, which comes later, reports that.
    result.ok();
    found
}

/// Yields the addresses that are multiples of `alignment` and lie on written pages.
pub fn written_boundaries(image: &Image, alignment: u64) -> impl Iterator<Item = Address> {
    let within = move |run: Range<Address>| {
        run.start.align_up(alignment).steps(alignment).take_while(move |&address| address < run.end)
    };
    image.written.iter().flat_map(within)
}
