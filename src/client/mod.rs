//! What programs use to steer a recording: `memrec.h`, and the same for Rust.

mod allocator;
mod calls;
mod export;

pub use allocator::Recorded;
pub use calls::{Refused, discard, mark, pool_alloc, pool_free, scan, start, stop};
