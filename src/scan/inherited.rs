//! Tells which of a forked process's unreachable blocks are its own leaks.
//!
//! A block that the process had from its parent is not its leak. Either the parent has lost the block and answers
//! for it, or the block's pointer was in a thread that the fork left behind. A block's contents prove nothing,
//! since parent and child often do the same work.

use rustc_hash::FxHashSet;

use super::graph::Graph;
use super::snapshot::Inheritance;
use crate::address::Address;
use crate::format::{Allocator, Count};
use crate::image::Image;

/// The unreachable blocks that are not to be called lost.
#[derive(Default)]
pub struct Excused {
    /// The blocks that are from before the fork.
    pub inherited: Count,
    /// The blocks that may or may not be from before the fork, in order.
    pub undecided: Vec<usize>,
}

/// Who answers for an unreachable block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answerable {
    Child,
    Parent,
    Unknown,
}

/// Leaves only the process's own leaks in `unreached`. A process that was attached to has no `inheritance`, and may
/// have been forked all the same.
pub fn remove(
    unreached: &mut Vec<usize>,
    inheritance: Option<&Inheritance>,
    graph: &Graph,
    image: &Image,
) -> Excused {
    let unrecorded = unreached.iter().copied().filter(|&block| graph.recorded(block).is_none());
    let caches = unrecorded.filter_map(|block| graph.heap.census.abandoned_cache(image, block));
    let in_caches = FxHashSet::from_iter(caches.flatten());
    // Allocators other than glibc's may hand out a block without writing to its page.
    let marks_new_blocks = graph.heap.census.allocators == [Allocator::Glibc];
    let mut excused = Excused::default();
    unreached.retain(|&block| {
        let answerable = match inheritance {
            _ if graph.recorded(block).is_some() => Answerable::Child,
            _ if in_caches.contains(&block) => Answerable::Parent,
            Some(inheritance) => inheritance.answerable_for(graph.blocks().start(block), marks_new_blocks),
            None => Answerable::Child,
        };
        match answerable {
            Answerable::Child => {}
            Answerable::Parent => excused.inherited += Count::block(graph.size(block)),
            Answerable::Unknown => excused.undecided.push(block),
        }
        answerable == Answerable::Child
    });
    excused
}

impl Inheritance {
    /// Decides who answers for the unrecorded block at `start`. `marks_new_blocks` says that the allocator writes to
    /// each block that it hands out, so that a block on an unwritten page must be from before the fork.
    fn answerable_for(&self, start: Address, marks_new_blocks: bool) -> Answerable {
        let is_in_new_memory = self.memory_at_fork.as_ref().is_some_and(|memory| !memory.contains(&start));
        if is_in_new_memory && !self.has_missed_none {
            return Answerable::Child;
        }
        if self.is_orphan {
            return if self.parent_was_alone { Answerable::Child } else { Answerable::Unknown };
        }
        let is_unwritten = marks_new_blocks && self.shared_pages.within(start.span(1)).next().is_some();
        if self.has_missed_none || is_unwritten || self.lost_by_parent.contains(&start) {
            Answerable::Parent
        } else {
            Answerable::Unknown
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::Answerable::{Child, Parent, Unknown};
    use super::*;

    /// Returns the answers for four blocks: one in a shared page, one that the parent lost, one elsewhere in the old
    /// memory, and one in new memory.
    fn answers(change: impl FnOnce(&mut Inheritance)) -> [Answerable; 4] {
        let mut inheritance = Inheritance {
            memory_at_fork: Some(Arc::new([Address(0x1000)..Address(0x4000)].into())),
            lost_by_parent: Arc::new([Address(0x2010)].into_iter().collect()),
            ..Inheritance::default()
        };
        inheritance.shared_pages.push(Address(0x1000)..Address(0x2000));
        change(&mut inheritance);
        [0x1010, 0x2010, 0x3010, 0x4010].map(|start| inheritance.answerable_for(Address(start), true))
    }

    #[test]
    fn a_block_is_only_assigned_on_evidence() {
        assert_eq!(answers(|_| {}), [Parent, Parent, Unknown, Child]);
        assert_eq!(
            answers(|inheritance| inheritance.memory_at_fork = None),
            [Parent, Parent, Unknown, Unknown]
        );
        assert_eq!(answers(|inheritance| inheritance.has_missed_none = true), [Parent; 4]);
    }

    #[test]
    fn an_orphan_answers_for_its_parent_unless_threads_were_left_behind() {
        assert_eq!(answers(|inheritance| inheritance.is_orphan = true), [Unknown, Unknown, Unknown, Child]);
        let alone = |inheritance: &mut Inheritance| {
            inheritance.is_orphan = true;
            inheritance.parent_was_alone = true;
        };
        assert_eq!(answers(alone), [Child; 4]);
    }
}
