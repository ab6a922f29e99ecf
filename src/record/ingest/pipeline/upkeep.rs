//! What the recorder looks into from time to time, because no message tells of it.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail};
use nix::errno::Errno;

use super::Ingest;
use crate::format::GapCause;
use crate::process::Pid;
use crate::record::limits::{cannot, memory_limit};

impl Ingest {
    /// Fails once the recorder is so near a limit on its memory that going on might abort it.
    pub fn check_memory(&mut self) -> Result<()> {
        if self.memory.allows(0) {
            return Ok(());
        }
        self.recording.gap(GapCause::RecorderOutOfMemory { limit: memory_limit() });
        bail!("{}, or sample less with --sample 512k", cannot("record further", Errno::ENOMEM))
    }

    /// Records each process's resident size.
    pub fn poll_resident(&mut self) {
        for process in self.processes.iter_mut() {
            process.poll(&mut self.recording);
        }
    }

    /// Takes in the modules that have been loaded but that no stack has named.
    pub fn survey_modules(&mut self) {
        for process in self.processes.iter_mut() {
            process.survey_modules(&mut self.recording);
        }
    }

    pub fn close_unused_modules(&mut self) {
        let in_use = self.processes.iter().flat_map(|process| process.state().code().modules());
        self.recording.modules_mut().close_all_but(in_use);
    }

    /// Notes what the recording is known to lack by now. With `at_end`, programs get no more time to
    /// register.
    pub fn report_gaps(&mut self, at_end: bool) {
        self.processes.memory_kills().poll();
        for process in self.processes.iter() {
            process.report_fault(&mut self.recording);
        }
        for process in self.processes.iter() {
            self.recording.mention_modules(process.state().code().modules());
        }
        for gap in self.recording.expected_programs().overdue(at_end) {
            self.recording.gap(gap);
        }
        if self.control.page().unreached.load(Relaxed) > 0 {
            self.recording.gap(GapCause::ChildUnreached);
        }
    }

    /// Whether a process that has just been ended by SIGKILL was killed for lack of memory.
    pub fn was_killed_for_memory(&mut self, pid: Pid) -> bool {
        self.processes.memory_kills().has_killed(pid)
    }
}
