//! Applies `--focus` and `--ignore` to a tree of holders.

use regex::Regex;

use super::tree::{HeldBlocks, Tree};
use crate::profile::Stacks;
use crate::query::Names;
use crate::query::search::{Patterns, StackMatcher};

/// Empties the rows that the patterns leave out.
pub fn apply_patterns(tree: &mut Tree, patterns: &Patterns, names: &mut Names, stacks: &Stacks) {
    let focused = matching_rows(tree, &patterns.focus, names, stacks);
    let ignored = matching_rows(tree, &patterns.ignore, names, stacks);
    for row in tree.ids() {
        let is_in_focus = patterns.focus.is_empty() || focused[row];
        if ignored[row] || !is_in_focus {
            tree[row].now = HeldBlocks::default();
            tree[row].before = HeldBlocks::default();
        }
    }
}

/// For each row, whether any pattern matches it. A match of a row's label or type takes in all the rows below it
/// too. A match of a frame in its stack takes in only the row itself.
fn matching_rows(tree: &Tree, patterns: &[Regex], names: &mut Names, stacks: &Stacks) -> Vec<bool> {
    let mut matches = vec![false; tree.ids().len()];
    if patterns.is_empty() {
        return matches;
    }
    let is_match = |text: &str| patterns.iter().any(|pattern| pattern.is_match(text));
    for id in tree.ids() {
        let row = &tree[id];
        if let Some(parent) = row.parent {
            matches[id] =
                matches[parent] || is_match(&row.label.to_string()) || row.type_name().is_some_and(is_match);
        }
    }
    let in_frames = Patterns { focus: patterns.to_vec(), ignore: Vec::new() };
    let mut sieve = StackMatcher::default();
    for id in tree.ids() {
        if !matches[id]
            && let Some(stack) = tree[id].main_stack()
        {
            matches[id] = sieve.keeps(&in_frames, names, stacks, stack);
        }
    }
    matches
}
