//! What a thread of the program can ask of the recorder, through a mailbox in its queue's header.

use crate::format::ProcessId;
use crate::wire::mailbox::{ABORTING, CallerState, EXITING, LAST_LEAK_CHECK, LEAK_QUESTION};
use crate::wire::patching::PATCH_MODULE;

/// What a thread of the program asks for.
pub enum Request {
    /// The recorder is to carry out a line of the control protocol.
    Command(Vec<u8>),
    /// The process is about to exit, and can be scanned until the thread is answered.
    Exiting,
    /// The process is about to abort, and can be scanned until the thread is answered.
    Aborting,
    /// The process is to be scanned, and the thread told whether there is a leak.
    LeakQuestion,
    /// The process is to be scanned now instead of at its exit.
    LastLeakCheck,
    /// A new module may have an allocator, and none of its code runs until the answer. The word is the
    /// agent's packed request, which holds an address in the module.
    Patch(u64),
}

impl Request {
    /// Reads the text of a mailbox.
    pub(super) fn parse(text: &[u8]) -> Self {
        if let Some(&word) = text.strip_prefix(PATCH_MODULE).and_then(<[u8]>::first_chunk) {
            return Self::Patch(u64::from_le_bytes(word));
        }
        match text {
            EXITING => Self::Exiting,
            ABORTING => Self::Aborting,
            LEAK_QUESTION => Self::LeakQuestion,
            LAST_LEAK_CHECK => Self::LastLeakCheck,
            line => Self::Command(line.to_vec()),
        }
    }
}

/// A thread that waits at a mailbox for its answer.
#[derive(Clone, Copy)]
pub struct WaitingThread {
    pub process: ProcessId,
    pub caller: CallerState,
    pub(super) mailbox: usize,
}
