//! Where glibc keeps what belongs to a thread, as offsets from its thread pointer.

/// Its descriptor's place in the lists of threads.
pub const LIST_FROM_THREAD_POINTER: i64 = 704;
/// The pointer to the vector that lists its thread-locals.
pub const VECTOR_FROM_THREAD_POINTER: i64 = 8;
