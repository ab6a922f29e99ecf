//! Lets types flow down a scan's tree: from the variables at the top, along each field, to the blocks.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::roots::{self, Root};
use crate::format::{HolderNode, NodeId, Offsets, Place, Referrer, Shape, StackId, VtableFound};
use crate::profile::Stacks;
use crate::query::Names;
use crate::symbols::fields::{Agreement, Blocks, Claim, Contents, Pointer, TablePlace};

/// A node may be typed by one that comes after it, so the nodes are gone through several times.
const MAX_PASSES: usize = 8;
/// How many of the places within an array's element are tried, where a scan could not tell them apart.
const MAX_ELEMENT_OFFSETS: u64 = 16;

/// What some blocks hold, and how that is known.
#[derive(Clone, PartialEq)]
pub struct Typed {
    pub contents: Contents,
    pub agreement: Agreement,
    pub rule: &'static str,
}

/// One word that points to a node's blocks, as debug info describes it.
pub struct Word {
    /// The variable that it is in, if it is outside the heap.
    pub root: Option<Rc<Root>>,
    /// Within the variable or the block.
    pub offset: u64,
    /// What it may be. There are none if its holder has no type, or no pointer there.
    pub pointers: Rc<[Pointer]>,
}

pub struct Typing<'a> {
    pub names: &'a mut Names,
    stacks: &'a Stacks,
    nodes: &'a [HolderNode],
    typed: Vec<Option<Typed>>,
    /// For each node, an offset of each of its children.
    child_offsets: Vec<Vec<u32>>,
    roots: FxHashMap<(NodeId, u32), Vec<Rc<Root>>>,
}

impl<'a> Typing<'a> {
    pub fn new(names: &'a mut Names, stacks: &'a Stacks, nodes: &'a [HolderNode]) -> Self {
        let mut child_offsets = vec![Vec::new(); nodes.len()];
        for node in nodes {
            if let Place::Under { parent, offsets } = node.place {
                child_offsets[parent.0 as usize].push(offsets.first);
            }
        }
        let typed = vec![None; nodes.len()];
        let mut typing = Self { names, stacks, nodes, typed, child_offsets, roots: FxHashMap::default() };
        for _ in 0..MAX_PASSES {
            let mut changed = false;
            for index in (0..nodes.len()).filter(|&index| nodes[index].own.blocks > 0) {
                let typed = typing.infer(NodeId(index as u32));
                changed |= typed != typing.typed[index];
                typing.typed[index] = typed;
            }
            if !changed {
                break;
            }
        }
        typing
    }

    pub fn node(&self, id: NodeId) -> &'a HolderNode {
        &self.nodes[id.0 as usize]
    }

    pub fn typed(&self, id: NodeId) -> Option<&Typed> {
        self.typed[id.0 as usize].as_ref()
    }

    pub fn parent(&self, id: NodeId) -> Option<NodeId> {
        match self.node(id).place {
            Place::Under { parent, .. } => Some(parent),
            Place::Area(_) | Place::Shared => None,
        }
    }

    /// A node, then its parent, and so on.
    pub fn ancestry(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| self.parent(id))
    }

    /// A node's referrers, without the pointers back from the blocks that it retains.
    pub fn referrers(&self, id: NodeId) -> Vec<Referrer> {
        let is_retained = |referrer: &Referrer| self.ancestry(referrer.node).any(|ancestor| ancestor == id);
        self.node(id).referrers.iter().copied().filter(|referrer| !is_retained(referrer)).collect()
    }

    /// The words at some offsets of a node, with one for each field that they may be in.
    pub fn words(&mut self, holder: NodeId, offsets: Offsets) -> Vec<Word> {
        let mut ends = vec![offsets.first, offsets.last];
        ends.dedup();
        if let Place::Area(area) = self.node(holder).place {
            let mut words = Vec::new();
            for offset in ends {
                let roots = self.roots.entry((holder, offset)).or_insert_with(|| {
                    roots::at(self.names, self.stacks, area, offset.into()).into_iter().map(Rc::new).collect()
                });
                let word = |root: &Rc<Root>| Word {
                    offset: root.offset,
                    pointers: root.pointers.clone(),
                    root: Some(root.clone()),
                };
                words.extend(roots.iter().map(word));
            }
            return words;
        }
        let contents = self.typed[holder.0 as usize].as_ref().map(|typed| &typed.contents);
        let mut all: Vec<u64> = ends.into_iter().map(u64::from).collect();
        if let Some(size) = contents.filter(|contents| contents.is_array()).and_then(Contents::value_size) {
            let (first, stride) = (u64::from(offsets.first), u64::from(offsets.stride));
            let steps = (1..MAX_ELEMENT_OFFSETS).map(|step| step * stride);
            let in_one_period = steps.take_while(|distance| !distance.is_multiple_of(size));
            all.extend(
                in_one_period.map(|distance| first + distance).filter(|&offset| offset < offsets.last.into()),
            );
        }
        let mut fields = self.names.symbolizer.fields();
        let word = |offset| {
            let pointers = contents.map(|contents| fields.pointers_in_block(contents, offset));
            Word { root: None, offset, pointers: pointers.unwrap_or_default() }
        };
        all.into_iter().map(word).collect()
    }

    fn infer(&mut self, id: NodeId) -> Option<Typed> {
        let node = self.node(id);
        let mut expected = Vec::new();
        for referrer in self.referrers(id) {
            for word in self.words(referrer.node, referrer.offsets) {
                let targets =
                    word.pointers.iter().filter_map(|pointer| Some((pointer.target.clone()?, pointer.claim)));
                expected.extend(targets.map(|(target, claim)| Expected {
                    target,
                    claim,
                    into: referrer.into.into(),
                }));
            }
        }
        let typed = infer(self.names, self.stacks, node.shape, node.stacks.first().copied(), &expected)?;
        // A struct that begins with a smaller one may pass for an array of those, but its pointers tell.
        let mut fields = self.names.symbolizer.fields();
        let mut explains =
            |offset: &u32| !fields.pointers_in_block(&typed.contents, (*offset).into()).is_empty();
        if typed.agreement == Agreement::Multiple
            && !self.child_offsets[id.0 as usize].iter().all(&mut explains)
        {
            return Some(Typed {
                contents: typed.contents.first_only(),
                agreement: Agreement::Partial,
                ..typed
            });
        }
        Some(typed)
    }
}

/// What one pointer's type says of the blocks that it leads to.
pub struct Expected {
    pub target: Contents,
    pub claim: Claim,
    pub into: u64,
}

/// Weighs what the pointers, the vtable and a stack with its mean size say of some blocks.
pub fn infer(
    names: &mut Names,
    stacks: &Stacks,
    shape: Shape,
    stack: Option<(StackId, u64)>,
    expected: &[Expected],
) -> Option<Typed> {
    let fit = |expected: &Expected| {
        let (contents, agreement) = expected.target.fitted(blocks(shape, expected.into))?;
        Some((Typed { contents, agreement, rule: "field that points to it" }, expected.claim))
    };
    let mut by_field: Vec<_> = expected.iter().filter_map(fit).collect();
    let best = by_field.iter().map(|(typed, claim)| (typed.agreement, *claim)).max();
    by_field.retain(|(typed, claim)| Some((typed.agreement, *claim)) == best);
    let mut by_field: Vec<_> = by_field.into_iter().map(|(typed, _)| typed).collect();
    by_field.dedup_by(|second, first| first.contents.name == second.contents.name);

    if let Some(contents) = by_table(names, stacks, shape, expected) {
        // The table may be that of an array's first element, or of a struct's first member.
        let encloses = |typed: &Typed| {
            let is_larger = typed.contents.value_size() > contents.value_size() && contents.is_described();
            typed.agreement == Agreement::Full && (typed.contents.is_array() || is_larger)
        };
        if !by_field.first().is_some_and(encloses) {
            return Some(Typed { contents, agreement: Agreement::Full, rule: "vtable" });
        }
    }
    if let [only] = &by_field[..]
        && only.agreement == Agreement::Full
    {
        return by_field.pop();
    }
    let by_stack = stack.and_then(|(stack, mean_size)| {
        [mean_size, shape.smallest].into_iter().find_map(|size| names.type_by_stack(stacks, stack, size))
    });
    let by_stack = by_stack.map(|found| Typed {
        contents: Contents::of_block_type(&found),
        agreement: Agreement::Full,
        rule: found.rule,
    });
    match by_stack {
        Some(typed)
            if typed.contents.is_described()
                || by_field.first().is_none_or(|it| it.agreement == Agreement::Partial) =>
        {
            Some(typed)
        }
        by_stack => {
            let agrees =
                |typed: &Typed| by_stack.as_ref().is_some_and(|it| it.contents.name == typed.contents.name);
            let chosen = by_field.iter().position(agrees).or((by_field.len() == 1).then_some(0));
            chosen.map(|index| by_field.swap_remove(index)).or(by_stack)
        }
    }
}

pub fn blocks(shape: Shape, into: u64) -> Blocks {
    Blocks { smallest: shape.smallest, largest: shape.largest, into }
}

fn by_table(names: &mut Names, stacks: &Stacks, shape: Shape, expected: &[Expected]) -> Option<Contents> {
    let vtable = shape.vtable?;
    let place = match vtable.found {
        VtableFound::InBlock(0) => TablePlace::StartOfBlock,
        VtableFound::InBlock(_) => TablePlace::WithinBlock,
        VtableFound::AfterPointer => TablePlace::AfterPointer,
        VtableFound::FunctionManager => TablePlace::FunctionManager,
    };
    let erased = expected.iter().map(|expected| &expected.target).find(|target| target.is_erased());
    // What follows a plain pointer is just the next field.
    if place == TablePlace::AfterPointer && erased.is_none() && !expected.is_empty() {
        return None;
    }
    let table = names.address(stacks, vtable.at);
    let contents = names.symbolizer.fields().contents_by_table(table, place, erased)?;
    // A small functor lies within its `std::function`, and then the pointer is one that it captured.
    let must_fit = place == TablePlace::FunctionManager;
    (!must_fit || contents.fitted(blocks(shape, 0)).is_some()).then_some(contents)
}
