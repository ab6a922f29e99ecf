//! Finds frames in stacks, before folding.

use regex::Regex;
use rustc_hash::FxHashMap;

use super::names::{FrameId, Names, matches};
use crate::format::{RawFrame, StackId};
use crate::profile::Stacks;

/// Looks through stacks for a frame that passes a test, and tests each frame once.
pub struct Finder<T>(FxHashMap<RawFrame, Option<T>>);

impl<T> Default for Finder<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Copy> Finder<T> {
    /// What the test makes of the innermost frame that passes it. The test must always be the same.
    pub fn find(
        &mut self,
        names: &mut Names,
        stacks: &Stacks,
        stack: StackId,
        test: impl Fn(&Names, FrameId) -> Option<T>,
    ) -> Option<T> {
        stacks.frames(stack).find_map(|raw| {
            *self.0.entry(raw).or_insert_with(|| names.expand(stacks, raw).find_map(|id| test(names, id)))
        })
    }
}

/// `--focus` and `--ignore`.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    pub focus: Vec<Regex>,
    pub ignore: Vec<Regex>,
}

/// Applies [`Patterns`].
#[derive(Default)]
pub struct Sieve {
    focus: Finder<()>,
    ignore: Finder<()>,
}

impl Sieve {
    pub fn keeps(&mut self, patterns: &Patterns, names: &mut Names, stacks: &Stacks, stack: StackId) -> bool {
        let mut occurs = |finder: &mut Finder<()>, patterns: &[Regex]| {
            let test =
                |names: &Names, id| patterns.iter().any(|pattern| matches(pattern, &names[id])).then_some(());
            finder.find(names, stacks, stack, test).is_some()
        };
        (patterns.focus.is_empty() || occurs(&mut self.focus, &patterns.focus))
            && (patterns.ignore.is_empty() || !occurs(&mut self.ignore, &patterns.ignore))
    }
}
