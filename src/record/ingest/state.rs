//! What one process image's messages mean. The program can scribble on them, so none is trusted.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rangemap::RangeSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::ProcessCode;
use super::ignored::IgnoredBlocks;
use super::lineage::Lineage;
use super::live::{LiveSample, LiveSet, Unmapped};
use super::older::OlderBlocks;
use super::profiles::Coverage;
use super::recording::OpenRecording;
use super::stack_tree::StackKey;
use crate::address::Address;
use crate::format::{BlockNumber, GapCause, GapProcess, Heap, Note, Process, ProcessId};
use crate::process::Pid;
use crate::process::status;
use crate::record::launch::{ProcessIdentity, only_lists_libraries};
use crate::record::modules::ModuleKey;
use crate::wire::message::{Allocation, Kind, Message, Source};
use crate::wire::queue::Entry;

/// All that a process's agent has said so far.
#[derive(Default)]
pub struct ProcessState {
    process: Process,
    identity: ProcessIdentity,
    thread_state: i64,
    own_mappings: Option<u64>,
    live: LiveSet,
    coverage: Coverage,
    lineage: Lineage,
    own_break: bool,
    leaving: bool,
    execing: bool,
    scribbled: bool,
    not_roots: RangeSet<u64>,
    ignored: IgnoredBlocks,
    /// The modules whose allocators have said that they are wrapped.
    wrapped: FxHashSet<ModuleKey>,
    code: ProcessCode,
    thread_names: FxHashMap<u32, String>,
    /// For each thread in `munmap` or `mremap`, the first sample that is too new to be what it gives up.
    unmapping: FxHashMap<u32, BlockNumber>,
    /// The kind of what was unmapped last, and by which thread.
    last_unmapped: (u32, Heap),
}

impl ProcessState {
    pub fn new(process: Process, coverage: Coverage) -> Self {
        let pid = Pid(process.pid);
        Self {
            identity: ProcessIdentity::of(pid),
            code: ProcessCode::new(pid),
            process,
            coverage,
            ..Self::default()
        }
    }

    pub(super) fn identity(&self) -> ProcessIdentity {
        self.identity
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn as_gap_process(&self) -> GapProcess {
        GapProcess { id: Some(self.process.id), pid: self.process.pid, name: self.process.comm.clone() }
    }

    /// The offset of the agent's state from each thread's pointer.
    pub fn thread_state(&self) -> i64 {
        self.thread_state
    }

    pub fn live(&self) -> &LiveSet {
        &self.live
    }

    /// Where the agent lists its own memory.
    pub fn own_mappings(&self) -> Option<u64> {
        self.own_mappings
    }

    /// What the allocator has mapped.
    pub fn not_roots(&self) -> &RangeSet<u64> {
        &self.not_roots
    }

    pub fn ignored(&self) -> impl Iterator<Item = u64> {
        self.ignored.addresses()
    }

    /// A process that turns out not to be a fork forgets them again.
    pub(super) fn inherit_ignored(&mut self, parent: &Self) {
        self.ignored.clone_from(&parent.ignored);
    }

    pub fn code(&self) -> &ProcessCode {
        &self.code
    }

    pub(super) fn code_mut(&mut self) -> &mut ProcessCode {
        &mut self.code
    }

    /// Whether every allocation since its exec has been recorded and kept.
    pub fn is_whole(&self) -> bool {
        self.coverage == Coverage::Every && !self.lineage.is_forked && !self.own_break
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    pub fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    pub(super) fn lineage_mut(&mut self) -> &mut Lineage {
        &mut self.lineage
    }

    /// Takes in a sample of the blocks that the process had before it was entered.
    pub(super) fn adopt(&mut self, older: &OlderBlocks, recording: &mut OpenRecording) {
        let (stack, interval) = (StackKey::BEFORE_ATTACH, older.interval);
        for &(address, size) in &older.blocks {
            let number = self.process.next_block;
            self.process.next_block.0 += 1;
            let sample =
                LiveSample { number, size, stack, interval, heap: Heap::Malloc, ..LiveSample::default() };
            recording.carry(self.process.id, &sample, size);
            self.live.insert(address, sample);
        }
        recording.encoder().skip_to(self.process.id, self.process.next_block);
    }

    /// Ends the blocks, each given with its address, that a census has found to be free.
    pub fn note_freed(&mut self, blocks: &[(Address, BlockNumber)], recording: &mut OpenRecording) {
        for &(Address(address), number) in blocks {
            if self.live.number_at(address) == Some(number) {
                self.free(address);
                recording.free(self.process.id, number);
            }
        }
    }

    pub fn note_missed_allocations(&mut self) {
        self.limit_coverage(Coverage::Interrupted);
    }

    pub(super) fn limit_coverage(&mut self, most: Coverage) {
        self.coverage = self.coverage.min(most);
    }

    /// Whether it has begun to exit.
    pub fn is_leaving(&self) -> bool {
        self.leaving
    }

    pub fn note_leaving(&mut self) {
        self.leaving = true;
    }

    /// Whether it has called exec, which has not failed.
    pub fn is_execing(&self) -> bool {
        self.execing
    }

    /// Whether the program has written over its queue.
    #[inline]
    pub fn is_scribbled(&self) -> bool {
        self.scribbled
    }

    pub(super) fn note_scribbled(&mut self) {
        self.scribbled = true;
    }

    /// Applies an entry of the queue. The two common kinds skip the work of becoming a [`Message`].
    #[inline(always)]
    pub fn apply(&mut self, entry: &Entry, recording: &mut OpenRecording, text: impl FnOnce() -> Vec<u8>) {
        let freed = match entry.kind {
            Kind::OF_MALLOC => self.allocate(Allocation::unpack(Source::Malloc, entry.words), recording),
            Kind::OF_FREE => self.free(entry.words[0]),
            kind if kind.has_text() => self.apply_rare(entry, recording, &text()),
            _ => self.apply_rare(entry, recording, &[]),
        };
        if let Some(number) = freed {
            recording.free(self.process.id, number);
        }
    }

    /// Returns the block, if it was recorded.
    #[inline(always)]
    fn free(&mut self, address: u64) -> Option<BlockNumber> {
        self.ignored.forget(span(address, 1));
        self.live.remove(Heap::Malloc, address)
    }

    /// Returns the block that it displaces.
    #[inline(always)]
    fn allocate(&mut self, allocation: Allocation, recording: &mut OpenRecording) -> Option<BlockNumber> {
        let Allocation { source, address, size, stack, tid, interval, profile } = allocation;
        if source == Source::Malloc {
            self.ignored.forget(span(address, size));
        }
        let profile = recording.profiles().kept(profile)?;
        let heap = match source {
            Source::Malloc => Heap::Malloc,
            Source::Pool => Heap::Pool,
            Source::FileMap => Heap::FileMap,
            Source::MovedMap if self.last_unmapped == (tid, Heap::FileMap) => Heap::FileMap,
            Source::AnonymousMap | Source::MovedMap => Heap::AnonymousMap,
        };
        let is_mapping = matches!(heap, Heap::AnonymousMap | Heap::FileMap);
        if is_mapping {
            self.unmap(span(address, size), self.process.next_block, tid, recording);
            // The agent cannot tell a linked-in allocator's mappings from the program's.
            let caller = recording.stacks().innermost_frame(self.code.stack(stack));
            if caller.is_some_and(|(module, address)| recording.modules().is_allocator_code(module, address))
            {
                self.not_roots.insert(span(address, size.next_multiple_of(status::page_bytes())));
                return None;
            }
        }
        let (number, time, stack) = (self.process.next_block, recording.time(), self.code.stack(stack));
        self.process.next_block.0 += 1;
        let sample = LiveSample { number, size, time, stack, tid, profile, interval, heap };
        recording.sample(self.process.id, &sample);
        if !is_mapping {
            let displaced = self.live.insert(address, sample);
            if recording.profiles().is_steered() {
                recording.activity_mut().count_sample(size, interval, self.live.estimated_bytes());
            }
            return displaced;
        }
        if size > 0 {
            self.live.map(address, sample);
        }
        None
    }

    /// Returns the block that it frees.
    #[inline(never)]
    fn apply_rare(
        &mut self,
        entry: &Entry,
        recording: &mut OpenRecording,
        text: &[u8],
    ) -> Option<BlockNumber> {
        let Some(message) = entry.message() else {
            self.note_scribbled();
            return None;
        };
        match message {
            Message::Allocation(allocation) => return self.allocate(allocation, recording),
            Message::Free { address } => return self.free(address),
            Message::Resizing { address, tid } => {
                self.ignored.begin_resize(tid, address);
                self.live.begin_resize(tid, address);
            }
            Message::Resized { address, tid, released } => {
                self.ignored.end_resize(tid, address, released);
                return self.live.end_resize(tid, address, released);
            }
            Message::PoolFree { address } => return self.live.remove(Heap::Pool, address),

            Message::Unmap { address, length } => {
                self.unmap(span(address, length), self.process.next_block, 0, recording)
            }
            Message::Unmapping { tid } => drop(self.unmapping.insert(tid, self.process.next_block)),
            Message::Unmapped { address, length, tid } => {
                let before = self.unmapping.remove(&tid).unwrap_or(self.process.next_block);
                self.last_unmapped = (tid, Heap::AnonymousMap);
                self.unmap(span(address, length), before, tid, recording);
            }
            Message::NotRoot { address, length } => {
                self.not_roots.extend(Some(span(address, length)).filter(|it| !it.is_empty()))
            }
            Message::Root { .. }
            | Message::Frame { .. }
            | Message::Label { .. }
            | Message::TableRetired { .. }
            | Message::Module { .. } => {
                self.scribbled |= self.code.apply(message, text, recording).is_none();
            }
            Message::ThreadName { tid } => {
                let name = String::from_utf8_lossy(text).trim_end_matches('\0').to_owned();
                recording.note(&Note::ThreadName { process: self.process.id, tid, name: name.clone() });
                self.thread_names.insert(tid, name);
            }
            Message::Hello { pid, forked, allocator, thread_state } => {
                self.code.introduce(self.as_gap_process(), pid, allocator, forked, recording.modules_mut());
                self.identity.own_pid = pid;
                self.thread_state = thread_state;
                self.lineage.is_forked = forked;
                if !forked {
                    self.lineage.first_memory = None;
                    self.ignored = IgnoredBlocks::default();
                    recording.expected_programs().registered(self.identity);
                }
            }
            Message::Shell { can_register } => {
                let (parent, function) = (self.process.comm.clone(), String::from_utf8_lossy(text).into());
                if can_register {
                    let unreached = GapCause::ShellUnreached { parent, function };
                    recording.expected_programs().expect_shell(Pid(self.process.pid), unreached);
                } else {
                    recording.gap(GapCause::EnvironmentCleared { parent, function });
                }
            }
            Message::Exec { pid } => {
                self.execing |= pid == self.identity.own_pid;
                let program = self.program_path(text);
                if !only_lists_libraries(&self.process.comm, &program) {
                    recording.expected_programs().expect(self.identity.announced(pid), program);
                }
            }
            Message::ExecFailed { pid } => {
                self.execing &= pid != self.identity.own_pid;
                recording.expected_programs().retract(self.identity.announced(pid));
            }
            Message::Wrapped { address } => self.note_wrapped_allocator(address, recording),
            Message::OwnMappings { address } => self.own_mappings = Some(address),
            Message::Capacity { address, bytes } => self.live.note_capacity(address, bytes),
            Message::Slices => recording.gap(self.as_gap_process().with(GapCause::Slices)),
            Message::UnknownEntry => {
                let function = String::from_utf8_lossy(text).trim_end_matches('\0').to_owned();
                recording.gap(self.as_gap_process().with(GapCause::UnknownEntry { function }));
            }
            Message::Forked { parent, was_alone } => {
                self.lineage.parent = Some(ProcessId(parent));
                self.lineage.parent_was_alone = was_alone;
            }
            Message::SampleDropped => {
                self.note_missed_allocations();
                recording.gap(self.as_gap_process().with(GapCause::AgentOutOfMemory));
            }
            Message::OwnBreak => self.own_break = true,
            Message::Ignore { address } => self.ignored.add(address),
            Message::Exiting => self.leaving = true,
        }
        None
    }

    /// An allocator may set itself up before it is first called, as jemalloc's constructor does. So what its
    /// module has mapped by then is taken for the allocator's, whose lists would keep every block alive.
    fn note_wrapped_allocator(&mut self, address: u64, recording: &mut OpenRecording) {
        let Some(module) = self.code.module_at(address).map(|loaded| loaded.key) else { return };
        recording.modules_mut().note_wrapped_allocator(module);
        let is_early = |sample: &LiveSample| {
            sample.heap == Heap::AnonymousMap
                && recording.stacks().innermost_module(sample.stack) == Some(module)
        };
        if !self.lineage.is_forked && self.wrapped.insert(module) {
            let early = self.live.mappings().filter(|(range, sample)| is_early(sample) && !range.is_empty());
            self.not_roots.extend(early.map(|(range, _)| range));
        }
    }

    fn unmap(&mut self, range: Range<u64>, before: BlockNumber, tid: u32, recording: &mut OpenRecording) {
        let process = self.process.id;
        if !range.is_empty() {
            self.not_roots.remove(range.clone());
        }
        self.live.unmap(range, before, |sample, unmapped| {
            self.last_unmapped = (tid, sample.heap);
            match unmapped {
                Unmapped::Whole => recording.free(process, sample.number),
                Unmapped::Part { bytes } => {
                    recording.note(&Note::Shrink { process, number: sample.number, bytes })
                }
            }
        });
    }

    fn program_path(&self, text: &[u8]) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(text));
        let folder =
            path.is_relative().then(|| std::fs::read_link(format!("/proc/{}/cwd", self.process.pid)).ok());
        folder.flatten().map_or_else(|| path.into(), |folder| folder.join(path).components().collect())
    }

    /// Every stack that the process still refers to.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackKey> {
        self.code.stacks_mut().chain(self.live.stacks_mut())
    }

    /// States the process and its live blocks in a new file.
    pub fn carry_over(&mut self, recording: &mut OpenRecording) {
        let process = self.process.id;
        recording.encoder().process(&self.process);
        let threads = status::threads(Pid(self.process.pid));
        let mut needed: FxHashSet<_> = threads.into_iter().map(|tid| tid.0).collect();
        for (live, held) in self.live.samples() {
            if recording.profiles().is_kept(live.profile) {
                recording.carry(process, live, held);
                needed.insert(live.tid);
            }
        }
        self.thread_names.retain(|tid, _| needed.contains(tid));
        for (&tid, name) in &self.thread_names {
            recording.note(&Note::ThreadName { process, tid, name: name.clone() });
        }
    }
}

/// The addresses from `start` on, as far as there are any.
fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}
