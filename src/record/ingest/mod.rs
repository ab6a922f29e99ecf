//! Turns what the agents publish into the recording, and tells the agents what to sample.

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
mod shared;
mod stack_tree;
mod state;
mod thinning;
mod title;

pub use older::OlderBlocks;
pub use pipeline::Ingest;
pub use process::{RecordedProcess, Request, WaitingThread};
pub use recording::OpenRecording;
pub use registration::{RegistrationListener, listen};
pub use stack_tree::StackKey;
