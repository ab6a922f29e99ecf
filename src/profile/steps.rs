//! The events of a replay one by one, for those who list them.

use std::ops::ControlFlow;

use super::block::LiveBlock;
use super::stacks::Stacks;
use crate::format::{Landmark, Note, Origin, Process, StackId, Time};

/// An event in a selected process, or in none. Blocks of discarded profiles and of other heaps, threads or
/// profiles than the selected ones make no steps.
pub struct Step<'a> {
    pub time: Time,
    /// Whether the step lies in the window; for a block's step, whether its allocation does.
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

/// Hears each step, and breaks to end the replay early.
pub type Listener<'a> = &'a mut dyn FnMut(&Stacks, Step) -> ControlFlow<()>;
