//! Gives each node of a scan its row: that of the field that holds it, or where several do, a shared
//! one under what holds them all.

use super::routes::{self, Route};
use super::tree::{Kind, Label, RootKind, RowId, Tree};
use super::typing::Typing;
use crate::format::{Count, NodeId, Offsets, Place, Referrer};

/// Placing a node places its referrers first, but only to this depth.
const MAX_NESTING: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Waiting,
    Begun,
    Placed(RowId),
}

struct Placer<'a, 'b> {
    typing: &'a mut Typing<'b>,
    tree: &'a mut Tree,
    progress: Vec<Progress>,
    nesting: usize,
}

/// Adds a scan's nodes to a tree, and returns the row of each.
pub fn add_scan(tree: &mut Tree, typing: &mut Typing, node_count: usize) -> Vec<RowId> {
    let ids = || (0..node_count as u32).map(NodeId);
    let mut placer = Placer { typing, tree, progress: vec![Progress::Waiting; node_count], nesting: 0 };
    let mut rows: Vec<_> = ids().map(|id| placer.row_of(id)).collect();

    // What was too small to get a node of its own counts toward the nearest one above it.
    let mut unlisted: Vec<_> = ids().map(|id| placer.typing.node(id).retained).collect();
    for id in ids() {
        if let Some(parent) = placer.typing.parent(id) {
            let (rest, child) = (&mut unlisted[parent.0 as usize], placer.typing.node(id).retained);
            *rest = Count {
                blocks: rest.blocks.saturating_sub(child.blocks),
                bytes: rest.bytes.saturating_sub(child.bytes),
            };
        }
    }
    for ((id, row), count) in ids().zip(&mut rows).zip(unlisted).filter(|(_, count)| count.blocks > 0) {
        if *row == Tree::TOP {
            *row = placer.tree.child(Tree::TOP, Label::Root(RootKind::Other, "(small holders)".into()));
        }
        placer.tree[*row].now.own += count;
        placer.describe(id, *row);
    }
    rows
}

impl Placer<'_, '_> {
    fn row_of(&mut self, id: NodeId) -> RowId {
        if let Progress::Placed(row) = self.progress[id.0 as usize] {
            return row;
        }
        self.progress[id.0 as usize] = Progress::Begun;
        self.nesting += 1;
        let row = self.place(id);
        self.nesting -= 1;
        self.progress[id.0 as usize] = Progress::Placed(row);
        row
    }

    /// Whether a node's row can be found without that of a node that is waiting for it.
    fn can_place(&self, id: NodeId) -> bool {
        let progress = |id: NodeId| self.progress[id.0 as usize];
        let is_free = || self.typing.ancestry(id).all(|ancestor| progress(ancestor) != Progress::Begun);
        matches!(progress(id), Progress::Placed(_)) || self.nesting < MAX_NESTING && is_free()
    }

    fn place(&mut self, id: NodeId) -> RowId {
        let place = self.typing.node(id).place;
        let contents = self.typing.typed(id).map(|typed| typed.contents.clone());
        match (place, &contents) {
            (Place::Area(_), _) => return Tree::TOP,
            // A task lives until it ends, as a thread does, whoever links to it.
            (_, Some(task)) if task.is_task() => {
                return self.tree.child(Tree::TOP, Label::Root(RootKind::Other, task.name.clone()));
            }
            _ => {}
        }
        let mut rows: Vec<_> = self.routes_to(id).into_iter().map(|route| self.follow(route)).collect();
        rows.sort_unstable();
        rows.dedup();
        let above = rows.iter().copied().reduce(|first, second| self.tree.common_ancestor(first, second));
        if let Some(row) = above.filter(|row| rows.contains(row)) {
            return row;
        }
        let parent = self.typing.parent(id).filter(|&parent| self.can_place(parent));
        let above = above.or_else(|| Some(self.row_of(parent?))).unwrap_or(Tree::TOP);
        let shared = self.tree.child(above, Label::Shared(contents.map(|contents| contents.name)));
        rows.retain(|row| !self.tree[shared].referrers.contains(row));
        self.tree[shared].referrers.extend(rows);
        shared
    }

    fn routes_to(&mut self, id: NodeId) -> Vec<Route> {
        let place = self.typing.node(id).place;
        let mut routes = Vec::new();
        for referrer in self.typing.referrers(id) {
            // Without types, the links within a container cannot be told from a second holder's pointers.
            let is_area = matches!(self.typing.node(referrer.node).place, Place::Area(_));
            let is_described =
                self.typing.typed(referrer.node).is_some_and(|typed| typed.contents.is_described());
            let counts = is_area
                || is_described
                || self.typing.parent(id).is_none_or(|parent| parent == referrer.node);
            if counts && self.can_place(referrer.node) {
                routes.extend(routes::of(self.typing, id, referrer));
            }
        }
        if let Place::Under { parent, offsets } = place
            && routes.is_empty()
            && self.can_place(parent)
        {
            routes = routes::of(self.typing, id, Referrer { node: parent, offsets, into: 0, pointers: 1 });
        }
        routes::keep_strongest(&mut routes);
        // Each callee has a copy of the pointer that its caller passed, and they share nothing by that.
        if let Some(first) = routes.first().filter(|route| route.strength.is_on_stack()).cloned() {
            let variable =
                |route: &Route| route.hops.iter().take(2).map(|hop| hop.0.clone()).collect::<Vec<_>>();
            let has_fields = |route: &Route| route.hops.len() > 2 || route.strength.owns();
            let same_function =
                |route: &Route| route.from == first.from && route.hops.first() == first.hops.first();
            routes.retain(|route| {
                same_function(route) && (has_fields(route) || variable(route) == variable(&first))
            });
        }
        routes
    }

    fn follow(&mut self, route: Route) -> RowId {
        let mut row = self.row_of(route.from);
        for (label, declared) in route.hops {
            row = self.tree.step(row, label);
            if let (None, Some(declared)) = (&self.tree[row].declared, declared) {
                self.tree[row].declared = self.typing.names.symbolizer.fields().declared_name(declared);
            }
        }
        self.add_link(row, route.link);
        row
    }

    fn add_link(&mut self, row: RowId, link: Option<std::rc::Rc<str>>) {
        let links = &mut self.tree[row].links;
        links.extend(link.filter(|link| !links.contains(link)));
    }

    /// Tells a row what a node's own blocks are.
    fn describe(&mut self, id: NodeId, row: RowId) {
        let node = self.typing.node(id);
        if node.own.blocks == 0 {
            return;
        }
        let contents = self.typing.typed(id).map(|typed| &typed.contents);
        let is_described = contents.is_some_and(|contents| contents.is_described());
        self.tree[row].add_kind(Kind {
            name: contents.map(|contents| contents.name.clone()),
            count: node.own,
            smallest: node.shape.smallest,
            largest: node.shape.largest,
            is_node: contents.is_some_and(|contents| contents.is_node()),
            is_linked: !node.links.is_empty()
                || contents.is_some_and(|contents| contents.is_node() || contents.is_branch()),
            is_array: contents.is_some_and(|contents| contents.is_array()),
        });
        if let Some(&(stack, _)) = node.stacks.first() {
            self.tree[row].add_stack(stack, node.own.bytes);
        }
        for &offset in &node.links {
            let words = self.typing.words(id, Offsets::single(offset));
            let mut steps =
                words.iter().flat_map(|word| word.pointers.iter()).flat_map(|pointer| &pointer.steps);
            let field = steps.rfind(|step| !step.is_library).map(|step| step.field.clone());
            self.add_link(row, field.or_else(|| (!is_described).then(|| format!("+{offset}").into())));
        }
    }
}
