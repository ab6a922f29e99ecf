//! Every process's stacks in one tree, by module and not by load address, so that they are shared.
//! A node is written to the file when a sample first needs it.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::modules::{ModuleKey, Modules};
use crate::format::{Encoder, ModuleAddress, RawFrame, StackId, StackNode};

/// An index into the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack(u32);

impl Stack {
    /// No frames at all.
    pub const EMPTY: Self = Self(0);
    pub const CUT: Self = Self(1);
    pub const OVERFLOW: Self = Self(2);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Frame {
    Return(ModuleKey, u64),
    Label(u32),
    Cut,
    Overflow,
}

struct Node {
    caller: Stack,
    frame: Frame,
    in_file: Option<StackId>,
    /// Most nodes have one callee, which thus needs no entry in the index. `EMPTY` if there is none.
    first_callee: Stack,
}

pub struct Stacks {
    nodes: Vec<Node>,
    index: FxHashMap<(Stack, Frame), Stack>,
    labels: Vec<Rc<str>>,
    label_index: FxHashMap<Rc<str>, u32>,
    /// Nodes written since this was last taken.
    pub written: u64,
}

impl Stacks {
    pub fn new() -> Self {
        let root = |frame| Node { caller: Stack::EMPTY, frame, in_file: None, first_callee: Stack::EMPTY };
        // A sample with no frames at all is one whose stack was cut.
        let nodes = vec![root(Frame::Cut), root(Frame::Cut), root(Frame::Overflow)];
        Self {
            nodes,
            index: FxHashMap::default(),
            labels: Vec::new(),
            label_index: FxHashMap::default(),
            written: 0,
        }
    }

    pub fn call(&mut self, caller: Stack, module: ModuleKey, return_address: u64) -> Stack {
        self.intern(caller, Frame::Return(module, return_address))
    }

    pub fn label(&mut self, caller: Stack, label: Rc<str>) -> Stack {
        let label = *self.label_index.entry(label).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            self.labels.len() as u32 - 1
        });
        self.intern(caller, Frame::Label(label))
    }

    fn intern(&mut self, caller: Stack, frame: Frame) -> Stack {
        let new = Stack(self.nodes.len() as u32);
        let stack = match self.nodes[caller.0 as usize].first_callee {
            Stack::EMPTY => {
                self.nodes[caller.0 as usize].first_callee = new;
                new
            }
            first if self.nodes[first.0 as usize].frame == frame => first,
            _ => *self.index.entry((caller, frame)).or_insert(new),
        };
        if stack == new {
            self.nodes.push(Node { caller, frame, in_file: None, first_callee: Stack::EMPTY });
        }
        stack
    }

    pub fn innermost_module(&self, stack: Stack) -> Option<ModuleKey> {
        if let Frame::Return(module, _) = self.nodes[stack.0 as usize].frame { Some(module) } else { None }
    }

    #[inline]
    pub fn id(&mut self, stack: Stack, modules: &mut Modules, encoder: &mut Encoder) -> StackId {
        self.nodes[stack.0 as usize].in_file.unwrap_or_else(|| self.write(stack, modules, encoder))
    }

    #[cold]
    fn write(&mut self, stack: Stack, modules: &mut Modules, encoder: &mut Encoder) -> StackId {
        let caller = self.nodes[stack.0 as usize].caller;
        let mut unwritten = self
            .lineage(caller, |outer| outer != Stack::EMPTY && self.nodes[outer.0 as usize].in_file.is_none());
        unwritten.push(stack);
        let mut id = StackId::default();
        for stack in unwritten {
            let Node { caller, frame, .. } = self.nodes[stack.0 as usize];
            let frame = match frame {
                Frame::Return(module, address) => {
                    RawFrame::Return(ModuleAddress { module: modules.id(module, encoder), address })
                }
                Frame::Label(label) => RawFrame::Label(encoder.label(&self.labels[label as usize])),
                Frame::Cut => RawFrame::Cut,
                Frame::Overflow => RawFrame::Overflow,
            };
            let caller = self.nodes[caller.0 as usize].in_file.filter(|_| caller != Stack::EMPTY);
            id = encoder.stack(StackNode { caller, frame });
            self.nodes[stack.0 as usize].in_file = Some(id);
            self.written += 1;
        }
        id
    }

    /// The stack and its callers for as long as they pass, outermost first.
    fn lineage(&self, stack: Stack, passes: impl Fn(Stack) -> bool) -> Vec<Stack> {
        let outward = std::iter::successors(Some(stack), |inner| Some(self.nodes[inner.0 as usize].caller));
        let mut lineage: Vec<_> = outward.take_while(|&stack| passes(stack)).collect();
        lineage.reverse();
        lineage
    }

    /// Starts afresh for a new file. `move_all` must pass every stack that is still needed through
    /// the function that it is given; the others are forgotten.
    pub fn renew(&mut self, move_all: impl FnOnce(&mut dyn FnMut(&mut Stack))) {
        let old = std::mem::replace(self, Self::new());
        let mut moved: Vec<_> =
            (0..old.nodes.len() as u32).map(|at| (at <= Stack::OVERFLOW.0).then_some(Stack(at))).collect();
        move_all(&mut |stack| {
            for outer in old.lineage(*stack, |outer| moved[outer.0 as usize].is_none()) {
                let Node { caller, frame, .. } = old.nodes[outer.0 as usize];
                let caller = moved[caller.0 as usize].unwrap_or_default();
                moved[outer.0 as usize] = Some(match frame {
                    Frame::Label(label) => self.label(caller, old.labels[label as usize].clone()),
                    frame => self.intern(caller, frame),
                });
            }
            *stack = moved[stack.0 as usize].unwrap_or_default();
        });
    }
}
