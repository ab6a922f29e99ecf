//! Starts the command with the agent inside, and follows it to its end.

mod beside;
mod command;
mod execs;
mod identity;
mod inherited;
mod library;
mod signals;
mod subject;

pub use beside::{AlreadyReported, StartedProcess, fork_recorder};
pub use command::{NotRun, locate, spawn};
pub use execs::{ExpectedPrograms, only_lists_libraries};
pub use identity::{AnnouncedProcess, ProcessIdentity};
pub use library::UnpackedAgent;
pub use signals::{ReceivedSignal, Signals};
pub use subject::{End, SubjectProcess, stderr_has_room};
