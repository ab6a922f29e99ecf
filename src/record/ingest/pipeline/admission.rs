//! Takes a process that has registered into the recording, or notes why it was turned away.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use nix::errno::Errno;

use super::Ingest;
use crate::format::{GapCause, GapProcess, ProcessId};
use crate::process::maps::{self, Mapping};
use crate::process::{Pid, status};
use crate::record::ingest::clock::Clock;
use crate::record::ingest::end_watch::EndWatch;
use crate::record::ingest::older::OlderBlocks;
use crate::record::ingest::profiles::Coverage;
use crate::record::ingest::registration::Registration;
use crate::record::ingest::shared::SharedQueue;
use crate::record::launch::ProcessIdentity;
use crate::record::limits::{cannot, limit_met};
use crate::wire::CONTROL_NAME;

impl Ingest {
    /// Notes that the recorder is about to attach to a process, which has the `older` blocks already.
    pub fn expect_attach(&mut self, pid: Pid, older: Option<OlderBlocks>) {
        self.attached.push(pid);
        self.older_blocks = older.map(|older| (pid, older));
        // The time that it took to find the first process's blocks is no part of the recording.
        if self.processes.has_had_none() {
            self.clock = Clock::start();
            self.control.page().clock_origin.store(self.clock.origin(), Relaxed);
        }
    }

    /// Whether a process was forked from a recorded one, even if that has ended since. Such a process has
    /// inherited the mapping of this recording's control page.
    pub fn is_forked_from_recorded(&self, pid: Pid) -> bool {
        let Ok(control) = nix::sys::stat::fstat(self.control.file()) else { return false };
        let is_control =
            |mapping: &Mapping| mapping.is_memfd(CONTROL_NAME) && mapping.inode == control.st_ino;
        maps::read(pid).is_ok_and(|mappings| mappings.iter().any(is_control))
    }

    /// Gives a process its queue. `watch` receives a descriptor that becomes readable when the process ends.
    ///
    /// A process that cannot be admitted becomes a gap. An error means that no process at all can be
    /// recorded.
    pub fn admit(
        &mut self,
        registration: Registration,
        watch: impl FnOnce(ProcessId, BorrowedFd) -> nix::Result<()>,
    ) -> Result<()> {
        let pid = registration.pid();
        self.end_previous_program(pid);
        let (queue_file, queue) = match self.create_queue() {
            Ok(created) => created,
            Err(error) => {
                self.note_turned_away(pid, &error);
                if self.processes.count() == 0 {
                    return Err(cannot("share memory with the program", error));
                }
                return Ok(());
            }
        };
        // A process that has gone already has nothing to record.
        let Some(end_watch) = EndWatch::new(pid) else { return Ok(()) };

        let queue_bytes = queue.bytes();
        let exact_start = self.processes.grant_exact_start(self.clock.elapsed());
        queue.header().exact_start.left.store(exact_start, Relaxed);
        let coverage = self.first_coverage(pid);
        let process = self.processes.admit(pid, end_watch, queue, coverage, &mut self.recording);
        if let Some((_, older)) = self.older_blocks.take_if(|(owner, _)| *owner == pid)
            && older.is_fresh()
        {
            process.state_mut().adopt(&older, &mut self.recording);
        }

        let watched = match process.end_watch().pidfd() {
            Some(pidfd) => watch(process.id(), pidfd),
            None => Ok(()),
        };
        let sent = watched.and_then(|()| registration.send(&queue_file, queue_bytes, self.control.file()));
        if let Err(errno) = sent {
            self.note_turned_away(pid, &errno.into());
        }
        Ok(())
    }

    /// A process that registers a second time has called exec. This takes the last events of its previous
    /// program.
    fn end_previous_program(&mut self, pid: Pid) {
        for process in self.processes.iter_mut() {
            if process.pid() == pid {
                process.note_end();
            }
        }
        self.drain();
    }

    fn create_queue(&mut self) -> io::Result<(File, SharedQueue)> {
        let (file, queue) = SharedQueue::new()?;
        // The processes that are being recorded need the memory more than a new one does.
        if self.processes.count() > 0 && !self.memory.allows_queue(queue.bytes() as u64) {
            return Err(Errno::ENOMEM.into());
        }
        Ok((file, queue))
    }

    fn first_coverage(&self, pid: Pid) -> Coverage {
        if self.attached.contains(&pid) {
            Coverage::Interrupted
        } else {
            self.recording.profiles().coverage()
        }
    }

    fn note_turned_away(&mut self, pid: Pid, error: &io::Error) {
        // The program gets the gap below, and must not get a second one for having never registered.
        self.recording.expected_programs().registered(ProcessIdentity::of(pid));
        let name = match self.processes.iter().find(|process| process.pid() == pid) {
            Some(process) => process.name().to_owned(),
            None => status::name(pid),
        };
        let cause = match (error.raw_os_error(), limit_met(error)) {
            (Some(errno), Some(limit)) => GapCause::TurnedAway { errno, limit },
            _ => GapCause::RegistrationLost,
        };
        self.recording.gap(GapProcess { id: None, pid: pid.0, name }.with(cause));
    }
}
