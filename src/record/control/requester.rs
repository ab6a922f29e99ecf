//! Who is waiting for a command to be carried out.

use nix::sys::signal::Signal;

use super::listener::Client;
use crate::record::ingest::WaitingThread;

/// Where a reply goes.
pub enum Requester {
    Pipe,
    Remote(Client),
    /// A thread of a recorded program.
    Thread(WaitingThread),
    /// A thread that has asked whether its process leaks, and whose scan has found lost blocks. The file must be
    /// read to tell whether the program's suppressions cover them.
    LeakQuestion(WaitingThread),
    /// The recorder itself, which then passes this signal on to the command.
    Signal(Signal),
    Nobody,
}

impl Requester {
    /// Whether the reply must wait until the file is up to date. Whoever steers from outside may read the file next.
    /// A recorded program is kept waiting for the disk only when it asks about leaks.
    pub fn waits_for_the_file(&self) -> bool {
        matches!(self, Self::Pipe | Self::Remote(_) | Self::LeakQuestion(_))
    }
}
