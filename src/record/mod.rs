//! The recorder: launches or enters a program, drains its events into a file, and is steered meanwhile.
//!
//! Each part imports only those above it in this list.
//!
//! | Part | Job |
//! |---|---|
//! | `launch` | Starts the command, and follows it to its end |
//! | `modules` | Identifies the files that processes have loaded |
//! | `output` | Names, writes and rotates the file |
//! | `ingest` | Turns what agents publish into records |
//! | `control` | Receives commands, and carries them out |
//! | `scans` | Decides when to scan which process, and records the results |
//! | `wakeups`, `recorder`, `start` | The loop that drives them all |

mod control;
mod inbox;
mod ingest;
mod launch;
mod modules;
mod options;
mod output;
mod recorder;
mod scans;
mod schedule;
mod start;
mod wakeups;

pub use control::remote;
pub use launch::NotRun;
pub use options::{ControlPipe, Delay, Options, Sampling, Subject, Switch};
pub use start::record;
