//! The processes that were recorded.

use serde::{Deserialize, Serialize};

use super::BlockNumber;

/// Identifies one process image: a process from its fork or exec to its next exec or its exit. The id is
/// unique within a recording, across all its rotated files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u32);

/// A process image as it begins, or as a rotated file restates it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub comm: String,
    pub command: Vec<String>,
    /// The number of the process's next sample. It is above 0 only in a rotated file.
    pub next_block: BlockNumber,
}
