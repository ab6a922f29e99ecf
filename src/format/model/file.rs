//! What describes a file as a whole.

use nix::unistd::{SysconfVar, sysconf};
use serde::{Deserialize, Serialize};

use super::Time;

/// The first record of every file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// A random id, which all files that were rotated from one recording share.
    pub recording: u128,
    /// The file's position among the files of its recording, from 0.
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

/// The kind of machine that made a recording. It is stored right after the [`Header`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// The architecture as Rust names it: `x86_64` or `aarch64`.
    pub architecture: String,
    pub page_size: u64,
}

impl Machine {
    /// The machine that this memrec runs on.
    pub fn current() -> Self {
        let page_size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux knows its page size");
        Self { architecture: std::env::consts::ARCH.into(), page_size: page_size as u64 }
    }
}

/// How much it matters if a reader skips a record or a chunk. The tag or kind alone decides this, so a reader
/// can tell even for records that were invented after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Importance {
    /// Figures and verdicts may be wrong without it.
    Essential,
    /// It only adds detail.
    Optional,
}

impl Importance {
    const FIRST_OPTIONAL: u8 = 128;

    /// The importance of a record with this tag, or of a chunk of this kind.
    pub fn of(first_byte: u8) -> Self {
        if first_byte < Self::FIRST_OPTIONAL { Self::Essential } else { Self::Optional }
    }
}

/// What a reader must know before it replays. Each is stored in a chunk of its own, so that all can
/// be found without decompressing the events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Landmark {
    /// Every earlier event has an earlier time, and every later event this time or a later one.
    Mark { name: String, time: Time },
    /// The samples of this profile do not count.
    Discard { profile: u32 },
    /// The file is finished. `rotated` says whether another file follows it.
    End { time: Time, rotated: bool },
}

/// What `memrec scan` scanned to make a recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ScanSource {
    Running,
    Core {
        /// The signal that the process died of.
        signal: Option<i32>,
        /// The paths of the modules whose files were not found, or were from another build.
        missing: Vec<String>,
    },
}
