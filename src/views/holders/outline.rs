//! Chooses the rows of the tree that fit a screen, by opening it along its largest paths.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::texts;
use crate::query::holders::{Holders, RowId, RowLabel, Tree};

/// A row that has this share of its parent's figure may stand on its parent's line.
const NEARLY_ALL: f64 = 0.97;

/// How much of the tree to show.
pub struct ShownExtent {
    pub most_lines: usize,
    pub most_steps: usize,
    pub least_bytes: f64,
    /// Whether a row may share a line with its parent.
    pub joins_rows: bool,
}

/// One entry of the tree on the screen.
pub struct OutlineLine {
    /// The branches of the tree that are drawn in front of the entry.
    pub branches: String,
    /// What is drawn in front of any further lines of its text.
    pub indent: String,
    /// A row, and any more below it that hold nearly all of it.
    pub rows: Vec<RowId>,
}

/// The lines in the order in which they are printed, and the number of rows that are left out.
pub fn lines(holders: &Holders, extent: &ShownExtent) -> (Vec<OutlineLine>, usize) {
    let outline = TreeOutline::new(holders, extent);
    let shown = outline.choose();
    let mut lines = Vec::new();
    // Each unvisited row comes with its own branches, and with the indent of its children.
    let roots = outline.children(Tree::TOP, &shown).into_iter().rev();
    let mut unvisited: Vec<_> = roots.map(|root| (root, String::new(), String::new())).collect();
    while let Some((first, branches, indent)) = unvisited.pop() {
        let rows = outline.joined(first);
        let children = outline.children(rows[rows.len() - 1], &shown);
        for (index, &child) in children.iter().enumerate().rev() {
            let (branch, below) = if index + 1 == children.len() { ("└ ", "  ") } else { ("├ ", "│ ") };
            unvisited.push((child, format!("{indent}{branch}"), format!("{indent}{below}")));
        }
        lines.push(OutlineLine { branches, indent, rows });
    }
    let hidden = holders.tree.ids().skip(1).filter(|&row| !shown[row] && outline.weights[row] > 0).count();
    (lines, hidden)
}

struct TreeOutline<'a> {
    holders: &'a Holders,
    extent: &'a ShownExtent,
    /// For each row, the largest figure of itself and all rows below it. In growth, a row's children may cancel out.
    weights: Vec<u64>,
}

impl<'a> TreeOutline<'a> {
    fn new(holders: &'a Holders, extent: &'a ShownExtent) -> Self {
        let tree = &holders.tree;
        let mut weights: Vec<_> = tree.ids().map(|row| holders.value(row).abs() as u64).collect();
        for row in tree.ids().rev() {
            if let Some(parent) = tree[row].parent {
                weights[parent] = weights[parent].max(weights[row]);
            }
        }
        Self { holders, extent, weights }
    }

    fn may_show(&self, row: RowId) -> bool {
        let steps = self.holders.tree.ancestry(row).count() - 1;
        self.weights[row] > 0
            && self.weights[row] as f64 >= self.extent.least_bytes
            && steps <= self.extent.most_steps
    }

    /// For each row, whether it is shown. The heaviest child of any shown row is added until the lines are used up.
    fn choose(&self) -> Vec<bool> {
        let tree = &self.holders.tree;
        let mut shown = vec![false; tree.ids().len()];
        let offers = |parent: RowId| {
            let children = tree[parent].children.iter().filter(|&&child| self.may_show(child));
            children.map(|&child| (self.weights[child], Reverse(child)))
        };
        let mut offered = BinaryHeap::from_iter(offers(Tree::TOP));
        let mut lines = 0;
        while lines < self.extent.most_lines {
            let Some((_, Reverse(first))) = offered.pop() else { break };
            lines += if self.extent.joins_rows { texts::sharers(tree, first).len().max(1) } else { 1 };
            let rows = self.joined(first);
            for &row in rows.iter() {
                shown[row] = true;
            }
            offered.extend(offers(rows[rows.len() - 1]));
        }
        shown
    }

    /// A row, and the rows below it that share its line.
    fn joined(&self, first: RowId) -> Vec<RowId> {
        std::iter::successors(Some(first), |&row| self.child_on_same_line(row)).collect()
    }

    /// If a row is a field that leads to one struct, the field of that struct which holds nearly all of the row.
    fn child_on_same_line(&self, row: RowId) -> Option<RowId> {
        let tree = &self.holders.tree;
        let is_field = |row: RowId| matches!(tree[row].label, RowLabel::Field { .. });
        let is_one_struct = is_field(row) && tree[row].now.own.blocks <= 1 && !tree[row].is_collection();
        if !self.extent.joins_rows || !is_one_struct {
            return None;
        }
        let children = || tree[row].children.iter().copied();
        let heaviest = children().max_by_key(|&child| self.weights[child])?;
        let others: f64 =
            children().filter(|&child| child != heaviest).map(|child| self.weights[child] as f64).sum();
        let share = self.holders.value(heaviest) / self.holders.value(row);
        let has_nearly_all = share >= NEARLY_ALL && others <= (1.0 - NEARLY_ALL) * self.weights[row] as f64;
        (is_field(heaviest) && has_nearly_all && self.may_show(heaviest)).then_some(heaviest)
    }

    /// A row's children that are shown, the largest first.
    fn children(&self, row: RowId, shown: &[bool]) -> Vec<RowId> {
        let tree = &self.holders.tree;
        let holders = self.holders;
        let mut children: Vec<_> = tree[row].children.iter().copied().filter(|&child| shown[child]).collect();
        children.sort_by(|&a, &b| {
            holders.value(b).total_cmp(&holders.value(a)).then_with(|| tree[a].label.cmp(&tree[b].label))
        });
        children
    }
}
