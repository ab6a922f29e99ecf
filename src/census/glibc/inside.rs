//! Finds the threads that are in the middle of `malloc`, `realloc` or `free`, and the blocks that they are working on.
//!
//! Such a thread may have only the address of a block's chunk, which is 16 bytes before the block. In any other
//! thread, that address would count as a pointer into the end of the previous block.

use rustc_hash::FxHashSet;

use super::arenas::Malloc;
use super::chunks::HEADER_BYTES;
use crate::address::Address;
use crate::census::{Blocks, words};
use crate::image::{Image, PageCache};

/// All of malloc's code lies within this many bytes of the function of that name.
const CODE_BYTES: u64 = 32 << 10;
/// malloc's own frames, and the first of its caller's, take less of a stack than this.
const FRAME_BYTES: u64 = 512;
/// A signal's frame takes less than this, with the largest vector registers.
const SIGNAL_FRAME_BYTES: u64 = 16 << 10;

/// Returns the registers and the innermost stack words of the threads that may be inside malloc. `code` is the
/// address of the function `malloc`, if the caller knows it.
pub fn words_of_threads_inside(image: &Image, malloc: &Malloc, code: Option<Address>) -> Vec<Address> {
    let code = code.or_else(|| image.modules.libcs().first()?.symbol("malloc"));
    // In a stripped static program, any code may be malloc's.
    let may_be_malloc = |pc: Address| code.is_none_or(|code| pc.0.abs_diff(code.0) < CODE_BYTES);
    let arenas = FxHashSet::from_iter(malloc.arenas.iter().map(|arena| arena.state.start.0));
    let mut cache = PageCache::new(image);
    let mut values = Vec::new();
    for thread in &image.threads {
        let top_of_stack = || words::read(image, thread.lowest_in_use, FRAME_BYTES);
        let own_words = || [&thread.registers[..], &top_of_stack()].concat();
        let pc = Address(thread.innermost.pc);
        let is_inside = if thread.is_waiting {
            thread.futex.is_some_and(|lock| arenas.contains(&lock.0))
        } else {
            // malloc calls other code in glibc, to take a lock or to copy a block. An arena's address is then in a
            // register or on the stack.
            let is_in_glibc = image.modules.at(pc).is_some_and(|module| module.kind.is_glibc());
            may_be_malloc(pc) || (is_in_glibc && own_words().iter().any(|word| arenas.contains(word)))
        };
        if is_inside {
            values.extend(own_words());
        }
        for [handler, interrupted] in image.frames(thread, &mut cache).array_windows() {
            if handler.is_signal && may_be_malloc(interrupted.pc) {
                // The signal's frame has the registers of the code that it has interrupted.
                let saved = handler.stack_pointer;
                let bytes = (interrupted.stack_pointer - saved).min(SIGNAL_FRAME_BYTES);
                values.extend(words::read(image, saved, bytes));
                values.extend(words::read(image, interrupted.stack_pointer, FRAME_BYTES));
            }
        }
    }
    values.into_iter().map(Address).collect()
}

/// Returns the blocks whose chunks the words of [`words_of_threads_inside`] point to.
pub fn blocks_in_flight(in_flight: &[Address], blocks: &Blocks) -> Vec<Address> {
    let starts = in_flight.iter().map(|&chunk| chunk + HEADER_BYTES);
    starts.filter(|&start| blocks.starting_at(start).is_some()).collect()
}
