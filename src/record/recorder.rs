//! The recorder's loop, which passes each event to the part that deals with it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use nix::sys::signal::Signal;

use super::allocators::AllocatorWatch;
use super::control::{self, Command, NextStep, Pipe, Reply, Requester};
use super::entering::Entering;
use super::finished::Finished;
use super::ingest::{Ingest, Request, WaitingThread};
use super::launch::{End, ReceivedSignal, SubjectProcess};
use super::options::{Options, Subject, Switch};
use super::output::{Output, PendingFile, expand_template, write_error};
use super::scans::{self, Answers, ScanQueue};
use super::schedule::{Schedule, Task};
use super::wakeups::{Wakeup, Wakeups};
use crate::format::{Failure, GapCause, Note};
use crate::process::Pid;
use crate::process::attach::AgentLibrary;
use crate::process::status::{self, Status};
use crate::process::tree;
use crate::units::format_seconds;

/// How long the rest of the recording may take to write, once the recorder has been asked to end. A slow
/// disk gets longer than a pipe, whose reader may never come back.
const FILE_GRACE: Duration = Duration::from_secs(30);
const PIPE_GRACE: Duration = Duration::from_secs(3);

/// A recording in progress.
pub struct Recorder {
    options: Options,
    subject: SubjectProcess,
    ingest: Ingest,
    scans: ScanQueue,
    allocators: AllocatorWatch,
    schedule: Schedule,
    wakeups: Wakeups,
    /// The recording is to end, although its processes may run on.
    finishing: bool,
    /// Who is waiting for the finished file.
    awaiting_finish: Vec<Requester>,
    /// With `--daemonize`, the command's thread that is about to exit. Whoever started the command may kill the
    /// recorder the moment that it has, so it waits for the file.
    exiting: Option<WaitingThread>,
    /// With `--daemonize`, whether SIGTERM has come. A supervisor sends it to the command too.
    is_being_stopped: bool,
    failure: Option<anyhow::Error>,
}

impl Recorder {
    pub fn new(options: Options, subject: SubjectProcess, ingest: Ingest, wakeups: Wakeups) -> Self {
        let (sender, patches) = (wakeups.sender(), wakeups.sender());
        Self {
            allocators: AllocatorWatch::new(options.patch, move |outcome| {
                patches.send(Wakeup::Patched(outcome))
            }),
            scans: ScanQueue::new(&options, move |progress| sender.send(Wakeup::Scan(progress))),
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
        let admit = &mut |ingest: &mut Ingest, entered: Pid| {
            if let Err(error) = admit_processes(options, subject, Some(entered), ingest, wakeups) {
                *failure = Some(error);
            }
        };
        let listen_for = &|pid: Pid| {
            wakeups.registrations().listen_for(pid).map_err(|error| {
                anyhow!(
                    "process {pid} is in a network namespace that memrec may not enter ({error}); run memrec with \
                     CAP_SYS_ADMIN or in that namespace, or use `memrec scan -p {pid}`"
                )
            })
        };
        Entering { options, ingest, allocators, library, socket, admit, listen_for }.enter_all(pids)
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
        while !(self.is_over() && self.scans.is_idle()) {
            self.turn();
        }
        Ok(self.finish(path, elapsed))
    }

    fn turn(&mut self) {
        for wakeup in self.wakeups.wait(self.schedule.until_next(self.ingest.elapsed())) {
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
        // One reading, or a task that takes longer than its period would be due for ever.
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
        let waits_for_descendants =
            self.options.wait && self.options.inherit && self.subject.has_descendants();
        let all_ended = match self.subject.end() {
            _ if self.subject.is_attached() => self.ingest.processes().count() == 0,
            _ if self.subject.is_beside() => {
                let processes = self.ingest.processes();
                let is_recorded = processes.iter().any(|process| process.pid() == self.subject.pid());
                let waits = processes.count() > 0 && self.options.wait && !self.is_being_stopped;
                !waits && !is_recorded && !Status::of(self.subject.pid()).is_alive()
            }
            Some(_) if waits_for_descendants => {
                self.schedule.linger(self.ingest.elapsed());
                false
            }
            end => end.is_some(),
        };
        all_ended || self.finishing || self.failure.is_some() || self.ingest.recording().writer().has_failed()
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
            // A second one is passed on at once, for whoever will not wait for the scan.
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
                self.scans.show_progress();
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
                self.wakeups.pipe().map(Pipe::send_replies);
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

    /// Serves the requests from inside the programs.
    fn serve_threads(&mut self) {
        let requests = self.ingest.processes().take_requests();
        if !requests.is_empty() {
            self.ingest.drain();
        }
        for (thread, request) in requests {
            match request {
                Request::Aborting => {
                    let answers = self.scans.on_abort(thread, &mut self.ingest);
                    self.send_answers(answers);
                }
                Request::LeakQuestion => {
                    let answers = self.scans.on_leak_question(thread, &self.ingest);
                    self.send_answers(answers);
                }
                Request::LastLeakCheck => {
                    let answers = self.scans.on_last_leak_check(thread, &self.ingest);
                    self.send_answers(answers);
                }
                Request::Command(line) => self.obey(&line, Requester::Thread(thread)),
                Request::Patch(address) => self.allocators.on_request(thread, address, &mut self.ingest),
                Request::Exiting => {
                    let process = self.ingest.processes().get(thread.process);
                    if self.subject.is_beside() && process.is_some_and(|it| it.pid() == self.subject.pid()) {
                        self.exiting = Some(thread);
                    }
                    let answers = self.scans.on_exit(thread, &mut self.ingest);
                    self.send_answers(answers);
                }
            }
        }
    }

    /// Once the exiting command's scan is over, finishes the file. If other processes are to be recorded further, it
    /// only waits until all so far has been written.
    fn let_command_exit(&mut self) {
        let Some(thread) = self.exiting else { return };
        if !self.scans.is_idle() || self.finishing {
            return;
        }
        // The end of a namespace's first process kills all the others.
        let is_last = self.ingest.processes().count() == 1 || self.subject.pid() == Pid(1);
        if is_last || !self.options.wait || self.is_being_stopped {
            self.finishing = true;
        } else {
            self.exiting = None;
            let sender = self.wakeups.sender();
            let recording = self.ingest.recording_mut();
            recording.flush();
            recording
                .writer()
                .then(move || sender.send(Wakeup::Written(Requester::Thread(thread), Ok(None))));
        }
    }

    fn serve_pipe(&mut self) {
        while let Some(line) = self.wakeups.pipe().and_then(Pipe::next_command) {
            self.obey(&line, Requester::Pipe);
        }
    }

    fn obey(&mut self, line: &[u8], requester: Requester) {
        let outcome = match Command::parse(line) {
            Err(reason) => NextStep::Reply(Err(reason)),
            Ok(_) if self.finishing => NextStep::Reply(Err("the recording has been finished".into())),
            Ok(command) => control::carry_out(command, &mut self.ingest),
        };
        match outcome {
            NextStep::Reply(reply) => self.reply_once_written(requester, reply),
            NextStep::Scan => self.scan_all(requester),
            NextStep::Finish => {
                self.end_early();
                self.awaiting_finish.push(requester);
            }
        }
    }

    fn scan_before_end(&mut self, requester: Requester) {
        self.ingest.drain();
        let answers = self.scans.scan_before_end(requester, &mut self.ingest);
        self.send_answers(answers);
    }

    fn scan_all(&mut self, requester: Requester) {
        let answers = self.scans.scan_all(requester, &self.ingest);
        self.send_answers(answers);
    }

    fn send_answers(&mut self, answers: Answers) {
        answers.into_iter().for_each(|(requester, reply)| self.reply_once_written(requester, reply));
    }

    fn reply_once_written(&mut self, requester: Requester, reply: Reply) {
        if requester.waits_for_the_file() && reply.is_ok() {
            let (recording, sender) = (self.ingest.recording_mut(), self.wakeups.sender());
            recording.flush();
            recording.writer().then(move || sender.send(Wakeup::Written(requester, reply)));
        } else {
            self.reply(requester, reply);
        }
    }

    fn reply(&mut self, requester: Requester, reply: Reply) {
        match requester {
            Requester::Pipe => drop(self.wakeups.pipe().map(|pipe| pipe.reply(reply))),
            Requester::Remote(client) => client.reply(reply),
            Requester::Thread(thread) if self.exiting.is_some_and(|it| it.process == thread.process) => {}
            Requester::Thread(thread) => self.ingest.processes().answer(thread, reply.is_ok()),
            Requester::LeakQuestion(thread) => {
                let sender = self.wakeups.sender();
                let answer = move |reply| sender.send(Wakeup::Written(Requester::Thread(thread), reply));
                if scans::check_suppressions(thread.process, self.options.has_leak, &self.ingest, answer)
                    .is_none()
                {
                    self.ingest.processes().answer(thread, true);
                }
            }
            Requester::Signal(signal) => self.subject.signal(signal),
            Requester::Nobody => {}
        }
    }

    /// Ends the recording of processes that run on.
    fn end_early(&mut self) {
        if !std::mem::replace(&mut self.finishing, true) && self.options.always_scans_at_end() {
            self.scan_before_end(Requester::Nobody);
        }
    }

    /// `elapsed` leaves out the time that the last scans took.
    fn finish(mut self, path: PathBuf, elapsed: Duration) -> Finished {
        self.finishing = true;
        if let Some((process, _)) = self.exiting.and_then(|thread| self.ingest.process_mut(thread.process)) {
            process.note_end();
        }
        self.ingest.take_last_events();
        if self.exiting.is_none() {
            self.ingest.stop_agents();
        }
        self.ingest.let_processes_go();
        self.allocators.review(true, &mut self.ingest);
        self.ingest.report_gaps(true);
        self.note_how_the_subject_ended();
        self.ingest.end_file();
        let writer = self.ingest.recording_mut().writer_mut();
        let grace = if writer.path().is_some() { FILE_GRACE } else { PIPE_GRACE };
        self.subject.wait_until(self.wakeups.signals(), grace, || writer.close(Duration::from_millis(50)));
        let output = writer.take_output(&path).map_err(|error| self.failure.get_or_insert(error)).ok();
        self.ingest.stop_agents();
        self.wakeups.take_sent().into_iter().for_each(|wakeup| self.handle(wakeup));
        for requester in std::mem::take(&mut self.awaiting_finish) {
            self.reply(requester, self.failure.as_ref().map_or(Ok(None), |failure| Err(failure.to_string())));
        }
        self.serve_pipe();
        let may_be_alive = !self.subject.is_attached() && !self.subject.is_beside()
            || self.ingest.processes().iter().any(|it| it.pid() == self.subject.pid());
        let outcome = self.subject.outcome(may_be_alive);
        let headline = format!("{outcome} after {}", format_seconds(elapsed.as_secs_f64()));
        let left_out = match &self.options.subject {
            Subject::Processes(pids) if !self.options.tree => tree::with_descendants(pids).len() - pids.len(),
            _ => 0,
        };
        let gaps = self.ingest.recording().gaps().known().cloned().collect();
        Finished::new(
            output,
            headline,
            gaps,
            left_out,
            self.failure,
            self.subject,
            self.wakeups.into_signals(),
        )
    }

    fn note_how_the_subject_ended(&mut self) {
        let (command, pid) = (self.subject.name().to_owned(), self.subject.pid());
        let is_killed = self.subject.end() == Some(End::Signalled(libc::SIGKILL));
        let lacked_memory = is_killed && self.ingest.was_killed_for_memory(pid);
        let recording = self.ingest.recording_mut();
        match self.subject.end() {
            None | Some(End::Exited(0)) => {}
            Some(End::Exited(status)) => recording.note(&Note::Failure(Failure::Exited { command, status })),
            _ if lacked_memory => recording.gap(GapCause::KilledForMemory { command }),
            Some(End::Signalled(libc::SIGKILL)) => recording.gap(GapCause::Killed { command }),
            Some(End::Signalled(signal)) => {
                recording.note(&Note::Failure(Failure::Signalled { command, pid: pid.0, signal }))
            }
        }
    }
}

/// Answers the processes that are waiting for a queue, and turns away those that are not to be recorded.
/// `entered` is one that is being entered now.
fn admit_processes(
    options: &Options,
    subject: &SubjectProcess,
    entered: Option<Pid>,
    ingest: &mut Ingest,
    wakeups: &Wakeups,
) -> Result<()> {
    while let Some(registration) = wakeups.registrations().accept() {
        let pid = registration.pid();
        // Only a recorder that has launched its command is an ancestor of all, and only so finds the orphans.
        let is_known =
            |it: Pid| it == Pid::this() || ingest.processes().iter().any(|known| known.pid() == it);
        let is_descendant = || {
            status::lineage(pid).any(|ancestor| ancestor == subject.pid() || is_known(ancestor))
                || ingest.is_forked_from_recorded(pid)
        };
        if pid == subject.pid() || Some(pid) == entered || options.follows_descendants() && is_descendant() {
            ingest.admit(registration, |id, pidfd| wakeups.watch_process(id, pidfd))?;
        }
    }
    Ok(())
}
