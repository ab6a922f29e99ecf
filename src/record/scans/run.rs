//! Starts one scan, and tells it what the recorder knows of the process.

use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use rustc_hash::FxHashMap;

use super::policy::weight;
use super::room;
use crate::address::Address;
use crate::allocators::is_dedicated_library;
use crate::format::{ProcessId, ScanFailure};
use crate::image::live::LiveProcess;
use crate::module_kind::ModuleKind;
use crate::record::ingest::{OpenRecording, RecordedProcess, StackKey};
use crate::record::limits::start_thread;
use crate::record::modules::ModuleKey;
use crate::scan::{self, Inheritance, Maker, ModuleMap, RecordedBlock, Room, Scanned, Snapshot};
use crate::wire::mailbox::CallerState;

/// What the thread that scans a process tells the recorder.
pub struct ScanProgress {
    pub(super) process: ProcessId,
    pub(super) step: ScanStep,
}

pub(super) enum ScanStep {
    /// The process is held, and the scan asks for its recorded blocks.
    Held(mpsc::Sender<Option<Snapshot>>),
    /// The process has been read, and the scan asks whether the thread that requested it has run on meanwhile.
    Read(mpsc::Sender<bool>),
    /// The scan needs nothing more of the process.
    Released,
    Done(Result<Box<Scanned>, ScanFailure>),
}

/// Carries a scan's progress to the recorder's loop.
pub type ProgressSender = Arc<dyn Fn(ScanProgress) + Send + Sync>;

/// The way in which a scan's thread talks to the recorder's loop.
#[derive(Clone)]
struct RecorderLink {
    process: ProcessId,
    /// A thread of the process has asked for the scan, and waits for it.
    has_caller: bool,
    is_urgent: bool,
    report: ProgressSender,
}

impl RecorderLink {
    fn tell(&self, step: ScanStep) {
        (self.report)(ScanProgress { process: self.process, step });
    }

    /// Reports a step, and waits for the recorder's answer to it.
    fn ask<T>(&self, step: impl FnOnce(mpsc::Sender<T>) -> ScanStep) -> Option<T> {
        let (sender, answer) = mpsc::channel();
        self.tell(step(sender));
        answer.recv().ok()
    }
}

impl scan::ScanHost for RecorderLink {
    fn snapshot(&mut self) -> Option<Snapshot> {
        self.ask(ScanStep::Held)?
    }

    fn has_caller_left(&mut self) -> bool {
        self.has_caller && self.ask(ScanStep::Read).unwrap_or(true)
    }

    fn release(&mut self) {
        self.tell(ScanStep::Released);
    }

    fn is_urgent(&self) -> bool {
        self.is_urgent
    }
}

/// Starts a scan on a thread of its own, so that draining goes on meanwhile. A scan that `is_urgent` holds the
/// process from its first step to its last.
pub fn start(
    process: &RecordedProcess,
    caller: Option<CallerState>,
    is_urgent: bool,
    report: ProgressSender,
) {
    let state = process.state();
    let avoid_malloc = Some(Address(state.code().allocator()));
    let target =
        LiveProcess { pid: process.pid(), thread_state: Some(state.thread_state()), avoid_malloc, caller };
    let link = RecorderLink { process: process.id(), has_caller: caller.is_some(), is_urgent, report };
    let link_for_thread = link.clone();
    if start_thread("scan", move || scan_and_report(target, link_for_thread)).is_err() {
        link.tell(ScanStep::Done(Err(ScanFailure::NoThread)));
    }
}

fn scan_and_report(target: LiveProcess, mut link: RecorderLink) {
    let scan = AssertUnwindSafe(|| {
        let types = scan::Types::default();
        types.limit_to(room::for_one_of(1));
        scan::scan_process(target, &mut link, &types)
    });
    // Whatever goes wrong, the recorder must hear that the scan is over, or it would wait for ever.
    let result = catch_unwind(scan).unwrap_or(Err(ScanFailure::Fault));
    link.tell(ScanStep::Done(result.map(Box::new)));
}

/// Gathers what a scan needs to know of a held process, whose queue must just have been drained. Returns `None` if
/// the process has events that it has yet to publish.
pub fn snapshot(
    process: &RecordedProcess,
    inheritance: Option<Inheritance>,
    room: Room,
    recording: &mut OpenRecording,
) -> Option<Snapshot> {
    if !process.is_in_step() || !process.is_drained() {
        return None;
    }
    let state = process.state();
    let modules = state.code().modules();
    let makers = Makers::of(process, recording);
    let mut capacities = FxHashMap::default();
    let mut recorded = Vec::with_capacity(state.live().malloc_count());
    for (start, sample) in state.live().malloc_blocks() {
        if !recording.profiles().is_kept(sample.profile) {
            continue;
        }
        if let Some(bytes) = state.live().capacity_at(start) {
            capacities.insert(Address(start), bytes);
        }
        recorded.push(RecordedBlock {
            start: Address(start),
            size: sample.size,
            number: sample.number,
            maker: makers.of_stack(sample.stack, recording),
            stack: recording.stack_id(sample.stack),
            weight: weight(sample.size, sample.interval) as f32,
        });
    }
    let module_places = modules.iter().map(|loaded| (Address::range(loaded.range.clone()), loaded.bias));
    Some(Snapshot {
        recorded,
        capacities,
        is_whole: state.is_whole(),
        has_other_allocator: modules.iter().any(|loaded| recording.modules().has_allocator(loaded.key)),
        own_mappings: state.own_mappings().map(Address),
        malloc: Some(Address(state.code().allocator())),
        room,
        not_roots: state.not_roots().iter().cloned().map(Address::range).collect(),
        ignored: state.ignored().map(Address).collect(),
        modules: Some(ModuleMap::new(module_places)),
        inheritance,
    })
}

/// The modules of a process whose own allocations are not the program's.
struct Makers {
    loader: Option<ModuleKey>,
    allocator: Option<ModuleKey>,
}

impl Makers {
    fn of(process: &RecordedProcess, recording: &OpenRecording) -> Self {
        let code = process.state().code();
        let table = recording.modules();
        let mut keys = code.modules().iter().map(|loaded| loaded.key);
        let loader = keys.find(|&key| table.kind(key) == ModuleKind::Loader);
        let with_malloc = code.module_at(code.allocator()).map(|loaded| loaded.key);
        // A library that has other jobs beside malloc answers for its own leaks.
        let allocator =
            with_malloc.filter(|&key| is_dedicated_library(table.path(key).as_os_str().as_bytes()));
        Self { loader, allocator }
    }

    /// Tells who has allocated a block that has this stack.
    fn of_stack(&self, stack: StackKey, recording: &OpenRecording) -> Maker {
        if stack == StackKey::BEFORE_ATTACH {
            return Maker::Unknown;
        }
        match recording.stacks().innermost_module(stack) {
            Some(module) if self.loader == Some(module) => Maker::Loader,
            Some(module) if self.allocator == Some(module) => Maker::Allocator,
            _ => Maker::Program,
        }
    }
}
