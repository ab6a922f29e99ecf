//! What a row of the tree is called on the screen, and what is said of its blocks.

use std::sync::LazyLock;

use regex::Regex;

use crate::format::Arrangement;
use crate::query::holders::{BlockGroup, HolderRow, RowId, RowLabel, Tree};
use crate::units::{format_bytes, format_count};

/// How many of a shared row's holders are named.
const MOST_SHARERS: usize = 3;
/// Of a longer path to a sharer, only the two ends are shown.
const MOST_SHARER_STEPS: usize = 3;
/// Sharers whose paths take no more letters than this stand on one line.
const SHORT_LIST: usize = 36;
/// Unused capacity is shown from this share of a row's own bytes, and from this many.
const NOTABLE_UNUSED_SHARE: f64 = 0.25;
const NOTABLE_UNUSED_BYTES: u64 = 64 << 10;

/// A row's other blocks are counted if they come to this share of those of its main kind.
const NOTABLE_OTHERS_SHARE: f64 = 0.1;

/// The modules or namespaces in front of a type's name, which the screen has no room for.
static MODULE_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\b(?:[a-z_][a-z_0-9]*::)+([A-Z])").expect("the pattern is constant"));

/// The name of an entry, such as `├ .bus → Bus.backlog`. Of the fields that share the line, only the last has its
/// type. A shared row may take several lines.
pub fn holder(tree: &Tree, rows: &[RowId], branches: &str, indent: &str) -> Vec<String> {
    let Some((&last, before)) = rows.split_last() else { return Vec::new() };
    let mut text = branches.to_owned();
    if tree.is_guess(last) {
        text += "? ";
    }
    for &row in before {
        if let RowLabel::Field { field, .. } = &tree[row].label {
            text += &format!(".{field}");
        }
    }
    if !before.is_empty() {
        text += " → ";
    }
    let mut sharers = sharers(tree, last).into_iter();
    let first = sharers.next().unwrap_or_else(|| tree[last].label.to_string());
    std::iter::once(text + &first).chain(sharers.map(|more| format!("{indent}{more}"))).collect()
}

/// The lines that say who shares a row, each by its path from the row above. Other rows have none.
pub fn sharers(tree: &Tree, row: RowId) -> Vec<String> {
    let above = tree[row].parent.map_or(0, |parent| tree.real_path(parent).len());
    let mut paths = Vec::new();
    for &sharer in &tree[row].sharers {
        let mut steps = tree.real_path(sharer);
        steps.drain(..above.min(steps.len().saturating_sub(1)));
        if steps.len() > MOST_SHARER_STEPS {
            steps.splice(1..steps.len() - 1, ["…".to_owned()]);
        }
        paths.push(steps.join(" → "));
    }
    paths.dedup();
    let others = paths.split_off(paths.len().min(MOST_SHARERS)).len();
    if others > 0
        && let Some(last) = paths.last_mut()
    {
        *last += &format!(", and {others} more");
    }
    if !paths.is_empty() && paths.iter().map(String::len).sum::<usize>() <= SHORT_LIST {
        return vec![format!("shared by {}", paths.join(", "))];
    }
    let words = std::iter::once("shared by").chain(std::iter::repeat("and"));
    words.zip(paths).map(|(word, path)| format!("{word} {path}")).collect()
}

/// A row's type, how many there are of what it holds, and what room its containers have to spare.
pub fn what(row: &HolderRow) -> String {
    let least_unused = (NOTABLE_UNUSED_SHARE * row.now.own.bytes as f64) as u64;
    let contents = MODULE_PATH.replace_all(&contents(row), "$1").into_owned();
    if row.unused_bytes >= least_unused.max(NOTABLE_UNUSED_BYTES) {
        return format!("{contents}, {} unused", format_bytes(row.unused_bytes as f64));
    }
    contents
}

/// The type of a row's own blocks, and how many there are.
fn contents(row: &HolderRow) -> String {
    let type_name = row.type_name().filter(|&name| name != "bytes");
    if let Some((name, length)) = type_name.zip(row.length()) {
        return format!("{name}, {}", format_count(length as f64));
    }
    if !row.links.is_empty() {
        return linked_structure(row);
    }
    let Some(kind) = row.main_kind().filter(|kind| kind.count.blocks > 1 || type_name.is_none()) else {
        return type_name.unwrap_or_default().into();
    };
    let count = format_count(kind.count.blocks as f64);
    match (row.declared.as_deref(), kind.name.as_deref()) {
        (Some(declared), _) if kind.arrangement == Arrangement::Node => format!("{declared}, {count}"),
        (Some(declared), Some(name)) if !kind.is_array() && !declared.contains(name) => {
            format!("{declared}, {count} × {name}{}", other_blocks(row, kind))
        }
        (Some(declared), _) => format!("{declared}, {count} × {}", block_size(kind)),
        (None, Some(name)) if name != "bytes" => format!("{count} × {name}{}", other_blocks(row, kind)),
        (None, _) => format!("{count} × {}{}", block_size(kind), other_blocks(row, kind)),
    }
}

/// Describes blocks that point to more of their own, as in `list of Route, by .next`.
fn linked_structure(row: &HolderRow) -> String {
    let element = row.main_kind().and_then(|kind| kind.name.as_deref()).unwrap_or("blocks");
    let spell = |link: &str| if link.starts_with('+') { link.to_owned() } else { format!(".{link}") };
    let links: Vec<_> = row.links.iter().map(|link| spell(link)).collect();
    match &links[..] {
        [only] => format!("list of {element}, by {only}"),
        _ => format!("{element}, linked by {}", links.join(" ")),
    }
}

/// Counts a row's own blocks beside those of its `main` kind, if there are many. They have other types, or lie
/// deeper in a chain than the scan has listed.
fn other_blocks(row: &HolderRow, main: &BlockGroup) -> String {
    let others = row.now.own.blocks.saturating_sub(main.count.blocks);
    if others < 2 || (others as f64) < NOTABLE_OTHERS_SHARE * main.count.blocks as f64 {
        return String::new();
    }
    format!(" and {} other blocks", format_count(others as f64))
}

/// The mean size of some blocks, marked with `~` if their sizes differ by more than an eighth.
fn block_size(kind: &BlockGroup) -> String {
    let about = if kind.largest.saturating_sub(kind.smallest) > kind.largest / 8 { "~" } else { "" };
    format!("{about}{}", format_bytes(kind.count.bytes as f64 / kind.count.blocks as f64))
}
