//! Enters running processes, one after another, while those that have been entered are recorded.

use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

use super::allocators::AllocatorWatch;
use super::ingest::{Ingest, OlderBlocks};
use super::options::Options;
use super::scans::is_worth_counting;
use crate::format::{GapCause, GapProcess};
use crate::process::Pid;
use crate::process::attach::{self, Agent, AgentLibrary};
use crate::process::status::{self, Status};
use crate::process::trace::is_asked_to_end;
use crate::process::tree;
use crate::scan;

const SERVING_PERIOD: Duration = Duration::from_millis(2);
/// A child of a process that has been entered registers by itself, so only so many looks can find new ones,
/// unless the tree forks faster than it can be entered.
const MAX_LOOKS: usize = 8;

pub struct Entering<'a> {
    pub options: &'a Options,
    pub ingest: &'a mut Ingest,
    pub allocators: &'a mut AllocatorWatch,
    pub library: AgentLibrary<'a>,
    pub socket: &'a str,
    /// Answers the processes that are waiting to register. It is given the one that is being entered.
    pub admit: &'a mut dyn FnMut(&mut Ingest, Pid),
    /// Makes sure that a process can reach the socket.
    pub listen_for: &'a dyn Fn(Pid) -> Result<()>,
}

impl Entering<'_> {
    /// Fails only if the first cannot be entered. Any other is a gap in the recording.
    pub fn enter_all(mut self, pids: &[Pid]) -> Result<()> {
        self.enter(pids[0])?;
        let mut tried = FxHashSet::from_iter([pids[0]]);
        for _ in 0..MAX_LOOKS {
            let mut wanted = if self.options.tree { tree::with_descendants(pids) } else { pids.to_vec() };
            wanted.retain(|&pid| tried.insert(pid));
            if wanted.is_empty() || is_asked_to_end() {
                break;
            }
            wanted.into_iter().for_each(|pid| self.enter_further(pid));
        }
        Ok(())
    }

    fn enter_further(&mut self, pid: Pid) {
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
        (self.listen_for)(pid)?;
        let allocator_code: Vec<Range<u64>> =
            self.allocators.prepare_attach(pid, self.ingest.recording_mut().modules_mut());
        let may_count = self.allocators.all_have_a_census() && is_worth_counting(pid, self.options);
        let older = if may_count { self.count_blocks(pid).map(OlderBlocks::draw) } else { None };
        let agent = Agent {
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

    fn count_blocks(&mut self, pid: Pid) -> Option<Vec<(u64, u64)>> {
        let (sender, counted) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(scan::blocks_of_process(pid))).ok()?;
        loop {
            match counted.recv_timeout(SERVING_PERIOD) {
                Err(RecvTimeoutError::Timeout) => self.serve(pid),
                result => return result.ok()?,
            }
        }
    }

    fn serve(&mut self, pid: Pid) {
        (self.admit)(self.ingest, pid);
        self.ingest.drain();
    }
}
