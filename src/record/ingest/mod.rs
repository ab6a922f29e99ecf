//! Turns what the agents publish into the recording, and tells the agents what to sample.
//!
//! The recorder drains in *rounds*. In each, `processes` merges all queues into one order of time, `drain`
//! and `merge` read one queue, `state` applies each message to its process, and `recording` encodes the
//! result. `pipeline` ties these together for the rest of the recorder.

mod addresses;
mod clock;
mod code;
mod drain;
mod end_watch;
#[cfg(test)]
mod fuzzing;
mod gaps;
mod ignored;
mod lineage;
mod live;
mod lot;
mod memory_kills;
mod merge;
mod older;
mod pace;
mod pipeline;
mod process;
mod processes;
mod profiles;
mod recording;
mod registration;
mod requests;
mod resident;
mod shared;
mod stack_tree;
mod state;
mod thinning;
mod title;

pub use older::OlderBlocks;
pub use pipeline::Ingest;
pub use process::RecordedProcess;
pub use recording::OpenRecording;
pub use registration::{RegistrationListener, listen};
pub use requests::{Request, WaitingThread};
pub use stack_tree::StackKey;
