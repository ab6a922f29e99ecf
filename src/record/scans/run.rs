//! Starts one scan, and tells it what the recorder knows of the process.

use std::sync::{Arc, mpsc};

use crate::record::ingest::{OpenRecording, RecordedProcess};
use crate::record::limits::start_thread;
use crate::record::modules::LoadedModule;
use crate::target::scan::{self, Block, Findings, Maker, Snapshot, Target};
use crate::wire::mailbox::CallerState;

/// What a scan's thread tells the recorder.
pub enum ScanProgress {
    /// The process is held, and the scan needs its blocks.
    Held(mpsc::Sender<Option<Snapshot>>),
    Done(anyhow::Result<Findings>),
}

/// Carries a scan's progress to the recorder's loop.
pub type ProgressSender = Arc<dyn Fn(ScanProgress) + Send + Sync>;

/// Each scan has a thread of its own, so that draining goes on meanwhile.
pub fn start(process: &RecordedProcess, caller: Option<CallerState>, report: ProgressSender) {
    let state = process.state();
    let target = Target {
        pid: process.pid(),
        thread_state: state.thread_state(),
        allocator: state.code().allocator(),
        caller,
    };
    let report_failure = report.clone();
    let started = start_thread("scan", move || {
        report(ScanProgress::Done(scan::scan(target, || {
            let (sender, snapshot) = mpsc::channel();
            report(ScanProgress::Held(sender));
            snapshot.recv().ok()?
        })));
    });
    if let Err(error) = started {
        report_failure(ScanProgress::Done(Err(error)));
    }
}

/// The process's blocks, unless it has events yet to publish. The ring must just have been drained.
pub fn snapshot(process: &RecordedProcess, recording: &OpenRecording) -> Option<Snapshot> {
    if !process.is_in_step() || !process.is_drained() {
        return None;
    }
    let (state, code) = (process.state(), process.state().code());
    let is_loader = |loaded: &&LoadedModule| {
        let name = recording.modules().path(loaded.key).file_name().unwrap_or_default();
        name.to_string_lossy().starts_with("ld-")
    };
    let loader = code.modules().iter().find(is_loader).map(|loaded| loaded.key);
    let allocator = code.module_at(code.allocator()).map(|loaded| loaded.key);
    let mut blocks = Vec::with_capacity(state.live().malloc_count());
    for (start, sample) in
        state.live().malloc_blocks().filter(|(_, sample)| recording.profiles().is_kept(sample.profile))
    {
        let maker = match recording.stacks().innermost_module(sample.stack) {
            module @ Some(_) if module == loader => Maker::Loader,
            module @ Some(_) if module == allocator => Maker::Allocator,
            _ => Maker::Program,
        };
        blocks.push(Block { start, size: sample.size, number: sample.number.0, maker });
    }
    Some(Snapshot { blocks, whole: state.is_whole(), not_roots: state.not_roots().clone() })
}
