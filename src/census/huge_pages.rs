//! How much memory is resident only because the kernel hands it out in transparent huge pages.

use super::Census;
use super::words::WORD_BYTES;
use crate::image::Image;

/// About this many pieces of memory are read, evenly spread over the regions that have huge pages.
const SAMPLES: u64 = 4096;
const PIECE_WORDS: usize = 512;
const PIECE_BYTES: u64 = WORD_BYTES * PIECE_WORDS as u64;

/// Estimates the bytes in huge pages that are all zeros and in no block. Zeros are the only sign that memory has
/// never been used.
pub fn blank_in_huge_pages(image: &Image, census: &Census) -> u64 {
    let regions = || image.regions.iter().filter(|region| region.huge > 0);
    let resident: u64 = regions().map(|region| region.resident).sum();
    // One in every `step` pieces is read. An odd step falls on all parts of a huge page alike.
    let step = (resident / PIECE_BYTES / SAMPLES) | 1;
    let mut pieces_passed = 0u64;
    let mut blank = 0;
    for region in regions() {
        let mut blank_pieces = 0;
        for run in image.resident.within(region.range.clone()) {
            let pieces_to_skip = pieces_passed.next_multiple_of(step) - pieces_passed;
            let first = run.start + pieces_to_skip * PIECE_BYTES;
            for piece in first.steps(step * PIECE_BYTES).take_while(|&piece| piece < run.end) {
                let may_be_in_block = census.blocks.at(piece + 1).is_some() || census.is_broken_at(piece);
                if !may_be_in_block && image.words(piece) == Some([0; PIECE_WORDS]) {
                    blank_pieces += 1;
                }
            }
            pieces_passed += (run.end - run.start) / PIECE_BYTES;
        }
        blank += region.huge.min(blank_pieces * step * PIECE_BYTES);
    }
    blank
}
