//! Learns from a profile's scans which types the blocks of each stack and each shape have.

use super::tree::Tree;
use super::{cycles, offsets, placement};
use crate::format::{Cycle, Findings, Holder, NodeId, Shape, Verdict};
use crate::profile::{Profile, ScanReport, Stacks};
use crate::query::Names;
use crate::query::names::TypesFromScans;
use crate::symbols::BlockType;
use crate::symbols::fields::{Contents, TypeEvidence};

/// How a type was found, as the JSON's `type_rule` says it.
const BY_POINTER: &str = "field that points to it";
const BY_VTABLE: &str = "vtable";

impl Names {
    /// Makes a block whose stack tells no type take that of similar blocks in a profile's scans. Returns whether
    /// any types were learnt by this call.
    pub(in crate::query) fn learn_types_from_scans(&mut self, profile: &Profile) -> bool {
        if self.has_types_from_scans() {
            return false;
        }
        let types = TypesFromScans::learn(self, profile);
        self.use_types_from_scans(types)
    }
}

impl TypesFromScans {
    /// Looks at each process's largest scan and its last.
    fn learn(names: &mut Names, profile: &Profile) -> Self {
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

    fn learn_from(&mut self, names: &mut Names, stacks: &Stacks, report: &ScanReport) {
        let findings = &report.findings;
        let of_nodes = self.learn_from_holders(names, stacks, findings);
        let of_cycles: Vec<_> =
            findings.cycles.iter().map(|cycle| self.learn_from_cycle(names, stacks, cycle)).collect();
        for group in &findings.unrecorded {
            let by_scan = findings.kind(group.shape).map(|kind| BlockType::of_kind(kind, BY_POINTER));
            let by_vtable = || {
                let contents = offsets::contents(names, stacks, group.shape, None, None);
                block_type(names, contents, BY_VTABLE)
            };
            let by_verdict = || match group.verdict {
                Verdict::Lost { cycle: Some(cycle) } => of_cycles[cycle as usize].clone(),
                // Blocks that have no node of their own take the type of the node above, if they have its size.
                Verdict::Reachable(Holder::Node(NodeId(node))) => {
                    let Shape { smallest, largest, .. } = findings.holders[node as usize].shape;
                    let has_same_size = (smallest..=largest).contains(&group.shape.largest);
                    if has_same_size { of_nodes[node as usize].clone() } else { None }
                }
                _ => None,
            };
            let found = by_scan.or_else(by_vtable).or_else(by_verdict);
            match group.stack {
                Some(stack) => self.add(stacks, stack, group.shape, group.count.bytes, found),
                None => self.add_shape(group.shape, found),
            }
        }
    }

    /// Learns the types of the stacks in a scan's tree of holders. Returns the type of each node.
    fn learn_from_holders(
        &mut self,
        names: &mut Names,
        stacks: &Stacks,
        findings: &Findings,
    ) -> Vec<Option<BlockType>> {
        let placed_nodes = placement::add_scan(&mut Tree::default(), names, stacks, findings);
        let mut types = Vec::new();
        for (node, placed) in findings.holders.iter().zip(placed_nodes) {
            let found = placed.kind.map(|kind| BlockType::of_kind(&kind, BY_POINTER));
            for &(stack, _) in &node.stacks {
                self.add(stacks, stack, node.shape, node.own.bytes, found.clone());
            }
            types.push(found);
        }
        types
    }

    /// Learns the types of the stacks in a lost cycle. Returns the type of its first block.
    fn learn_from_cycle(&mut self, names: &mut Names, stacks: &Stacks, cycle: &Cycle) -> Option<BlockType> {
        let explained = cycles::explain(names, stacks, cycle);
        let types: Vec<_> =
            explained.into_iter().map(|(contents, _)| block_type(names, contents, BY_POINTER)).collect();
        for (step, found) in cycle.0.iter().zip(&types) {
            if let Some(stack) = step.stack {
                self.add(stacks, stack, step.shape, step.shape.largest, found.clone());
            }
        }
        types.into_iter().next().flatten()
    }
}

/// The type of blocks with these contents. There is none if the contents explain only a part of each block.
fn block_type(names: &mut Names, contents: Option<Contents>, rule: &'static str) -> Option<BlockType> {
    let contents = contents.filter(|contents| contents.basis != TypeEvidence::Partial)?;
    Some(BlockType::of_kind(names.symbolizer.fields().kind(contents.kind), rule))
}
