//! Tells which of an allocator's structures a thread may be half way through changing.
//!
//! Without symbols, nothing says which code is the allocator's. But a thread that is changing a structure has that
//! structure's address in a register or in its innermost frames. Only such *in-flight* structures may fail to add up
//! without a doubt being raised, and the blocks that they describe are never called lost.

use std::ops::Range;

use super::words::{self, WORD_BYTES};
use crate::address::Address;
use crate::image::{Image, PageCache};

/// An allocator's frames take less of a stack than this, and so does a signal's frame.
const FRAME_BYTES: u64 = 16 << 10;

/// The values in the registers and the innermost frames of the threads that are at work, in ascending order.
pub struct InFlight(Vec<Address>);

impl InFlight {
    /// Collects the values of the threads that are running, or waiting for one of the allocator's locks.
    ///
    /// `is_lock` recognizes those locks by their addresses. `stack_ends` is sorted, and has the addresses of the
    /// allocator's own thread-locals. Those lie just above a stack, and must not be read as part of it.
    pub fn of(image: &Image, is_lock: impl Fn(Address) -> bool, stack_ends: &[Address]) -> Self {
        let frames_from = |start: Address| {
            let next_end = stack_ends.get(stack_ends.partition_point(|&end| end < start));
            let bytes = next_end.map_or(FRAME_BYTES, |&end| FRAME_BYTES.min(end - start));
            words::read(image, start.align_down(WORD_BYTES), bytes)
        };
        let mut cache = PageCache::new(image);
        let mut values = Vec::new();
        for thread in &image.threads {
            if !thread.is_waiting || thread.futex.is_some_and(&is_lock) {
                values.extend(&thread.registers);
                values.extend(frames_from(thread.lowest_in_use));
            }
            // A signal's frame has the registers of the code that it has interrupted.
            for [handler, interrupted] in image.frames(thread, &mut cache).array_windows() {
                if handler.is_signal {
                    values.extend(frames_from(handler.stack_pointer));
                    values.extend(frames_from(interrupted.stack_pointer - image.processor.red_zone));
                }
            }
        }
        values.sort_unstable();
        values.dedup();
        Self(values.into_iter().map(Address).collect())
    }

    /// Whether a thread that is at work has an address in this range.
    pub fn touches(&self, range: Range<Address>) -> bool {
        let index = self.0.partition_point(|&value| value < range.start);
        self.0.get(index).is_some_and(|value| range.contains(value))
    }
}
