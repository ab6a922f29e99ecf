//! Process ids and thread ids, as seen from memrec's own pid namespace.
//!
//! The kernel draws both kinds from one pool, and a process has the id of its first thread. So a `Pid` can
//! stand for a `Tid`, but not the reverse.
//!
//! `/proc/TID` describes a thread and everything that it shares with its process, and keeps working after the
//! first thread has ended. Functions that read there take `impl Into<Tid>`, so that callers can pass any
//! living thread.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

/// The id of a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub u32);

/// The id of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub u32);

impl Pid {
    /// memrec's own process.
    pub fn this() -> Self {
        Self(std::process::id())
    }

    pub fn first_thread(self) -> Tid {
        Tid(self.0)
    }

    /// Converts the id to the type that the `nix` crate takes.
    pub fn for_nix(self) -> nix::unistd::Pid {
        self.first_thread().for_nix()
    }
}

impl Tid {
    /// Converts the id to the type that the `nix` crate takes for threads as well as processes.
    pub fn for_nix(self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.0 as i32)
    }
}

impl From<Pid> for Tid {
    fn from(pid: Pid) -> Self {
        pid.first_thread()
    }
}

impl FromStr for Pid {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
