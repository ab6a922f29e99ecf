//! Where glibc keeps what belongs to a thread, as offsets from its thread pointer.

use std::ops::Range;

/// No release's descriptor, with its keys, reaches further.
pub const DESCRIPTOR_FROM_THREAD_POINTER: Range<i64> = -1920..16;
/// The pointer to the vector that lists its thread-locals.
pub const VECTOR_FROM_THREAD_POINTER: i64 = 0;

/// A descriptor's place in the lists of threads. It depends on the descriptor's size, which varies, so it is
/// taken from a thread whose pointer is known.
pub fn list_from_thread_pointer(places: &[u64], thread_pointers: &[u64]) -> Option<i64> {
    let offsets = |&pointer: &u64| places.iter().map(move |place| place.wrapping_sub(pointer).cast_signed());
    thread_pointers.iter().flat_map(offsets).find(|offset| DESCRIPTOR_FROM_THREAD_POINTER.contains(offset))
}
