//! The recorder: launches or enters a program, drains its events into a file, and is steered meanwhile.
//!
//! Each part imports only those above it in this list.
//!
//! | Part | Job |
//! |---|---|
//! | `options`, `schedule` | Say what is to be recorded, and when each periodic task is due |
//! | `limits`, `own_proc` | Fit the recorder to the container that it runs in |
//! | `launch` | Starts the command, and follows it to its end |
//! | `modules` | Identifies the files that processes have loaded |
//! | `output` | Names, writes and rotates the file |
//! | `auto_sampling` | Chooses the sampling interval, unless the user has |
//! | `ingest` | Turns what agents publish into records |
//! | `allocators` | Finds the allocators that are linked into modules, and has them patched |
//! | `control` | Receives commands, and carries them out |
//! | `scans` | Decides when to scan which process, and records the results |
//! | `inbox`, `wakeups` | Wake the recorder when there is something to do |
//! | `admission`, `entering` | Decide which processes are recorded, and load the agent into running ones |
//! | `finished`, `recorder`, `start` | Set a recording up, run its loop, and hand back the result |
//! | `scan_only` | Writes the recording of `memrec scan`, which needs no loop |

mod admission;
mod allocators;
mod auto_sampling;
mod control;
mod entering;
mod finished;
mod inbox;
mod ingest;
mod launch;
mod limits;
mod modules;
mod options;
mod output;
mod own_proc;
mod recorder;
mod scan_only;
mod scans;
mod schedule;
mod start;
mod wakeups;

pub use control::remote;
pub use finished::Finished;
pub use launch::{AlreadyReported, NotRun};
pub use options::{ControlPipe, Delay, RecordOptions, Sampling, ScanWhen, Subject, Switch};
pub use scan_only::{ScanSubject, record_scan};
pub use start::record;
