//! Carries one process image's messages from its threads to the recorder, with no lock.
//!
//! The queue is a pool of segments. A thread takes a free segment and appends to it, so threads write to a
//! shared cache line only once for each segment. The recorder reads all the segments that are in use, merges
//! their entries by stamp, and takes back each one that it has read to its end.
//!
//! ```text
//!          take             publish             take back
//! free ───────────▶ held ◀──────────▶ resting ─────────────▶ free
//!                            resume
//! ```
//!
//! A thread holds its segment only while it writes one entry. So a thread that ends leaves nothing to
//! clean up, and one that is stopped halfway withholds only that entry. A signal handler that interrupts
//! it finds the segment held, and takes another.
//!
//! An entry is a word with its stamp and kind, the words that `message` defines, and any text. Stamps
//! rise within a segment.

mod layout;
#[cfg(recorder)]
mod reader;
#[cfg(any(agent, test))]
mod writer;

#[cfg(any(agent, test))]
pub use layout::words_for;
pub use layout::{Queue, Segment, Usage};
#[cfg(recorder)]
pub use reader::Entry;
#[cfg(any(agent, test))]
pub use writer::{Bookmark, Held};
