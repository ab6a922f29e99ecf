//! What to record and how, as validated values.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::process::Pid;
use crate::units::{parse_duration, parse_size};
use crate::wire::control::Interval;

/// The options of `memrec record`.
pub struct RecordOptions {
    pub subject: Subject,
    /// The output's name, in which `%p`, `%h` and `%q{VAR}` have not been expanded yet.
    pub output: OsString,
    pub sampling: Sampling,
    pub seed: Option<u64>,
    pub leak_check: bool,
    pub scans: Vec<ScanWhen>,
    /// Reads a recording, and tells whether the process with this pid has a leak that is not suppressed.
    pub has_leak: fn(PathBuf, u32) -> anyhow::Result<bool>,
    pub delay: Option<Delay>,
    pub duration: Option<Duration>,
    pub control: Option<ControlPipe>,
    pub switch: Option<Switch>,
    pub max_files: Option<usize>,
    /// The descendants of a launched command are recorded too.
    pub inherit: bool,
    /// The descendants of running processes are recorded too.
    pub tree: bool,
    /// The command takes over the process that was started.
    pub daemonize: bool,
    /// Allocators that are linked in may be patched.
    pub patch: bool,
    /// A process is entered even if it has a seccomp filter that cannot be judged.
    pub force: bool,
    /// After the command has ended, the recording goes on until its descendants have ended too.
    pub wait: bool,
    pub quiet: bool,
}

impl RecordOptions {
    /// Whether the processes that recorded ones start are recorded too.
    pub(super) fn follows_descendants(&self) -> bool {
        match self.subject {
            Subject::Command(_) => self.inherit,
            Subject::Processes(_) => self.tree,
        }
    }

    /// Whether the user expects rotated files.
    pub fn rotates(&self) -> bool {
        self.switch.is_some() || self.max_files.is_some()
    }

    /// Whether some scans depend on how large the processes are.
    pub(super) fn watches_sizes(&self) -> bool {
        self.scans.iter().any(|when| matches!(when, ScanWhen::Peak | ScanWhen::Limit))
    }

    /// Whether each process is to have a last scan, whatever that costs.
    pub(super) fn always_scans_at_end(&self) -> bool {
        self.leak_check || self.scan_period().is_some()
    }

    /// The shortest of the periods that `--scan` was given.
    pub(super) fn scan_period(&self) -> Option<Duration> {
        let periods = self.scans.iter().filter_map(|when| match when {
            ScanWhen::Every(period) => Some(*period),
            ScanWhen::Peak | ScanWhen::Limit => None,
        });
        periods.min()
    }

    pub(super) fn samples_from_the_start(&self) -> bool {
        self.delay.is_none_or(|delay| delay == Delay::For(Duration::ZERO))
    }
}

/// What is to be recorded.
pub enum Subject {
    Command(Vec<OsString>),
    /// Running processes, of which there is at least one.
    Processes(Vec<Pid>),
}

/// The value of `--sample`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sampling {
    Auto,
    Fixed(Interval),
}

impl Sampling {
    pub const EXACT: Self = Self::Fixed(Interval::EXACT);
}

impl FromStr for Sampling {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "exact" => Ok(Self::EXACT),
            _ => match parse_size(text) {
                Ok(bytes @ 1..=Interval::MAX_BYTES) => Ok(Self::Fixed(Interval::from_bytes(bytes))),
                _ => Err("give auto, exact, or a size from 1 to 1024G, such as 512k".into()),
            },
        }
    }
}

/// A value of `--scan`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScanWhen {
    Peak,
    /// As a process nears the limit of its cgroup, its `ulimit`, or the end of the machine's memory.
    Limit,
    Every(Duration),
}

impl FromStr for ScanWhen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("peak") {
            return Ok(Self::Peak);
        }
        if text.trim().eq_ignore_ascii_case("limit") {
            return Ok(Self::Limit);
        }
        match parse_duration(text) {
            Ok(period) if !period.is_zero() => Ok(Self::Every(period)),
            _ => Err("give peak, limit, or a time such as 10s".into()),
        }
    }
}

/// The value of `--delay`, which says when sampling begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay {
    UntilStarted,
    For(Duration),
}

impl FromStr for Delay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let duration = match text.parse::<f64>() {
            Ok(-1.0) => return Ok(Self::UntilStarted),
            Ok(_) => parse_duration(&format!("{text}ms")),
            Err(_) => parse_duration(text),
        };
        duration
            .map(Self::For)
            .map_err(|_| "give milliseconds, a time such as 1.5s, or -1 to wait for start".into())
    }
}

/// The value of `--switch-output`, which says when the file is rotated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    Signal,
    Size(u64),
    Time(Duration),
}

impl FromStr for Switch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("signal") {
            return Ok(Self::Signal);
        }
        if text.parse::<f64>().is_ok() {
            return Err(format!(
                "a bare number is ambiguous; write {text}M for a size or {text}s for a time"
            ));
        }
        // 2m is a time and 2M is a size. The case of the other units does not matter.
        let time = if text.ends_with('M') { None } else { parse_duration(text).ok() };
        match (time, parse_size(text)) {
            (Some(time), _) if !time.is_zero() => Ok(Self::Time(time)),
            (None, Ok(bytes @ 1..)) => Ok(Self::Size(bytes)),
            _ => Err("give signal, a size such as 100M, or a time such as 10m".into()),
        }
    }
}

/// Where commands come from, and where replies go.
#[derive(Clone, Debug, PartialEq)]
pub enum ControlPipe {
    Fifos(PathBuf, Option<PathBuf>),
    Descriptors(i32, Option<i32>),
}

impl FromStr for ControlPipe {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_control_pipe(text).ok_or_else(|| "give fifo:CTL, fifo:CTL,ACK, fd:N or fd:N,M".into())
    }
}

fn parse_control_pipe(text: &str) -> Option<ControlPipe> {
    let (kind, ends) = text.split_once(':')?;
    let ends: Vec<_> = ends.split(',').map(str::trim).collect();
    if ends.contains(&"") {
        return None;
    }
    let number = |end: &str| end.parse::<u16>().ok().map(i32::from);
    match (kind.trim().to_lowercase().as_str(), &ends[..]) {
        ("fifo", [commands]) => Some(ControlPipe::Fifos(commands.into(), None)),
        ("fifo", [commands, replies]) => Some(ControlPipe::Fifos(commands.into(), Some(replies.into()))),
        ("fd", [commands]) => Some(ControlPipe::Descriptors(number(commands)?, None)),
        ("fd", [commands, replies]) => {
            Some(ControlPipe::Descriptors(number(commands)?, Some(number(replies)?)))
        }
        _ => None,
    }
}
