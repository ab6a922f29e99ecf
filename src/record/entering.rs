//! Loads the agent into running processes, one after another. Those that already have it are recorded meanwhile.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustc_hash::FxHashSet;

use super::admission::admit_processes;
use super::allocators::AllocatorWatch;
use super::ingest::{Ingest, OlderBlocks};
use super::launch::SubjectProcess;
use super::options::RecordOptions;
use super::scans::is_worth_counting;
use super::wakeups::Wakeups;
use crate::format::{GapCause, GapProcess};
use crate::process::Pid;
use crate::process::attach::{self, AgentLibrary, AttachRequest};
use crate::process::status::{self, Status};
use crate::process::trace::is_asked_to_end;
use crate::process::tree;
use crate::scan;

/// How often the recorded processes are served while another process's blocks are counted.
const SERVING_PERIOD: Duration = Duration::from_millis(2);
/// How many times the process tree is searched for processes to enter. A child of an entered process registers by
/// itself, so a few searches find them all, unless the tree forks faster than it can be entered.
const MAX_SEARCHES: usize = 8;

/// The parts of the recorder that are needed to enter processes.
pub struct Entering<'a> {
    pub options: &'a RecordOptions,
    pub subject: &'a SubjectProcess,
    pub ingest: &'a mut Ingest,
    pub allocators: &'a mut AllocatorWatch,
    pub wakeups: &'a Wakeups,
    /// Receives an error that is to end the recording once the processes have been entered.
    pub failure: &'a mut Option<anyhow::Error>,
    pub library: AgentLibrary<'a>,
    /// The name of the socket at which the agent is to register.
    pub socket: &'a str,
}

impl Entering<'_> {
    /// Fails only if the first process cannot be entered. For any other, a failure is noted as a gap.
    pub fn enter_all(mut self, pids: &[Pid]) -> Result<()> {
        self.enter(pids[0])?;
        let mut tried = FxHashSet::from_iter([pids[0]]);
        for _ in 0..MAX_SEARCHES {
            let mut wanted = if self.options.tree { tree::with_descendants(pids) } else { pids.to_vec() };
            wanted.retain(|&pid| tried.insert(pid));
            if wanted.is_empty() || is_asked_to_end() {
                break;
            }
            for pid in wanted {
                self.enter_or_note_gap(pid);
            }
        }
        Ok(())
    }

    fn enter_or_note_gap(&mut self, pid: Pid) {
        self.serve(pid);
        if self.ingest.processes().iter().any(|process| process.pid() == pid) {
            return;
        }
        let name = status::name(pid);
        if let Err(error) = attach::check(pid).and_then(|()| self.enter(pid))
            && Status::of(pid).is_alive()
        {
            let cause = GapCause::Worded(format!("{name} was not recorded: {error:#}"));
            self.ingest.recording_mut().gap(GapProcess { id: None, pid: pid.0, name }.with(cause));
        }
    }

    fn enter(&mut self, pid: Pid) -> Result<()> {
        self.listen_in_namespace_of(pid)?;
        let allocator_code = self.allocators.prepare_attach(pid, self.ingest.recording_mut().modules_mut());
        let may_count = self.allocators.all_have_a_census() && is_worth_counting(pid, self.options);
        let older = if may_count { self.count_blocks(pid).map(OlderBlocks::draw) } else { None };
        let agent = AttachRequest {
            library: self.library,
            socket: self.socket,
            older_blocks: older.iter().flat_map(OlderBlocks::addresses).collect(),
            is_forced: self.options.force,
        };
        self.ingest.expect_attach(pid, older);
        attach::enter(pid, &agent, &allocator_code, || self.serve(pid))?;
        self.ingest.drain();
        let process = self.ingest.processes().iter().find(|process| process.pid() == pid);
        let process =
            process.with_context(|| format!("process {pid} has ended, or could not reach the recorder"))?;
        attach::restart_countdowns(pid, process.state().thread_state());
        self.allocators.complete_attach(process.id(), self.ingest);
        Ok(())
    }

    /// Makes sure that a process can reach the recorder's socket.
    fn listen_in_namespace_of(&self, pid: Pid) -> Result<()> {
        self.wakeups.registrations().listen_for(pid).map_err(|error| {
            anyhow!(
                "process {pid} is in a network namespace that memrec may not enter ({error}); run memrec with \
                 CAP_SYS_ADMIN or in that namespace, or use `memrec scan -p {pid}`"
            )
        })
    }

    /// Lists the blocks that a process already has. The census runs on another thread, so that draining goes on.
    fn count_blocks(&mut self, pid: Pid) -> Option<Vec<(u64, u64)>> {
        let (sender, counted) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(scan::blocks_of_process(pid))).ok()?;
        loop {
            match counted.recv_timeout(SERVING_PERIOD) {
                Err(RecvTimeoutError::Timeout) => self.serve(pid),
                Err(RecvTimeoutError::Disconnected) => return None,
                Ok(blocks) => return blocks,
            }
        }
    }

    /// Does the work of the recorder's loop that cannot wait: it admits new processes, and drains the queues.
    fn serve(&mut self, entering: Pid) {
        if let Err(error) =
            admit_processes(self.options, self.subject, Some(entering), self.ingest, self.wakeups)
        {
            *self.failure = Some(error);
        }
        self.ingest.drain();
    }
}
