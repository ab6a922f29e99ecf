//! The stacks of every file, each stored once.

use std::hash::Hash;
use std::ops::Index;

use indexmap::IndexSet;
use indexmap::set::Slice;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::format::{LabelId, Module, ModuleAddress, ModuleId, RawFrame, StackId, StackNode};

/// Gives each distinct value a number, counting from 0.
#[derive(Clone, Debug)]
pub struct Interner<T>(IndexSet<T, FxBuildHasher>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: T) -> u32 {
        self.0.insert_full(value).0 as u32
    }

    pub fn values(&self) -> &Slice<T> {
        self.0.as_slice()
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.0[number as usize]
    }
}

const NO_CALLER: u32 = u32::MAX;
const NO_FRAME: u32 = u32::MAX;

/// A [`StackNode`] in a quarter of the room. There are far fewer distinct frames than nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct PackedNode {
    caller: u32,
    frame: u32,
}

/// The tree of all stacks. Its ids differ from those in the files, which [`FileIds`] translates. A caller's id is always below its callee's.
#[derive(Debug, Default)]
pub struct Stacks {
    nodes: Vec<PackedNode>,
    /// How many frames each stack has. The count stops at `u16::MAX`.
    depths: Vec<u16>,
    /// The nodes of earlier files. No file defines a node twice, so this is empty while the first is read.
    earlier: FxHashMap<PackedNode, StackId>,
    /// How many nodes have been entered into `earlier`.
    indexed: usize,
    without_frames: Option<StackId>,
    frames: Interner<RawFrame>,
    pub modules: Interner<Module>,
    labels: Interner<String>,
}

impl Stacks {
    /// A stack's frames, innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = RawFrame> {
        let node = |id: u32| self.nodes.get(id as usize);
        std::iter::successors(node(stack.0), move |callee| node(callee.caller))
            .filter(|node| node.frame != NO_FRAME)
            .map(|node| self.frames[node.frame])
    }

    pub fn depth(&self, stack: StackId) -> usize {
        self.depths[stack.0 as usize].into()
    }

    /// Every frame that is in some stack.
    pub fn distinct_frames(&self) -> impl ExactSizeIterator<Item = RawFrame> {
        self.frames.values().iter().copied()
    }

    /// The type name that a pool gave the stack's blocks.
    pub fn label(&self, stack: StackId) -> Option<&str> {
        match self.frames(stack).next()? {
            RawFrame::Label(label) => Some(&self.labels[label.0]),
            _ => None,
        }
    }

    /// Whether the stack is missing because the agent's table was full.
    pub fn is_overflow(&self, stack: StackId) -> bool {
        // The marker is the second frame if a pool's label comes before it.
        self.frames(stack).take(2).any(|frame| frame == RawFrame::Overflow)
    }

    pub fn is_before_attach(&self, stack: StackId) -> bool {
        self.frames(stack).next() == Some(RawFrame::BeforeAttach)
    }

    /// How many stacks there are, counting every caller of one.
    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The empty stack, for blocks whose stack is not known.
    pub(super) fn without_frames(&mut self) -> StackId {
        *self.without_frames.get_or_insert_with(|| {
            self.depths.push(0);
            self.nodes.push(PackedNode { caller: NO_CALLER, frame: NO_FRAME });
            StackId(self.nodes.len() as u32 - 1)
        })
    }

    fn add(&mut self, caller: Option<StackId>, frame: RawFrame) -> StackId {
        let frame = self.frames.intern(frame);
        let node = PackedNode { caller: caller.map_or(NO_CALLER, |caller| caller.0), frame };
        if let Some(&known) = self.earlier.get(&node) {
            return known;
        }
        let caller_depth = caller.map_or(0, |caller| self.depths[caller.0 as usize]);
        self.depths.push(caller_depth.saturating_add(1));
        self.nodes.push(node);
        StackId(self.nodes.len() as u32 - 1)
    }

    /// Makes [`Self::add`] recognize every node that there is so far.
    fn index_all_nodes(&mut self) {
        let ids = (self.indexed as u32..).map(StackId);
        self.earlier.extend(self.nodes[self.indexed..].iter().copied().zip(ids));
        self.indexed = self.nodes.len();
    }

    /// Frees the table that is needed only for adding stacks.
    pub(super) fn end_replay(&mut self) {
        self.earlier = FxHashMap::default();
        self.indexed = 0;
    }
}

/// Translates one file's ids to those of [`Stacks`]. The reader has checked that each is defined.
pub(super) struct FileIds {
    stacks: Vec<StackId>,
    modules: Vec<ModuleId>,
    labels: Vec<LabelId>,
}

impl FileIds {
    /// Begins a file. Stacks that also occur in earlier files keep the ids that they have.
    pub fn new(stacks: &mut Stacks) -> Self {
        // Only some replays need the empty stack. Making it first gives the other stacks the same ids in all replays.
        stacks.without_frames();
        stacks.index_all_nodes();
        Self { stacks: Vec::new(), modules: Vec::new(), labels: Vec::new() }
    }

    pub fn define_stack(&mut self, stacks: &mut Stacks, node: StackNode) {
        let frame = match node.frame {
            RawFrame::Return(at) => RawFrame::Return(self.address(at)),
            RawFrame::Label(label) => RawFrame::Label(self.labels[label.0 as usize]),
            marker => marker,
        };
        let caller = node.caller.map(|caller| self.stack(caller));
        self.stacks.push(stacks.add(caller, frame));
    }

    /// Defines the file's next stack as the same as an earlier one.
    pub fn alias_stack(&mut self, earlier: StackId) {
        self.stacks.push(self.stack(earlier));
    }

    pub fn define_module(&mut self, stacks: &mut Stacks, module: Module) {
        self.modules.push(ModuleId(stacks.modules.intern(module)));
    }

    pub fn define_label(&mut self, stacks: &mut Stacks, label: String) {
        self.labels.push(LabelId(stacks.labels.intern(label)));
    }

    /// How many stacks, modules and labels the file has defined.
    pub fn len(&self) -> usize {
        self.stacks.len() + self.modules.len() + self.labels.len()
    }

    #[inline]
    pub fn stack(&self, stack: StackId) -> StackId {
        self.stacks[stack.0 as usize]
    }

    pub fn module(&self, module: ModuleId) -> ModuleId {
        self.modules[module.0 as usize]
    }

    pub fn address(&self, at: ModuleAddress) -> ModuleAddress {
        ModuleAddress { module: self.module(at.module), ..at }
    }
}
