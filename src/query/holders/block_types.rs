//! Types for the blocks that no stack can name, from what scans found of blocks with the same stack.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::cycles;
use super::typing::{self, Typed, Typing};
use crate::format::{Holder, NodeId, Shape, StackId, Verdict};
use crate::profile::{Profile, ScanReport, Stacks};
use crate::query::Names;
use crate::symbols::BlockType;
use crate::symbols::fields::Agreement;

/// The share of the bytes that one type needs, of those seen with a stack and a size.
const CLEAR_MAJORITY: f64 = 0.9;
/// A block that was not recorded counts at its usable size, which is up to this much larger.
const SLACK_BYTES: u64 = 24;

struct Sighting {
    sizes: RangeInclusive<u64>,
    bytes: u64,
    found: BlockType,
}

#[derive(Default)]
pub struct TypesFromScans {
    by_stack: FxHashMap<StackId, Vec<Sighting>>,
    /// For blocks without a stack. It is `None` unless all that have the shape are of one type.
    by_shape: FxHashMap<Shape, Option<BlockType>>,
}

impl TypesFromScans {
    /// Looks at each process's largest scan and its last.
    pub fn learn(names: &mut Names, profile: &Profile) -> Self {
        let mut types = Self::default();
        for image in &profile.images {
            let mut reports =
                Vec::from_iter([image.scans.largest(), image.scans.last()].into_iter().flatten());
            reports.dedup_by(|first, second| std::rc::Rc::ptr_eq(first, second));
            for report in reports {
                types.learn_from(names, &profile.stacks, report);
            }
        }
        types
    }

    pub fn is_empty(&self) -> bool {
        self.by_stack.is_empty() && self.by_shape.values().all(Option::is_none)
    }

    fn learn_from(&mut self, names: &mut Names, stacks: &Stacks, report: &ScanReport) {
        let findings = &report.findings;
        let typing = Typing::new(names, stacks, &findings.holders);
        let typed =
            Vec::from_iter((0..findings.holders.len() as u32).map(|id| typing.typed(NodeId(id)).cloned()));
        let of_nodes = Vec::from_iter(typed.into_iter().map(|typed| block_type(names, typed)));
        for (node, found) in findings.holders.iter().zip(&of_nodes) {
            for &(stack, _) in &node.stacks {
                self.add(stacks, stack, node.shape, node.own.bytes, found.clone());
            }
        }
        let mut of_cycles = Vec::new();
        for cycle in &findings.cycles {
            let types = Vec::from_iter(
                cycles::types(names, stacks, cycle).into_iter().map(|typed| block_type(names, typed)),
            );
            for (step, found) in cycle.0.iter().zip(&types) {
                step.stack
                    .inspect(|&stack| self.add(stacks, stack, step.shape, step.shape.largest, found.clone()));
            }
            of_cycles.push(types.into_iter().next().flatten());
        }
        for group in &findings.unrecorded {
            let by_vtable = typing::infer(names, stacks, group.shape, None, &[]);
            let found = block_type(names, by_vtable).or_else(|| match group.verdict {
                Verdict::Lost { cycle: Some(cycle) } => of_cycles[cycle as usize].clone(),
                // Blocks that are too small for a node of their own go by the one above them.
                Verdict::Reachable(Holder::Node(NodeId(node))) => {
                    let Shape { smallest, largest, .. } = findings.holders[node as usize].shape;
                    of_nodes[node as usize]
                        .clone()
                        .filter(|_| (smallest..=largest).contains(&group.shape.largest))
                }
                _ => None,
            });
            match group.stack {
                Some(stack) => self.add(stacks, stack, group.shape, group.count.bytes, found),
                None => {
                    let known = self.by_shape.entry(group.shape).or_insert_with(|| found.clone());
                    known.take_if(|known| found.is_none_or(|found| found.name != known.name));
                }
            }
        }
    }

    fn add(&mut self, stacks: &Stacks, stack: StackId, shape: Shape, bytes: u64, found: Option<BlockType>) {
        let Some(found) = found else { return };
        // An array's stack makes arrays of other lengths too, as it grows. A mere marker is no one's stack.
        let fits_any_size = found.is_array() && stacks.depth(stack) > 1;
        let sizes = if fits_any_size {
            0..=u64::MAX
        } else {
            shape.smallest.saturating_sub(SLACK_BYTES)..=shape.largest
        };
        self.by_stack.entry(stack).or_default().push(Sighting { sizes, bytes, found });
    }

    /// The type of a stack's blocks of some size, unless the scans found several.
    pub fn get(&self, stack: StackId, size: u64) -> Option<BlockType> {
        let sightings =
            || self.by_stack.get(&stack).into_iter().flatten().filter(|seen| seen.sizes.contains(&size));
        let likeliest = &sightings().max_by_key(|seen| seen.bytes)?.found;
        let agreeing: f64 =
            sightings().filter(|seen| seen.found.name == likeliest.name).map(|seen| seen.bytes as f64).sum();
        let all: f64 = sightings().map(|seen| seen.bytes as f64).sum();
        (agreeing >= CLEAR_MAJORITY * all).then(|| likeliest.clone())
    }

    /// The type of blocks that have no stack.
    pub fn of_shape(&self, shape: Shape) -> Option<BlockType> {
        self.by_shape.get(&shape)?.clone()
    }
}

/// A type that explains only a part of its blocks is not theirs.
fn block_type(names: &mut Names, typed: Option<Typed>) -> Option<BlockType> {
    let typed = typed.filter(|typed| typed.agreement != Agreement::Partial)?;
    Some(names.symbolizer.fields().block_type(&typed.contents, typed.rule))
}
