//! What each of the agent's messages does to the state of its process.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::ProcessState;
use super::blocks::span;
use crate::format::{BlockNumber, GapCause, Heap, Note, ProcessId};
use crate::record::ingest::ignored::IgnoredBlocks;
use crate::record::ingest::recording::OpenRecording;
use crate::record::launch::only_lists_libraries;
use crate::wire::message::{Allocation, Kind, Message, Source};
use crate::wire::queue::Entry;

/// Stands in for the thread where a message names none. No real thread has this id.
const UNKNOWN_TID: u32 = 0;

impl ProcessState {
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

    /// Returns the block that the message frees, if there is one.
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
            // Blocks
            Message::Allocation(allocation) => return self.allocate(allocation, recording),
            Message::Free { address } => return self.free(address),
            Message::PoolFree { address } => return self.live.remove(Heap::Pool, address),
            Message::Resizing { address, tid } => {
                self.ignored.begin_resize(tid, address);
                self.live.begin_resize(tid, address);
            }
            Message::Resized { address, tid, released } => {
                self.ignored.end_resize(tid, address, released);
                return self.live.end_resize(tid, address, released);
            }
            Message::Capacity { address, bytes } => self.live.note_capacity(address, bytes),
            Message::Ignore { address } => self.ignored.add(address),

            // Mappings
            Message::Unmap { address, length } => {
                self.unmap(span(address, length), self.process.next_block, UNKNOWN_TID, recording);
            }
            Message::Unmapping { tid } => {
                self.unmappings_begun.insert(tid, self.process.next_block);
            }
            Message::Unmapped { address, length, tid } => {
                let before = self.unmappings_begun.remove(&tid).unwrap_or(self.process.next_block);
                self.last_unmapped = (tid, Heap::AnonymousMap);
                self.unmap(span(address, length), before, tid, recording);
            }
            Message::NotRoot { address, length } => {
                let range = span(address, length);
                if !range.is_empty() {
                    self.not_roots.insert(range);
                }
            }
            Message::OwnMappings { address } => self.own_mappings = Some(address),
            Message::OwnBreak => self.uses_break = true,
            Message::Wrapped { address } => self.note_wrapped_allocator(address, recording),

            // Stacks and modules
            Message::Root { .. }
            | Message::Frame { .. }
            | Message::Label { .. }
            | Message::TableRetired { .. }
            | Message::Module { .. } => {
                if self.code.apply(message, text, recording).is_err() {
                    self.note_scribbled();
                }
            }

            // The process and its children
            Message::Hello { pid, forked, allocator, thread_state } => {
                self.identity.own_pid = pid;
                self.thread_state = thread_state;
                self.lineage.is_forked = forked;
                self.code.introduce(self.as_gap_process(), pid, allocator, forked, recording.modules_mut());
                if !forked {
                    self.note_new_program(recording);
                }
            }
            Message::Forked { parent, was_alone } => {
                self.lineage.parent = Some(ProcessId(parent));
                self.lineage.parent_was_alone = was_alone;
            }
            Message::ThreadName { tid } => {
                let name = padded_name(text);
                recording.note(&Note::ThreadName { process: self.process.id, tid, name: name.clone() });
                self.thread_names.insert(tid, name);
            }
            Message::Shell { can_register } => self.note_shell(can_register, text, recording),
            Message::Exec { pid } => self.note_exec(pid, text, recording),
            Message::ExecFailed { pid } => self.note_failed_exec(pid, recording),
            Message::Exiting => self.note_leaving(),

            // Gaps
            Message::Slices => self.report_gap(GapCause::Slices, recording),
            Message::UnknownEntry => {
                self.report_gap(GapCause::UnknownEntry { function: padded_name(text) }, recording);
            }
            Message::SampleDropped => {
                self.note_missed_allocations();
                self.report_gap(GapCause::AgentOutOfMemory, recording);
            }
        }
        None
    }

    /// Notes that the process is no fork. It has inherited no blocks, and it may be a program that was
    /// announced.
    fn note_new_program(&mut self, recording: &mut OpenRecording) {
        self.lineage.first_memory = None;
        self.ignored = IgnoredBlocks::default();
        recording.expected_programs().registered(self.identity);
    }

    /// Notes that a function such as `system` is about to start a shell.
    fn note_shell(&self, can_register: bool, function: &[u8], recording: &mut OpenRecording) {
        let parent = self.process.comm.clone();
        let function = String::from_utf8_lossy(function).into_owned();
        if can_register {
            let unreached = GapCause::ShellUnreached { parent, function };
            recording.expected_programs().expect_shell(self.identity.pid, unreached);
        } else {
            recording.gap(GapCause::EnvironmentCleared { parent, function });
        }
    }

    /// Notes that the process, or a child of it, is about to execute a program.
    fn note_exec(&mut self, named_pid: u32, path: &[u8], recording: &mut OpenRecording) {
        if named_pid == self.identity.own_pid {
            self.is_execing = true;
        }
        let program = self.absolute_path(Path::new(OsStr::from_bytes(path)));
        if !only_lists_libraries(&self.process.comm, &program) {
            recording.expected_programs().expect(self.identity.announced(named_pid), program);
        }
    }

    fn note_failed_exec(&mut self, named_pid: u32, recording: &mut OpenRecording) {
        if named_pid == self.identity.own_pid {
            self.is_execing = false;
        }
        recording.expected_programs().retract(self.identity.announced(named_pid));
    }

    /// Resolves a path against the process's working directory, unless the process has ended.
    fn absolute_path(&self, path: &Path) -> PathBuf {
        if path.is_relative()
            && let Ok(directory) = fs::read_link(format!("/proc/{}/cwd", self.process.pid))
        {
            // Going through the components drops any `.` among them.
            return directory.join(path).components().collect();
        }
        path.to_owned()
    }

    fn report_gap(&self, cause: GapCause, recording: &mut OpenRecording) {
        recording.gap(self.as_gap_process().with(cause));
    }
}

/// Reads a name that may be padded with NULs.
fn padded_name(text: &[u8]) -> String {
    String::from_utf8_lossy(text).trim_end_matches('\0').to_owned()
}
