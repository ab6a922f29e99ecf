//! The recorded processes, and their events merged into one order of time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use super::clock::{Clock, ClockReading};
use super::end_watch::EndWatch;
use super::memory_kills::MemoryKills;
use super::process::RecordedProcess;
use super::profiles::Coverage;
use super::recording::OpenRecording;
use super::requests::{Request, WaitingThread};
use super::shared::SharedQueue;
use crate::format::{NoScanReason, Note, ProcessId};
use crate::process::Pid;
use crate::record::auto_sampling::ExactStarts;

/// The processes that have registered, and whose last events have yet to be taken.
pub struct Processes {
    by_id: BTreeMap<ProcessId, RecordedProcess>,
    next_id: ProcessId,
    exact_starts: ExactStarts,
    memory_kills: MemoryKills,
}

impl Processes {
    pub(super) fn new(exact_starts: ExactStarts) -> Self {
        Self {
            by_id: BTreeMap::new(),
            next_id: ProcessId(0),
            exact_starts,
            memory_kills: MemoryKills::default(),
        }
    }

    pub(super) fn memory_kills(&mut self) -> &mut MemoryKills {
        &mut self.memory_kills
    }

    /// The id that the next process to register will get. Ids only rise.
    pub fn next_id(&self) -> ProcessId {
        self.next_id
    }

    /// How many allocations a process that registers now may record whatever the interval, if it is a fork.
    pub(super) fn grant_exact_start(&mut self, now: Duration) -> u32 {
        for process in self.by_id.values_mut() {
            self.exact_starts.charge(process.take_exact_start_usage());
        }
        self.exact_starts.grant(now)
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    /// Whether no process has registered yet.
    pub fn has_had_none(&self) -> bool {
        self.next_id == ProcessId(0)
    }

    pub fn get(&self, id: ProcessId) -> Option<&RecordedProcess> {
        self.by_id.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: ProcessId) -> Option<&mut RecordedProcess> {
        self.by_id.get_mut(&id)
    }

    /// Lists the processes in the order in which they registered.
    pub fn iter(&self) -> impl Iterator<Item = &RecordedProcess> {
        self.by_id.values()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut RecordedProcess> {
        self.by_id.values_mut()
    }

    /// Takes in a process that is waiting for its queue.
    pub(super) fn admit(
        &mut self,
        pid: Pid,
        end_watch: EndWatch,
        queue: SharedQueue,
        coverage: Coverage,
        recording: &mut OpenRecording,
    ) -> &mut RecordedProcess {
        let id = self.next_id;
        self.next_id.0 += 1;
        let mut process = RecordedProcess::new(id, pid, end_watch, queue, coverage, recording);
        let identity = process.state().identity();
        let mut parent = self.iter_mut().find(|other| Some(other.pid()) == identity.parent);
        if let Some(parent) = &mut parent {
            parent.state_mut().lineage_mut().has_had_children = true;
            process.state_mut().lineage_mut().parent = Some(parent.id());
            process.state_mut().inherit_ignored(parent.state());
        }
        if process.name() == "sh" {
            recording.expected_programs().shell_registered(identity, parent.map(|parent| parent.pid()));
        }
        self.by_id.entry(id).or_insert(process)
    }

    /// Lowers the coverage of every process to at most `limit`.
    pub(super) fn limit_coverage(&mut self, limit: Coverage) {
        for process in self.iter_mut() {
            process.state_mut().limit_coverage(limit);
        }
    }

    /// Takes the requests from inside the programs. Each must be answered.
    pub fn take_requests(&self) -> Vec<(WaitingThread, Request)> {
        self.iter().flat_map(RecordedProcess::take_requests).collect()
    }

    /// Whether the thread is still waiting for its answer.
    pub fn is_waiting(&self, thread: WaitingThread) -> bool {
        self.get(thread.process).is_some_and(|process| process.is_waiting(thread))
    }

    pub fn answer(&self, thread: WaitingThread, granted: bool) {
        if let Some(process) = self.get(thread.process) {
            process.answer(thread, granted);
        }
    }

    /// Applies what has been published, oldest first, and forgets the processes that have ended.
    pub(super) fn drain(&mut self, recording: &mut OpenRecording, clock: &Clock) {
        self.iter_mut().for_each(RecordedProcess::begin_round);
        let clock = clock.read();
        self.apply_in_order(recording, &clock);
        recording.advance(clock.now());
        let ended: Vec<_> =
            self.iter().filter(|process| process.has_ended()).map(RecordedProcess::id).collect();
        for id in ended {
            self.remove(id, recording, &clock);
        }
    }

    /// Applies the round's messages. The process with the earliest one has its turn until another's is
    /// earlier.
    fn apply_in_order(&mut self, recording: &mut OpenRecording, clock: &ClockReading) {
        let mut upcoming = BinaryHeap::new();
        for process in self.iter() {
            if let Some(stamp) = process.next_stamp() {
                upcoming.push(Reverse((stamp, process.id())));
            } else if process.state().is_leaving() {
                // A process that is exiting and has no messages gets the first turn, to see whether it has
                // gone.
                upcoming.push(Reverse((0, process.id())));
            }
        }
        while let Some(Reverse((_, id))) = upcoming.pop() {
            let Some(process) = self.get_mut(id) else { continue };
            let end_of_turn = upcoming.peek().map_or(u64::MAX, |&Reverse((stamp, _))| stamp);
            process.drain(recording, clock, end_of_turn);
            if let Some(stamp) = process.next_stamp() {
                upcoming.push(Reverse((stamp, id)));
            } else if process.state().is_leaving() && (process.has_ended() || process.has_died()) {
                // The end is written now, so that it comes before whatever the parent did after waiting for
                // it.
                self.remove(id, recording, clock);
            }
        }
    }

    /// Takes the last events of a process that has ended, and writes its end.
    fn remove(&mut self, id: ProcessId, recording: &mut OpenRecording, clock: &ClockReading) {
        let Some(mut process) = self.by_id.remove(&id) else { return };
        process.note_end();
        process.begin_round();
        process.drain(recording, clock, u64::MAX);
        self.exact_starts.charge(process.take_exact_start_usage());
        process.report_fault(recording);
        process.note_title(recording);
        if !process.has_announced_exit() {
            let reason = self.why_not_scanned(&process);
            recording.note(&Note::NoScan { process: id, reason });
        }
        let state = process.state();
        if !state.is_execing() {
            recording.gaps_mut().process_ended(state.process());
        }
        recording.mention_modules(state.code().modules());
        recording.note(&Note::ProcessEnd { process: id });
    }

    /// Tells why a process has ended without waiting for a scan.
    fn why_not_scanned(&mut self, process: &RecordedProcess) -> NoScanReason {
        if process.state().is_execing() {
            NoScanReason::Exec
        } else if process.state().is_leaving() {
            NoScanReason::ImmediateExit
        } else if self.memory_kills.has_killed(process.pid()) {
            NoScanReason::OutOfMemory
        } else {
            NoScanReason::Vanished
        }
    }
}
