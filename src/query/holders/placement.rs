//! Gives each node of a scan its row. Nodes that differ only in a library's private fields share one.

use std::rc::Rc;

use indexmap::IndexSet;

use super::offsets::{self, Naming, PointerGroup};
use super::tree::{BlockGroup, RootKind, RowId, RowLabel, Tree};
use crate::format::{Arrangement, BlockKind, Count, FieldName, Findings, HolderNode, NodeId, Offsets, Step};
use crate::profile::Stacks;
use crate::query::Names;
use crate::symbols::fields::{Contents, TypeEvidence};

/// In format 2, a shared node may come before its sharers. It is put off for at most so many passes over the nodes.
const PATIENT_ROUNDS: usize = 4;
/// The pointers of one container, such as a `std::map` or a `FILE`, are at most this far apart.
const CONTAINER_BYTES: u64 = 64;

/// Where a node has gone in the tree, and what the nodes below it need to know of it.
#[derive(Clone)]
pub struct Placed {
    pub row: RowId,
    /// The type of the node's blocks.
    pub kind: Option<BlockKind>,
    /// What the blocks hold, if that was worked out here because the scan had no type for them.
    contents: Option<Contents>,
    /// The highest row on its path that no type vouches for.
    first_guess: Option<RowId>,
    /// Whether the row is that of an offset in an untyped block. Further untyped blocks below it join the same row.
    is_in_chain: bool,
}

struct Placer<'a> {
    names: &'a mut Names,
    stacks: &'a Stacks,
    findings: &'a Findings,
    tree: &'a mut Tree,
    /// The place of each node, once it has one.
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
    fn place_of(&self, node: NodeId) -> Option<&Placed> {
        self.placed[node.0 as usize].as_ref()
    }

    /// Whether a node's parent and its sharers all have their places.
    fn is_ready(&self, node: &HolderNode) -> bool {
        node.parent.iter().chain(sharers_of(node)).all(|&other| self.place_of(other).is_some())
    }

    fn place(&mut self, index: usize) -> Placed {
        let node = &self.findings.holders[index];
        let top =
            Placed { row: Tree::TOP, kind: None, contents: None, first_guess: None, is_in_chain: false };
        let parent = node.parent.and_then(|parent| self.place_of(parent)).cloned().unwrap_or(top);
        let mut naming = self.name(node, &parent);
        let expected_by_sharers =
            || sharers_of(node).iter().find_map(|&sharer| self.place_of(sharer)?.contents);
        let expected = naming.target.or_else(expected_by_sharers);
        let (kind, contents) = self.type_of(node, expected);
        // Only a scan with types can tell that a task has ended. Without them, every task is a root, as a thread is.
        if let Some(task) = &kind
            && task.arrangement == Arrangement::Task
            && contents.is_some()
        {
            let label = RowLabel::Root(RootKind::Other, task.name.as_str().into());
            naming = Naming { root: Some((label, None)), ..Naming::default() };
        }
        let mut placed = Placed { row: parent.row, kind, contents, first_guess: None, is_in_chain: false };
        let steps = self.descend(node, naming, &parent, &mut placed);
        if node.is_guess {
            let first_guess = self.earlier_guess(node, &parent, placed.row).or(steps.first().copied());
            placed.first_guess = Some(first_guess.unwrap_or(placed.row)).filter(|&row| row != Tree::TOP);
        }
        self.count(node, &mut placed);
        placed
    }

    /// Moves `placed` from its parent's row to its own, along the root, fields and offset that name the node.
    /// Returns the row of each step.
    fn descend(
        &mut self,
        node: &HolderNode,
        mut naming: Naming,
        parent: &Placed,
        placed: &mut Placed,
    ) -> Vec<RowId> {
        // A pointer to more of the parent's own type is a link of a list or a tree, and stays in the parent's row.
        let is_link = naming.root.is_none()
            && naming.offset.is_none()
            && placed.contents.is_some()
            && placed.kind == parent.kind;
        let mut steps = Vec::new();
        let mut row = parent.row;
        if let Some((label, declared)) = naming.root {
            row = self.enter(Tree::TOP, label, declared, &mut steps);
        } else if let Step::Shared(sharers) = &node.step {
            row = self.shared_row(sharers, parent.row, placed.kind.as_ref());
            steps.push(row);
        }
        if is_link {
            self.add_link(row, &Step::Fields(std::mem::take(&mut naming.fields)));
        }
        for field in &naming.fields {
            if let Some(label) = self.label_of(field) {
                row = self.enter(row, label, field.declared.as_deref().map(Rc::from), &mut steps);
            }
        }
        placed.is_in_chain = parent.is_in_chain && row == parent.row;
        if let Some(offset) = naming.offset {
            let guessed_kind = placed.contents.and(placed.kind.as_ref());
            let type_name =
                self.findings.kind(node.shape).or(guessed_kind).map(|kind| kind.name.as_str().into());
            if !placed.is_in_chain || type_name.is_some() || self.names.keeps_every_frame() {
                placed.is_in_chain = steps.is_empty() && type_name.is_none();
                row = self.enter(row, RowLabel::Offset(offset, type_name), None, &mut steps);
            }
        }
        placed.row = row;
        steps
    }

    /// The highest guess of a node's parent or sharers that is still on the path to `row`. A step that leads back up
    /// the path may have left their guesses behind.
    fn earlier_guess(&self, node: &HolderNode, parent: &Placed, row: RowId) -> Option<RowId> {
        let sharers = sharers_of(node).iter().filter_map(|&sharer| self.place_of(sharer));
        let guesses = sharers.chain([parent]).filter_map(|earlier| earlier.first_guess);
        guesses.filter(|&guess| self.tree.ancestry(row).any(|step| step == guess)).min()
    }

    /// Names the step that leads to a node.
    fn name(&mut self, node: &HolderNode, parent: &Placed) -> Naming {
        let root = |kind, name: &str, declared: Option<&str>| Naming {
            root: Some((RowLabel::Root(kind, name.into()), declared.map(Rc::from))),
            ..Naming::default()
        };
        match &node.step {
            Step::Variable { name, declared } => root(RootKind::Variable, name, declared.as_deref()),
            Step::Function(name) | Step::Task(name) => root(RootKind::Other, name, None),
            Step::Fields(fields) => Naming { fields: fields.clone(), ..Naming::default() },
            Step::Area(area) if node.own.blocks > 0 => {
                let pointers = PointerGroup { offsets: Offsets::single(0), depth: 0, shape: node.shape };
                offsets::in_area(self.names, self.stacks, *area, pointers)
            }
            Step::Area(_) | Step::Shared(_) => Naming::default(),
            &Step::Offset { offsets, depth } => {
                let pointers = PointerGroup { offsets, depth, shape: node.shape };
                match node.parent.map(|parent| &self.findings.holders[parent.0 as usize].step) {
                    Some(&Step::Area(area)) => offsets::in_area(self.names, self.stacks, area, pointers),
                    _ => offsets::in_block(self.names, parent.contents, pointers),
                }
            }
        }
    }

    /// The type of a node's blocks, and their contents if the scan did not know that type.
    ///
    /// Where the scan had types, a stack may tell the blocks' type but never their contents, from which fields are
    /// named. So the tree has the same rows whichever blocks were sampled.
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
        let whole = contents.filter(|contents| contents.basis != TypeEvidence::Partial);
        let kind = whole.map(|contents| self.names.symbolizer.fields().kind(contents.kind).clone());
        let by_stack = || {
            let (stack, size) = stack?;
            Some(self.names.type_by_stack(self.stacks, stack, size)?.kind())
        };
        (kind.or_else(by_stack), contents)
    }

    /// A field's label. A library's private fields have none, except under `--raw`.
    fn label_of(&self, field: &FieldName) -> Option<RowLabel> {
        let is_shown = !field.is_library || self.names.keeps_every_frame();
        is_shown.then(|| RowLabel::Field {
            owner: field.owner.as_str().into(),
            field: field.name.as_str().into(),
        })
    }

    /// Takes one step, and adds its row to `rows`.
    fn enter(
        &mut self,
        from: RowId,
        label: RowLabel,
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

    /// The row for blocks that several nodes lead to. It stands under the row that holds all of those.
    fn shared_row(&mut self, sharers: &[NodeId], parent: RowId, kind: Option<&BlockKind>) -> RowId {
        let all: IndexSet<RowId> =
            sharers.iter().filter_map(|&sharer| Some(self.place_of(sharer)?.row)).collect();
        let is_below_another = |row: RowId| self.tree.ancestry(row).skip(1).any(|above| all.contains(&above));
        let rows: Vec<_> = all.iter().copied().filter(|&row| !is_below_another(row)).collect();
        let above = match rows[..] {
            [] => parent,
            [only] => return only,
            [first, ..] if rows.iter().all(|&row| self.is_beside(first, row)) => {
                return rows.into_iter().fold(first, RowId::min);
            }
            [first, ..] => rows.iter().fold(first, |above, &row| self.tree.common_ancestor(above, row)),
        };
        let mut paths: Vec<_> = rows.iter().map(|&row| self.tree.real_path(row).join(" ")).collect();
        paths.sort_unstable();
        let label = RowLabel::Shared {
            kind: kind.map(|kind| kind.name.as_str().into()),
            by: paths.join("\n").into(),
        };
        let row = self.tree.child(above, label);
        self.tree[row].sharers = rows;
        row
    }

    /// Whether two rows are offsets so close together that they are likely to be one container's.
    fn is_beside(&self, first: RowId, second: RowId) -> bool {
        match (&self.tree[first].label, &self.tree[second].label) {
            (&RowLabel::Offset(own, _), &RowLabel::Offset(other, _)) => {
                self.tree[first].parent == self.tree[second].parent && own.abs_diff(other) <= CONTAINER_BYTES
            }
            _ => false,
        }
    }

    /// Notes a step by which a row's blocks point to more of their own.
    fn add_link(&mut self, row: RowId, link: &Step) {
        let name = match link {
            Step::Fields(fields) => {
                fields.iter().rfind(|field| !field.is_library).map(|field| field.name.as_str().into())
            }
            Step::Offset { offsets, .. } => Some(format!("+{}", offsets.first).into()),
            _ => None,
        };
        let links = &mut self.tree[row].links;
        if let Some(name) = name
            && !links.contains(&name)
        {
            links.push(name);
        }
    }

    /// Adds a node's blocks to its row.
    fn count(&mut self, node: &HolderNode, placed: &mut Placed) {
        let mut count: Count = node.own;
        count += node.smaller;
        if count.blocks == 0 {
            return;
        }
        if placed.row == Tree::TOP {
            placed.row =
                self.tree.child(Tree::TOP, RowLabel::Root(RootKind::Other, "(small holders)".into()));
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
            let named_link = self.name_link(link, node, placed.contents);
            self.add_link(placed.row, named_link.as_ref().unwrap_or(link));
        }
    }

    /// Turns a link that the scan has stored as an offset into fields, if the blocks' contents have fields there.
    fn name_link(&mut self, link: &Step, node: &HolderNode, contents: Option<Contents>) -> Option<Step> {
        let Step::Offset { offsets, depth } = *link else { return None };
        let pointers = PointerGroup { offsets, depth, shape: node.shape };
        let naming = offsets::in_block(self.names, contents, pointers);
        naming.offset.is_none().then_some(Step::Fields(naming.fields))
    }
}

/// The nodes that lead to a shared node. Any other node has none.
fn sharers_of(node: &HolderNode) -> &[NodeId] {
    match &node.step {
        Step::Shared(sharers) => sharers,
        _ => &[],
    }
}
