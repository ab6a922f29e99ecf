//! What the agent tells the recorder, and how each message fits one word or three.

use super::control::Interval;

/// An allocation's second and third words each have a 16-bit field above this many bits.
const LOW_BITS: u32 = 48;
/// The largest size that a recording holds. A larger allocation counts as this size.
const MAX_BYTES: u64 = (1 << LOW_BITS) - 1;
/// The kernel's thread ids have at most 22 bits.
const TID_BITS: u32 = 23;
const NODE_BITS: u32 = NodeRef::INDEX_BITS + 1;

/// A node of a process's stack tree. The low 24 bits are its index, and the next says which of the process's
/// two tables it is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeRef(pub u32);

impl NodeRef {
    /// Stands for every stack that the table had no room for.
    #[cfg(any(agent, test))]
    pub const OVERFLOW: Self = Self(0);
    pub const INDEX_BITS: u32 = 24;

    #[cfg(any(agent, test))]
    pub fn new(table: usize, index: u32) -> Self {
        Self((table as u32) << Self::INDEX_BITS | index)
    }

    #[cfg(recorder)]
    pub fn table(self) -> usize {
        (self.0 >> Self::INDEX_BITS & 1) as usize
    }

    #[cfg(recorder)]
    pub fn index(self) -> u32 {
        self.0 & ((1 << Self::INDEX_BITS) - 1)
    }
}

/// Where a block or a mapping comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Malloc,
    Pool,
    AnonymousMap,
    FileMap,
    /// The result of `mremap`. It is of the same kind as the mapping that the thread has just given up.
    MovedMap,
}

#[cfg(recorder)]
const SOURCES: [Source; 5] =
    [Source::Malloc, Source::Pool, Source::AnonymousMap, Source::FileMap, Source::MovedMap];

impl Source {
    #[cfg(any(agent, test))]
    #[inline(always)]
    pub fn is_mapping(self) -> bool {
        matches!(self, Self::AnonymousMap | Self::FileMap | Self::MovedMap)
    }
}

/// A sampled block, or a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub source: Source,
    pub address: u64,
    pub size: u64,
    pub stack: NodeRef,
    pub tid: u32,
    pub interval: Interval,
    pub profile: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Allocation(Allocation),
    Free {
        address: u64,
    },
    PoolFree {
        address: u64,
    },
    /// The block that was just recorded has this usable size, which is not the usual one for its size.
    Capacity {
        address: u64,
        bytes: u64,
    },
    /// `realloc` is about to release the block, unless it fails. From here on the address may be reissued.
    Resizing {
        address: u64,
        tid: u32,
    },
    Resized {
        address: u64,
        tid: u32,
        released: bool,
    },
    /// A fixed mapping has replaced whatever was in this range.
    Unmap {
        address: u64,
        length: u64,
    },
    /// `munmap` or `mremap` is about to run. Whatever is mapped from here on is not part of what the call
    /// gives up.
    Unmapping {
        tid: u32,
    },
    /// `munmap` or `mremap` has given up this range, which is empty if the call failed.
    Unmapped {
        address: u64,
        length: u64,
        tid: u32,
    },
    /// The allocator's own memory, whose pointers keep no block alive.
    NotRoot {
        address: u64,
        length: u64,
    },
    /// Where the agent lists its own memory: a count, and then the start and the length of each mapping, all
    /// in words. A length has flags in its lowest 12 bits, and is 0 in an entry that is not in use.
    OwnMappings {
        address: u64,
    },
    /// The empty stack from which others grow. `cut` is set if their outer frames are missing.
    Root {
        node: NodeRef,
        cut: bool,
    },
    /// Defines a node as one more frame inside the stack `caller`.
    Frame {
        node: NodeRef,
        caller: NodeRef,
        return_address: u64,
        in_module: bool,
    },
    /// No thread will name a node of this table until it is defined again.
    TableRetired {
        table: usize,
    },
    /// The first message: the pid as the process itself sees it, the next `malloc`, and the offset of
    /// the agent's thread state from the thread pointer.
    Hello {
        pid: u32,
        forked: bool,
        allocator: u64,
        thread_state: i64,
    },
    /// The program that [`Self::Exec`] announced did not start.
    ExecFailed {
        pid: u32,
    },
    /// The module at this address passes its own allocator's blocks to the agent.
    Wrapped {
        address: u64,
    },
    /// The program has moved the break itself, so the memory there is not all the allocator's.
    OwnBreak,
    /// The process has called `_exit`, and cannot wait for a scan.
    Exiting,
    /// The block that this address is in is not to be called lost.
    Ignore {
        address: u64,
    },
    /// The process is a fork of the one whose queue has this ordinal.
    Forked {
        parent: u32,
        /// The parent has never had a second thread, so the fork has left no registers behind.
        was_alone: bool,
    },
    /// There was no memory with which to record an allocation.
    SampleDropped,
    /// The process has a GLib that carves small objects out of larger blocks.
    Slices,
    /// The program imports a function of a known allocator, and no hook follows it. The text is its name.
    UnknownEntry,
    /// Defines the innermost node of a pool block's stack. The text is the pool's name for the block's type.
    Label {
        node: NodeRef,
        caller: NodeRef,
    },
    /// A loaded module, which replaces any that it overlaps. The text is the load bias in 8 bytes, the build
    /// id's length in 1, the build id, and the path, which is empty for the executable.
    Module {
        start: u64,
        end: u64,
    },
    /// The text is the thread's name.
    ThreadName {
        tid: u32,
    },
    /// The process `pid` is about to run a program that should register. The text is the program's path.
    Exec {
        pid: u32,
    },
    /// A function such as `system` is about to start a shell. The text is the function's name.
    Shell {
        /// The shell's environment will lead it to the recorder.
        can_register: bool,
    },
}

/// Tells which variant of [`Message`] an entry holds, and so how long it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    const FREE: u8 = 5;
    const FIRST_ALLOCATION: u8 = 20;
    #[cfg(recorder)]
    const LAST_ALLOCATION: u8 = Self::FIRST_ALLOCATION + SOURCES.len() as u8 - 1;
    const FIRST_WITH_TEXT: u8 = 32;

    // Nearly all entries have one of these two kinds.
    #[cfg(recorder)]
    pub const OF_FREE: Self = Self(Self::FREE);
    #[cfg(recorder)]
    pub const OF_MALLOC: Self = Self(Self::FIRST_ALLOCATION + Source::Malloc as u8);

    /// How many of the message's three words are stored.
    #[inline(always)]
    pub fn words(self) -> usize {
        if self.0 == Self::FREE { 1 } else { 3 }
    }

    /// Whether text follows the words. Its length is then the third word.
    #[inline(always)]
    pub fn has_text(self) -> bool {
        self.0 >= Self::FIRST_WITH_TEXT
    }
}

/// An allocation takes three words. From the highest bit, they have:
///
/// ```text
/// address: 64
/// profile: 16  | size: 48
/// interval: 16 | thread id: 23 | stack: 25
/// ```
impl Allocation {
    #[cfg(any(agent, test))]
    #[inline(always)]
    fn pack(self) -> [u64; 3] {
        let origin = u64::from(self.stack.0) | u64::from(self.tid % (1 << TID_BITS)) << NODE_BITS;
        [
            self.address,
            self.size.min(MAX_BYTES) | u64::from(self.profile) << LOW_BITS,
            origin | u64::from(self.interval.0) << LOW_BITS,
        ]
    }

    #[cfg(recorder)]
    #[inline(always)]
    pub fn unpack(source: Source, [address, size, origin]: [u64; 3]) -> Self {
        Self {
            source,
            address,
            size: size & MAX_BYTES,
            stack: NodeRef(origin as u32 % (1 << NODE_BITS)),
            tid: (origin >> NODE_BITS) as u32 % (1 << TID_BITS),
            interval: Interval((origin >> LOW_BITS) as u16),
            profile: (size >> LOW_BITS) as u16,
        }
    }
}

#[cfg(any(agent, test))]
impl Message {
    /// The address of the block that the message is about. Only later messages about the same address depend
    /// on such a message, whereas any message may depend on one that has no block.
    #[inline(always)]
    pub fn block(self) -> Option<u64> {
        match self {
            Self::Allocation(allocation) if !allocation.source.is_mapping() => Some(allocation.address),
            Self::Free { address }
            | Self::PoolFree { address }
            | Self::Capacity { address, .. }
            | Self::Ignore { address }
            | Self::Resizing { address, .. }
            | Self::Resized { address, .. } => Some(address),
            _ => None,
        }
    }

    /// Applies `change` to the address of the block or the allocation that the message is about.
    #[inline(always)]
    pub fn with_block(mut self, change: impl FnOnce(u64) -> u64) -> Self {
        if let Self::Allocation(Allocation { address, .. })
        | Self::Free { address }
        | Self::PoolFree { address }
        | Self::Capacity { address, .. }
        | Self::Ignore { address }
        | Self::Resizing { address, .. }
        | Self::Resized { address, .. } = &mut self
        {
            *address = change(*address);
        }
        self
    }

    #[inline(always)]
    pub fn pack(self) -> (Kind, [u64; 3]) {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let (kind, words) = match self {
            Self::Allocation(allocation) => {
                (Kind::FIRST_ALLOCATION + allocation.source as u8, allocation.pack())
            }
            Self::OwnBreak => (1, [0; 3]),
            Self::Ignore { address } => (2, [address, 0, 0]),
            Self::Exiting => (3, [0; 3]),
            Self::Capacity { address, bytes } => (4, [address, bytes, 0]),
            Self::Free { address } => (Kind::FREE, [address, 0, 0]),
            Self::PoolFree { address } => (6, [address, 0, 0]),
            Self::Resizing { address, tid } => (7, [address, 0, tid.into()]),
            Self::Resized { address, tid, released } => (8, [address, released.into(), tid.into()]),
            Self::Unmap { address, length } => (9, [address, length, 0]),
            Self::Unmapping { tid } => (10, [0, 0, tid.into()]),
            Self::Unmapped { address, length, tid } => (11, [address, length, tid.into()]),
            Self::NotRoot { address, length } => (12, [address, length, 0]),
            Self::Root { node, cut } => (13, [node.0.into(), cut.into(), 0]),
            Self::Frame { node, caller, return_address, in_module } => {
                (14, [pair(node.0, caller.0), in_module.into(), return_address])
            }
            Self::TableRetired { table } => (15, [table as u64, 0, 0]),
            Self::Hello { pid, forked, allocator, thread_state } => {
                (16, [pair(pid, forked.into()), allocator, thread_state as u64])
            }
            Self::ExecFailed { pid } => (17, [pid.into(), 0, 0]),
            Self::Wrapped { address } => (18, [address, 0, 0]),
            Self::OwnMappings { address } => (19, [address, 0, 0]),
            Self::Slices => (25, [0; 3]),
            Self::Forked { parent, was_alone } => (26, [parent.into(), was_alone.into(), 0]),
            Self::SampleDropped => (27, [0; 3]),
            Self::Label { node, caller } => (32, [pair(node.0, caller.0), 0, 0]),
            Self::Module { start, end } => (33, [start, end, 0]),
            Self::ThreadName { tid } => (34, [tid.into(), 0, 0]),
            Self::Exec { pid } => (35, [pid.into(), 0, 0]),
            Self::Shell { can_register } => (36, [can_register.into(), 0, 0]),
            Self::UnknownEntry => (37, [0; 3]),
        };
        (Kind(kind), words)
    }
}

#[cfg(recorder)]
impl Message {
    #[inline(always)]
    pub fn unpack(Kind(kind): Kind, words: [u64; 3]) -> Option<Self> {
        let [first, second, third] = words;
        // Some kinds have two 32-bit fields in their first word.
        let low = first as u32;
        let high = (first >> 32) as u32;
        Some(match kind {
            Kind::FIRST_ALLOCATION..=Kind::LAST_ALLOCATION => {
                let source = SOURCES[usize::from(kind - Kind::FIRST_ALLOCATION)];
                Self::Allocation(Allocation::unpack(source, words))
            }
            1 => Self::OwnBreak,
            2 => Self::Ignore { address: first },
            3 => Self::Exiting,
            4 => Self::Capacity { address: first, bytes: second },
            Kind::FREE => Self::Free { address: first },
            6 => Self::PoolFree { address: first },
            7 => Self::Resizing { address: first, tid: third as u32 },
            8 => Self::Resized { address: first, tid: third as u32, released: second != 0 },
            9 => Self::Unmap { address: first, length: second },
            10 => Self::Unmapping { tid: third as u32 },
            11 => Self::Unmapped { address: first, length: second, tid: third as u32 },
            12 => Self::NotRoot { address: first, length: second },
            13 => Self::Root { node: NodeRef(low), cut: second != 0 },
            14 => Self::Frame {
                node: NodeRef(low),
                caller: NodeRef(high),
                return_address: third,
                in_module: second != 0,
            },
            15 => Self::TableRetired { table: first as usize & 1 },
            16 => Self::Hello { pid: low, forked: high != 0, allocator: second, thread_state: third as i64 },
            17 => Self::ExecFailed { pid: low },
            18 => Self::Wrapped { address: first },
            19 => Self::OwnMappings { address: first },
            25 => Self::Slices,
            26 => Self::Forked { parent: low, was_alone: second != 0 },
            27 => Self::SampleDropped,
            32 => Self::Label { node: NodeRef(low), caller: NodeRef(high) },
            33 => Self::Module { start: first, end: second },
            34 => Self::ThreadName { tid: low },
            35 => Self::Exec { pid: low },
            36 => Self::Shell { can_register: first != 0 },
            37 => Self::UnknownEntry,
            _ => return None,
        })
    }
}
