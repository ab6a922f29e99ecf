//! The types of everything that a recording holds, with one file for each topic.
//!
//! Types that derive `Serialize` are stored as postcard, so the order of their fields and variants is part
//! of the format. Once a format is released, add variants only at the end of an enum, and fields only at
//! the end of a record.
//!
//! A new kind of record is a variant of [`Note`], with its types in the file of its topic. If it holds ids
//! or sizes, check them in `decode.rs`.

mod block;
mod doubt;
mod file;
mod gap;
mod holders;
mod note;
mod process;
mod residence;
mod scan;
mod stack;
mod time;

pub use self::block::*;
pub use self::doubt::*;
pub use self::file::*;
pub use self::gap::*;
pub use self::holders::*;
pub use self::note::*;
pub use self::process::*;
pub use self::residence::*;
pub use self::scan::*;
pub use self::stack::*;
pub use self::time::*;

/// One record of a recording, as the reader gives it. Every id in it has been defined by an earlier event.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The time of the events that follow; it never goes back.
    Time(Time),
    Sample(ProcessId, Sample),
    /// The block may be unknown to the reader, for example because its profile was discarded.
    Free(ProcessId, BlockNumber),
    Stack(StackNode),
    Module(Module),
    Label(String),
    Process(Process),
    Note(Note),
    Landmark(Landmark),
    /// A record or a chunk that only a later memrec can read.
    Skipped(Importance),
}
