//! What one process image's messages mean. The program can scribble on them, so none is trusted.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::code::Code;
use super::ledger::Ledger;
use super::live::{LiveSample, LiveSet, Unmapped};
use super::stacks::Stack;
use crate::format::{BlockNumber, Heap, Note, Origin, Process, Sample};
use crate::target::scan::RangeSet;
use crate::wire::message::{Allocation, Message, Source};

#[derive(Default)]
pub struct Image {
    pub process: Process,
    pub thread_state: i64,
    pub live: LiveSet,
    /// Every allocation since its exec has been recorded and kept.
    pub whole: bool,
    /// It has begun to exit or to exec.
    pub leaving: bool,
    pub execing: bool,
    pub scribbled: bool,
    pub not_roots: RangeSet,
    pub code: Code,
    thread_names: FxHashMap<u32, String>,
    /// For each thread in `munmap` or `mremap`, the first sample that is too new to be what it gives up.
    unmapping: FxHashMap<u32, BlockNumber>,
    /// The kind of what was unmapped last, and by which thread.
    last_unmapped: (u32, Heap),
}

impl Image {
    pub fn new(process: Process, whole: bool) -> Self {
        Self { code: Code::new(process.pid), process, whole, ..Self::default() }
    }

    #[inline(always)]
    pub fn apply(&mut self, message: Message, ledger: &mut Ledger, text: impl FnOnce() -> Vec<u8>) {
        let freed = match message {
            Message::Allocation(allocation) => self.allocate(allocation, ledger),
            Message::Free { address } => self.live.remove(Heap::Malloc, address),
            Message::Resizing { address, tid } => return self.live.begin_resize(tid, address),
            Message::Resized { address, tid, released } => self.live.end_resize(tid, address, released),
            _ => self.apply_rare(message, ledger, &text()),
        };
        if let Some(number) = freed {
            ledger.encoder.free(self.process.id, number);
        }
    }

    /// Returns the block that it displaces.
    #[inline(always)]
    fn allocate(&mut self, allocation: Allocation, ledger: &mut Ledger) -> Option<BlockNumber> {
        let Allocation { source, address, size, stack, tid, interval, profile } = allocation;
        let profile = ledger.profiles.kept(profile)?;
        let heap = match source {
            Source::Malloc => Heap::Malloc,
            Source::Pool => Heap::Pool,
            Source::FileMap => Heap::FileMap,
            Source::MovedMap if self.last_unmapped == (tid, Heap::FileMap) => Heap::FileMap,
            Source::AnonymousMap | Source::MovedMap => Heap::AnonymousMap,
        };
        let is_mapping = matches!(heap, Heap::AnonymousMap | Heap::FileMap);
        if is_mapping {
            self.unmap(address..address + size, self.process.next_block, tid, ledger);
        }
        let (stack, origin) =
            (self.code.stack(stack), Origin { tid, heap, profile, interval: interval.bytes() });
        let id = ledger.stack_id(stack);
        let number = ledger.encoder.sample(self.process.id, origin, id, size);
        self.process.next_block = BlockNumber(number.0 + 1);
        ledger.charge_sample(size);
        let sample =
            LiveSample { number, size, time: ledger.encoder.time(), stack, tid, profile, interval, heap };
        if !is_mapping {
            return self.live.insert(address, sample);
        }
        if size > 0 {
            self.live.map(address, sample);
        }
        None
    }

    /// Returns the block that it frees.
    #[inline(never)]
    fn apply_rare(&mut self, message: Message, ledger: &mut Ledger, text: &[u8]) -> Option<BlockNumber> {
        match message {
            Message::Allocation(_)
            | Message::Free { .. }
            | Message::Resizing { .. }
            | Message::Resized { .. } => {}
            Message::PoolFree { address } => return self.live.remove(Heap::Pool, address),

            Message::Unmap { address, length } => {
                self.unmap(address..address + length, self.process.next_block, 0, ledger)
            }
            Message::Unmapping { tid } => drop(self.unmapping.insert(tid, self.process.next_block)),
            Message::Unmapped { address, length, tid } => {
                let before = self.unmapping.remove(&tid).unwrap_or(self.process.next_block);
                self.last_unmapped = (tid, Heap::AnonymousMap);
                self.unmap(address..address + length, before, tid, ledger);
            }
            Message::NotRoot { address, length } => self.not_roots.insert(address..address + length),
            Message::Root { .. }
            | Message::Frame { .. }
            | Message::Label { .. }
            | Message::TableRetired { .. }
            | Message::Module { .. } => {
                self.scribbled |= self.code.apply(message, text, ledger).is_none();
            }
            Message::ThreadName { tid } => {
                let name = String::from_utf8_lossy(text).trim_end_matches('\0').to_owned();
                ledger.encoder.note(&Note::ThreadName { process: self.process.id, tid, name: name.clone() });
                self.thread_names.insert(tid, name);
            }
            Message::Hello { pid, forked, allocator, thread_state } => {
                (self.code.own_pid, self.code.allocator, self.thread_state) = (pid, allocator, thread_state);
                self.whole &= !forked;
                if !forked {
                    ledger.execs.registered(pid);
                    self.code.inspect_modules(ledger);
                }
            }
            Message::Exec { pid: 0 } => ledger.gap(format!(
                "a shell that {} started with {}() was not recorded, since the environment had \
                 been cleared; keep LD_PRELOAD and MEMREC_SOCKET",
                self.process.comm,
                String::from_utf8_lossy(text),
            )),
            Message::Exec { pid } => {
                self.execing |= pid == self.code.own_pid;
                ledger.execs.expect(pid, self.program_path(text), pid == self.code.own_pid);
            }
            Message::ExecFailed { pid } => {
                self.execing &= pid != self.code.own_pid;
                ledger.execs.retract(pid);
            }
            Message::Wrapped { address } => {
                ledger.excused.extend(self.code.module_at(address).map(|it| it.key))
            }
            Message::OwnBreak => self.whole = false,
            Message::Exiting => self.leaving = true,
        }
        None
    }

    fn unmap(&mut self, range: Range<u64>, before: BlockNumber, tid: u32, ledger: &mut Ledger) {
        let process = self.process.id;
        self.not_roots.remove(range.clone());
        self.live.unmap(range, before, |sample, unmapped| {
            self.last_unmapped = (tid, sample.heap);
            match unmapped {
                Unmapped::Whole => ledger.encoder.free(process, sample.number),
                Unmapped::Part { bytes } => {
                    ledger.encoder.note(&Note::Shrink { process, number: sample.number, bytes })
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

    /// Every stack that the image still refers to.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut Stack> {
        self.code.stacks_mut().chain(self.live.stacks_mut())
    }

    /// States the process and its live blocks in a new file.
    pub fn carry_over(&mut self, ledger: &mut Ledger) {
        let process = self.process.id;
        ledger.encoder.process(&self.process);
        let mut needed: rustc_hash::FxHashSet<_> =
            crate::target::status::threads(self.process.pid).into_iter().collect();
        for (live, held) in self.live.samples() {
            let LiveSample { number, size, time, stack, tid, profile, interval, heap } = *live;
            if ledger.profiles.is_kept(profile) {
                let (stack, origin) =
                    (ledger.stack_id(stack), Origin { tid, heap, profile, interval: interval.bytes() });
                ledger.encoder.note(&Note::Carried {
                    process,
                    sample: Sample { number, time, stack, size, origin },
                    held,
                });
                needed.insert(tid);
            }
        }
        self.thread_names.retain(|tid, _| needed.contains(tid));
        for (&tid, name) in &self.thread_names {
            ledger.encoder.note(&Note::ThreadName { process, tid, name: name.clone() });
        }
    }
}
