//! Applies `--focus` and `--ignore`, which look at all the frames of a stack, before folding.

use regex::Regex;
use rustc_hash::FxHashMap;

use super::names::{Names, matches};
use crate::format::{RawFrame, StackId};
use crate::profile::Stacks;

/// `--focus` and `--ignore`.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    pub focus: Vec<Regex>,
    pub ignore: Vec<Regex>,
}

/// Applies [`Patterns`] to stacks, and tests each frame once. It must always be given the same patterns.
#[derive(Default)]
pub struct StackMatcher {
    focus: FrameMatches,
    ignore: FrameMatches,
}

impl StackMatcher {
    pub fn keeps(&mut self, patterns: &Patterns, names: &mut Names, stacks: &Stacks, stack: StackId) -> bool {
        let is_in_focus =
            patterns.focus.is_empty() || self.focus.any_in(&patterns.focus, names, stacks, stack);
        is_in_focus
            && (patterns.ignore.is_empty() || !self.ignore.any_in(&patterns.ignore, names, stacks, stack))
    }
}

/// Remembers for each step of a stack whether one list of patterns matches it.
#[derive(Default)]
struct FrameMatches(FxHashMap<RawFrame, bool>);

impl FrameMatches {
    /// Whether any pattern matches any frame of a stack.
    fn any_in(&mut self, patterns: &[Regex], names: &mut Names, stacks: &Stacks, stack: StackId) -> bool {
        stacks.frames(stack).any(|raw| {
            *self.0.entry(raw).or_insert_with(|| {
                let mut frames = names.expand(stacks, raw);
                frames.any(|frame| patterns.iter().any(|pattern| matches(pattern, &names[frame])))
            })
        })
    }
}
