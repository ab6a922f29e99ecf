//! Finishes a recording after its loop: takes the last events, closes the file, and sends the last replies.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Recorder;
use crate::format::{Failure, GapCause, Note};
use crate::process::tree;
use crate::record::finished::Finished;
use crate::record::launch::End;
use crate::record::options::Subject;
use crate::record::output::Output;
use crate::units::format_seconds;

/// How long the rest of the recording may take to reach a file, once the recorder has been asked to end.
const FILE_GRACE: Duration = Duration::from_secs(30);
/// A pipe gets less time than a file, because its reader may never come back.
const PIPE_GRACE: Duration = Duration::from_secs(3);
/// How often the recorder looks for signals while it waits for the writer.
const SIGNAL_CHECK_PERIOD: Duration = Duration::from_millis(50);

impl Recorder {
    /// Completes the recording at `path`. `elapsed` is its length, without the time that the last scans took.
    pub(super) fn finish(mut self, path: PathBuf, elapsed: Duration) -> Finished {
        self.finishing = true;
        self.write_last_records();
        let output = self.close_file(&path);
        self.ingest.stop_agents();
        self.send_last_replies();
        Finished {
            output,
            headline: self.headline(elapsed),
            gaps: self.ingest.recording().gaps().known().cloned().collect(),
            left_out: self.count_unrecorded_descendants(),
            failure: self.failure,
            subject: self.subject,
            signals: self.wakeups.into_signals(),
        }
    }

    fn write_last_records(&mut self) {
        if let Some(thread) = self.exiting
            && let Some((process, _)) = self.ingest.process_mut(thread.process)
        {
            process.note_end();
        }
        self.ingest.take_last_events();
        // Stopping the agents would release the exiting command, which must wait until the file is closed.
        if self.exiting.is_none() {
            self.ingest.stop_agents();
        }
        self.ingest.let_processes_go();
        self.allocators.review(true, &mut self.ingest);
        self.ingest.report_gaps(true);
        self.note_how_the_subject_ended();
        self.ingest.end_file();
    }

    fn note_how_the_subject_ended(&mut self) {
        let Some(end) = self.subject.end() else { return };
        let command = self.subject.name().to_owned();
        let pid = self.subject.pid();
        let lacked_memory = end == End::Signalled(libc::SIGKILL) && self.ingest.was_killed_for_memory(pid);
        let recording = self.ingest.recording_mut();
        match end {
            End::Exited(0) => {}
            End::Exited(status) => recording.note(&Note::Failure(Failure::Exited { command, status })),
            End::Signalled(_) if lacked_memory => recording.gap(GapCause::KilledForMemory { command }),
            End::Signalled(libc::SIGKILL) => recording.gap(GapCause::Killed { command }),
            End::Signalled(signal) => {
                recording.note(&Note::Failure(Failure::Signalled { command, pid: pid.0, signal }))
            }
        }
    }

    /// Waits for the writer. If the file is incomplete, this notes the failure and returns `None`.
    fn close_file(&mut self, path: &Path) -> Option<Output> {
        let writer = self.ingest.recording_mut().writer_mut();
        let grace = if writer.path().is_some() { FILE_GRACE } else { PIPE_GRACE };
        self.subject.wait_until(self.wakeups.signals(), grace, || writer.close(SIGNAL_CHECK_PERIOD));
        match writer.take_output(path) {
            Ok(output) => Some(output),
            Err(error) => {
                self.failure.get_or_insert(error);
                None
            }
        }
    }

    fn send_last_replies(&mut self) {
        for wakeup in self.wakeups.take_sent() {
            self.handle(wakeup);
        }
        for requester in std::mem::take(&mut self.awaiting_finish) {
            let reply = match &self.failure {
                Some(failure) => Err(failure.to_string()),
                None => Ok(None),
            };
            self.reply(requester, reply);
        }
        self.serve_pipe();
    }

    fn headline(&self, elapsed: Duration) -> String {
        let may_be_alive = self.subject.is_child() || self.is_subject_recorded();
        let outcome = self.subject.outcome(may_be_alive);
        format!("{outcome} after {}", format_seconds(elapsed.as_secs_f64()))
    }

    /// Counts the descendants of the entered processes that `--tree` would have added.
    fn count_unrecorded_descendants(&self) -> usize {
        match &self.options.subject {
            Subject::Processes(pids) if !self.options.tree => tree::with_descendants(pids).len() - pids.len(),
            _ => 0,
        }
    }
}
