//! The result of a recording that is over. Its command may still be running.

use std::path::PathBuf;
use std::time::Duration;

use super::launch::{Signals, SubjectProcess, stderr_has_room};
use super::output::Output;
use crate::format::Gap;

/// How long a blocked stderr is waited for, once the recorder has been asked to end.
const STDERR_GRACE: Duration = Duration::from_secs(1);

/// How often the recorder looks for signals while it waits for stderr.
const SIGNAL_CHECK_MILLIS: u8 = 50;
/// memrec's exit status when the recording has failed, whatever the command's own status is.
const FAILURE_STATUS: u8 = 125;

/// The outcome of a recording.
pub struct Finished {
    /// This keeps the file locked, so that no other recorder deletes it before its summary has been printed.
    pub(super) output: Option<Output>,
    pub(super) headline: String,
    pub(super) gaps: Vec<Gap>,
    pub(super) left_out: usize,
    pub(super) failure: Option<anyhow::Error>,
    pub(super) subject: SubjectProcess,
    pub(super) signals: Signals,
}

impl Finished {
    /// Says what became of the subject and when, as in "make exited 0 after 2.1 s".
    pub fn headline(&self) -> &str {
        &self.headline
    }

    /// What the recording lacks.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// How many descendants of the processes that were entered have gone unrecorded.
    pub fn left_out(&self) -> usize {
        self.left_out
    }

    pub fn failure(&self) -> Option<&anyhow::Error> {
        self.failure.as_ref()
    }

    /// The file's name now. `None` for a device or a pipe, or if the file has been deleted.
    pub fn file_name(&self) -> Option<PathBuf> {
        self.output.as_ref()?.current_name()
    }

    /// Where to read the file, even while another recorder renames it.
    pub fn readable_path(&self) -> Option<PathBuf> {
        self.output.as_ref()?.stable_path()
    }

    /// The name that was asked for, if something has deleted the file meanwhile.
    pub fn deleted_name(&self) -> Option<PathBuf> {
        let path = self.output.as_ref()?.path()?;
        if self.file_name().is_none() { Some(path.to_owned()) } else { None }
    }

    /// Waits until stderr can take the summary. Returns false if the recorder is asked to end first.
    pub fn await_stderr(&mut self) -> bool {
        self.subject.wait_until(&self.signals, STDERR_GRACE, || stderr_has_room(SIGNAL_CHECK_MILLIS.into()))
    }

    /// Waits for the command, and returns the status to exit with.
    pub fn wait(self) -> u8 {
        drop(self.output);
        let status = self.subject.wait(&self.signals);
        if self.failure.is_some() { FAILURE_STATUS } else { status }
    }
}
