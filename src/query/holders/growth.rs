//! Compares the trees of two scans, and finds the container that grew.

use super::tree::{HolderRow, RowId, RowLabel, Tree};
use crate::format::Count;

/// A row accounts for its parent's growth if it has this share of it.
const MAIN_SHARE: f64 = 0.5;
/// A row counts as a container that has gained elements if its own new blocks are this share of all that it has gained.
const ELEMENT_SHARE: f64 = 0.1;

/// Gives each row of `later` what it held in `earlier`, and adds the rows that are gone.
///
/// A struct's place in the tree can change between two scans, as when a second task comes to share it. Its fields
/// then have other paths though they have not grown, so a field that has vanished is looked for among the new rows.
pub fn compare(later: &mut Tree, mut earlier: Tree) {
    earlier.sum_up();
    later.sum_up();
    // For each row of `earlier`, its row in `later`.
    let mut counterparts = vec![Tree::TOP; earlier.ids().len()];
    let mut new_rows = rows_without_counterpart(later, &earlier);
    for id in earlier.ids().filter(|&id| earlier[id].holds_blocks()) {
        let old = &earlier[id];
        let Some(parent) = old.parent else { continue };
        let in_place = later.find(counterparts[parent], &old.label).filter(|&row| later[row].holds_blocks());
        let row = match in_place.or_else(|| take_moved_row(later, &mut new_rows, &old.label)) {
            Some(row) => row,
            None => {
                let gone = later.child(counterparts[parent], old.label.clone());
                later[gone].declared = old.type_name().map(Into::into);
                later[gone].stacks = old.stacks.clone();
                gone
            }
        };
        later[row].before.own += old.now.own;
        counterparts[id] = row;
    }
}

/// Takes from `new_rows` the first that has a label, if that label means the same thing wherever it stands.
fn take_moved_row(tree: &Tree, new_rows: &mut Vec<RowId>, label: &RowLabel) -> Option<RowId> {
    if !matches!(label, RowLabel::Field { .. } | RowLabel::Shared { kind: Some(_), .. }) {
        return None;
    }
    let index = new_rows.iter().position(|&row| tree[row].label == *label)?;
    Some(new_rows.remove(index))
}
/// The rows of `later` whose paths held nothing in `earlier`, the largest first.
fn rows_without_counterpart(later: &Tree, earlier: &Tree) -> Vec<RowId> {
    let mut counterparts = vec![Some(Tree::TOP); later.ids().len()];
    for row in later.ids() {
        if let Some(parent) = later[row].parent {
            let old = counterparts[parent].and_then(|parent| earlier.find(parent, &later[row].label));
            counterparts[row] = old.filter(|&old| earlier[old].holds_blocks());
        }
    }
    let is_new = |&row: &RowId| counterparts[row].is_none() && later[row].holds_blocks();
    let mut new_rows: Vec<_> = later.ids().filter(is_new).collect();
    new_rows.sort_by_key(|&row| std::cmp::Reverse(later[row].now.retained.bytes));
    new_rows
}

/// The row that accounts for most of the growth. That is the first container that has gained elements on the path
/// that grew most, because whatever its elements hold grows as a consequence.
pub fn main_grower(tree: &Tree) -> Option<RowId> {
    let path = path_of_most_growth(tree);
    let has_gained = |&index: &usize| {
        let child = path.get(index + 1).map(|&child| &tree[child]);
        has_gained_elements(&tree[path[index]], child)
    };
    let row = match (0..path.len()).find(has_gained) {
        Some(index) => path[index],
        None => *path.last()?,
    };
    (tree[row].growth() > 0.0).then_some(row)
}

/// The rows from the root that grew most downward, for as long as one child accounts for its parent's growth.
fn path_of_most_growth(tree: &Tree) -> Vec<RowId> {
    let by_growth = |a: &&RowId, b: &&RowId| tree[**a].growth().total_cmp(&tree[**b].growth());
    let mut path = Vec::new();
    let mut row = Tree::TOP;
    while let Some(&child) = tree[row].children.iter().max_by(by_growth) {
        let accounts_for_parent = tree[child].growth() > (MAIN_SHARE * tree[row].growth()).max(0.0);
        if row != Tree::TOP && !accounts_for_parent {
            break;
        }
        path.push(child);
        row = child;
    }
    path
}

/// Whether a row is a container with more elements than before. `child` is the row below it that grew most.
fn has_gained_elements(row: &HolderRow, child: Option<&HolderRow>) -> bool {
    let gained = |now: Count, before: Count| now.blocks as f64 - before.blocks as f64;
    let own_gain = gained(row.now.own, row.before.own);
    if own_gain > (ELEMENT_SHARE * gained(row.now.retained, row.before.retained)).max(0.0) {
        return true;
    }
    // An array can fill without growing, which shows only in the number of blocks that its elements hold.
    let has_filled = child.is_some_and(|child| {
        gained(child.now.own, child.before.own) > 0.0 && !child.kinds.iter().any(|kind| kind.is_chained())
    });
    row.is_collection() && (row.now.own.bytes > row.before.own.bytes || has_filled)
}
