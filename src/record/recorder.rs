//! The recorder's loop.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use anyhow::anyhow;
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

use super::clock::Clock;
use super::command::Reply;
use super::inbox::Inbox;
use super::ledger::Ledger;
use super::options::{Options, Switch};
use super::pipe::Pipe;
use super::registration::{Applicant, pidfd};
use super::remote::Client;
use super::scans::Progress;
use super::schedule::{Schedule, Task};
use super::shared::{SharedControl, SharedRing};
use super::steering::{ScanQueue, Sender};
use super::subject::{End, Watched, is_for_command, next_signal};
use super::tree::Tree;
use super::writer::Writer;
use crate::format::{Header, Landmark, Note, ProcessId};
use crate::target::status;
use crate::units::format_seconds;
use crate::wire::control::Settings;

/// What epoll reports. A process's id stands for its end.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(super) enum Token {
    Signals = 1 << 32,
    Registrations,
    Remotes,
    Inbox,
    Pipe,
}

pub(super) fn watch(epoll: &Epoll, source: impl AsFd, token: Token) -> nix::Result<()> {
    epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN, token as u64))
}

pub(super) enum Letter {
    Remote(Client, Vec<u8>),
    /// The file now shows the command, so its sender can be told.
    Written(Sender, Reply),
    Scan(Progress),
}

pub(super) struct Recorder {
    pub options: Options,
    pub subject: Watched,
    pub header: Header,
    pub clock: Clock,
    pub schedule: Schedule,
    pub tree: Tree,
    pub ledger: Ledger,
    pub writer: Writer,
    /// `None` for a device or a pipe.
    pub path: Option<PathBuf>,
    pub control: Arc<SharedControl>,
    pub published: Settings,
    pub scans: ScanQueue,
    pub finishing: bool,
    /// Who is waiting for the finished file.
    pub finishers: Vec<Sender>,
    pub failure: Option<anyhow::Error>,
    pub epoll: Epoll,
    pub inbox: Inbox<Letter>,
    pub signals: SignalFd,
    pub registrations: UnixListener,
    pub remotes: UnixListener,
    pub pipe: Option<Pipe>,
}

/// The recording is over, though the command may not be.
pub struct Finished {
    /// `None` for a device or a pipe.
    pub path: Option<PathBuf>,
    /// What became of the subject, and when.
    pub headline: String,
    /// What the recording lacks.
    pub gaps: Vec<String>,
    pub failure: Option<anyhow::Error>,
    subject: Watched,
    signals: SignalFd,
}

impl Finished {
    /// Waits for the command, and returns the status to exit with.
    pub fn wait(self) -> u8 {
        let status = self.subject.outlast(&self.signals);
        if self.failure.is_some() { 125 } else { status }
    }
}

impl Recorder {
    pub fn run(mut self) -> Finished {
        while !(self.is_over() && self.scans.is_idle()) {
            self.await_events();
            self.tree.drain(&mut self.ledger, &self.clock);
            let spending = self.ledger.take_spending();
            self.ledger.profiles.spend(spending, self.clock.elapsed());
            self.publish_settings();
            self.check_mailboxes();
            self.serve_pipe();
            // One reading, or a task that takes longer than its period would be due for ever.
            let now = self.clock.elapsed();
            while let Some(task) = self.schedule.next_due(now, self.tree.members.len()) {
                self.perform(task);
            }
            self.writer.write(self.ledger.encoder.take_closed_chunks());
            if matches!(self.options.switch, Some(Switch::Size(limit)) if self.writer.file_bytes() >= limit) {
                self.rotate().ok();
            }
        }
        self.finish()
    }

    fn is_over(&mut self) -> bool {
        let over = match self.subject.end {
            _ if self.subject.attached => self.tree.members.is_empty(),
            Some(_) if self.subject.has_children && self.options.wait && self.options.inherit => {
                self.schedule.linger(self.clock.elapsed());
                false
            }
            end => end.is_some(),
        };
        over || self.finishing || self.failure.is_some() || self.writer.has_failed()
    }

    fn await_events(&mut self) {
        let mut events = [EpollEvent::empty(); 64];
        let millis = self.schedule.until_next(self.clock.elapsed()).as_micros().div_ceil(1000);
        let count = self.epoll.wait(&mut events, u16::try_from(millis).unwrap_or(u16::MAX)).unwrap_or(0);
        let happened = |token: Token| events[..count].iter().any(|event| event.data() == token as u64);
        for id in events[..count].iter().filter_map(|event| u32::try_from(event.data()).ok()) {
            self.tree.members.entry(ProcessId(id)).and_modify(|member| member.ended = true);
        }
        if happened(Token::Registrations) {
            self.admit_applicants();
        }
        if happened(Token::Remotes) {
            let postman = self.inbox.postman.clone();
            Client::accept_all(&self.remotes, move |client, line| postman.post(Letter::Remote(client, line)));
        }
        if let Some(pipe) = self.pipe.as_mut().filter(|_| happened(Token::Pipe))
            && !pipe.receive()
        {
            self.epoll.delete(&pipe.commands).ok();
        }
        if happened(Token::Inbox) {
            self.read_letters();
        }
        while happened(Token::Signals)
            && let Some((signal, sent_by_process)) = next_signal(&self.signals)
        {
            self.on_signal(signal, sent_by_process);
        }
    }

    fn read_letters(&mut self) {
        for letter in self.inbox.collect() {
            match letter {
                Letter::Remote(client, line) => {
                    self.tree.drain(&mut self.ledger, &self.clock);
                    self.obey(&line, Sender::Remote(client));
                }
                Letter::Written(sender, reply) => self.reply(sender, reply),
                Letter::Scan(progress) => self.follow_scan(progress),
            }
        }
    }

    fn serve_pipe(&mut self) {
        while let Some(pipe) = self.pipe.as_mut().filter(|pipe| !pipe.busy)
            && let Some(line) = pipe.lines.pop_front()
        {
            pipe.busy = true;
            self.obey(&line, Sender::Pipe);
        }
    }

    fn on_signal(&mut self, signal: Signal, sent_by_process: bool) {
        let asks_to_end = [Signal::SIGINT, Signal::SIGTERM].contains(&signal);
        match signal {
            Signal::SIGCHLD => self.subject.reap(),
            Signal::SIGUSR2 if self.options.switch == Some(Switch::Signal) => drop(self.rotate()),
            Signal::SIGHUP if self.subject.attached => self.finishing = true,
            _ if asks_to_end && (self.subject.attached || self.subject.end.is_some()) => self.end_early(),
            Signal::SIGTERM if self.options.leak_check => self.scan_all(Sender::Signal(signal)),
            _ if is_for_command(signal, sent_by_process) => self.subject.signal(signal),
            _ => {}
        }
    }

    /// Ends the recording of processes that run on.
    pub fn end_early(&mut self) {
        if !std::mem::replace(&mut self.finishing, true) && self.options.leak_check {
            self.scan_all(Sender::Nobody);
        }
    }

    pub fn admit_applicants(&mut self) {
        while let Some(applicant) = Applicant::next(&self.registrations) {
            let pid = applicant.pid;
            let is_descendant = || status::lineage(pid).any(|ancestor| ancestor == std::process::id());
            if pid == self.subject.pid || self.options.inherit && !self.subject.attached && is_descendant() {
                self.admit(applicant);
            }
        }
    }

    fn admit(&mut self, applicant: Applicant) {
        let pid = applicant.pid;
        // A process that registers again has called exec.
        self.tree
            .members
            .values_mut()
            .filter(|it| it.image.process.pid == pid)
            .for_each(|it| it.ended = true);
        self.tree.drain(&mut self.ledger, &self.clock);
        let (file, ring) = match SharedRing::new() {
            Ok(shared) => shared,
            Err(error) => {
                let error =
                    anyhow!("cannot share memory with the program: {error}; raise ulimit -f and ulimit -n");
                self.ledger.gap(error.to_string());
                return self.failure = Some(error);
            }
        };
        let Ok(pidfd) = pidfd(pid) else { return };
        let (bytes, whole) =
            (ring.bytes(), self.ledger.profiles.takes_everything() && !self.subject.attached);
        let member = self.tree.admit(pid, pidfd, ring, whole, &mut self.ledger);
        let watched = self
            .epoll
            .add(&member.pidfd, EpollEvent::new(EpollFlags::EPOLLIN, member.image.process.id.0.into()));
        if watched.and_then(|()| applicant.send(&file, bytes, self.control.file())).is_err() {
            let name = member.image.process.comm.clone();
            self.ledger.execs.registered(pid);
            self.ledger.gap(format!(
                "{name} was not recorded: it was killed while starting, or the recorder was \
                 stopped; record again"
            ));
        }
    }

    fn perform(&mut self, task: Task) {
        match task {
            Task::Tick => self.tree.poll_resident(&mut self.ledger),
            Task::Flush => {
                self.review(false);
                self.tree.close_unused_modules(&mut self.ledger);
                self.flush();
                self.pipe.iter_mut().for_each(Pipe::send);
            }
            Task::Survey => self.tree.survey(&mut self.ledger),
            Task::Start if self.ledger.profiles.current == 0 => self.obey(b"start", Sender::Nobody),
            Task::Rotate if !self.finishing => drop(self.rotate()),
            Task::Finish => self.end_early(),
            Task::SayWhatIsLeft if !self.options.quiet => self.subject.say_what_is_left(),
            Task::Start | Task::Rotate | Task::SayWhatIsLeft => {}
        }
    }

    fn review(&mut self, at_end: bool) {
        self.tree.report_faults(&mut self.ledger);
        self.ledger.review(at_end);
        if self.control.page().unreached.load(Relaxed) > 0 {
            let text = "a forked child was not recorded: it had no descriptor left, was in another \
                 network namespace, or found the recorder stopped; leave it three descriptors \
                 (ulimit -n)";
            self.ledger.gap(text.into());
        }
    }

    pub fn flush(&mut self) {
        self.ledger.encoder.close_chunk();
        self.writer.write(self.ledger.encoder.take_closed_chunks());
    }

    fn finish(mut self) -> Finished {
        self.finishing = true;
        self.tree.note_deaths();
        self.tree.settle(&mut self.ledger, &self.clock);
        self.control.page().settings.store(Settings::default().pack(), Release);
        for member in self.tree.members.values_mut() {
            member.note_resident_peak(&mut self.ledger);
            member.feed.shared.discard_slots();
        }
        let elapsed = self.clock.elapsed();
        self.review(true);
        if self.subject.end == Some(End::Signalled(libc::SIGKILL)) {
            let name = &self.subject.name;
            self.ledger.gap(format!(
                "{name} was killed, perhaps for lack of memory (see dmesg); all that it did until \
                 then is kept"
            ));
        }
        if self.subject.end.is_some_and(|end| ![End::Exited(0), End::Signalled(libc::SIGKILL)].contains(&end))
        {
            self.ledger.encoder.note(&Note::Failure(self.subject.outcome(false)));
        }
        self.ledger.encoder.landmark(&Landmark::End { time: self.ledger.encoder.time(), rotated: false });
        self.flush();
        if let Err(error) = self.writer.finish() {
            let name =
                self.path.as_deref().map_or(self.options.output.display(), |path| path.as_os_str().display());
            self.failure.get_or_insert(anyhow!(
                "cannot write the recording {name}: {error}; it is incomplete, so make room or \
                 pick another with -o"
            ));
        }
        self.read_letters();
        for sender in std::mem::take(&mut self.finishers) {
            self.reply(sender, self.failure.as_ref().map_or(Ok(None), |failure| Err(failure.to_string())));
        }
        self.serve_pipe();
        let is_alive = self.tree.members.values().any(|member| member.image.process.pid == self.subject.pid)
            || !self.subject.attached;
        let headline =
            format!("{} after {}", self.subject.outcome(is_alive), format_seconds(elapsed.as_secs_f64()));
        Finished {
            path: self.path,
            headline,
            gaps: self.ledger.gaps,
            failure: self.failure,
            subject: self.subject,
            signals: self.signals,
        }
    }
}
