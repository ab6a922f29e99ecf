//! Finds which of an image's blocks are lost, who holds the others, and where its resident memory is.
//!
//! ```text
//! image ──▶ heap ──▶ sweep ──▶ walk ──▶ reach ──▶ verdicts, holders, resident memory
//! ```
//!
//! Any word that points into a block, or just past its end, keeps the block alive, unless types prove the word dead.
//! A block is therefore never wrongly called lost, unless its only pointer is encoded or out of memrec's sight.

mod analysis;
mod compact;
mod dominators;
#[cfg(test)]
mod fuzzing;
mod graph;
mod heap;
mod holders;
mod inherited;
mod lists;
mod live;
mod lost;
mod parallel;
mod pointers;
mod reach;
mod records;
mod residence;
mod retention;
mod room;
mod roots;
mod snapshot;
mod sweep;
#[cfg(test)]
mod tests;
mod trust;
mod types;
mod unrecorded;
mod verdicts;
mod votes;
mod walk;

pub use live::{ScanHost, Scanned, blocks_of_process, scan_process};
pub use room::Room;
pub use snapshot::{Inheritance, Maker, ModuleMap, RecordedBlock, Snapshot};
pub use types::Types;
pub use unrecorded::{scan_image, scan_unrecorded};
