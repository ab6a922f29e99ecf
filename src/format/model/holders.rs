//! Who held the reachable blocks at a scan, and how the lost ones held each other.

use serde::{Deserialize, Serialize};

use super::{ModuleAddress, ModuleId, StackId};

/// The index of a [`HolderNode`] within its scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

/// A number of blocks and their bytes. A recorded block counts at the size that was asked for, and any
/// other at its usable size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub blocks: u64,
    pub bytes: u64,
}

impl Count {
    pub fn block(bytes: u64) -> Self {
        Self { blocks: 1, bytes }
    }

    pub fn without(self, part: Self) -> Self {
        Self { blocks: self.blocks.saturating_sub(part.blocks), bytes: self.bytes.saturating_sub(part.bytes) }
    }
}

impl std::ops::AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.blocks = self.blocks.saturating_add(other.blocks);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl std::iter::Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        let mut sum = Self::default();
        for count in counts {
            sum += count;
        }
        sum
    }
}

/// A node in the tree of retained sizes. A node stands for many blocks that are held in the same way, and
/// retains what would be freed without them. Parents come before their children.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HolderNode {
    pub parent: Option<NodeId>,
    pub step: Step,
    /// The path to this node has a step that no type confirms.
    pub is_guess: bool,
    /// The node's own blocks, without those that they retain.
    pub own: Count,
    /// The blocks that the node retains, and that were too few or too small to get a node of their own.
    pub smaller: Count,
    pub shape: Shape,
    /// If the blocks are the main blocks of containers, how many elements those containers have in all.
    pub length: Option<u64>,
    /// The spare capacity of those containers.
    pub unused_bytes: u64,
    /// The steps by which the node's blocks point to more of its own, as in a list or a tree.
    pub links: Vec<Step>,
    /// The stacks of its recorded blocks, the most bytes first, each with the mean size asked for.
    pub stacks: Vec<(StackId, u64)>,
}

/// How a node follows from its parent. The first four variants are roots, which have no parent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    /// Words that no type explains. The node's children say at which offsets those words are.
    Area(Area),
    /// A global or a thread-local, and its type unless that is a plain pointer.
    Variable {
        name: String,
        declared: Option<String>,
    },
    Function(String),
    /// A task that has not ended.
    Task(String),
    /// The fields that lead to a pointer, outermost first. There are none if the value itself is the pointer.
    Fields(Vec<FieldName>),
    /// Pointers that no type explains, and how far into their blocks they point.
    Offset {
        offsets: Offsets,
        depth: u32,
    },
    /// All of these nodes lead to this node's blocks, so no single one retains the blocks.
    Shared(Vec<NodeId>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FieldName {
    /// The class that declares the field, without namespaces and template arguments. For a local variable,
    /// this is its function.
    pub owner: String,
    pub name: String,
    /// The field's type, unless that is a plain pointer.
    pub declared: Option<String>,
    /// The field is private to a library.
    pub is_library: bool,
}

impl FieldName {
    /// A function's variable, which is shown as a field of the function.
    pub fn of_local(function: &str, name: &str, declared: Option<String>, is_library: bool) -> Self {
        let without_arguments = function.split('<').next().unwrap_or(function);
        let last_component = without_arguments.rsplit("::").next().unwrap_or(without_arguments);
        let owner = if last_component.is_empty() { function } else { last_component };
        Self { owner: owner.to_owned(), name: name.to_owned(), declared, is_library }
    }
}

/// The type of some blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlockKind {
    /// The type as a person would write it: `vector<Row>`, `map<long, Row> node`, `Order`.
    pub name: String,
    /// The size of one element, or of the whole value if it is no container.
    pub value_size: Option<u64>,
    pub pointer_bytes: Option<u64>,
    pub arrangement: Arrangement,
}

/// The key by which a [`Shape`] refers to a [`BlockKind`]. A kind has the same key in every scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KindKey(u32, u32);

impl BlockKind {
    pub fn key(&self) -> KindKey {
        KindKey(crc32fast::hash(self.name.as_bytes()), self.value_size.unwrap_or(0) as u32)
    }
}

/// How a block's values are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Arrangement {
    One,
    Array,
    /// An array beside a hash table's control bytes.
    Table,
    /// One element of a list, a tree or a hash table.
    Node,
    /// Several elements, and pointers to more such blocks.
    Branch,
    /// Nothing but pointers to a container's other blocks.
    Index,
    /// The cell of a task that an async runtime has spawned.
    Task,
}

/// Memory outside the heap whose pointers keep blocks alive. Each variant says what its offsets count from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Area {
    /// An offset is an address as the module's file counts it.
    Globals(ModuleId),
    /// The thread-locals of all threads. An offset is into the module's thread-local block, or 0 without a module.
    ThreadLocals(Option<ModuleId>),
    /// One function's frame, in any thread that is at that place. An offset counts from the frame's
    /// stack pointer, which lies `size` bytes below its canonical frame address.
    Frame {
        /// A return address, or one past the current instruction's first byte.
        at: ModuleAddress,
        size: u32,
        /// The frame pointer, as an offset, where it points into the frame.
        frame_pointer: Option<u32>,
    },
    /// A register that a function has set and that calls leave alone, by its DWARF number. Offsets are 0.
    Register { at: ModuleAddress, number: u16 },
    /// The other registers, and the parts of stacks that could not be unwound. Offsets are 0.
    Stack,
    /// Memory that the program mapped itself. Offsets are 0.
    Mapping,
    /// What the dynamic loader, the allocator's library and ended threads keep. Offsets are 0.
    Runtime,
    /// Blocks that the program has asked LeakSanitizer to ignore. Offsets are 0.
    Ignored,
    /// Stands for pointers that may or may not hold a block, such as one to the block's end, which is also
    /// the start of its neighbour. Offsets are 0.
    Doubtful,
    /// Words that the program has given the kernel to keep, such as the data of an `epoll` event. Offsets are 0.
    Kernel,
}

impl Area {
    pub fn is_in_function(self) -> bool {
        matches!(self, Self::Frame { .. } | Self::Register { .. })
    }

    pub fn is_on_stack(self) -> bool {
        self.is_in_function() || self == Self::Stack
    }
}

/// Some offsets from `first` to `last`, both included, that differ by multiples of `stride`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offsets {
    pub first: u32,
    pub last: u32,
    /// It is 0 for a single offset.
    pub stride: u32,
}

impl Offsets {
    pub fn single(offset: u32) -> Self {
        Self { first: offset, last: offset, stride: 0 }
    }

    /// The smallest set of offsets that includes both sets.
    pub fn union(self, other: Self) -> Self {
        let stride = gcd(gcd(self.stride, other.stride), self.first.abs_diff(other.first));
        Self { first: self.first.min(other.first), last: self.last.max(other.last), stride }
    }
}

fn gcd(first: u32, second: u32) -> u32 {
    if second == 0 { first } else { gcd(second, first % second) }
}

/// What can be told of some blocks without their stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub smallest: u64,
    pub largest: u64,
    pub vtable: Option<Vtable>,
    /// One of the scan's kinds.
    pub kind: Option<KindKey>,
}

/// A table of functions that tells a block's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Vtable {
    pub at: ModuleAddress,
    pub found: VtableFound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum VtableFound {
    /// At this offset of the block: 0 in a C++ object, and a few words on in a task's header.
    InBlock(u8),
    /// In the word after the pointer to the block, as for Rust's `dyn`.
    AfterPointer,
    /// Two words after that pointer, where a `std::function` has its manager. That is a function, not a table.
    FunctionManager,
}

/// A ring of lost blocks. Each step points to the next, and the last to the first, which is the
/// block that is called lost.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cycle(pub Vec<CycleStep>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CycleStep {
    pub shape: Shape,
    /// The stack of the block, or of a sample that resembles it.
    pub stack: Option<StackId>,
    /// Where in the block the pointer to the next is.
    pub offset: u32,
}
