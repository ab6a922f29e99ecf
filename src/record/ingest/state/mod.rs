//! What the recorder knows of one process from its agent's messages.
//!
//! The program can write over those messages, so nothing in them is trusted.

mod blocks;
mod messages;

use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::ProcessCode;
use super::ignored::IgnoredBlocks;
use super::lineage::Lineage;
use super::live::LiveSet;
use super::profiles::Coverage;
use super::recording::OpenRecording;
use super::stack_tree::StackKey;
use crate::format::{BlockNumber, GapProcess, Heap, Note, Process};
use crate::process::{Pid, status};
use crate::record::launch::ProcessIdentity;
use crate::record::modules::ModuleKey;

/// All that a process's agent has said so far.
#[derive(Default)]
pub struct ProcessState {
    process: Process,
    identity: ProcessIdentity,
    lineage: Lineage,
    code: ProcessCode,
    thread_names: FxHashMap<u32, String>,
    thread_state: i64,
    own_mappings: Option<u64>,

    live: LiveSet,
    coverage: Coverage,
    ignored: IgnoredBlocks,
    not_roots: RangeSet<u64>,
    /// The modules whose own allocators report their blocks to the agent.
    wrapped_modules: FxHashSet<ModuleKey>,
    /// For each thread in `munmap` or `mremap`, the number of the process's next sample when the call began.
    /// The call can unmap only older samples.
    unmappings_begun: FxHashMap<u32, BlockNumber>,
    /// The thread that has unmapped something last, and the kind of that mapping. `mremap` keeps the kind.
    last_unmapped: (u32, Heap),

    /// The program has moved the break itself, and keeps data there that is in no block.
    uses_break: bool,
    is_leaving: bool,
    is_execing: bool,
    is_scribbled: bool,
}

impl ProcessState {
    pub fn new(process: Process, coverage: Coverage) -> Self {
        let pid = Pid(process.pid);
        let identity = ProcessIdentity::of(pid);
        Self { process, identity, code: ProcessCode::new(pid), coverage, ..Self::default() }
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub(super) fn identity(&self) -> ProcessIdentity {
        self.identity
    }

    /// The process, in the form in which a gap names it.
    pub fn as_gap_process(&self) -> GapProcess {
        GapProcess { id: Some(self.process.id), pid: self.process.pid, name: self.process.comm.clone() }
    }

    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    pub(super) fn lineage_mut(&mut self) -> &mut Lineage {
        &mut self.lineage
    }

    pub fn code(&self) -> &ProcessCode {
        &self.code
    }

    pub(super) fn code_mut(&mut self) -> &mut ProcessCode {
        &mut self.code
    }

    /// The offset of the agent's thread-local state from the thread pointer.
    pub fn thread_state(&self) -> i64 {
        self.thread_state
    }

    /// The address of the list in which the agent keeps its own mappings.
    pub fn own_mappings(&self) -> Option<u64> {
        self.own_mappings
    }

    pub fn live(&self) -> &LiveSet {
        &self.live
    }

    /// The memory that allocators have mapped for themselves. Pointers in it keep no block alive.
    pub fn not_roots(&self) -> &RangeSet<u64> {
        &self.not_roots
    }

    /// An address in each block that the program has asked leak checks to ignore.
    pub fn ignored(&self) -> impl Iterator<Item = u64> {
        self.ignored.addresses()
    }

    /// Copies the parent's ignored blocks. They are dropped again if the process turns out not to be a fork.
    pub(super) fn inherit_ignored(&mut self, parent: &Self) {
        self.ignored.clone_from(&parent.ignored);
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// Whether the recording has the process's whole heap: every allocation since its exec, with none
    /// inherited.
    pub fn is_whole(&self) -> bool {
        self.coverage == Coverage::Every && !self.lineage.is_forked && !self.uses_break
    }

    pub fn note_missed_allocations(&mut self) {
        self.limit_coverage(Coverage::Interrupted);
    }

    pub(super) fn limit_coverage(&mut self, limit: Coverage) {
        self.coverage = self.coverage.min(limit);
    }

    /// Whether the process has begun to exit.
    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn note_leaving(&mut self) {
        self.is_leaving = true;
    }

    /// Whether the process has called exec, and the call has not failed.
    pub fn is_execing(&self) -> bool {
        self.is_execing
    }

    /// Whether the program has written over its queue.
    #[inline]
    pub fn is_scribbled(&self) -> bool {
        self.is_scribbled
    }

    pub(super) fn note_scribbled(&mut self) {
        self.is_scribbled = true;
    }

    /// Every stack that the process still refers to.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackKey> {
        self.code.stacks_mut().chain(self.live.stacks_mut())
    }

    /// Writes the process, its live blocks and its threads' names to a new file.
    pub fn carry_over(&mut self, recording: &mut OpenRecording) {
        let process = self.process.id;
        recording.encoder().process(&self.process);

        // A thread's name is needed for as long as the thread runs or one of its blocks is live.
        let running = status::threads(Pid(self.process.pid));
        let mut needed_threads: FxHashSet<_> = running.into_iter().map(|tid| tid.0).collect();
        for (sample, remaining_bytes) in self.live.samples() {
            if recording.profiles().is_kept(sample.profile) {
                recording.carry(process, sample, remaining_bytes);
                needed_threads.insert(sample.tid);
            }
        }
        self.thread_names.retain(|tid, _| needed_threads.contains(tid));
        for (&tid, name) in &self.thread_names {
            recording.note(&Note::ThreadName { process, tid, name: name.clone() });
        }
    }
}
