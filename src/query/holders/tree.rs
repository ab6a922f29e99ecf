//! The tree of holders in the user's own names: a row for each root and for each step below it.

use std::fmt;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::format::{Arrangement, Count, StackId};

/// The index of a [`HolderRow`] in its tree. A parent's index is always less than its children's.
pub type RowId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RootKind {
    /// A global or a thread-local.
    Variable,
    /// A function on a stack, a task, or some other kind of memory.
    Other,
}

/// What a row is called in a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowLabel {
    Root(RootKind, Rc<str>),
    Field {
        owner: Rc<str>,
        field: Rc<str>,
    },
    /// A pointer that debug info does not describe, and the type that it leads to if that is known.
    Offset(u64, Option<Rc<str>>),
    /// Blocks of one type that several rows lead to, so that none of those retains them.
    Shared {
        kind: Option<Rc<str>>,
        /// The paths of those rows.
        by: Rc<str>,
    },
}

impl fmt::Display for RowLabel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Root(_, name) => out.write_str(name),
            Self::Field { owner, field } => write!(out, "{owner}.{field}"),
            Self::Offset(offset, _) => write!(out, "+{offset}"),
            Self::Shared { .. } => out.write_str("(shared)"),
        }
    }
}

/// Those of a row's own blocks that have one type.
#[derive(Clone, Debug)]
pub struct BlockGroup {
    pub name: Option<Rc<str>>,
    pub count: Count,
    pub smallest: u64,
    pub largest: u64,
    pub arrangement: Arrangement,
    /// If these are the main blocks of containers, how many elements those containers have in all.
    pub length: Option<u64>,
    /// Whether the blocks point to more of their own type.
    pub is_linked: bool,
}

impl BlockGroup {
    /// Whether its blocks are those of a list or a tree, the user's or a library's.
    pub fn is_chained(&self) -> bool {
        self.is_linked || matches!(self.arrangement, Arrangement::Node | Arrangement::Branch)
    }

    pub fn is_array(&self) -> bool {
        matches!(self.arrangement, Arrangement::Array | Arrangement::Table | Arrangement::Index)
    }
}

/// A row's blocks at one scan.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeldBlocks {
    /// The blocks that belong to this row, and to none below it.
    pub own: Count,
    /// The row's own blocks, and those of all the rows below it.
    pub retained: Count,
    /// The part of `own` on whose path every step is vouched for by a type.
    pub certain_bytes: u64,
}

/// A root, or one step below a root.
#[derive(Clone, Debug)]
pub struct HolderRow {
    pub label: RowLabel,
    pub parent: Option<RowId>,
    /// The children that hold any blocks. [`Tree::sum_up`] fills this in.
    pub children: Vec<RowId>,
    pub now: HeldBlocks,
    /// The row's blocks at the earlier of two scans that are compared.
    pub before: HeldBlocks,
    /// The type of the field or the variable, unless that is a plain pointer.
    pub declared: Option<Rc<str>>,
    pub kinds: Vec<BlockGroup>,
    /// The fields by which its blocks point to more of their own.
    pub links: Vec<Rc<str>>,
    /// For a shared row, the rows that lead to its blocks.
    pub sharers: Vec<RowId>,
    /// The room for more elements that its containers have.
    pub unused_bytes: u64,
    /// Of all that it retains, the bytes for which this step is a guess, and those for which it is not.
    guessed_bytes: u64,
    vouched_bytes: u64,
    /// Where its blocks were allocated, each stack with the bytes that it stands for.
    pub stacks: Vec<(StackId, u64)>,
}

impl HolderRow {
    /// The blocks that make up most of its own bytes.
    pub fn main_kind(&self) -> Option<&BlockGroup> {
        self.kinds.iter().max_by_key(|kind| kind.count.bytes)
    }

    pub fn type_name(&self) -> Option<&str> {
        let named = self.kinds.iter().filter(|kind| kind.name.is_some());
        self.declared.as_deref().or_else(|| named.max_by_key(|kind| kind.count.bytes)?.name.as_deref())
    }

    /// The number of elements in the row's outermost container, whose blocks come first among its kinds.
    pub fn length(&self) -> Option<u64> {
        self.kinds.iter().find_map(|kind| kind.length)
    }

    /// The stack that has allocated the most of the row's own bytes.
    pub fn main_stack(&self) -> Option<StackId> {
        self.stacks.iter().max_by_key(|(_, bytes)| *bytes).map(|(stack, _)| *stack)
    }

    /// Whether it holds any number of things, as a container or a list does.
    pub fn is_collection(&self) -> bool {
        !self.links.is_empty() || self.kinds.iter().any(|kind| kind.is_chained() || kind.is_array())
    }

    /// Whether it retains any blocks at the later scan.
    pub fn holds_blocks(&self) -> bool {
        self.now.retained.blocks > 0
    }

    /// The change in what it retains, in bytes.
    pub fn growth(&self) -> f64 {
        self.now.retained.bytes as f64 - self.before.retained.bytes as f64
    }

    pub fn add_kind(&mut self, more: BlockGroup) {
        match self.kinds.iter_mut().find(|kind| kind.name == more.name) {
            Some(kind) => {
                kind.count += more.count;
                kind.is_linked |= more.is_linked;
                kind.smallest = kind.smallest.min(more.smallest);
                kind.largest = kind.largest.max(more.largest);
                if let Some(length) = more.length {
                    kind.length = Some(length.saturating_add(kind.length.unwrap_or(0)));
                }
            }
            None => self.kinds.push(more),
        }
    }

    pub fn add_stack(&mut self, stack: StackId, bytes: u64) {
        match self.stacks.iter_mut().find(|(known, _)| *known == stack) {
            Some((_, total)) => *total = total.saturating_add(bytes),
            None => self.stacks.push((stack, bytes)),
        }
    }
}

/// HolderRow [`Tree::TOP`] stands for the whole heap, and is in no path.
pub struct Tree {
    rows: Vec<HolderRow>,
    by_label: FxHashMap<(RowId, RowLabel), RowId>,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            rows: vec![new_row(RowLabel::Root(RootKind::Other, "".into()), None)],
            by_label: FxHashMap::default(),
        }
    }
}

fn new_row(label: RowLabel, parent: Option<RowId>) -> HolderRow {
    HolderRow {
        label,
        parent,
        children: Vec::new(),
        now: HeldBlocks::default(),
        before: HeldBlocks::default(),
        declared: None,
        kinds: Vec::new(),
        links: Vec::new(),
        sharers: Vec::new(),
        unused_bytes: 0,
        guessed_bytes: 0,
        vouched_bytes: 0,
        stacks: Vec::new(),
    }
}

impl Tree {
    pub const TOP: RowId = 0;

    pub fn ids(&self) -> std::ops::Range<RowId> {
        0..self.rows.len()
    }

    pub fn find(&self, parent: RowId, label: &RowLabel) -> Option<RowId> {
        self.by_label.get(&(parent, label.clone())).copied()
    }

    /// The child of a row that has a label. It is made if there is none yet.
    pub fn child(&mut self, parent: RowId, label: RowLabel) -> RowId {
        *self.by_label.entry((parent, label)).or_insert_with_key(|(_, label)| {
            self.rows.push(new_row(label.clone(), Some(parent)));
            self.rows.len() - 1
        })
    }

    /// Like [`Self::child`], except that a field which is on the path already leads back to its row. So a structure
    /// that contains itself takes one row for each field, however deep it is.
    pub fn step(&mut self, from: RowId, label: RowLabel) -> RowId {
        if matches!(label, RowLabel::Field { .. })
            && let Some(repeated) = self.ancestry(from).find(|&row| self[row].label == label)
        {
            return repeated;
        }
        self.child(from, label)
    }
    /// Gives a row more blocks of its own. `first_guess` is the highest row on their path that is a guess.
    pub fn add_blocks(&mut self, row: RowId, count: Count, first_guess: Option<RowId>) {
        let held = &mut self[row].now;
        held.own += count;
        if first_guess.is_none() {
            held.certain_bytes = held.certain_bytes.saturating_add(count.bytes);
        }
        let mut next = Some(row);
        while let Some(id) = next {
            let step = &mut self[id];
            // Where a guessed step has led back up the path, the row that it ends in is a guess too.
            let is_guess = first_guess.is_some_and(|first| id >= first.min(row));
            let bytes = if is_guess { &mut step.guessed_bytes } else { &mut step.vouched_bytes };
            *bytes = bytes.saturating_add(count.bytes);
            next = step.parent;
        }
    }

    /// Whether a row's path has a step that is a guess for most of what it retains.
    pub fn is_guess(&self, row: RowId) -> bool {
        self.ancestry(row).any(|step| self[step].guessed_bytes > self[step].vouched_bytes)
    }

    /// A row, then its parent, and so on up to the top.
    pub fn ancestry(&self, row: RowId) -> impl Iterator<Item = RowId> {
        std::iter::successors(Some(row), |&row| self[row].parent)
    }

    pub fn common_ancestor(&self, mut first: RowId, mut second: RowId) -> RowId {
        while first != second {
            let later = if first > second { &mut first } else { &mut second };
            *later = self[*later].parent.unwrap_or(Self::TOP);
        }
        first
    }

    /// A row's labels, from its root down.
    pub fn path(&self, row: RowId) -> Vec<String> {
        let steps = self.ancestry(row).filter(|&step| step != Self::TOP);
        let mut path: Vec<_> = steps.map(|step| self[step].label.to_string()).collect();
        path.reverse();
        path
    }

    /// Like [`Self::path`], except that the way to a shared row is given as the path of its first sharer.
    pub fn real_path(&self, mut row: RowId) -> Vec<String> {
        let mut path = Vec::new();
        while row != Self::TOP {
            let HolderRow { label, parent, sharers, .. } = &self[row];
            match sharers.first() {
                Some(&sharer) if sharer < row => row = sharer,
                _ => {
                    path.push(label.to_string());
                    row = parent.unwrap_or(Self::TOP);
                }
            }
        }
        path.reverse();
        path
    }

    /// Works out what each row retains from what the rows own, and lists the children that hold anything.
    pub fn sum_up(&mut self) {
        for row in &mut self.rows {
            row.now.retained = row.now.own;
            row.before.retained = row.before.own;
            row.children.clear();
        }
        for id in self.ids().rev() {
            let HolderRow { now, before, parent: Some(parent), .. } = self[id] else { continue };
            self[parent].now.retained += now.retained;
            self[parent].before.retained += before.retained;
            if now.retained.blocks > 0 || before.retained.blocks > 0 {
                self[parent].children.push(id);
            }
        }
    }
}

impl std::ops::Index<RowId> for Tree {
    type Output = HolderRow;

    fn index(&self, row: RowId) -> &HolderRow {
        &self.rows[row]
    }
}

impl std::ops::IndexMut<RowId> for Tree {
    fn index_mut(&mut self, row: RowId) -> &mut HolderRow {
        &mut self.rows[row]
    }
}
