//! The format of a chunk, and the walk from one chunk to the next.
//!
//! ```text
//! chunk   size of the chunk before, if that is free | own size and three flags | the block ...
//! ```
//!
//! Chunks fill each heap without gaps. A chunk is in use if a flag in the next chunk says so, and its block then runs
//! on into that next chunk's first word.

use std::io;
use std::ops::Range;

use crate::address::Address;
use crate::census::words::WORD_BYTES;
use crate::image::ImageReader;

pub const HEADER_BYTES: u64 = 16;
/// A chunk's address and its size are both multiples of this.
pub const CHUNK_ALIGNMENT: u64 = 16;
pub const MIN_CHUNK_BYTES: u64 = 32;

/// The flag that says that the chunk before this one is in use.
pub const PREVIOUS_IN_USE: u64 = 1;
/// The flag of a chunk that has a mapping to itself.
pub const MAPPED: u64 = 2;
/// The flag of a chunk in any arena but the main one.
pub const IN_THREAD_ARENA: u64 = 4;
const ALL_FLAGS: u64 = PREVIOUS_IN_USE | MAPPED | IN_THREAD_ARENA;

/// The size of a chunk, from the second word of its header.
#[inline]
pub fn chunk_bytes(size_word: u64) -> u64 {
    size_word & !ALL_FLAGS
}

/// Whether the second word of a header has a properly aligned size, and exactly these flags.
pub fn has_only_flags(size_word: u64, flags: u64) -> bool {
    size_word % CHUNK_ALIGNMENT == flags
}

/// How much the program may use of a block, by the header before it.
pub fn usable_size(reader: &mut ImageReader, block: Address) -> io::Result<u64> {
    let [_, size_word] = reader.pair(block - HEADER_BYTES)?;
    // A mapped chunk has no next chunk whose first word it could use.
    let overhead = if size_word & MAPPED == 0 { WORD_BYTES } else { HEADER_BYTES };
    Ok(chunk_bytes(size_word).saturating_sub(overhead))
}

/// Where a walk of chunks has ended.
pub struct WalkEnd {
    /// The end of the range, or the first place that has no proper chunk.
    pub chunk: Address,
    /// The last proper chunk, if there was one.
    pub previous: Option<Address>,
}

/// Walks the chunks from the start of `range`, and passes each block in use to `visit`. `arena_flag` is
/// [`IN_THREAD_ARENA`], or 0 for the main arena.
#[inline]
pub fn walk_chunks(
    range: Range<Address>,
    arena_flag: u64,
    reader: &mut ImageReader,
    mut visit: impl FnMut(Range<Address>),
) -> io::Result<WalkEnd> {
    let mut chunk = range.start;
    let mut previous = None;
    let [_, mut size_word] = reader.pair(chunk)?;
    while chunk < range.end {
        let size = chunk_bytes(size_word);
        if size < MIN_CHUNK_BYTES || !size.is_multiple_of(CHUNK_ALIGNMENT) || size > range.end - chunk {
            break;
        }
        let next = chunk + size;
        let [footer, next_size_word] = reader.pair(next)?;
        let is_free = next_size_word & PREVIOUS_IN_USE == 0;
        if is_free {
            // A free chunk repeats its size at its end. Free neighbours merge, so the chunk before must be in use.
            if footer != size || size_word & PREVIOUS_IN_USE == 0 {
                break;
            }
        } else if size_word & (MAPPED | IN_THREAD_ARENA) == arena_flag {
            visit(chunk + HEADER_BYTES..next + WORD_BYTES);
        } else {
            break;
        }
        previous = Some(chunk);
        chunk = next;
        size_word = next_size_word;
    }
    Ok(WalkEnd { chunk, previous })
}
