//! Replays recordings into estimates for each stack.
//!
//! A replay is one streaming pass. Its memory grows with the live blocks and the distinct stacks, and not
//! with the number of events. Separate recordings are replayed one after another, and their figures add up.

mod block;
mod chains;
mod columns;
mod curve;
mod facts;
mod follow;
mod inputs;
mod ledger;
mod levels;
mod limits;
mod live;
mod name_pattern;
mod peak;
mod process_state;
mod read_ahead;
mod replay;
mod scans;
mod selection;
mod stacks;
mod steps;
mod tally;
mod time_bins;

use anyhow::Result;

use crate::format::{Shape, StackId};
pub use chains::{ChainFinder, Chains};
pub use curve::{Curve, LAYERS, Point};
pub use facts::{Facts, ProcessImage};
pub use follow::Follower;
pub use inputs::{Inputs, rotated_before};
use ledger::Ledger;
pub use ledger::{Basis, Facet, Fate, Split};
pub use name_pattern::NamePattern;
use replay::Replay;
pub use scans::{Scan, ScanReport};
pub use selection::{Moment, Selection, Span};
pub use stacks::{Interner, Stacks};
pub use steps::{Listener, Step, StepKind};
pub use tally::{CONFIDENCE, Figures, PackedTally, Sizes, Tally, detection_limit};
pub use time_bins::{BinEntry, BinLevel, TimeBins};

/// What a replay keeps beside each bucket's figures. Each costs memory, so a view asks for what it needs.
#[derive(Clone, Copy, Debug)]
pub struct Extras {
    /// Keep what became of the blocks that were never freed.
    pub leftovers: bool,
    /// Keep a [`TimeBins`] with at most this many bins.
    pub time_bins: Option<u16>,
    /// Keep a [`ChainFinder`].
    pub chains: bool,
}

impl Default for Extras {
    fn default() -> Self {
        Self { leftovers: true, time_bins: None, chains: false }
    }
}

/// What a replay is to count.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub selection: Selection,
    pub split: Split,
    pub extras: Extras,
    /// Only totals are wanted, so a stack is kept as no more than its outermost frame.
    pub without_stacks: bool,
    /// The layer of the curve for each bucket of an earlier replay of the same inputs, or `None` to leave
    /// a bucket out. Without this, the curve is the whole heap in one layer.
    pub layers: Option<Vec<Option<u8>>>,
}

/// Gives each type of block a number, for [`Split::Type`].
pub trait Typer {
    /// The type of a block with this stack and size, if it can be told.
    fn type_of(&mut self, stacks: &Stacks, stack: StackId, size: u64) -> Option<u32>;

    /// The type of blocks that a census found, and that have no stack.
    fn type_of_shape(&mut self, _shape: Shape) -> Option<u32> {
        None
    }
}

/// The result of a replay.
#[derive(Debug, Default)]
pub struct Profile {
    pub ledger: Ledger,
    pub stacks: Stacks,
    pub images: Vec<ProcessImage>,
    pub curve: Curve,
    pub time_bins: Option<TimeBins>,
    pub chains: Option<ChainFinder>,
    pub facts: Facts,
    load: limits::Load,
}

impl Profile {
    /// Whether a bucket's blocks were allocated before memrec attached.
    pub fn is_before_attach(&self, bucket: u32) -> bool {
        self.stacks.is_before_attach(self.ledger.buckets[bucket as usize].stack)
    }

    /// Replays the inputs, and repeatedly tells `progress` how many more of the inputs' bytes have been read.
    pub fn replay(
        inputs: &Inputs,
        plan: &Plan,
        typer: &mut dyn Typer,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        Self::replay_all(inputs, plan, typer, progress, None)
    }

    /// Replays the inputs, and tells `listener` each step. If the listener breaks, the replay ends early.
    pub fn narrate(inputs: &Inputs, plan: &Plan, listener: Listener) -> Result<Self> {
        Self::replay_all(inputs, plan, &mut Untyped, &mut drop, Some(listener))
    }

    /// Replays the inputs with both a typer and, if one is given, a listener.
    pub fn replay_all(
        inputs: &Inputs,
        plan: &Plan,
        typer: &mut dyn Typer,
        progress: &mut dyn FnMut(u64),
        mut listener: Option<Listener>,
    ) -> Result<Self> {
        limits::keep_tables_apart();
        let mut profile = Self::default();
        for recording in &inputs.recordings {
            let mut replay = Replay::new(plan, profile, recording)?;
            if let Some(listener) = &mut listener {
                replay.listen(*listener);
            }
            replay.read_recording(recording, typer, progress)?;
            profile = replay.finish(typer);
        }
        profile.ledger.end_replay();
        profile.stacks.end_replay();
        Ok(profile)
    }
}

/// A typer that knows no types.
struct Untyped;

impl Typer for Untyped {
    fn type_of(&mut self, _: &Stacks, _: StackId, _: u64) -> Option<u32> {
        None
    }
}
