//! One request for scans: why it was made, who waits for it, and how far it has come.

use std::collections::VecDeque;
use std::time::Instant;

use super::results::ScanContext;
use crate::format::{Occasion, ProcessId};
use crate::process::Pid;
use crate::record::control::{Reply, Requester};

/// Why some processes are scanned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Exit,
    Abort,
    /// SIGTERM is about to be passed on, or the recording to be finished.
    End,
    /// A command has asked for a scan, or `--scan` has at a peak or after an interval.
    Meanwhile,
    /// The process may be killed for lack of memory at any moment.
    NearLimit,
    /// The program wants to be told whether it has a leak.
    LeakQuestion,
    /// The program wants this scan to count, and not one at its exit.
    LastLeakCheck,
}

impl Purpose {
    pub fn occasion(self) -> Occasion {
        match self {
            Self::Exit => Occasion::Exit,
            Self::Abort | Self::End | Self::LastLeakCheck => Occasion::End,
            Self::Meanwhile | Self::NearLimit | Self::LeakQuestion => Occasion::Meanwhile,
        }
    }
}

/// A request to scan some processes, one after another.
pub struct ScanOrder {
    pub requester: Requester,
    pub purpose: Purpose,
    /// The processes whose scans have not begun.
    pub remaining: VecDeque<ProcessId>,
    pub running: Option<RunningScan>,
    /// The message of the last scan that failed.
    pub failure: Option<String>,
    pub has_found_lost_blocks: bool,
}

/// The one scan of an order that is under way.
pub struct RunningScan {
    pub process: ProcessId,
    pub pid: Pid,
    pub name: String,
    pub began: Instant,
    /// This is `None` until the process has been held.
    pub context: Option<ScanContext>,
}

impl ScanOrder {
    pub fn new(requester: Requester, purpose: Purpose, remaining: VecDeque<ProcessId>) -> Self {
        Self { requester, purpose, remaining, running: None, failure: None, has_found_lost_blocks: false }
    }

    pub fn is_scanning(&self, process: ProcessId) -> bool {
        self.running.as_ref().is_some_and(|running| running.process == process)
    }

    /// Whether this order is scanning the process, or is going to.
    pub fn covers(&self, process: ProcessId) -> bool {
        self.is_scanning(process) || self.remaining.contains(&process)
    }

    pub fn is_done(&self) -> bool {
        self.running.is_none() && self.remaining.is_empty()
    }

    /// Returns the reply to a finished order, and who is to get it.
    pub fn into_answer(self) -> (Requester, Reply) {
        match (self.purpose, self.requester) {
            (Purpose::LeakQuestion, Requester::Thread(thread)) if self.has_found_lost_blocks => {
                (Requester::LeakQuestion(thread), Ok(None))
            }
            (Purpose::LeakQuestion, requester) => (requester, Err("no leak was found".into())),
            (_, requester) => (requester, self.failure.map_or(Ok(None), Err)),
        }
    }
}
