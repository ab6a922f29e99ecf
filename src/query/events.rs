//! A recording's events one by one, as far as they pass the filters.

use std::ops::ControlFlow;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Names, Question, Sieve};
use crate::format::{BlockNumber, Ending, Event, Landmark, Note, ProcessId, Sample, StackId, Time, Verdict};
use crate::profile::{FileIds, Recording, Stacks, Weight, Window};

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Happening {
    Process {
        command: Vec<String>,
    },
    ProcessEnd,
    Thread {
        tid: u32,
        name: String,
    },
    Alloc(Allocation),
    /// A block from an earlier file.
    Carried(Allocation),
    Free {
        block: u64,
        size: u64,
    },
    Shrink {
        block: u64,
        size: u64,
    },
    Settings {
        sampling: bool,
        profile: u32,
        interval: u64,
    },
    Resident {
        anonymous: u64,
        file: u64,
    },
    Scan {
        whole: bool,
    },
    Verdict {
        block: u64,
        state: &'static str,
    },
    Mark {
        name: String,
    },
    Discard {
        profile: u32,
    },
    Gap {
        reason: String,
    },
}

#[derive(Serialize)]
pub struct Allocation {
    pub block: u64,
    pub size: u64,
    pub tid: u32,
    pub profile: u32,
    /// How many blocks the sample stands for.
    pub weight: f64,
    #[serde(skip)]
    pub stack: StackId,
}

pub struct Entry {
    pub time: Time,
    pub pid: Option<u32>,
    pub happening: Happening,
}

struct Process {
    pid: u32,
    /// The bytes held by each live block that was listed.
    live: FxHashMap<BlockNumber, u64>,
}

pub struct Listing<'a> {
    question: &'a Question,
    pub names: Names,
    pub stacks: Stacks,
    sieve: Sieve,
    ids: FileIds,
    window: Window,
    discarded: Vec<u32>,
    processes: FxHashMap<ProcessId, Process>,
    now: Time,
}

impl<'a> Listing<'a> {
    pub fn new(question: &'a Question) -> Self {
        let (stacks, sieve, ids, window, discarded, processes, now) = Default::default();
        Self { question, names: question.names(), stacks, sieve, ids, window, discarded, processes, now }
    }

    /// Visits each entry until `visit` fails. Returns how each file ends.
    pub fn list(
        &mut self,
        recording: &Recording,
        mut visit: impl FnMut(&mut Self, Entry) -> Result<()>,
    ) -> Result<Vec<Ending>> {
        (self.window, self.discarded) =
            (self.question.selection.window(recording)?, recording.discarded_profiles());
        self.processes.clear();
        let mut endings = Vec::new();
        for file in &recording.files {
            (self.ids, self.now) = (FileIds::default(), file.reader.header.opened);
            let mut cursor = file.reader.cursor();
            endings.push(loop {
                let mut visited = Ok(());
                let step = file.reader.read_chunk(&mut cursor, |event| {
                    if let (Ok(()), Some(entry)) = (&visited, self.entry(event)) {
                        visited = visit(self, entry);
                    }
                });
                visited?;
                if let ControlFlow::Break(ending) = step {
                    break ending;
                }
            });
        }
        Ok(endings)
    }

    fn entry(&mut self, event: Event) -> Option<Entry> {
        match event {
            Event::Time(time) => self.now = time,
            Event::Stack(node) => self.ids.define_stack(&mut self.stacks, node),
            Event::Module(module) => self.ids.define_module(&mut self.stacks, module),
            Event::Label(label) => self.ids.define_label(&mut self.stacks, label),
            Event::Sample(process, sample) => return self.allocation(process, &sample, Happening::Alloc),
            Event::Free(process, number) => {
                let process = self.processes.get_mut(&process)?;
                let happening = Happening::Free { block: number.0, size: process.live.remove(&number)? };
                return Some(Entry { time: self.now, pid: Some(process.pid), happening });
            }
            // Each rotated file restates its processes.
            Event::Process(new)
                if !self.processes.contains_key(&new.id) && self.question.selection.keeps_process(&new) =>
            {
                self.processes.insert(new.id, Process { pid: new.pid, live: FxHashMap::default() });
                return self.within(Some(new.id), Happening::Process { command: new.command });
            }
            Event::Note(note) => return self.note(note),
            Event::Landmark(Landmark::Mark { name, time }) => {
                self.now = self.now.max(time);
                return self.within(None, Happening::Mark { name });
            }
            Event::Landmark(Landmark::Discard { profile }) => {
                return self.within(None, Happening::Discard { profile });
            }
            Event::Process(_) | Event::Skipped(_) | Event::Landmark(Landmark::End { .. }) => {}
        }
        None
    }

    /// An entry, if the present is in the window and its process passes the filters.
    fn within(&self, process: Option<ProcessId>, happening: Happening) -> Option<Entry> {
        let pid = match process {
            Some(process) => Some(self.processes.get(&process)?.pid),
            None => None,
        };
        self.window.contains(self.now).then_some(Entry { time: self.now, pid, happening })
    }

    fn allocation(
        &mut self,
        process: ProcessId,
        sample: &Sample,
        kind: fn(Allocation) -> Happening,
    ) -> Option<Entry> {
        let Question { selection, patterns, .. } = self.question;
        let Sample { number, time, size, origin, .. } = *sample;
        let (process, stack) = (self.processes.get_mut(&process)?, self.ids.stack(sample.stack));
        let listed = origin.heap == selection.heap
            && selection.keeps_origin(&origin)
            && self.window.contains(time)
            && self.discarded.binary_search(&origin.profile).is_err()
            && self.sieve.keeps(patterns, &mut self.names, &self.stacks, stack)
            && process.live.insert(number, size).is_none();
        let (weight, tid, profile) = (Weight::of(size, origin.interval).blocks, origin.tid, origin.profile);
        let happening = kind(Allocation { block: number.0, size, tid, profile, weight, stack });
        listed.then_some(Entry { time, pid: Some(process.pid), happening })
    }

    fn note(&mut self, note: Note) -> Option<Entry> {
        let (process, happening) = match note {
            Note::Carried { process, sample, held } => {
                let entry = self.allocation(process, &sample, Happening::Carried)?;
                self.processes.get_mut(&process)?.live.insert(sample.number, held);
                return Some(entry);
            }
            Note::Shrink { process, number, bytes } => {
                let process = self.processes.get_mut(&process)?;
                let held = process.live.get_mut(&number)?;
                *held = held.saturating_sub(bytes);
                let happening = Happening::Shrink { block: number.0, size: bytes };
                return Some(Entry { time: self.now, pid: Some(process.pid), happening });
            }
            Note::ProcessEnd { process } => {
                let entry = self.within(Some(process), Happening::ProcessEnd);
                self.processes.remove(&process);
                return entry;
            }
            Note::Verdict { process, number, verdict } => {
                self.processes.get(&process)?.live.get(&number)?;
                let state = match verdict {
                    Verdict::Lost => "lost",
                    Verdict::Indirect { .. } => "indirect",
                    Verdict::Reachable(_) => "reachable",
                };
                (Some(process), Happening::Verdict { block: number.0, state })
            }
            Note::ThreadName { process, tid, name } => (Some(process), Happening::Thread { tid, name }),
            Note::Resident { process, anonymous, file } => {
                (Some(process), Happening::Resident { anonymous, file })
            }
            Note::Scan { process, whole, .. } => (Some(process), Happening::Scan { whole }),
            Note::Settings { sampling, profile, interval } => {
                (None, Happening::Settings { sampling, profile, interval })
            }
            Note::Gap(reason) => (None, Happening::Gap { reason }),
            Note::ResidentPeak { .. } | Note::NoScan { .. } | Note::Failure(_) => return None,
        };
        self.within(process, happening)
    }
}
