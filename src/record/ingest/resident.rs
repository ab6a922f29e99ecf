//! Records how much of a process is resident.

use super::recording::OpenRecording;
use crate::format::{Note, Process};
use crate::process::Pid;
use crate::process::status::{self, Status};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct ResidentBytes {
    anonymous: u64,
    file: u64,
}

/// Follows one process's resident size.
///
/// The process's queue counts as file-backed memory, but is memrec's doing. So the methods take
/// `queue_bytes`, the resident part of the queue, and leave it out.
#[derive(Default)]
pub struct ResidentWatch {
    /// What the file was last told.
    written: ResidentBytes,
    most_file_backed: u64,
}

impl ResidentWatch {
    /// Writes the present size, if it has changed.
    pub fn poll(&mut self, process: &Process, queue_bytes: u64, recording: &mut OpenRecording) {
        if let Some((anonymous, file)) = status::resident(Pid(process.pid)) {
            self.note(process, ResidentBytes { anonymous, file }, queue_bytes, recording);
        }
    }

    /// Writes the present size and the kernel's high-water mark, which catches a peak between two polls.
    pub fn note_peak(&mut self, process: &Process, queue_bytes: u64, recording: &mut OpenRecording) {
        let status = Status::of(Pid(process.pid));
        let bytes_in = |field| status.number(field).map(|kib| kib * 1024);
        let [Some(anonymous), Some(file), Some(shared), Some(peak)] =
            ["RssAnon", "RssFile", "RssShmem", "VmHWM"].map(bytes_in)
        else {
            return;
        };
        self.note(process, ResidentBytes { anonymous, file: file + shared }, queue_bytes, recording);
        // The kernel does not say how much of the peak was file-backed, so the most that has been seen is
        // assumed.
        let anonymous = peak.saturating_sub(self.most_file_backed);
        recording.note(&Note::ResidentPeak { process: process.id, anonymous });
    }

    /// Has the next poll write the size again, for a new file.
    pub fn begin_file(&mut self) {
        self.written = ResidentBytes::default();
    }

    fn note(
        &mut self,
        process: &Process,
        mut now: ResidentBytes,
        queue_bytes: u64,
        recording: &mut OpenRecording,
    ) {
        self.most_file_backed = self.most_file_backed.max(now.file);
        now.file = now.file.saturating_sub(queue_bytes);
        if now != self.written {
            self.written = now;
            recording.note(&Note::Resident { process: process.id, anonymous: now.anonymous, file: now.file });
        }
    }
}
