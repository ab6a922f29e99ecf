//! Replays recordings into estimates for each stack.
//!
//! A replay is one streaming pass. Its memory follows the live blocks and the distinct stacks, and never
//! the events. Separate recordings are replayed one after another, and their figures add up.

mod curve;
mod facts;
mod follow;
mod inputs;
mod ledger;
mod levels;
mod live;
mod peak;
mod replay;
mod running;
mod selection;
mod stacks;
mod tally;

use anyhow::Result;

use crate::format::{Ending, StackId};
pub use curve::{Curve, LAYERS, Point};
pub use facts::{Facts, Image};
pub use follow::Follower;
pub use inputs::{Inputs, Recording};
use ledger::Ledger;
pub use ledger::{Facet, Fate, Split};
use replay::Replay;
pub use selection::{Moment, Selection, Span, Window};
pub use stacks::{FileIds, Interner, Stacks};
pub use tally::{CONFIDENCE, Figures, Sizes, Tally, Weight, detection_limit};

/// What a replay is to count.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub selection: Selection,
    pub split: Split,
    /// Only totals are wanted, so a stack is kept as no more than its outermost frame.
    pub without_stacks: bool,
    /// The layer of the curve for each bucket of an earlier replay of the same inputs, or `None` to leave
    /// a bucket out. Without this, the curve is the whole heap in one layer.
    pub layers: Option<Vec<Option<u8>>>,
}

/// Numbers the types of blocks, for [`Split::Type`].
pub trait Typer {
    fn type_of(&mut self, stacks: &Stacks, stack: StackId, size: u64) -> Option<u32>;
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub ledger: Ledger,
    pub stacks: Stacks,
    pub images: Vec<Image>,
    pub curve: Curve,
    pub facts: Facts,
    /// Of the recording being replayed.
    host: String,
}

impl Profile {
    /// Tells `progress` how many more of the inputs' bytes have been read.
    pub fn replay(
        inputs: &Inputs,
        plan: &Plan,
        typer: &mut dyn Typer,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let mut profile = Self::default();
        for recording in &inputs.recordings {
            let mut replay = Replay::new(plan, profile, recording)?;
            let (mut endings, mut after_missing) = (Vec::new(), Vec::new());
            let mut previous: Option<(u32, Ending)> = None;
            for file in &recording.files {
                let header = &file.reader.header;
                if let Some((sequence, ending)) = previous {
                    let adjacent = header.sequence == sequence + 1;
                    replay.next_file(header.opened, adjacent && ending == Ending::Finished, typer);
                    after_missing.extend((!adjacent).then(|| file.path.clone()));
                }
                let ending = file.reader.read(|event| replay.event(event, typer), &mut *progress);
                endings.extend((ending != Ending::Finished).then(|| (file.path.clone(), ending)));
                previous = Some((header.sequence, ending));
            }
            profile = replay.finish(typer);
            profile.facts.endings.extend(endings);
            profile.facts.after_missing.extend(after_missing);
        }
        Ok(profile)
    }
}
