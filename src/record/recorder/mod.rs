//! The recorder's loop, which passes each event to the part that deals with it.
//!
//! `requests` serves the commands and requests that arrive, and `ending` finishes the recording after the loop.

mod ending;
mod requests;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::admission::admit_processes;
use super::allocators::AllocatorWatch;
use super::control::Requester;
use super::entering::Entering;
use super::finished::Finished;
use super::ingest::{Ingest, RecordedProcess, WaitingThread};
use super::launch::{ReceivedSignal, SubjectProcess};
use super::options::{RecordOptions, Switch};
use super::output::{Output, PendingFile, expand_template, write_error};
use super::scans::ScanQueue;
use super::schedule::{Schedule, Task};
use super::wakeups::{Wakeup, Wakeups};
use crate::process::Pid;
use crate::process::attach::AgentLibrary;
use crate::process::status::Status;

/// A recording in progress.
pub struct Recorder {
    options: RecordOptions,
    subject: SubjectProcess,
    ingest: Ingest,
    scans: ScanQueue,
    allocators: AllocatorWatch,
    schedule: Schedule,
    wakeups: Wakeups,
    /// The recording is to end, although its processes may run on.
    finishing: bool,
    /// The senders of `finish`, who get their reply once the file is complete.
    awaiting_finish: Vec<Requester>,
    /// With `--daemonize`, the command's thread that is about to exit. A supervisor may kill the recorder as soon
    /// as the command has ended, so this thread is kept waiting until the file is written.
    exiting: Option<WaitingThread>,
    /// With `--daemonize`, whether SIGTERM has come. A supervisor sends it to the command too.
    is_being_stopped: bool,
    /// The error that ends the recording, if there has been one.
    failure: Option<anyhow::Error>,
}

impl Recorder {
    pub fn new(options: RecordOptions, subject: SubjectProcess, ingest: Ingest, wakeups: Wakeups) -> Self {
        let patch_sender = wakeups.sender();
        let report_patch = move |outcome| patch_sender.send(Wakeup::Patched(outcome));
        let scan_sender = wakeups.sender();
        let report_scan = move |progress| scan_sender.send(Wakeup::Scan(progress));
        Self {
            allocators: AllocatorWatch::new(options.patch, report_patch),
            scans: ScanQueue::new(&options, report_scan),
            schedule: Schedule::new(&options),
            finishing: false,
            awaiting_finish: Vec::new(),
            exiting: None,
            is_being_stopped: false,
            failure: None,
            options,
            subject,
            ingest,
            wakeups,
        }
    }

    /// Loads the agent into running processes, and has it register at `socket`.
    pub fn attach(&mut self, pids: &[Pid], library: AgentLibrary, socket: &str) -> Result<()> {
        let Self { options, subject, ingest, allocators, wakeups, failure, .. } = self;
        Entering { options, subject, ingest, allocators, wakeups, failure, library, socket }.enter_all(pids)
    }

    /// Puts the file in place, and records into it until the end.
    pub fn run(mut self, file: PendingFile) -> Result<Finished> {
        let path = expand_template(&self.options.output, self.subject.pid())?;
        match Output::begin(file, &path, self.options.rotates(), self.options.max_files) {
            Ok(output) => self.ingest.recording_mut().writer_mut().begin(output),
            Err(error) => self.failure = Some(write_error(&path, &error)),
        }
        while !self.is_over() {
            self.turn();
        }
        let elapsed = self.ingest.elapsed();
        // The last scans may still be running.
        while !(self.is_over() && self.scans.is_idle()) {
            self.turn();
        }
        Ok(self.finish(path, elapsed))
    }

    /// Sleeps until there is something to do, and then does all of it.
    fn turn(&mut self) {
        let until_next_task = self.schedule.until_next(self.ingest.elapsed());
        let timeout = self.ingest.prepare_to_sleep(until_next_task);
        for wakeup in self.wakeups.wait(timeout) {
            self.handle(wakeup);
        }
        self.ingest.drain();
        if let Err(error) = self.ingest.check_memory() {
            self.failure.get_or_insert(error);
        }
        self.ingest.adjust_interval();
        self.serve_threads();
        self.allocators.take_sightings(self.ingest.recording_mut().modules_mut());
        self.serve_pipe();
        self.let_command_exit();
        // The clock is read once. Otherwise a task that takes longer than its period would always be due again.
        let now = self.ingest.elapsed();
        while let Some(task) = self.schedule.next_due(now, self.ingest.processes().count()) {
            self.perform(task);
        }
        self.ingest.recording_mut().write_full_chunks();
        if let Some(Switch::Size(limit)) = self.options.switch
            && self.ingest.recording().writer().file_bytes() >= limit
        {
            self.ingest.rotate().ok();
        }
    }

    fn is_over(&mut self) -> bool {
        self.have_all_ended()
            || self.finishing
            || self.failure.is_some()
            || self.ingest.recording().writer().has_failed()
    }

    /// Whether every process that the recording waits for has ended.
    fn have_all_ended(&mut self) -> bool {
        let has_processes = self.ingest.processes().count() > 0;
        if self.subject.is_attached() {
            return !has_processes;
        }
        if self.subject.is_beside() {
            let waits_for_descendants = has_processes && self.options.wait && !self.is_being_stopped;
            return !waits_for_descendants
                && !self.is_subject_recorded()
                && !Status::of(self.subject.pid()).is_alive();
        }
        if self.subject.end().is_none() {
            return false;
        }
        let waits_for_descendants =
            self.options.wait && self.options.inherit && self.subject.has_descendants();
        if waits_for_descendants {
            self.schedule.note_command_ended(self.ingest.elapsed());
        }
        !waits_for_descendants
    }

    /// A spinner erases its line, so it is not drawn while the command may still write to the same terminal.
    fn may_show_progress(&self) -> bool {
        let are_all_exiting = self.ingest.processes().iter().all(RecordedProcess::has_announced_exit);
        let may_run_unrecorded = self.subject.end().is_none() && !self.is_subject_recorded();
        let is_terminal_free = self.subject.is_attached() || (are_all_exiting && !may_run_unrecorded);
        is_terminal_free && !self.options.quiet
    }

    fn is_subject_recorded(&self) -> bool {
        self.ingest.processes().iter().any(|process| process.pid() == self.subject.pid())
    }

    fn handle(&mut self, wakeup: Wakeup) {
        match wakeup {
            Wakeup::ProcessEnded(id) => {
                if let Some((process, _)) = self.ingest.process_mut(id) {
                    process.note_end();
                }
            }
            Wakeup::Registrations => {
                if let Err(error) =
                    admit_processes(&self.options, &self.subject, None, &mut self.ingest, &self.wakeups)
                {
                    self.failure = Some(error);
                }
            }
            Wakeup::Signal(received) => self.on_signal(received),
            Wakeup::RemoteCommand(client, line) => {
                self.ingest.drain();
                self.obey(&line, Requester::Remote(client));
            }
            Wakeup::Written(requester, reply) => self.reply(requester, reply),
            Wakeup::Patched(outcome) => self.allocators.on_outcome(outcome, &mut self.ingest),
            Wakeup::Scan(progress) => {
                let answers = self.scans.follow(progress, &mut self.ingest);
                self.send_answers(answers);
            }
        }
    }

    fn on_signal(&mut self, received: ReceivedSignal) {
        let has_no_command =
            self.subject.is_attached() || self.subject.is_beside() || self.subject.end().is_some();
        match received.signal {
            Signal::SIGCHLD => self.subject.reap(),
            Signal::SIGUSR2 if self.options.switch == Some(Switch::Signal) => drop(self.ingest.rotate()),
            Signal::SIGHUP if self.subject.is_attached() => self.finishing = true,
            Signal::SIGTERM if self.subject.is_beside() && !self.is_being_stopped => {
                self.is_being_stopped = true
            }
            _ if received.asks_to_end() && has_no_command => self.end_early(),
            // A second SIGTERM is passed on at once, since its sender does not want to wait for the scan.
            Signal::SIGTERM if !self.scans.is_ending() => {
                self.scan_before_end(Requester::Signal(Signal::SIGTERM))
            }
            signal if received.is_for_command() => self.subject.signal(signal),
            _ => {}
        }
    }

    fn perform(&mut self, task: Task) {
        match task {
            Task::PollResident => {
                self.ingest.poll_resident();
                if self.may_show_progress() {
                    self.scans.show_progress();
                }
            }
            Task::WatchSizes if !self.finishing => {
                let (answers, until_next) = self.scans.watch(&self.ingest);
                self.send_answers(answers);
                self.schedule.add(self.ingest.elapsed() + until_next, Task::WatchSizes);
            }
            Task::Scan if self.scans.is_idle() && !self.finishing => self.scan_all(Requester::Nobody),
            Task::Flush => {
                self.allocators.review(false, &mut self.ingest);
                self.ingest.report_gaps(false);
                self.ingest.close_unused_modules();
                self.scans.tidy(&self.ingest);
                self.ingest.recording_mut().flush();
                if let Some(pipe) = self.wakeups.pipe() {
                    pipe.send_replies();
                }
            }
            Task::SurveyModules => self.ingest.survey_modules(),
            Task::Start if self.ingest.recording().profiles().current() == 0 => {
                self.obey(b"start", Requester::Nobody)
            }
            Task::Rotate if !self.finishing => drop(self.ingest.rotate()),
            Task::Finish => self.end_early(),
            Task::SayWhatIsLeft if !self.options.quiet => self.subject.say_what_is_left(),
            Task::Start | Task::Rotate | Task::Scan | Task::WatchSizes | Task::SayWhatIsLeft => {}
        }
    }

    /// Ends the recording although its processes run on.
    fn end_early(&mut self) {
        if self.finishing {
            return;
        }
        self.finishing = true;
        if self.options.always_scans_at_end() {
            self.scan_before_end(Requester::Nobody);
        }
    }
}
