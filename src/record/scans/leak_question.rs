//! Gives a program that asks about its leaks the answer that `memrec leaks` would give.

use std::path::PathBuf;
use std::thread;

use crate::format::ProcessId;
use crate::record::control::Reply;
use crate::record::ingest::Ingest;

/// Reads the recording on another thread, to see whether the process has a leak that is not suppressed. That thread
/// calls `answer` with `Ok` if so, and with an error otherwise.
///
/// Returns `None`, and never calls `answer`, if the recording cannot be read back, as when it goes to a pipe.
pub fn check_suppressions(
    process: ProcessId,
    has_leak: fn(PathBuf, u32) -> anyhow::Result<bool>,
    ingest: &Ingest,
    answer: impl FnOnce(Reply) + Send + 'static,
) -> Option<()> {
    let pid = ingest.processes().get(process)?.pid();
    let path = ingest.recording().path()?.to_owned();
    let read = move || {
        // The program waits for an answer whatever goes wrong here. The scan has found lost blocks, so a failure
        // counts as a leak.
        let verdict = std::panic::catch_unwind(|| has_leak(path, pid.0));
        let is_suppressed = matches!(verdict, Ok(Ok(false)));
        answer(if is_suppressed { Err("every leak is suppressed".into()) } else { Ok(None) });
    };
    // Reading debug info takes more stack than the recorder's other threads have.
    thread::Builder::new().name("leaks".into()).spawn(read).ok()?;
    Some(())
}
