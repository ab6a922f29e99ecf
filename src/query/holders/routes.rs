//! Turns the words that point to some blocks into the labels that lead to their row.

use std::rc::Rc;

use super::roots::Root;
use super::tree::Label;
use super::typing::{self, Typing, Word};
use crate::format::{NodeId, Offsets, Place, Referrer};
use crate::symbols::fields::{Agreement, Claim, Pointer, TypeId};

/// The pointers of one container, such as the three of a `std::map`, lie this close together.
const CONTAINER_BYTES: u32 = 64;
/// How many alternatives one label names.
const MOST_ALTERNATIVES: usize = 3;

/// A label, and the type of the variable or the field that it names.
pub type Hop = (Label, Option<TypeId>);

/// The labels from a referrer's row to that of the blocks. Those from an area begin with a root.
#[derive(Clone)]
pub struct Route {
    pub from: NodeId,
    pub hops: Vec<Hop>,
    pub strength: Strength,
    /// The field, if it leads from a struct to more of the same.
    pub link: Option<Rc<str>>,
}

/// How likely a route is the one that keeps its blocks alive. The first field counts before the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Strength {
    /// It is `None` for a word in which the holder's type has no pointer, so that it may be stale.
    claim: Option<Claim>,
    is_off_stack: bool,
    is_users: bool,
}

impl Strength {
    pub fn owns(self) -> bool {
        self.claim == Some(Claim::Owns)
    }

    pub fn is_on_stack(self) -> bool {
        !self.is_off_stack
    }
}

/// The strongest routes by which one referrer leads to a node.
pub fn of(typing: &mut Typing, id: NodeId, referrer: Referrer) -> Vec<Route> {
    let words = typing.words(referrer.node, referrer.offsets);
    let mut routes = Vec::new();
    for word in &words {
        let pointers = likeliest(typing, id, referrer, &word.pointers);
        let alternatives =
            pointers.into_iter().map(|pointer| through_field(typing, id, referrer.node, word, pointer));
        routes.extend(merged(alternatives.collect()));
    }
    if routes.is_empty() {
        routes.extend(undescribed(typing, id, referrer, &words));
    }
    keep_strongest(&mut routes);
    // Where no block has two of the pointers, the scan has only failed to tell the fields apart.
    let are_alternatives = referrer.pointers <= typing.node(id).own.blocks;
    let same_root = |route: &Route| words[0].root.is_none() || route.hops.first() == routes[0].hops.first();
    if are_alternatives && routes.iter().all(same_root) {
        merged(routes).into_iter().collect()
    } else {
        routes
    }
}

pub fn keep_strongest(routes: &mut Vec<Route>) {
    let strongest = routes.iter().map(|route| route.strength).max();
    routes.retain(|route| Some(route.strength) == strongest);
}

/// Of the alternatives of a union or an enum, those whose types explain the blocks best.
fn likeliest<'p>(
    typing: &Typing,
    id: NodeId,
    referrer: Referrer,
    pointers: &'p [Pointer],
) -> Vec<&'p Pointer> {
    let (blocks, typed) = (typing::blocks(typing.node(id).shape, referrer.into.into()), typing.typed(id));
    let merit = |pointer: &Pointer| {
        let Some(target) = pointer.target.as_ref().filter(|target| !target.is_erased()) else {
            return (false, Some(Agreement::Partial));
        };
        let fitted = target.fitted(blocks);
        let is_chosen =
            fitted.as_ref().zip(typed).is_some_and(|((it, _), typed)| it.name == typed.contents.name);
        (is_chosen, fitted.map(|(_, agreement)| agreement))
    };
    let best = pointers.iter().map(merit).max();
    pointers.iter().filter(|pointer| Some(merit(pointer)) == best).collect()
}

fn root_hops(root: Option<&Root>) -> Vec<Hop> {
    let Some(root) = root else { return Vec::new() };
    match &root.local {
        None => vec![(Label::Root(root.kind, root.name.clone()), root.declared)],
        Some(local) => {
            let function = root.name.split('<').next().and_then(|name| name.rsplit("::").next());
            let owner = function.filter(|name| !name.is_empty()).map_or(root.name.clone(), Rc::from);
            vec![
                (Label::Root(root.kind, root.name.clone()), None),
                (Label::Field { owner, field: local.clone() }, root.declared),
            ]
        }
    }
}

fn strength(typing: &Typing, from: NodeId, word: &Word, claim: Option<Claim>) -> Strength {
    let is_on_stack = matches!(typing.node(from).place, Place::Area(area) if area.is_on_stack());
    let is_users = !is_on_stack || word.root.as_ref().is_some_and(|root| root.is_users);
    Strength { claim, is_off_stack: !is_on_stack, is_users }
}

fn through_field(typing: &Typing, id: NodeId, from: NodeId, word: &Word, pointer: &Pointer) -> Route {
    let steps = pointer.steps.iter().filter(|step| !step.is_library || typing.names.keeps_every_frame());
    let mut hops = root_hops(word.root.as_deref());
    let mut link = None;
    let leads_to_its_like = typing
        .typed(from)
        .zip(typing.typed(id))
        .is_some_and(|(from, to)| from.contents.has_values_of(&to.contents));
    if leads_to_its_like {
        link = steps.clone().next_back().map(|step| step.field.clone());
    } else {
        hops.extend(steps.map(|step| {
            (Label::Field { owner: step.owner.clone(), field: step.field.clone() }, step.declared)
        }));
    }
    Route { from, hops, strength: strength(typing, from, word, Some(pointer.claim)), link }
}

/// Routes by offset, for words that debug info says nothing of.
fn undescribed(typing: &Typing, id: NodeId, referrer: Referrer, words: &[Word]) -> Vec<Route> {
    let from = referrer.node;
    let held = typing.typed(id).map(|typed| typed.contents.name.clone());
    let route = |word: &Word, offset: Option<u64>| {
        let is_described = match &word.root {
            Some(root) => root.declared.is_some(),
            None => typing
                .typed(from)
                .is_some_and(|it| it.contents.is_described() && it.agreement != Agreement::Partial),
        };
        let mut hops = root_hops(word.root.as_deref());
        hops.extend(offset.map(|offset| (Label::Offset(offset, held.clone()), None)));
        let is_copy_on_stack = strength(typing, from, word, None).is_on_stack();
        let claim = (!is_described && !is_copy_on_stack).then_some(Claim::Points);
        Route { from, hops, strength: strength(typing, from, word, claim), link: None }
    };
    let Offsets { first, last, stride } = referrer.offsets;
    let is_array = stride > 0 && last.saturating_sub(first) > CONTAINER_BYTES.max(stride);
    match words {
        [first, .., last]
            if first.root.as_ref().zip(last.root.as_ref()).is_some_and(|(a, b)| a.name != b.name) =>
        {
            vec![route(first, None), route(last, None)]
        }
        [word, ..] => {
            let offset = if is_array { word.offset % u64::from(stride) } else { word.offset };
            vec![route(word, Some(offset).filter(|&offset| offset > 0 || word.root.is_none()))]
        }
        [] => Vec::new(),
    }
}

/// One route for several alternatives: what they have in common, and then `Type.this|that`.
fn merged(mut routes: Vec<Route>) -> Option<Route> {
    keep_strongest(&mut routes);
    let mut route = routes.first()?.clone();
    let agree = |index: &usize| {
        routes.iter().all(|other| other.hops.get(*index).map(|hop| &hop.0) == Some(&route.hops[*index].0))
    };
    let common = (0..route.hops.len()).take_while(agree).count();
    route.hops.truncate(common);
    let (mut owners, mut fields) = (Vec::new(), Vec::new());
    for (label, _) in routes.iter().filter_map(|other| other.hops.get(common)) {
        if let Label::Field { owner, field } = label {
            owners.push(&**owner);
            fields.push(&**field);
        }
    }
    if !fields.is_empty() {
        route.hops.push((Label::Field { owner: either(owners), field: either(fields) }, None));
    }
    Some(route)
}

fn either(mut names: Vec<&str>) -> Rc<str> {
    names.sort_unstable();
    names.dedup();
    if names.len() > MOST_ALTERNATIVES {
        names.splice(MOST_ALTERNATIVES.., ["…"]);
    }
    names.join("|").into()
}
