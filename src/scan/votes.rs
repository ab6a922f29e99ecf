//! Gives blocks that were not recorded the stacks of samples that they resemble.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::snapshot::RecordedBlock;
use crate::format::{Count, StackId};

/// The blocks of one kind are shared among at most this many stacks.
const MAX_STACKS: usize = 4;
/// A sample that was certain to be recorded stands for no other block, but is still a better clue than none.
const LEAST_VOTE: f64 = 1e-3;

/// For each kind of block, how many unrecorded blocks the samples of each stack stand for. `Key` tells kinds apart.
pub struct Votes<Key>(FxHashMap<Key, FxHashMap<StackId, f64>>);

impl<Key: Hash + Eq> Votes<Key> {
    pub fn new() -> Self {
        Self(FxHashMap::default())
    }

    pub fn cast(&mut self, kind: Key, sample: &RecordedBlock) {
        let vote = (f64::from(sample.weight) - 1.0).max(LEAST_VOTE);
        *self.0.entry(kind).or_default().entry(sample.stack).or_default() += vote;
    }

    /// Splits some blocks of one kind among stacks, in proportion to the votes. The largest part comes first.
    pub fn share(&self, kind: &Key, whole: Count) -> Vec<(Option<StackId>, Count)> {
        let Some(votes) = self.0.get(kind) else { return vec![(None, whole)] };
        let mut votes: Vec<(StackId, f64)> = votes.iter().map(|(&stack, &vote)| (stack, vote)).collect();
        votes.sort_by(|(stack, vote), (other_stack, other_vote)| {
            other_vote.total_cmp(vote).then(stack.cmp(other_stack))
        });
        let total: f64 = votes.iter().map(|(_, vote)| vote).sum();
        let mut parts = Vec::new();
        let mut rest = whole;
        for (index, &(stack, vote)) in votes.iter().take(MAX_STACKS).enumerate() {
            let is_last = index + 1 == votes.len();
            let due = if is_last { rest.blocks } else { (whole.blocks as f64 * vote / total).ceil() as u64 };
            let blocks = due.min(rest.blocks);
            if blocks > 0 {
                let bytes = (u128::from(rest.bytes) * u128::from(blocks) / u128::from(rest.blocks)) as u64;
                parts.push((Some(stack), Count { blocks, bytes }));
                rest = Count { blocks: rest.blocks - blocks, bytes: rest.bytes - bytes };
            }
        }
        if rest.blocks > 0 {
            parts.push((None, rest));
        }
        parts
    }
}
