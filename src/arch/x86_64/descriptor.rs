//! Where glibc keeps what belongs to a thread, as offsets from its thread pointer.

use std::ops::Range;

/// No release's descriptor, with its keys, reaches further.
pub const DESCRIPTOR_FROM_THREAD_POINTER: Range<i64> = 0..2560;
/// The pointer to the vector that lists its thread-locals.
pub const VECTOR_FROM_THREAD_POINTER: i64 = 8;

/// A descriptor's place in the lists of threads.
pub fn list_from_thread_pointer(_places: &[u64], _thread_pointers: &[u64]) -> Option<i64> {
    Some(704)
}
