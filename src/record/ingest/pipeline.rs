//! The path from the agents' queues to the file, and the operations that need all of it to agree.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;

use super::clock::Clock;
use super::end_watch::EndWatch;
use super::older::OlderBlocks;
use super::pace::{BUSY_PERIOD, Pace};
use super::process::RecordedProcess;
use super::processes::Processes;
use super::profiles::Coverage;
use super::recording::OpenRecording;
use super::registration::Registration;
use super::shared::{self, SharedControl, SharedQueue};
use crate::format::{GapCause, GapProcess, Header, Landmark, ProcessId, Time};
use crate::process::Pid;
use crate::process::maps::{self, Mapping};
use crate::process::status;
use crate::record::auto_sampling::ExactStarts;
use crate::record::launch::ProcessIdentity;
use crate::record::limits::{MemoryRoom, cannot, limit_met, memory_limit, start_thread};
use crate::record::modules::Keep;
use crate::record::options::{Options, ScanWhen};
use crate::wire::CONTROL_NAME;
use crate::wire::control::Settings;

/// The recorded processes, the recording that their events go into, and the settings that they follow.
pub struct Ingest {
    clock: Clock,
    processes: Processes,
    recording: OpenRecording,
    control: Arc<SharedControl>,
    /// What the agents and the file were last told.
    published: Settings,
    /// The pids of the processes that were entered while they ran, and so are not recorded whole.
    entered: Vec<Pid>,
    /// For the process with this pid, which is being entered.
    older_blocks: Option<(Pid, OlderBlocks)>,
    memory: MemoryRoom,
    pace: Pace,
}

impl Ingest {
    /// Starts the recording's clock. `keep` saves a module's file.
    pub fn new(options: &Options, header: Header, seed: u64, keep: Keep) -> Result<Self> {
        let clock = Clock::start();
        let mut recording = OpenRecording::new(header, options.sampling, keep)?;
        if options.samples_from_the_start() {
            recording.profiles_mut().start(Duration::ZERO).ok();
        }
        recording.scans_peaks = options.scans.iter().any(|when| matches!(when, ScanWhen::Peak));
        recording.write_preamble();
        let control = SharedControl::new().map_err(|error| cannot("share memory with the program", error))?;
        let (page, published) = (control.page(), recording.settings());
        page.seed.store(seed, Relaxed);
        page.clock_origin.store(clock.origin(), Relaxed);
        page.counter_clock.store(clock.uses_counter().into(), Relaxed);
        page.inherit.store(options.follows_descendants().into(), Relaxed);
        page.clears_blocks.store(options.leak_check.into(), Relaxed);
        page.settings.store(published.pack(), Release);
        let processes = Processes::new(ExactStarts::new(options.leak_check));
        Ok(Self {
            clock,
            processes,
            recording,
            control: Arc::new(control),
            published,
            entered: Vec::new(),
            older_blocks: None,
            memory: MemoryRoom::measure(),
            pace: Pace::default(),
        })
    }

    /// Calls `wake` whenever an agent wants attention. Agents keep no descriptor, so they signal a
    /// futex, for which a thread waits.
    pub fn on_doorbell(&self, wake: impl Fn() + Send + 'static) -> Result<()> {
        let control = self.control.clone();
        start_thread("doorbell", move || {
            loop {
                let calls = control.page().doorbell.0.load(Acquire);
                control.page().heartbeat.fetch_add(1, Relaxed);
                wake();
                shared::wait(&control.page().doorbell.0, calls);
            }
        })
        .map(drop::<std::thread::JoinHandle<()>>)
    }

    pub fn elapsed(&self) -> Duration {
        self.clock.elapsed()
    }

    pub fn processes(&self) -> &Processes {
        &self.processes
    }

    pub fn recording(&self) -> &OpenRecording {
        &self.recording
    }

    pub fn recording_mut(&mut self) -> &mut OpenRecording {
        &mut self.recording
    }

    /// A process that has not ended, with the recording in which to write about it.
    pub fn process_mut(&mut self, id: ProcessId) -> Option<(&mut RecordedProcess, &mut OpenRecording)> {
        Some((self.processes.get_mut(id)?, &mut self.recording))
    }

    /// The process that is about to be entered has these blocks already. For the first, the clock starts again, so
    /// that the time that it took to find them is no part of the recording.
    pub fn expect_attach(&mut self, pid: Pid, older: Option<OlderBlocks>) {
        self.entered.push(pid);
        self.older_blocks = older.map(|older| (pid, older));
        if self.processes.has_had_none() {
            self.clock = Clock::start();
            self.control.page().clock_origin.store(self.clock.origin(), Relaxed);
        }
    }

    /// Whether a process was forked from one of this recording's, even if its parent has ended since.
    pub fn is_forked_from_recorded(&self, pid: Pid) -> bool {
        let Ok(control) = nix::sys::stat::fstat(self.control.file()) else { return false };
        let is_control =
            |mapping: &Mapping| mapping.is_memfd(CONTROL_NAME) && mapping.inode == control.st_ino;
        maps::read(pid).is_ok_and(|mappings| mappings.iter().any(is_control))
    }

    /// Gives a process its queue. `watch` is given a descriptor that becomes readable when it ends. An
    /// error means that no process can be recorded.
    pub fn admit(
        &mut self,
        registration: Registration,
        watch: impl FnOnce(ProcessId, BorrowedFd) -> nix::Result<()>,
    ) -> Result<()> {
        let pid = registration.pid();
        // A process that registers again has called exec.
        self.processes.iter_mut().filter(|it| it.pid() == pid).for_each(RecordedProcess::note_end);
        self.drain();
        let is_alone = self.processes.count() == 0;
        let queue = SharedQueue::new().and_then(|queue| {
            // The processes that are being recorded need the memory more than a new one does.
            let fits = is_alone || self.memory.allows_queue(queue.1.bytes() as u64);
            if fits { Ok(queue) } else { Err(Errno::ENOMEM.into()) }
        });
        let (file, queue) = match queue {
            Ok(queue) => queue,
            Err(error) => {
                self.note_turned_away(pid, &error);
                return if is_alone { Err(cannot("share memory with the program", error)) } else { Ok(()) };
            }
        };
        let Some(end_watch) = EndWatch::new(pid) else { return Ok(()) };
        let queue_bytes = queue.bytes();
        let coverage = if self.entered.contains(&pid) {
            Coverage::Interrupted
        } else {
            self.recording.profiles().coverage()
        };
        let exact_start = self.processes.grant_exact_start(self.clock.elapsed());
        queue.header().exact_start.left.store(exact_start, Relaxed);
        let process = self.processes.admit(pid, end_watch, queue, coverage, &mut self.recording);
        if let Some((_, older)) = self.older_blocks.take_if(|(entered, _)| *entered == pid)
            && older.is_fresh()
        {
            process.state_mut().adopt(&older, &mut self.recording);
        }
        let watched = process.end_watch().pidfd().map_or(Ok(()), |pidfd| watch(process.id(), pidfd));
        if let Err(errno) = watched.and_then(|()| registration.send(&file, queue_bytes, self.control.file()))
        {
            self.note_turned_away(pid, &errno.into());
        }
        Ok(())
    }

    fn note_turned_away(&mut self, pid: Pid, error: &io::Error) {
        self.recording.expected_programs().registered(ProcessIdentity::of(pid));
        let known = self.processes.iter().find(|process| process.pid() == pid);
        let name = known.map_or_else(|| status::name(pid), |process| process.name().to_owned());
        let cause = match error.raw_os_error().zip(limit_met(error)) {
            Some((errno, limit)) => GapCause::TurnedAway { errno, limit },
            None => GapCause::RegistrationLost,
        };
        self.recording.gap(GapProcess { id: None, pid: pid.0, name }.with(cause));
    }

    /// Fails once the recorder is so near a limit on its memory that going on might abort it.
    pub fn check_memory(&mut self) -> Result<()> {
        if self.memory.allows(0) {
            return Ok(());
        }
        self.recording.gap(GapCause::RecorderOutOfMemory { limit: memory_limit() });
        Err(anyhow::anyhow!("{}, or sample less with --sample 512k", cannot("record further", Errno::ENOMEM)))
    }

    /// Applies what the agents have published.
    pub fn drain(&mut self) {
        self.recording.begin_round();
        self.processes.drain(&mut self.recording, &self.clock);
        self.recording.end_round();
    }

    /// The recorder is about to sleep for up to `wanted`. Returns for how long it may.
    pub fn prepare_to_sleep(&mut self, wanted: Duration) -> Duration {
        let sole_writer = &self.control.page().sole_writer;
        if self.pace.is_busy(self.recording.message_count(), self.clock.elapsed()) {
            sole_writer.open();
            wanted.min(BUSY_PERIOD)
        } else {
            sole_writer.close();
            wanted
        }
    }

    /// Lets `--sample auto` react to what has been drained.
    pub fn adjust_interval(&mut self) {
        let now = self.clock.elapsed();
        if self.recording.profiles().is_decision_due(now) {
            self.processes.iter_mut().for_each(|process| process.count_cpu_time(&mut self.recording));
            self.recording.profiles_mut().decide(now);
            self.publish_settings();
        }
    }

    pub fn start_sampling(&mut self) -> Result<(), String> {
        self.recording.profiles_mut().start(self.clock.elapsed()).map(|()| self.publish_settings())
    }

    pub fn stop_sampling(&mut self) -> Result<(), String> {
        self.recording.profiles_mut().stop(self.clock.elapsed()).map(|()| self.publish_settings())
    }

    pub fn discard_profile(&mut self) -> Result<(), String> {
        let profile = self.recording.profiles_mut().discard(self.clock.elapsed())?;
        self.recording.encoder().landmark(&Landmark::Discard { profile });
        self.processes.limit_coverage(Coverage::Interrupted);
        self.publish_settings();
        Ok(())
    }

    /// Tells the agents and the file of any change.
    fn publish_settings(&mut self) {
        self.recording.note_change_of_thinning();
        let settings = self.recording.settings();
        if std::mem::replace(&mut self.published, settings) != settings {
            self.recording.write_settings();
            self.processes.limit_coverage(self.recording.profiles().coverage());
            self.control.page().settings.store(settings.pack(), Release);
        }
    }

    pub fn mark(&mut self, name: String) {
        let time = self.next_tick();
        self.recording.encoder().landmark(&Landmark::Mark { name, time });
    }

    /// A time that is later than every event so far, and no later than any that follows.
    fn next_tick(&mut self) -> Time {
        self.drain();
        self.poll_resident();
        let encoder = self.recording.encoder();
        let time = Time(encoder.time().0 + 1);
        encoder.advance(time);
        time
    }

    /// Goes on in a new file, which begins with every process and its live blocks.
    pub fn rotate(&mut self) -> Result<(), String> {
        if self.recording.path().is_none() {
            return Err("only a recording that goes to a file can be rotated".into());
        }
        let time = self.next_tick();
        self.report_gaps(false);
        self.recording.encoder().landmark(&Landmark::End { time, rotated: true });
        self.recording.flush();
        self.recording.begin_file(time, self.processes.iter_mut().flat_map(RecordedProcess::stacks_mut));
        self.processes.iter_mut().for_each(|process| process.carry_over(&mut self.recording));
        self.recording.end_carrying_over();
        self.publish_settings();
        Ok(())
    }

    pub fn poll_resident(&mut self) {
        self.processes.iter_mut().for_each(|process| process.poll(&mut self.recording));
    }

    /// Takes in the modules that have been loaded but that no stack has named.
    pub fn survey_modules(&mut self) {
        self.processes.iter_mut().for_each(|process| process.survey_modules(&mut self.recording));
    }

    pub fn close_unused_modules(&mut self) {
        let in_use = self.processes.iter().flat_map(|process| process.state().code().modules());
        self.recording.modules_mut().close_all_but(in_use);
    }

    fn report_faults(&mut self) {
        self.processes.iter().for_each(|process| process.report_fault(&mut self.recording));
    }

    /// Notes what the recording is known to lack by now. With `at_end`, nothing gets more time to turn
    /// out well.
    pub fn report_gaps(&mut self, at_end: bool) {
        self.processes.memory_kills().poll();
        self.report_faults();
        let mut gaps = self.recording.expected_programs().overdue(at_end);
        for process in self.processes.iter() {
            self.recording.mention_modules(process.state().code().modules());
        }
        if self.control.page().unreached.load(Relaxed) > 0 {
            gaps.push(GapCause::ChildUnreached.into());
        }
        gaps.into_iter().for_each(|gap| self.recording.gap(gap));
    }

    /// Whether a process that has just been ended by SIGKILL was killed for lack of memory.
    pub fn was_killed_for_memory(&mut self, pid: Pid) -> bool {
        self.processes.memory_kills().has_killed(pid)
    }

    /// Takes the last events. Nothing is drained afterwards.
    pub fn take_last_events(&mut self) {
        self.processes.iter_mut().filter(|process| process.has_died()).for_each(RecordedProcess::note_end);
        self.drain();
    }

    /// Turns off the agents of the processes that run on. A thread that waits for an answer goes on.
    pub fn stop_agents(&mut self) {
        self.control.page().settings.store(Settings::default().pack(), Release);
    }

    /// Notes what there is to say of the processes that run on.
    pub fn let_processes_go(&mut self) {
        self.processes.iter_mut().for_each(|process| process.let_go(&mut self.recording));
    }

    /// Hands the end of the file to the writer.
    pub fn end_file(&mut self) {
        let time = self.recording.encoder().time();
        self.recording.encoder().landmark(&Landmark::End { time, rotated: false });
        self.recording.flush();
    }
}
