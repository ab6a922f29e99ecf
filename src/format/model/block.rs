//! The allocations that were sampled.

use serde::{Deserialize, Serialize};

use super::{StackId, Time};

/// Counts a process's samples from 0. With the [`super::ProcessId`], it is a block's identity in every file
/// of its recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockNumber(pub u64);

/// A kind of memory. Kinds never add up into one total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Heap {
    #[default]
    Malloc,
    AnonymousMap,
    FileMap,
    Pool,
}

/// Where and how a sample was taken. Consecutive samples usually agree in this, so it is stored only when
/// it changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub tid: u32,
    pub heap: Heap,
    /// Profiles count from 1.
    pub profile: u32,
    /// The mean sampling interval in bytes at which the sample was taken. It is 0 if the block was certain to
    /// be sampled.
    pub interval: u64,
}

/// One sampled allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub number: BlockNumber,
    pub time: Time,
    pub stack: StackId,
    /// The bytes requested.
    pub size: u64,
    pub origin: Origin,
}
