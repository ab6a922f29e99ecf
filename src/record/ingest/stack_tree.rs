//! Every process's stacks in one tree, by module and not by load address, so that they are shared.
//! A node is written to the file when a sample first needs it.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::format::{Encoder, ModuleAddress, RawFrame, StackId, StackNode};
use crate::record::modules::{ModuleKey, ModuleTable};

/// An index into the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackKey(u32);

impl StackKey {
    /// No frames at all.
    pub const EMPTY: Self = Self(0);
    pub const CUT: Self = Self(1);
    pub const OVERFLOW: Self = Self(2);
    pub const BEFORE_ATTACH: Self = Self(3);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FrameKey {
    Return(ModuleKey, u64),
    Label(u32),
    Cut,
    Overflow,
    BeforeAttach,
}

struct Node {
    caller: StackKey,
    frame: FrameKey,
    in_file: Option<StackId>,
    /// Most nodes have one callee, which thus needs no entry in the index. `EMPTY` if there is none.
    first_callee: StackKey,
}

/// Each node is one frame on top of the stack of its caller.
pub struct StackTree {
    nodes: Vec<Node>,
    index: FxHashMap<(StackKey, FrameKey), StackKey>,
    /// The nodes from here on have been named by just one agent, which names no frame twice. So their
    /// callees need not be looked for, nor indexed, until another agent comes the same way.
    first_unshared: StackKey,
    labels: IndexSet<Box<str>>,
}

impl StackTree {
    pub fn new() -> Self {
        let root =
            |frame| Node { caller: StackKey::EMPTY, frame, in_file: None, first_callee: StackKey::EMPTY };
        // A sample with no frames at all is one whose stack was cut.
        let nodes =
            Vec::from([FrameKey::Cut, FrameKey::Cut, FrameKey::Overflow, FrameKey::BeforeAttach].map(root));
        Self {
            first_unshared: StackKey(nodes.len() as u32),
            nodes,
            index: FxHashMap::default(),
            labels: IndexSet::new(),
        }
    }

    pub fn call(&mut self, caller: StackKey, module: ModuleKey, return_address: u64) -> StackKey {
        self.intern(caller, FrameKey::Return(module, return_address))
    }

    pub fn label(&mut self, caller: StackKey, label: &str) -> StackKey {
        let (index, _) = self.labels.insert_full(label.into());
        self.intern(caller, FrameKey::Label(index as u32))
    }

    fn intern(&mut self, caller: StackKey, frame: FrameKey) -> StackKey {
        let new = StackKey(self.nodes.len() as u32);
        let stack = if self.is_shared(caller) { self.find_or_link(caller, frame, new) } else { new };
        if stack == new {
            self.nodes.push(Node { caller, frame, in_file: None, first_callee: StackKey::EMPTY });
        } else if !self.is_shared(stack) {
            self.share_all();
        }
        stack
    }

    fn is_shared(&self, stack: StackKey) -> bool {
        stack.0 < self.first_unshared.0
    }

    /// The caller's callee with this frame, which is `new` if it had none.
    fn find_or_link(&mut self, caller: StackKey, frame: FrameKey, new: StackKey) -> StackKey {
        match self.nodes[caller.0 as usize].first_callee {
            StackKey::EMPTY => {
                self.nodes[caller.0 as usize].first_callee = new;
                new
            }
            first if self.nodes[first.0 as usize].frame == frame => first,
            _ => *self.index.entry((caller, frame)).or_insert(new),
        }
    }

    #[cold]
    fn share_all(&mut self) {
        let end = self.nodes.len() as u32;
        for at in self.first_unshared.0..end {
            let Node { caller, frame, .. } = self.nodes[at as usize];
            if !self.is_shared(caller) {
                self.find_or_link(caller, frame, StackKey(at));
            }
        }
        self.first_unshared = StackKey(end);
    }

    pub fn innermost_module(&self, stack: StackKey) -> Option<ModuleKey> {
        Some(self.innermost_frame(stack)?.0)
    }

    /// The module of the stack's innermost frame, and its return address there.
    pub fn innermost_frame(&self, stack: StackKey) -> Option<(ModuleKey, u64)> {
        let FrameKey::Return(module, address) = self.nodes[stack.0 as usize].frame else { return None };
        Some((module, address))
    }

    #[inline]
    pub fn id(&mut self, stack: StackKey, modules: &mut ModuleTable, encoder: &mut Encoder) -> StackId {
        self.nodes[stack.0 as usize].in_file.unwrap_or_else(|| self.write(stack, modules, encoder))
    }

    #[cold]
    fn write(&mut self, stack: StackKey, modules: &mut ModuleTable, encoder: &mut Encoder) -> StackId {
        let caller = self.nodes[stack.0 as usize].caller;
        let mut unwritten = self.lineage(caller, |outer| {
            outer != StackKey::EMPTY && self.nodes[outer.0 as usize].in_file.is_none()
        });
        unwritten.push(stack);
        let mut id = StackId::default();
        for stack in unwritten {
            let Node { caller, frame, .. } = self.nodes[stack.0 as usize];
            let frame = match frame {
                FrameKey::Return(module, address) => {
                    RawFrame::Return(ModuleAddress { module: modules.id(module, encoder), address })
                }
                FrameKey::Label(label) => RawFrame::Label(encoder.label(&self.labels[label as usize])),
                FrameKey::Cut => RawFrame::Cut,
                FrameKey::Overflow => RawFrame::Overflow,
                FrameKey::BeforeAttach => RawFrame::BeforeAttach,
            };
            let caller = self.nodes[caller.0 as usize].in_file.filter(|_| caller != StackKey::EMPTY);
            id = encoder.stack(StackNode { caller, frame });
            self.nodes[stack.0 as usize].in_file = Some(id);
        }
        id
    }

    /// The stack and its callers for as long as they pass, outermost first.
    fn lineage(&self, stack: StackKey, passes: impl Fn(StackKey) -> bool) -> Vec<StackKey> {
        const USUAL_DEPTH: usize = 64;
        let outward = std::iter::successors(Some(stack), |inner| Some(self.nodes[inner.0 as usize].caller));
        let mut lineage = Vec::with_capacity(USUAL_DEPTH);
        lineage.extend(outward.take_while(|&stack| passes(stack)));
        lineage.reverse();
        lineage
    }

    /// Starts afresh for a new file. The stacks that are `in_use` get new keys; the others are forgotten.
    pub fn keep_only<'a>(&mut self, in_use: impl Iterator<Item = &'a mut StackKey>) {
        let old = std::mem::replace(self, Self::new());
        let mut moved = vec![None; old.nodes.len()];
        for root in [StackKey::EMPTY, StackKey::CUT, StackKey::OVERFLOW, StackKey::BEFORE_ATTACH] {
            moved[root.0 as usize] = Some(root);
        }
        for stack in in_use {
            for outer in old.lineage(*stack, |outer| moved[outer.0 as usize].is_none()) {
                let Node { caller, frame, .. } = old.nodes[outer.0 as usize];
                let caller = moved[caller.0 as usize].unwrap_or_default();
                moved[outer.0 as usize] = Some(match frame {
                    FrameKey::Label(label) => self.label(caller, &old.labels[label as usize]),
                    frame => self.intern(caller, frame),
                });
            }
            *stack = moved[stack.0 as usize].unwrap_or_default();
        }
        self.share_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_that_come_the_same_way_share_their_nodes() {
        let mut tree = StackTree::new();
        let define = |labels: [&str; 4]| {
            let trunk = tree.label(StackKey::EMPTY, "main");
            let branch = tree.label(trunk, "serve");
            labels.map(|label| tree.label(branch, label))
        };
        let [first, second, third] =
            [["a", "b", "c", "d"], ["e", "d", "a", "f"], ["f", "e", "b", "c"]].map(define);
        assert_eq!([second[1], second[2]], [first[3], first[0]]);
        assert_eq!(third, [second[3], second[0], first[1], first[2]]);
        assert_eq!(tree.nodes.len(), 4 + 2 + 6);
    }
}
