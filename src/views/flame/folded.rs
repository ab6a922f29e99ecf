//! Folded stacks: a value for each path from the root to a leaf.

use crate::profile::Interner;
use crate::views::screen::defuse;

/// The number of a frame's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name(u32);

struct Stack {
    /// From the root to the leaf.
    path: Box<[Name]>,
    /// The old value, which only a comparison has, and the new.
    values: [f64; 2],
}

/// Stacks whose names are stored once each.
#[derive(Default)]
pub struct FoldedStacks {
    names: Interner<String>,
    stacks: Vec<Stack>,
    compares: bool,
}

impl FoldedStacks {
    /// Stacks that have an old value too.
    pub fn comparing() -> Self {
        Self { compares: true, ..Self::default() }
    }

    pub fn compares(&self) -> bool {
        self.compares
    }

    /// Numbers a name, and changes it where it would be misread. In a folded line `;` ends a frame, a number after a
    /// space is a count, and `#` begins a comment.
    pub fn name(&mut self, name: &str) -> Name {
        let name = defuse(name.trim()).replace(';', ",");
        let is_number = |word: &str| word.chars().all(|c| c.is_ascii_digit() || c == '.');
        let misleads = name.rsplit(' ').next().is_none_or(is_number) || name.starts_with('#');
        Name(self.names.intern(if misleads { format!("[{name}]") } else { name }))
    }

    pub fn text(&self, name: Name) -> &str {
        &self.names[name.0]
    }

    /// How many frames the deepest stack has.
    pub fn depth(&self) -> usize {
        self.stacks.iter().map(|stack| stack.path.len()).max().unwrap_or(0)
    }

    /// Adds a path, from the root to the leaf, with its old value and its new.
    pub fn add(&mut self, path: Box<[Name]>, values: [f64; 2]) {
        let path = if path.is_empty() { [self.name("[unknown]")].into() } else { path };
        self.stacks.push(Stack { path, values });
    }

    /// Sorts the stacks by their names, and sums those that have the same path.
    pub fn merge(&mut self) {
        let mut by_text = Vec::from_iter(0..self.names.values().len() as u32);
        by_text.sort_unstable_by_key(|&name| &self.names[name]);
        let mut ranks = vec![0; by_text.len()];
        for (rank, name) in (0u32..).zip(by_text) {
            ranks[name as usize] = rank;
        }
        let rank = |name: &Name| ranks[name.0 as usize];
        self.stacks.sort_unstable_by(|a, b| a.path.iter().map(rank).cmp(b.path.iter().map(rank)));
        self.stacks.dedup_by(|later, earlier| {
            let same = later.path == earlier.path;
            if same {
                earlier.values = [0, 1].map(|side| earlier.values[side] + later.values[side]);
            }
            same
        });
    }

    /// The sums of the old values and of the new, as they are written.
    pub fn totals(&self) -> [f64; 2] {
        [0, 1].map(|side| self.stacks.iter().map(|stack| stack.values[side].round()).sum())
    }

    /// Drops each frame whose value is under the `least` for its depth, and gives that value to its caller.
    /// The stacks must have been merged.
    pub fn drop_frames_under(&mut self, least: impl Fn(usize) -> f64) {
        // Each entry is a range of stacks, and the number of frames that they have in common.
        let mut pending = vec![(0..self.stacks.len(), 0)];
        while let Some((range, depth)) = pending.pop() {
            let mut start = range.start;
            for frame in self.stacks[range].chunk_by_mut(|a, b| a.path.get(depth) == b.path.get(depth)) {
                let is_wide = frame.iter().map(|stack| stack.values[1]).sum::<f64>() >= least(depth);
                if frame[0].path.len() > depth && is_wide {
                    pending.push((start..start + frame.len(), depth + 1));
                } else {
                    // A folded line needs at least one frame. The drawing leaves that out if it is too narrow.
                    for stack in frame.iter_mut() {
                        stack.path = stack.path[..depth.max(1)].into();
                    }
                }
                start += frame.len();
            }
        }
        self.merge();
    }

    /// The stacks in the folded format.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.stacks.iter().map(|Stack { path, values: [old, new] }| {
            let path = Vec::from_iter(path.iter().map(|name| self.names[name.0].as_str())).join(";");
            if self.compares { format!("{path} {old:.0} {new:.0}") } else { format!("{path} {new:.0}") }
        })
    }
}
