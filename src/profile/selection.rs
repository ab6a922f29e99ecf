//! Which blocks a replay counts, and at which instants.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};

use super::inputs::Recording;
use super::name_pattern::NamePattern;
use crate::format::{Heap, Origin, Process, Time};
use crate::units::{format_seconds, parse_duration};

/// An error about an unknown mark lists at most this many of the known ones.
const MOST_MARKS_LISTED: usize = 12;

/// An instant as the user names it. It lies before every event of its tick.
#[derive(Clone, Debug, PartialEq)]
pub enum Moment {
    Time(Time),
    Mark(String),
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_duration(text) {
            Ok(duration) => Ok(Self::Time(Time::from_duration(duration))),
            Err(error) if text.trim().is_empty() => Err(error),
            Err(_) => Ok(Self::Mark(text.trim().into())),
        }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Time(time) => out.write_str(&format_seconds(time.seconds())),
            Self::Mark(name) => out.write_str(name),
        }
    }
}

impl Moment {
    /// The moment's time in a recording. Of several marks with its name, the latest counts.
    fn within(&self, recording: &Recording) -> Result<Time> {
        let name = match self {
            Self::Time(time) => return Ok(*time),
            Self::Mark(name) => name,
        };
        let exact = recording.marks().rfind(|(mark, _)| mark == name);
        let in_any_case = recording.marks().rfind(|(mark, _)| mark.to_lowercase() == name.to_lowercase());
        if let Some((_, time)) = exact.or(in_any_case) {
            return Ok(*time);
        }
        let path = recording.files[0].path.display();
        let marks: Vec<_> =
            recording.marks().map(|(mark, _)| mark.as_str()).take(MOST_MARKS_LISTED).collect();
        let known = if marks.is_empty() {
            "it has none; set one with `memrec ctl mark NAME`".into()
        } else {
            format!("it has {}", marks.join(", "))
        };
        bail!("`{name}` is neither a time (such as 1.5s) nor a mark in {path}: {known}")
    }
}

/// A stretch of time, written `A,B` for the time from A up to B. Either end may be left open.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Span {
    pub from: Option<Moment>,
    pub to: Option<Moment>,
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (from, to) = text
            .split_once(',')
            .ok_or("give two times or marks with a comma between, as in 1s,2s or warm, or ,500ms")?;
        Ok(Self { from: from.parse().ok(), to: to.parse().ok() })
    }
}

/// The user's filters. A list that is empty keeps everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub heap: Heap,
    pub span: Span,
    pub at: Option<Moment>,
    pub pids: Vec<u32>,
    pub comms: Vec<NamePattern>,
    pub tids: Vec<u32>,
    pub profiles: Vec<u32>,
}

impl Selection {
    pub fn keeps_process(&self, process: &Process) -> bool {
        // The kernel cuts a comm at 15 bytes, so the program's whole name is accepted too.
        let program = process.command.first().map(String::as_str);
        allows(&self.pids, process.pid) && self.keeps_name(|name| name.matches(&process.comm, program))
    }

    /// Whether a process that ran this program would have been kept, if it had been recorded.
    pub fn keeps_program(&self, pid: Option<u32>, program: &str) -> bool {
        pid.is_none_or(|pid| allows(&self.pids, pid)) && self.keeps_name(|name| name.matches_program(program))
    }

    fn keeps_name(&self, matches: impl Fn(&NamePattern) -> bool) -> bool {
        self.comms.is_empty() || self.comms.iter().any(matches)
    }

    /// Whether the selection filters blocks by something that only a recorded block has: a time, a thread or a profile.
    pub fn picks_among_blocks(&self) -> bool {
        self.span != Span::default() || !self.tids.is_empty() || !self.profiles.is_empty()
    }

    #[inline]
    pub fn keeps_origin(&self, origin: &Origin) -> bool {
        allows(&self.tids, origin.tid) && self.keeps_profile(origin.profile)
    }

    #[inline]
    pub fn keeps_profile(&self, profile: u32) -> bool {
        allows(&self.profiles, profile)
    }

    /// Turns the selection's moments into times of a recording.
    pub fn window(&self, recording: &Recording) -> Result<Window> {
        let resolve = |moment: &Option<Moment>| moment.as_ref().map(|at| at.within(recording)).transpose();
        let from = resolve(&self.span.from)?.unwrap_or_default();
        let to = resolve(&self.span.to)?;
        if let Some(to) = to
            && to < from
        {
            bail!(
                "--time ends at {}, before it starts at {}; swap the two",
                Moment::Time(to),
                Moment::Time(from)
            );
        }
        Ok(Window { opened: recording.header().opened, from, to, at: resolve(&self.at)? })
    }
}

#[inline]
fn allows(list: &[u32], value: u32) -> bool {
    list.is_empty() || list.contains(&value)
}

/// A selection's instants within one recording.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// When the first of the files that are read begins.
    pub opened: Time,
    /// The start of `--time`.
    pub from: Time,
    /// The end of `--time`, which is not part of the window.
    pub to: Option<Time>,
    /// The instant of `--at`.
    pub at: Option<Time>,
}

impl Window {
    #[inline]
    pub fn contains(&self, time: Time) -> bool {
        self.from <= time && self.to.is_none_or(|to| time < to)
    }
}
