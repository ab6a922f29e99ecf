//! Gives each node of a scan its row. Nodes that differ only in a library's private fields share one.

use std::rc::Rc;

use indexmap::IndexSet;

use super::offsets::{self, Named, Pointers};
use super::tree::{BlockGroup, Label, RootKind, RowId, Tree};
use crate::format::{Arrangement, BlockKind, Count, FieldName, Findings, HolderNode, NodeId, Offsets, Step};
use crate::profile::Stacks;
use crate::query::Names;
use crate::symbols::fields::{Basis, Contents};

/// In format 2, a shared node may come before its sharers. It waits for them for so many rounds.
const PATIENT_ROUNDS: usize = 4;
/// The pointers of a `std::map`, or those of a `FILE` into its buffer, are no further apart.
const CONTAINER_BYTES: u64 = 64;

#[derive(Clone)]
pub struct Placed {
    pub row: RowId,
    /// The type of its blocks.
    pub kind: Option<BlockKind>,
    /// The same, if the scan did not know it.
    contents: Option<Contents>,
    /// The highest row on its path that no type vouches for.
    first_guess: Option<RowId>,
    /// Its row is that of an offset in an untyped block.
    is_in_chain: bool,
}

struct Placer<'a> {
    names: &'a mut Names,
    stacks: &'a Stacks,
    findings: &'a Findings,
    tree: &'a mut Tree,
    /// By node.
    placed: Vec<Option<Placed>>,
}

/// Adds a scan's nodes to a tree, and returns the place of each.
pub fn add_scan(tree: &mut Tree, names: &mut Names, stacks: &Stacks, findings: &Findings) -> Vec<Placed> {
    let nodes = &findings.holders;
    let mut placer = Placer { names, stacks, findings, tree, placed: vec![None; nodes.len()] };
    for round in 0..=PATIENT_ROUNDS {
        for (index, node) in nodes.iter().enumerate() {
            if placer.placed[index].is_none() && (round == PATIENT_ROUNDS || placer.is_ready(node)) {
                placer.placed[index] = Some(placer.place(index));
            }
        }
    }
    placer.placed.into_iter().flatten().collect()
}

impl Placer<'_> {
    fn of(&self, node: NodeId) -> Option<&Placed> {
        self.placed[node.0 as usize].as_ref()
    }

    fn is_ready(&self, node: &HolderNode) -> bool {
        let sharers = if let Step::Shared(sharers) = &node.step { &sharers[..] } else { &[] };
        node.parent.iter().chain(sharers).all(|&other| self.of(other).is_some())
    }

    fn place(&mut self, index: usize) -> Placed {
        let node = &self.findings.holders[index];
        let top =
            Placed { row: Tree::TOP, kind: None, contents: None, first_guess: None, is_in_chain: false };
        let parent = node.parent.and_then(|parent| self.of(parent)).cloned().unwrap_or(top);
        let mut named = self.name(node, &parent);
        let sharers = if let Step::Shared(sharers) = &node.step { &sharers[..] } else { &[] };
        let expected = named.target.or_else(|| sharers.iter().find_map(|&sharer| self.of(sharer)?.contents));
        let (kind, contents) = self.type_of(node, expected);
        // A task lives until it ends, as a thread does. Only a scan with types can tell that it has.
        if let Some(task) =
            kind.as_ref().filter(|kind| kind.arrangement == Arrangement::Task && contents.is_some())
        {
            named = Named {
                root: Some((Label::Root(RootKind::Other, task.name.as_str().into()), None)),
                ..Named::default()
            };
        }

        let is_link =
            named.root.is_none() && contents.is_some() && kind == parent.kind && named.offset.is_none();
        let mut rows = Vec::new();
        let mut row = parent.row;
        if let Some((label, declared)) = named.root {
            row = self.enter(Tree::TOP, label, declared, &mut rows);
        } else if matches!(node.step, Step::Shared(_)) {
            row = self.shared_row(sharers, parent.row, kind.as_ref());
            rows.push(row);
        }
        if is_link {
            self.add_link(row, &Step::Fields(std::mem::take(&mut named.fields)));
        }
        for field in &named.fields {
            if let Some(label) = self.label_of(field) {
                row = self.enter(row, label, field.declared.as_deref().map(Rc::from), &mut rows);
            }
        }
        let mut is_in_chain = parent.is_in_chain && row == parent.row;
        if let Some(offset) = named.offset {
            let name = self
                .findings
                .kind(node.shape)
                .or(contents.and(kind.as_ref()))
                .map(|it| it.name.as_str().into());
            if !is_in_chain || name.is_some() || self.names.keeps_every_frame() {
                is_in_chain = rows.is_empty() && name.is_none();
                row = self.enter(row, Label::Offset(offset, name), None, &mut rows);
            }
        }
        // A step that leads back up the path may leave a guess behind.
        let earlier = sharers.iter().filter_map(|&sharer| self.of(sharer)).chain([&parent]);
        let earlier = earlier.filter_map(|earlier| earlier.first_guess);
        let on_path = earlier.filter(|&guess| self.tree.ancestry(row).any(|step| step == guess)).min();
        let first_guess = node.is_guess.then(|| on_path.or(rows.first().copied()).unwrap_or(row));
        let mut placed = Placed {
            row,
            kind,
            contents,
            first_guess: first_guess.filter(|&row| row != Tree::TOP),
            is_in_chain,
        };
        self.count(node, &mut placed);
        placed
    }

    fn name(&mut self, node: &HolderNode, parent: &Placed) -> Named {
        let root = |kind, name: &str, declared: Option<&str>| Named {
            root: Some((Label::Root(kind, name.into()), declared.map(Rc::from))),
            ..Named::default()
        };
        match &node.step {
            Step::Variable { name, declared } => root(RootKind::Variable, name, declared.as_deref()),
            Step::Function(name) | Step::Task(name) => root(RootKind::Other, name, None),
            Step::Fields(fields) => Named { fields: fields.clone(), ..Named::default() },
            Step::Area(area) if node.own.blocks > 0 => {
                let pointers = Pointers { offsets: Offsets::single(0), depth: 0, shape: node.shape };
                offsets::in_area(self.names, self.stacks, *area, pointers)
            }
            Step::Area(_) | Step::Shared(_) => Named::default(),
            &Step::Offset { offsets, depth } => {
                let pointers = Pointers { offsets, depth, shape: node.shape };
                match node.parent.map(|parent| &self.findings.holders[parent.0 as usize].step) {
                    Some(&Step::Area(area)) => offsets::in_area(self.names, self.stacks, area, pointers),
                    _ => offsets::in_block(self.names, parent.contents, pointers),
                }
            }
        }
    }

    /// A stack never names a field where the scan had types, so that the rows do not depend on the samples.
    fn type_of(
        &mut self,
        node: &HolderNode,
        expected: Option<Contents>,
    ) -> (Option<BlockKind>, Option<Contents>) {
        if let Some(kind) = self.findings.kind(node.shape) {
            return (Some(kind.clone()), None);
        }
        let stack = node.stacks.first().copied();
        let naming_stack = if self.findings.had_types { None } else { stack };
        let contents = offsets::contents(self.names, self.stacks, node.shape, expected, naming_stack);
        let whole = contents.filter(|contents| contents.basis != Basis::Partial);
        let kind = whole.map(|contents| self.names.symbolizer.fields().kind(contents.kind).clone());
        let by_stack = || {
            let (stack, size) = stack?;
            Some(self.names.type_by_stack(self.stacks, stack, size)?.kind())
        };
        (kind.or_else(by_stack), contents)
    }

    fn label_of(&self, field: &FieldName) -> Option<Label> {
        let is_shown = !field.is_library || self.names.keeps_every_frame();
        is_shown
            .then(|| Label::Field { owner: field.owner.as_str().into(), field: field.name.as_str().into() })
    }

    /// Takes one step, and adds its row to `rows`.
    fn enter(
        &mut self,
        from: RowId,
        label: Label,
        declared: Option<Rc<str>>,
        rows: &mut Vec<RowId>,
    ) -> RowId {
        let row = self.tree.step(from, label);
        if self.tree[row].declared.is_none() {
            self.tree[row].declared = declared;
        }
        rows.push(row);
        row
    }

    fn shared_row(&mut self, sharers: &[NodeId], parent: RowId, kind: Option<&BlockKind>) -> RowId {
        let mut rows = Vec::from_iter(sharers.iter().filter_map(|&sharer| Some(self.of(sharer)?.row)));
        let all = IndexSet::<RowId>::from_iter(rows.drain(..));
        rows.extend(
            all.iter().filter(|&&row| !self.tree.ancestry(row).skip(1).any(|above| all.contains(&above))),
        );
        let above = match rows[..] {
            [] => parent,
            [only] => return only,
            [first, ..] if rows.iter().all(|&row| self.is_beside(first, row)) => {
                return rows.into_iter().fold(first, RowId::min);
            }
            _ => rows.iter().fold(rows[0], |above, &row| self.tree.common_ancestor(above, row)),
        };
        let mut paths = Vec::from_iter(rows.iter().map(|&row| self.tree.real_path(row).join(" ")));
        paths.sort_unstable();
        let label =
            Label::Shared { kind: kind.map(|kind| kind.name.as_str().into()), by: paths.join("\n").into() };
        let row = self.tree.child(above, label);
        self.tree[row].sharers = rows;
        row
    }

    /// Whether two rows are offsets so close together that they are likely to be one container's.
    fn is_beside(&self, first: RowId, second: RowId) -> bool {
        match (&self.tree[first].label, &self.tree[second].label) {
            (&Label::Offset(own, _), &Label::Offset(other, _)) => {
                self.tree[first].parent == self.tree[second].parent && own.abs_diff(other) <= CONTAINER_BYTES
            }
            _ => false,
        }
    }

    fn add_link(&mut self, row: RowId, link: &Step) {
        let name = match link {
            Step::Fields(fields) => {
                fields.iter().rfind(|field| !field.is_library).map(|field| field.name.as_str().into())
            }
            Step::Offset { offsets, .. } => Some(format!("+{}", offsets.first).into()),
            _ => None,
        };
        let links = &mut self.tree[row].links;
        links.extend(name.filter(|name| !links.contains(name)));
    }

    /// Adds a node's blocks to its row.
    fn count(&mut self, node: &HolderNode, placed: &mut Placed) {
        let mut count: Count = node.own;
        count += node.smaller;
        if count.blocks == 0 {
            return;
        }
        if placed.row == Tree::TOP {
            placed.row = self.tree.child(Tree::TOP, Label::Root(RootKind::Other, "(small holders)".into()));
            placed.first_guess = Some(placed.row);
        }
        self.tree.add_blocks(placed.row, count, placed.first_guess);
        if node.own.blocks == 0 {
            return;
        }
        let row = &mut self.tree[placed.row];
        row.add_kind(BlockGroup {
            name: placed.kind.as_ref().map(|kind| kind.name.as_str().into()),
            arrangement: placed.kind.as_ref().map_or(Arrangement::One, |kind| kind.arrangement),
            count: node.own,
            smallest: node.shape.smallest,
            largest: node.shape.largest,
            length: node.length,
            is_linked: !node.links.is_empty(),
        });
        row.unused_bytes = row.unused_bytes.saturating_add(node.unused_bytes);
        if let Some(&(stack, _)) = node.stacks.first() {
            row.add_stack(stack, node.own.bytes);
        }
        for link in &node.links {
            match *link {
                Step::Offset { offsets, depth } if placed.contents.is_some() => {
                    let named = offsets::in_block(
                        self.names,
                        placed.contents,
                        Pointers { offsets, depth, shape: node.shape },
                    );
                    self.add_link(
                        placed.row,
                        &if named.offset.is_some() { link.clone() } else { Step::Fields(named.fields) },
                    );
                }
                _ => self.add_link(placed.row, link),
            }
        }
    }
}
