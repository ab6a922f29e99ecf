//! The events of a replay one by one, for the views that list them.

use std::ops::ControlFlow;

use super::block::LiveBlock;
use super::stacks::Stacks;
use crate::format::{Landmark, Note, Origin, Process, StackId, Time};

/// An event that belongs to a selected process, or to no process. A block makes steps only if its heap, thread
/// and profile are selected, and its profile was not discarded.
pub struct Step<'a> {
    pub time: Time,
    /// Whether the step lies in the window. For a step with a block, the time of the allocation decides.
    pub within_window: bool,
    pub pid: Option<u32>,
    /// The block that the step is about, with its stack.
    pub block: Option<(LiveBlock, StackId)>,
    pub kind: StepKind<'a>,
}

pub enum StepKind<'a> {
    /// A block begins, or is carried over from a file that was not read.
    Began(Origin),
    Freed,
    /// A process begins. A rotated file that restates it makes no second step.
    Process(&'a Process),
    Note(&'a Note),
    Landmark(&'a Landmark),
}

/// A function that is called for each step. It may break to end the replay early.
pub type Listener<'a> = &'a mut dyn FnMut(&Stacks, Step) -> ControlFlow<()>;
