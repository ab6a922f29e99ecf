//! Stands in for `src/wire/mod.rs`.

#[path = "../../src/wire/control.rs"]
pub mod control;
#[path = "../../src/wire/message.rs"]
pub mod message;
#[path = "../../src/wire/queue/mod.rs"]
pub mod queue;
#[path = "../../src/wire/sole_writer.rs"]
pub mod sole_writer;

pub use loom::sync::atomic;

/// Room for an allocation and a free.
const SEGMENT_WORDS: usize = 6;
pub const MAX_SEGMENTS: usize = 4;

#[derive(Default)]
#[repr(C, align(128))]
pub struct OwnLine<T>(pub T);
