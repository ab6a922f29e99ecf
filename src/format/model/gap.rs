//! What went unseen or went wrong. `query/seen/wording.rs` puts these values into words.

use serde::{Deserialize, Serialize};

use super::{ProcessId, ScanFailure};

/// Something was dropped or could not be seen, so the recording is not complete.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    /// The one process that the gap affects, which may have ended by now. With `None`, it could be any process.
    pub process: Option<GapProcess>,
    pub cause: GapCause,
}

impl From<GapCause> for Gap {
    /// A gap that could affect any process.
    fn from(cause: GapCause) -> Self {
        Self { process: None, cause }
    }
}

/// A process as a gap names it, so that the gap can be worded on its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GapProcess {
    /// It is `None` for a program that never became part of the recording.
    pub id: Option<ProcessId>,
    pub pid: u32,
    pub name: String,
}

impl GapProcess {
    /// A gap that affects this process alone.
    pub fn with(self, cause: GapCause) -> Gap {
        Gap { process: Some(self), cause }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum GapCause {
    /// A sentence, which is all that format 1 stored.
    Worded(String),
    /// There are more gaps than a recording keeps.
    TooMany,
    /// The command was ended by SIGKILL.
    Killed { command: String },
    /// A program was run, and did not register.
    NotEntered { program: String, obstacle: Obstacle },
    /// `function`, such as `system`, started a shell while the environment lacked memrec's variables.
    EnvironmentCleared { parent: String, function: String },
    /// `function` started a shell, which did not register.
    ShellUnreached { parent: String, function: String },
    /// A forked child could not reach the recorder.
    ChildUnreached,
    /// The recorder met a limit, and could not take the process in.
    TurnedAway { errno: i32, limit: Limit },
    /// The recorder ended the recording, since it was about to run out of memory.
    RecorderOutOfMemory { limit: Limit },
    /// The process did not take the answer to its registration.
    RegistrationLost,
    /// The agent turned off, since the recorder did not drain its events.
    Stalled,
    /// The agent missed some allocations or all, since it could map no more memory.
    AgentOutOfMemory,
    /// The program wrote over the memory that it shares with the recorder.
    Scribbled,
    /// A module has an allocator of its own, which the hooks do not see.
    UnseenAllocator {
        module: String,
        allocator: Allocator,
        why: WhyUnseen,
        /// The module is an executable that rustc built, so its author can wrap the allocator.
        is_rust_program: bool,
    },
    /// The program calls a function of a known allocator, and memrec does not know what that function does.
    UnknownEntry { function: String },
    /// GLib carves small objects out of larger blocks. That hides their leaks, but all bytes are counted.
    Slices,
    /// The kernel killed the command for lack of memory.
    KilledForMemory { command: String },
}

impl GapCause {
    /// Whether every figure is right in spite of this gap, and only the verdicts are in doubt.
    pub fn only_hides_leaks(&self) -> bool {
        *self == Self::Slices
    }

    /// Whether the gap affects only the malloc heap, so that mappings and pools are still seen in full.
    pub fn is_of_malloc_alone(&self) -> bool {
        matches!(self, Self::UnseenAllocator { .. } | Self::UnknownEntry { .. } | Self::Slices)
    }
}

/// A limit that the recorder met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Limit {
    Descriptors,
    SystemFiles,
    FileSize,
    AddressSpace,
    DataSize,
    Memory,
    Tasks,
    SystemCall,
}

impl Limit {
    /// What the user can do to lift the limit.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Descriptors => "raise ulimit -n",
            Self::SystemFiles => "raise the sysctl fs.file-max",
            Self::FileSize => "raise ulimit -f",
            Self::AddressSpace => "raise ulimit -v",
            Self::DataSize => "raise ulimit -d",
            Self::Memory => "free some memory, or raise the container's limit",
            Self::Tasks => "raise ulimit -u, or the container's pids.max",
            Self::SystemCall => "allow that system call in the sandbox, or use Linux 5.3 or later",
        }
    }
}

/// Why the agent could not be injected into a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Obstacle {
    ThirtyTwoBit,
    Musl,
    Static,
    Setuid,
    /// Nothing about its file tells why.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Allocator {
    Jemalloc,
    Mimalloc,
    Tcmalloc,
    Go,
    Sanitizer,
    Valgrind,
    /// glibc's malloc. A gap names it when calls to it bypass the hooks, as from a library that binds to it directly.
    Glibc,
    OwnMalloc,
    OwnOperatorNew,
}

/// Why an allocator was not patched, or why some of its calls go unseen although it was patched.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WhyUnseen {
    /// memrec does not know its functions.
    Unsupported,
    /// The module has no symbols for it. `debug_file` is a path at which memrec would find a debug file.
    Stripped {
        debug_file: Option<String>,
    },
    /// The first instructions of this function cannot be replaced safely.
    Unpatchable {
        function: String,
    },
    /// The process could not be changed; `reason` is the error.
    Refused {
        reason: String,
    },
    PatchingOff,
    /// Its code had been running before it was found.
    FoundLate,
    /// The compiler has copied its code into some of its callers.
    Inlined,
}

/// Why a process was not scanned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoScanReason {
    /// A sentence, which is all that format 1 stored.
    Worded(String),
    Failed(ScanFailure),
    /// Nobody asked for a scan, and an automatic one would have taken too long.
    TooCostly,
    Exec,
    /// It ended without telling the recorder: by a signal, or by a way of exiting that is not hooked.
    Vanished,
    /// It called `_exit` while it had other threads.
    ImmediateExit,
    /// The kernel killed it for lack of memory.
    OutOfMemory,
}

/// The command did not succeed, so its figures may be those of a shorter run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// A sentence, which is all that format 1 stored.
    Worded(String),
    Exited {
        command: String,
        status: u8,
    },
    Signalled {
        command: String,
        pid: u32,
        signal: i32,
    },
}
