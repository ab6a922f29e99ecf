//! What scans found.

use serde::{Deserialize, Serialize};

use super::{BlockNumber, ModuleAddress};

/// What a reachability scan found of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Lost,
    /// Held only by lost blocks; `owner` is the one called [`Verdict::Lost`].
    Indirect {
        owner: BlockNumber,
    },
    Reachable(Holder),
}

/// The root from which a block was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Holder {
    Global(ModuleAddress),
    /// A thread's stack or registers.
    Stack,
    ThreadLocal,
    /// Memory that the program mapped itself.
    Mapping,
    /// The dynamic loader allocated the block, or one that holds it.
    Loader,
}
