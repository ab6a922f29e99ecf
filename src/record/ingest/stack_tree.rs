//! Every process's stacks in one tree.
//!
//! A frame is known by its module and its address within the module, so processes share nodes wherever they
//! have loaded their code. A node is written to the file when a sample first needs it.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::format::{Encoder, ModuleAddress, RawFrame, StackId, StackNode};
use crate::record::modules::{ModuleKey, ModuleTable};

/// An index into the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackKey(u32);

impl StackKey {
    /// The stack with no frames, on which every whole stack is built.
    pub const EMPTY: Self = Self(0);
    /// The root of the stacks whose outer frames are missing.
    pub const CUT: Self = Self(1);
    /// Stands for the stacks that an agent's table had no room for.
    pub const OVERFLOW: Self = Self(2);
    /// Stands for the unknown stacks of the blocks from before an attach.
    pub const BEFORE_ATTACH: Self = Self(3);

    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FrameKey {
    Return(ModuleKey, u64),
    /// An index into the tree's labels.
    Label(u32),
    Cut,
    Overflow,
    BeforeAttach,
}

struct TreeNode {
    caller: StackKey,
    frame: FrameKey,
    /// The node's id in the current file, once it has been written.
    in_file: Option<StackId>,
    /// Most nodes have just one callee, and keeping it here saves an entry in the hash table. This is `EMPTY`
    /// if there is none.
    first_callee: StackKey,
}

impl TreeNode {
    fn new(caller: StackKey, frame: FrameKey) -> Self {
        Self { caller, frame, in_file: None, first_callee: StackKey::EMPTY }
    }
}

/// Each node is one frame on top of the stack of its caller.
pub struct StackTree {
    nodes: Vec<TreeNode>,
    /// The callees after each node's first, by caller and frame.
    other_callees: FxHashMap<(StackKey, FrameKey), StackKey>,
    /// Each node from here on has been named by just one agent, and an agent never defines the same stack
    /// twice. So a callee of such a node is always new, and is neither looked up nor linked until a second
    /// agent names one.
    first_unshared: StackKey,
    labels: IndexSet<Box<str>>,
}

impl StackTree {
    pub fn new() -> Self {
        // These are the nodes of the four constant keys. A sample with an empty stack is written as one that
        // was cut.
        let roots = [FrameKey::Cut, FrameKey::Cut, FrameKey::Overflow, FrameKey::BeforeAttach];
        let nodes = Vec::from(roots.map(|frame| TreeNode::new(StackKey::EMPTY, frame)));
        Self {
            first_unshared: StackKey(nodes.len() as u32),
            nodes,
            other_callees: FxHashMap::default(),
            labels: IndexSet::new(),
        }
    }

    /// The stack that has a return address on top of `caller`.
    pub fn call(&mut self, caller: StackKey, module: ModuleKey, return_address: u64) -> StackKey {
        self.intern(caller, FrameKey::Return(module, return_address))
    }

    /// The stack that has a label on top of `caller`.
    pub fn label(&mut self, caller: StackKey, label: &str) -> StackKey {
        let (index, _) = self.labels.insert_full(label.into());
        self.intern(caller, FrameKey::Label(index as u32))
    }

    fn intern(&mut self, caller: StackKey, frame: FrameKey) -> StackKey {
        let new = StackKey(self.nodes.len() as u32);
        let stack = if self.is_shared(caller) { self.find_or_link(caller, frame, new) } else { new };
        if stack == new {
            self.nodes.push(TreeNode::new(caller, frame));
        } else if !self.is_shared(stack) {
            self.share_all();
        }
        stack
    }

    fn is_shared(&self, stack: StackKey) -> bool {
        stack.0 < self.first_unshared.0
    }

    /// Returns the caller's callee with this frame. If there is none, `new` becomes that callee.
    fn find_or_link(&mut self, caller: StackKey, frame: FrameKey, new: StackKey) -> StackKey {
        match self.nodes[caller.index()].first_callee {
            StackKey::EMPTY => {
                self.nodes[caller.index()].first_callee = new;
                new
            }
            first if self.nodes[first.index()].frame == frame => first,
            _ => *self.other_callees.entry((caller, frame)).or_insert(new),
        }
    }

    /// Links every unshared node to its caller, so that other agents can find it.
    #[cold]
    fn share_all(&mut self) {
        let end = self.nodes.len() as u32;
        for at in self.first_unshared.0..end {
            let TreeNode { caller, frame, .. } = self.nodes[at as usize];
            if !self.is_shared(caller) {
                self.find_or_link(caller, frame, StackKey(at));
            }
        }
        self.first_unshared = StackKey(end);
    }

    pub fn innermost_module(&self, stack: StackKey) -> Option<ModuleKey> {
        self.innermost_frame(stack).map(|(module, _)| module)
    }

    /// The module of the stack's innermost frame, and its return address there.
    pub fn innermost_frame(&self, stack: StackKey) -> Option<(ModuleKey, u64)> {
        let FrameKey::Return(module, address) = self.nodes[stack.index()].frame else { return None };
        Some((module, address))
    }

    /// The stack's id in the current file, to which it is written if need be.
    #[inline]
    pub fn id(&mut self, stack: StackKey, modules: &mut ModuleTable, encoder: &mut Encoder) -> StackId {
        self.nodes[stack.index()].in_file.unwrap_or_else(|| self.write(stack, modules, encoder))
    }

    /// Writes a stack's node, after those of its callers that the file lacks.
    #[cold]
    fn write(&mut self, stack: StackKey, modules: &mut ModuleTable, encoder: &mut Encoder) -> StackId {
        let caller = self.nodes[stack.index()].caller;
        let mut unwritten = self.chain_while(caller, |outer| {
            outer != StackKey::EMPTY && self.nodes[outer.index()].in_file.is_none()
        });
        unwritten.push(stack);
        let mut id = StackId::default();
        for stack in unwritten {
            let TreeNode { caller, frame, .. } = self.nodes[stack.index()];
            let frame = match frame {
                FrameKey::Return(module, address) => {
                    RawFrame::Return(ModuleAddress { module: modules.id(module, encoder), address })
                }
                FrameKey::Label(label) => RawFrame::Label(encoder.label(&self.labels[label as usize])),
                FrameKey::Cut => RawFrame::Cut,
                FrameKey::Overflow => RawFrame::Overflow,
                FrameKey::BeforeAttach => RawFrame::BeforeAttach,
            };
            let caller = if caller == StackKey::EMPTY { None } else { self.nodes[caller.index()].in_file };
            id = encoder.stack(StackNode { caller, frame });
            self.nodes[stack.index()].in_file = Some(id);
        }
        id
    }

    /// Goes from a stack out through its callers while `condition` holds, and lists those stacks, outermost
    /// first.
    fn chain_while(&self, stack: StackKey, condition: impl Fn(StackKey) -> bool) -> Vec<StackKey> {
        const USUAL_DEPTH: usize = 64;
        let mut chain = Vec::with_capacity(USUAL_DEPTH);
        let mut next = stack;
        while condition(next) {
            chain.push(next);
            next = self.nodes[next.index()].caller;
        }
        chain.reverse();
        chain
    }

    /// Starts afresh for a new file. The stacks that are `in_use` get new keys; the others are forgotten.
    pub fn keep_only<'a>(&mut self, in_use: impl Iterator<Item = &'a mut StackKey>) {
        let old = std::mem::replace(self, Self::new());
        let mut new_keys = vec![None; old.nodes.len()];
        for root in [StackKey::EMPTY, StackKey::CUT, StackKey::OVERFLOW, StackKey::BEFORE_ATTACH] {
            new_keys[root.index()] = Some(root);
        }
        for stack in in_use {
            for outer in old.chain_while(*stack, |outer| new_keys[outer.index()].is_none()) {
                let TreeNode { caller, frame, .. } = old.nodes[outer.index()];
                let caller = new_keys[caller.index()].unwrap_or_default();
                let new_key = match frame {
                    FrameKey::Label(label) => self.label(caller, &old.labels[label as usize]),
                    frame => self.intern(caller, frame),
                };
                new_keys[outer.index()] = Some(new_key);
            }
            *stack = new_keys[stack.index()].unwrap_or_default();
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
