//! What the agent tells the recorder, and how each message fits one word or three.

use super::control::Interval;

/// A larger allocation counts as this size, which is as large as a recording holds. Addresses have all 64 bits.
const MAX_BYTES: u64 = (1 << 48) - 1;
/// The kernel's thread ids have at most 22 bits.
const TID_BITS: u32 = 23;
const NODE_BITS: u32 = NodeRef::INDEX_BITS + 1;

/// A node of a process's stack tree. The high bit of the low 25 names one of its two tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeRef(pub u32);

impl NodeRef {
    /// Stands for every stack that the table had no room for.
    pub const OVERFLOW: Self = Self(0);
    pub const INDEX_BITS: u32 = 24;

    pub fn new(table: usize, index: u32) -> Self {
        Self((table as u32) << Self::INDEX_BITS | index)
    }

    pub fn table(self) -> usize {
        (self.0 >> Self::INDEX_BITS & 1) as usize
    }

    pub fn index(self) -> u32 {
        self.0 & ((1 << Self::INDEX_BITS) - 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Malloc,
    Pool,
    AnonymousMap,
    FileMap,
    /// By `mremap`: of the same kind as the mapping that the thread has just given up.
    MovedMap,
}

const SOURCES: [Source; 5] =
    [Source::Malloc, Source::Pool, Source::AnonymousMap, Source::FileMap, Source::MovedMap];

impl Source {
    #[inline(always)]
    pub fn is_mapping(self) -> bool {
        matches!(self, Self::AnonymousMap | Self::FileMap | Self::MovedMap)
    }
}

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
    /// `munmap` or `mremap` is about to run; what is mapped from here on is not what it gives up.
    Unmapping {
        tid: u32,
    },
    /// It has given up this range, which is empty if it failed.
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
    /// The empty stack from which others grow; `cut` if their outer frames are missing.
    Root {
        node: NodeRef,
        cut: bool,
    },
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
    ExecFailed {
        pid: u32,
    },
    /// The module at this address passes its own allocator's blocks to the agent.
    Wrapped {
        address: u64,
    },
    /// The program keeps data of its own in the break.
    OwnBreak,
    /// It has called `_exit`, and cannot wait for a scan.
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
    /// Text: a function of a known allocator that the program imports, and that no hook follows.
    UnknownEntry,
    /// Text: a pool's name for a type, as the innermost node of a stack.
    Label {
        node: NodeRef,
        caller: NodeRef,
    },
    /// Text: the load bias in 8 bytes, the build id's length in 1, the build id, and the path, which
    /// is empty for the executable. It replaces any module that it overlaps.
    Module {
        start: u64,
        end: u64,
    },
    /// Text: the name.
    ThreadName {
        tid: u32,
    },
    /// Text: the program that the process `pid` is about to run, and that should register.
    Exec {
        pid: u32,
    },
    /// Text: the function, such as `system`, that is about to start a shell.
    Shell {
        /// The environment leads it to the recorder.
        can_register: bool,
    },
}

/// Tells which variant of [`Message`] an entry holds, and so how long it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    const FREE: u8 = 5;
    const FIRST_ALLOCATION: u8 = 20;
    const LAST_ALLOCATION: u8 = Self::FIRST_ALLOCATION + SOURCES.len() as u8 - 1;
    const FIRST_WITH_TEXT: u8 = 32;

    /// The two kinds that nearly all entries have.
    pub const OF_FREE: Self = Self(Self::FREE);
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

impl Allocation {
    #[inline(always)]
    fn pack(self) -> [u64; 3] {
        let maker = u64::from(self.stack.0) | u64::from(self.tid % (1 << TID_BITS)) << NODE_BITS;
        [
            self.address,
            self.size.min(MAX_BYTES) | u64::from(self.profile) << 48,
            maker | u64::from(self.interval.0) << 48,
        ]
    }

    #[inline(always)]
    pub fn unpack(source: Source, [address, size, maker]: [u64; 3]) -> Self {
        Self {
            source,
            address,
            size: size & MAX_BYTES,
            stack: NodeRef(maker as u32 % (1 << NODE_BITS)),
            tid: (maker >> NODE_BITS) as u32 % (1 << TID_BITS),
            interval: Interval((maker >> 48) as u16),
            profile: (size >> 48) as u16,
        }
    }
}

impl Message {
    /// The address of the block that the message is about. Only later messages about that address depend
    /// on it, whereas any message may depend on one that has no block.
    #[inline(always)]
    pub fn block(self) -> Option<u64> {
        match self {
            Self::Allocation(it) => (!it.source.is_mapping()).then_some(it.address),
            Self::Free { address }
            | Self::PoolFree { address }
            | Self::Capacity { address, .. }
            | Self::Ignore { address }
            | Self::Resizing { address, .. }
            | Self::Resized { address, .. } => Some(address),
            _ => None,
        }
    }

    /// The same message, about the block at another address.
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
            Self::Allocation(it) => (Kind::FIRST_ALLOCATION + it.source as u8, it.pack()),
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
            Self::OwnBreak => (1, [0; 3]),
            Self::Exiting => (3, [0; 3]),
            Self::Ignore { address } => (2, [address, 0, 0]),
            Self::Capacity { address, bytes } => (4, [address, bytes, 0]),
            Self::Forked { parent, was_alone } => (26, [parent.into(), was_alone.into(), 0]),
            Self::SampleDropped => (27, [0; 3]),
            Self::Slices => (25, [0; 3]),
            Self::UnknownEntry => (37, [0; 3]),
            Self::Label { node, caller } => (32, [pair(node.0, caller.0), 0, 0]),
            Self::Module { start, end } => (33, [start, end, 0]),
            Self::ThreadName { tid } => (34, [tid.into(), 0, 0]),
            Self::Exec { pid } => (35, [pid.into(), 0, 0]),
            Self::Shell { can_register } => (36, [can_register.into(), 0, 0]),
        };
        (Kind(kind), words)
    }

    #[inline(always)]
    pub fn unpack(Kind(kind): Kind, [a, b, c]: [u64; 3]) -> Option<Self> {
        let (address, length, tid, pid) = (a, b, c as u32, a as u32);
        let (node, caller) = (NodeRef(a as u32), NodeRef((a >> 32) as u32));
        Some(match kind {
            Kind::FIRST_ALLOCATION..=Kind::LAST_ALLOCATION => {
                let source = SOURCES[usize::from(kind - Kind::FIRST_ALLOCATION)];
                Self::Allocation(Allocation::unpack(source, [a, b, c]))
            }
            1 => Self::OwnBreak,
            2 => Self::Ignore { address },
            3 => Self::Exiting,
            4 => Self::Capacity { address, bytes: b },
            Kind::FREE => Self::Free { address },
            6 => Self::PoolFree { address },
            7 => Self::Resizing { address, tid },
            8 => Self::Resized { address, tid, released: b != 0 },
            9 => Self::Unmap { address, length },
            10 => Self::Unmapping { tid },
            11 => Self::Unmapped { address, length, tid },
            12 => Self::NotRoot { address, length },
            13 => Self::Root { node, cut: b != 0 },
            14 => Self::Frame { node, caller, return_address: c, in_module: b != 0 },
            15 => Self::TableRetired { table: a as usize & 1 },
            16 => Self::Hello { pid, forked: a >> 32 != 0, allocator: b, thread_state: c as i64 },
            17 => Self::ExecFailed { pid },
            18 => Self::Wrapped { address },
            19 => Self::OwnMappings { address },
            25 => Self::Slices,
            26 => Self::Forked { parent: a as u32, was_alone: b != 0 },
            27 => Self::SampleDropped,
            32 => Self::Label { node, caller },
            33 => Self::Module { start: address, end: length },
            34 => Self::ThreadName { tid: pid },
            35 => Self::Exec { pid },
            36 => Self::Shell { can_register: a != 0 },
            37 => Self::UnknownEntry,
            _ => return None,
        })
    }
}
