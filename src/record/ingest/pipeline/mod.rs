//! [`Ingest`], through which the rest of the recorder drives the path from the agents' queues to the file.

mod admission;
mod commands;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use anyhow::Result;

use super::clock::Clock;
use super::older::OlderBlocks;
use super::pace::{BUSY_PERIOD, Pace};
use super::process::RecordedProcess;
use super::processes::Processes;
use super::recording::OpenRecording;
use super::shared::{self, SharedControl};
use crate::format::{Header, Landmark, ProcessId};
use crate::process::Pid;
use crate::record::auto_sampling::ExactStarts;
use crate::record::limits::{MemoryRoom, cannot, start_thread};
use crate::record::modules::Keep;
use crate::record::options::{RecordOptions, ScanWhen};
use crate::wire::control::Settings;

/// The recorded processes, the recording that their events go into, and the settings that they follow.
pub struct Ingest {
    clock: Clock,
    processes: Processes,
    recording: OpenRecording,
    control: Arc<SharedControl>,
    /// The settings that the agents and the file were last told.
    published: Settings,
    /// The processes that the recorder has attached to. Their earlier allocations are not in the recording.
    attached: Vec<Pid>,
    /// The process that the recorder is attaching to, with a sample of the blocks that it has already.
    older_blocks: Option<(Pid, OlderBlocks)>,
    memory: MemoryRoom,
    pace: Pace,
}

impl Ingest {
    /// Starts the recording's clock. `keep` saves a module's file.
    pub fn new(options: &RecordOptions, header: Header, seed: u64, keep: Keep) -> Result<Self> {
        let clock = Clock::start();
        let mut recording = OpenRecording::new(header, options.sampling, keep)?;
        if options.samples_from_the_start() {
            recording.profiles_mut().start(Duration::ZERO).ok();
        }
        recording.scans_peaks = options.scans.iter().any(|when| matches!(when, ScanWhen::Peak));
        recording.write_preamble();

        let control = SharedControl::new().map_err(|error| cannot("share memory with the program", error))?;
        let settings = recording.settings();
        let page = control.page();
        page.seed.store(seed, Relaxed);
        page.clock_origin.store(clock.origin(), Relaxed);
        page.counter_clock.store(clock.uses_counter().into(), Relaxed);
        page.inherit.store(options.follows_descendants().into(), Relaxed);
        page.clears_blocks.store(options.leak_check.into(), Relaxed);
        page.settings.store(settings.pack(), Release);

        Ok(Self {
            clock,
            processes: Processes::new(ExactStarts::new(options.leak_check)),
            recording,
            control: Arc::new(control),
            published: settings,
            attached: Vec::new(),
            older_blocks: None,
            memory: MemoryRoom::measure(),
            pace: Pace::default(),
        })
    }

    /// Calls `wake` whenever an agent wants attention. Agents keep no descriptor, so they signal a futex
    /// instead. This starts a thread to wait for that futex.
    pub fn on_doorbell(&self, wake: impl Fn() + Send + 'static) -> Result<()> {
        let control = self.control.clone();
        start_thread::<()>("doorbell", move || {
            let page = control.page();
            loop {
                let rings = page.doorbell.0.load(Acquire);
                page.heartbeat.fetch_add(1, Relaxed);
                wake();
                shared::wait(&page.doorbell.0, rings);
            }
        })?;
        Ok(())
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

    /// A process that has not ended, together with the recording in which to write about it.
    pub fn process_mut(&mut self, id: ProcessId) -> Option<(&mut RecordedProcess, &mut OpenRecording)> {
        Some((self.processes.get_mut(id)?, &mut self.recording))
    }

    /// Applies everything that the agents have published so far.
    pub fn drain(&mut self) {
        self.recording.begin_round();
        self.processes.drain(&mut self.recording, &self.clock);
        self.recording.end_round();
    }

    /// Tells the agents whether the next round follows soon, and returns for how much of `wanted` the
    /// recorder may sleep.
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

    /// Drains for the last time.
    pub fn take_last_events(&mut self) {
        for process in self.processes.iter_mut() {
            if process.has_died() {
                process.note_end();
            }
        }
        self.drain();
    }

    /// Turns off the agents of the processes that run on. A thread that is waiting for an answer goes on
    /// without one.
    pub fn stop_agents(&mut self) {
        self.control.page().settings.store(Settings::default().pack(), Release);
    }

    /// Writes the last notes about the processes that run on, and returns the memory of their queues. This is also
    /// the last chance to keep a binary that has been deleted.
    pub fn let_processes_go(&mut self) {
        self.recording.modules_mut().keep_deleted_files();
        for process in self.processes.iter_mut() {
            process.let_go(&mut self.recording);
        }
    }

    /// Hands the end of the file to the writer.
    pub fn end_file(&mut self) {
        let time = self.recording.encoder().time();
        self.recording.encoder().landmark(&Landmark::End { time, rotated: false });
        self.recording.flush();
    }
}
