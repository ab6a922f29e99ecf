//! What a recording says.
//!
//! Types that derive `Serialize` are stored as postcard, so the order of their fields and variants
//! is part of the format: add variants at the end, and change nothing else.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Ticks of 100 µs since the recording began. Rotated files share one origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub const TICK_NANOS: u64 = 100_000;

    pub fn from_duration(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos() / u128::from(Self::TICK_NANOS)).unwrap_or(u64::MAX))
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 * Self::TICK_NANOS as f64 / 1e9
    }
}

/// One process image: a process from its fork or exec to its next exec or its exit. Unique within
/// a recording, across all its rotated files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u32);

/// The index of an [`Event::Module`] within its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModuleId(pub u32);

/// The index of an [`Event::Stack`] within its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StackId(pub u32);

/// The index of an [`Event::Label`] within its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LabelId(pub u32);

/// Counts a process's samples from 0. With the [`ProcessId`], it is a block's identity in every file
/// of its recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockNumber(pub u64);

/// An address as the module's own ELF file counts it, whatever the load address was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ModuleAddress {
    pub module: ModuleId,
    pub address: u64,
}

/// The first record of every file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// Random, and shared by the files rotated from one recording.
    pub recording: u128,
    /// Counts those files from 0.
    pub sequence: u32,
    /// When this file takes over from the one before.
    pub opened: Time,
    /// The wall clock at `Time(0)`.
    pub unix_millis: u64,
    pub host: String,
    pub command: Vec<String>,
    /// The process was already running, so its earlier blocks are unknown.
    pub attached: bool,
}

/// An executable, a shared library, or a process's generated code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: Vec<u8>,
    pub identity: Identity,
}

impl Module {
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }
}

/// What tells the file that was loaded from any other at its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Identity {
    BuildId(Vec<u8>),
    /// The file has no build id: its length, and the CRC-32 of all its bytes.
    Content {
        length: u64,
        crc: u32,
    },
    /// Code in no file. The path is `/tmp/perf-PID.map`, and addresses are the process's own.
    Generated,
    /// The file has no build id and could not be read, so no file can be trusted to be it.
    Unknown,
}

/// Stacks form a tree: a stack is its innermost frame and the stack of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackNode {
    pub caller: Option<StackId>,
    pub frame: RawFrame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RawFrame {
    /// A return address: the call is the byte before it.
    Return(ModuleAddress),
    /// Stands outermost where the unwinder could not reach the thread's first frame.
    Cut,
    /// The whole stack of a sample for which the stack table had no room.
    Overflow,
    /// Stands innermost: the type name that a pool gave to `memrec_alloc`.
    Label(LabelId),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub comm: String,
    pub command: Vec<String>,
    /// The number of the process's next sample; above 0 only in a rotated file.
    pub next_block: BlockNumber,
}

/// A kind of memory. Kinds never add up into one total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Heap {
    #[default]
    Malloc,
    AnonymousMap,
    FileMap,
    Pool,
}

/// What consecutive samples mostly share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub tid: u32,
    pub heap: Heap,
    /// Profiles count from 1.
    pub profile: u32,
    /// The mean interval in bytes with which this sample's gap was drawn; 0 if it was certain.
    pub interval: u64,
}

/// One sampled allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub number: BlockNumber,
    pub time: Time,
    pub stack: StackId,
    /// The bytes requested.
    pub size: u64,
    pub origin: Origin,
}

/// What a reachability scan found of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Lost,
    /// Held only by lost blocks; `owner` is the one called [`Verdict::Lost`].
    Indirect {
        owner: BlockNumber,
    },
    Reachable(Holder),
}

/// The root from which a block was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Holder {
    Global(ModuleAddress),
    /// A thread's stack or registers.
    Stack,
    ThreadLocal,
    /// Memory that the program mapped itself.
    Mapping,
    /// The dynamic loader allocated the block, or one that holds it.
    Loader,
}

/// What a reader must know before it replays. Each is stored in a chunk of its own, so that all can
/// be found without decompressing the events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Landmark {
    /// Every earlier event has an earlier time, and every later event this time or a later one.
    Mark {
        name: String,
        time: Time,
    },
    Discard {
        profile: u32,
    },
    /// The file is finished; `rotated` if another follows it.
    End {
        time: Time,
        rotated: bool,
    },
}

/// An event other than the frequent few, which have encodings of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// The latest name wins.
    ThreadName {
        process: ProcessId,
        tid: u32,
        name: String,
    },
    /// The process exited or called exec. Its blocks stay live at the end, and count toward nothing
    /// later than this.
    ProcessEnd {
        process: ProcessId,
    },
    /// A block from an earlier file that is still live, of which `held` bytes are left. All of them
    /// come before the file's first sample or free.
    Carried {
        process: ProcessId,
        sample: Sample,
        held: u64,
    },
    /// Part of a mapping was unmapped. Its last part ends with [`Event::Free`].
    Shrink {
        process: ProcessId,
        number: BlockNumber,
        bytes: u64,
    },
    /// The sampler's settings from now on. Each file states them before its first sample. While
    /// sampling is off, `interval` is that of the gaps that threads may carry into the next profile.
    Settings {
        sampling: bool,
        profile: u32,
        interval: u64,
    },
    /// A process's resident bytes from now on.
    Resident {
        process: ProcessId,
        anonymous: u64,
        file: u64,
    },
    /// The most anonymous memory that the process has held, perhaps between two polls.
    ResidentPeak {
        process: ProcessId,
        anonymous: u64,
    },
    /// The process's malloc heap was scanned. The verdicts that follow replace all earlier ones.
    /// Unless the process was recorded `whole`, only lost blocks have one.
    Scan {
        process: ProcessId,
        whole: bool,
        at_exit: bool,
    },
    Verdict {
        process: ProcessId,
        number: BlockNumber,
        verdict: Verdict,
    },
    /// Why the process could not be scanned and what to do about it, as a sentence for the user.
    NoScan {
        process: ProcessId,
        reason: String,
    },
    /// Something was dropped or could not be seen, as a sentence for the user. The recording is
    /// not complete.
    Gap(String),
    /// The command did not succeed, so its figures may be those of a shorter run; as a sentence.
    Failure(String),
}

/// One step of a recording, in order. Every id in it has been defined by an earlier event.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The time of the events that follow; it never goes back.
    Time(Time),
    Sample(ProcessId, Sample),
    /// The block may be unknown to the reader: its profile was discarded, say.
    Free(ProcessId, BlockNumber),
    Stack(StackNode),
    Module(Module),
    Label(String),
    Process(Process),
    Note(Note),
    Landmark(Landmark),
}
