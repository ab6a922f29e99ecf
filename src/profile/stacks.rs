//! The stacks of every file, each stored once.

use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

use crate::format::{LabelId, Module, ModuleAddress, ModuleId, RawFrame, StackId, StackNode};

/// Numbers distinct values from 0.
#[derive(Clone, Debug)]
pub struct Interner<T> {
    values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.values[number as usize]
    }
}

/// Its ids are its own, and no file's. A caller's id is always below its callee's.
#[derive(Clone, Debug, Default)]
pub struct Stacks {
    pub nodes: Interner<StackNode>,
    pub modules: Interner<Module>,
    labels: Interner<String>,
}

impl Stacks {
    /// Innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = RawFrame> {
        let nodes = &self.nodes;
        std::iter::successors(Some(nodes[stack.0]), |node| Some(nodes[node.caller?.0])).map(|node| node.frame)
    }

    /// The type name that a pool gave the stack's blocks.
    pub fn label(&self, stack: StackId) -> Option<&str> {
        match self.nodes[stack.0].frame {
            RawFrame::Label(label) => Some(&self.labels[label.0]),
            _ => None,
        }
    }

    pub fn is_overflow(&self, stack: StackId) -> bool {
        self.frames(stack).take(2).any(|frame| frame == RawFrame::Overflow)
    }
}

/// Translates one file's ids to those of [`Stacks`]. The reader has checked that each is defined.
#[derive(Default)]
pub struct FileIds {
    stacks: Vec<StackId>,
    modules: Vec<ModuleId>,
    labels: Vec<LabelId>,
}

impl FileIds {
    pub fn define_stack(&mut self, stacks: &mut Stacks, node: StackNode) {
        let frame = match node.frame {
            RawFrame::Return(at) => RawFrame::Return(self.address(at)),
            RawFrame::Label(label) => RawFrame::Label(self.labels[label.0 as usize]),
            marker => marker,
        };
        let caller = node.caller.map(|caller| self.stack(caller));
        self.stacks.push(StackId(stacks.nodes.intern(StackNode { caller, frame })));
    }

    /// Makes the next stack the same as an earlier one.
    pub fn alias_stack(&mut self, earlier: StackId) {
        self.stacks.push(self.stack(earlier));
    }

    pub fn define_module(&mut self, stacks: &mut Stacks, module: Module) {
        self.modules.push(ModuleId(stacks.modules.intern(module)));
    }

    pub fn define_label(&mut self, stacks: &mut Stacks, label: String) {
        self.labels.push(LabelId(stacks.labels.intern(label)));
    }

    #[inline]
    pub fn stack(&self, stack: StackId) -> StackId {
        self.stacks[stack.0 as usize]
    }

    pub fn address(&self, at: ModuleAddress) -> ModuleAddress {
        ModuleAddress { module: self.modules[at.module.0 as usize], ..at }
    }
}
