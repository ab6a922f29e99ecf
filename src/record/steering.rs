//! Carries out commands, wherever they come from.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Release;

use nix::sys::signal::Signal;

use super::command::{Command, Reply};
use super::recorder::{Letter, Recorder};
use super::remote::Client;
use super::scans::{self, Progress};
use super::shared;
use crate::format::{Landmark, Note, ProcessId, Time};
use crate::units::format_bytes;
use crate::wire::mailbox::{CallerState, EXITING, TEXT_BYTES};

/// Who is waiting for a command.
pub enum Sender {
    Pipe,
    Remote(Client),
    Mailbox(ProcessId, usize, CallerState),
    /// The recorder itself, which then passes this on to the command.
    Signal(Signal),
    Nobody,
}

/// A scan of some processes, one after another. Scans take turns, since a thread has only one tracer.
pub struct ScanOrder {
    sender: Sender,
    at_exit: bool,
    remaining: Vec<ProcessId>,
    failure: Option<String>,
}

#[derive(Default)]
pub struct ScanQueue {
    orders: VecDeque<ScanOrder>,
    /// The process that the first order is at.
    running: Option<ProcessId>,
}

impl ScanQueue {
    pub fn is_idle(&self) -> bool {
        self.orders.is_empty()
    }
}

impl Recorder {
    pub(super) fn obey(&mut self, line: &[u8], sender: Sender) {
        let now = self.clock.elapsed();
        let profiles = &mut self.ledger.profiles;
        let result = match Command::parse(line) {
            Err(reason) => Err(reason),
            Ok(_) if self.finishing => Err("the recording has been finished".into()),
            Ok(Command::Start) => profiles.start(now),
            Ok(Command::Stop) => profiles.stop(now),
            Ok(Command::Enable) => profiles.start(now).or(Ok(())),
            Ok(Command::Disable) => profiles.stop(now).or(Ok(())),
            Ok(Command::Ping) => Ok(()),
            Ok(Command::Discard) => profiles.discard(now).map(|profile| {
                self.ledger.encoder.landmark(&Landmark::Discard { profile });
                self.tree.members.values_mut().for_each(|member| member.image.whole = false);
            }),
            Ok(Command::Mark(name)) => {
                let time = self.next_tick();
                self.ledger.encoder.landmark(&Landmark::Mark { name, time });
                Ok(())
            }
            Ok(Command::Rotate) => self.rotate(),
            Ok(Command::Status) => return self.reply_once_written(sender, Ok(Some(self.status()))),
            Ok(Command::Scan) => return self.scan_all(sender),
            Ok(Command::Finish) => {
                self.end_early();
                return self.finishers.push(sender);
            }
        };
        self.publish_settings();
        self.reply_once_written(sender, result.map(|()| None));
    }

    /// A time that is later than every event so far, and no later than any that follows.
    fn next_tick(&mut self) -> Time {
        self.tree.settle(&mut self.ledger, &self.clock);
        self.tree.poll_resident(&mut self.ledger);
        let time = Time(self.ledger.encoder.time().0 + 1);
        self.ledger.encoder.advance(time);
        time
    }

    /// Tells the agents and the file of any change.
    pub(super) fn publish_settings(&mut self) {
        let settings = self.ledger.profiles.settings(self.header.sequence);
        if std::mem::replace(&mut self.published, settings) != settings {
            self.ledger.encoder.note(&self.ledger.profiles.note());
            if !self.ledger.profiles.takes_everything() {
                self.tree.members.values_mut().for_each(|member| member.image.whole = false);
            }
            self.control.page().settings.store(settings.pack(), Release);
        }
    }

    pub(super) fn rotate(&mut self) -> Result<(), String> {
        if self.path.is_none() {
            return Err("only a recording that goes to a file can be rotated".into());
        }
        let time = self.next_tick();
        self.tree.report_faults(&mut self.ledger);
        self.ledger.encoder.landmark(&Landmark::End { time, rotated: true });
        (self.header.sequence, self.header.opened) = (self.header.sequence + 1, time);
        let members = self.tree.members.values_mut();
        self.ledger
            .stacks
            .renew(|moved| members.flat_map(|member| member.image.stacks_mut()).for_each(moved));
        self.writer.write(self.ledger.begin_file(&self.header).take_closed_chunks());
        self.tree.carry_over(&mut self.ledger);
        // What is carried over must not count, or a large heap would rotate without end.
        self.ledger.take_spending();
        self.flush();
        self.writer.restart_count();
        self.publish_settings();
        Ok(())
    }

    fn status(&self) -> String {
        let profiles = &self.ledger.profiles;
        let state = match (profiles.sampling, profiles.interval.bytes()) {
            (false, _) => "stopped".into(),
            (true, 0) => "sampling every allocation".into(),
            (true, bytes) => format!("sampling every {}", format_bytes(bytes as f64)),
        };
        let output = self.path.as_ref().map(|path| format!(", to {}", path.display())).unwrap_or_default();
        let (processes, seconds) = (self.tree.members.len(), self.clock.elapsed().as_secs_f64());
        let plural = if processes == 1 { "" } else { "es" };
        let (profile, samples) = (profiles.current, self.ledger.samples);
        format!(
            "{state}, profile {profile}, {processes} process{plural}, {samples} samples in \
             {seconds:.1} s{output}"
        )
        .replace(char::is_control, " ")
    }

    /// Whoever steers from outside may read the file next. The program is never kept waiting for the disk.
    fn reply_once_written(&mut self, sender: Sender, reply: Reply) {
        if matches!(sender, Sender::Pipe | Sender::Remote(_)) && reply.is_ok() {
            self.flush();
            let postman = self.inbox.postman.clone();
            self.writer.then(move || postman.post(Letter::Written(sender, reply)));
        } else {
            self.reply(sender, reply);
        }
    }

    pub(super) fn reply(&mut self, sender: Sender, reply: Reply) {
        match sender {
            Sender::Pipe => self.pipe.iter_mut().for_each(|pipe| pipe.reply(reply.clone())),
            Sender::Remote(client) => client.reply(reply),
            Sender::Signal(signal) => self.subject.signal(signal),
            Sender::Nobody => {}
            Sender::Mailbox(process, index, _) => {
                if let Some(member) = self.tree.members.get(&process) {
                    let mailbox = &member.feed.shared.ring().header.mailboxes[index];
                    mailbox.answer(reply.is_ok());
                    shared::wake(&mailbox.state);
                }
            }
        }
    }

    /// Serves the requests from inside the programs.
    pub(super) fn check_mailboxes(&mut self) {
        let (mut requests, mut text) = (Vec::new(), [0; TEXT_BYTES]);
        for (&process, member) in &self.tree.members {
            for (index, mailbox) in member.feed.shared.ring().header.mailboxes.iter().enumerate() {
                if let Some((length, caller)) = mailbox.take(&mut text) {
                    requests.push((
                        text[..length].to_vec(),
                        process,
                        Sender::Mailbox(process, index, caller),
                    ));
                }
            }
        }
        if !requests.is_empty() {
            self.tree.drain(&mut self.ledger, &self.clock);
        }
        for (line, process, sender) in requests {
            if line == EXITING { self.see_off(process, sender) } else { self.obey(&line, sender) }
        }
    }

    fn see_off(&mut self, process: ProcessId, sender: Sender) {
        let Some(member) = self.tree.members.get_mut(&process) else { return };
        member.exited_in_order = true;
        member.note_resident_peak(&mut self.ledger);
        member.survey(&mut self.ledger);
        let wanted = member.image.whole || self.tree.leak_check;
        if wanted && member.image.live.malloc_count() > 0 {
            return self.order_scan(ScanOrder {
                sender,
                at_exit: true,
                remaining: vec![process],
                failure: None,
            });
        }
        if wanted {
            self.ledger.encoder.note(&Note::Scan { process, whole: member.image.whole, at_exit: true });
        }
        member.image.leaving = true;
        self.reply(sender, Ok(None));
    }

    pub(super) fn scan_all(&mut self, sender: Sender) {
        let remaining = self.tree.members.keys().rev().copied().collect();
        self.order_scan(ScanOrder { sender, at_exit: false, remaining, failure: None });
    }

    fn order_scan(&mut self, order: ScanOrder) {
        self.scans.orders.push_back(order);
        self.advance_scans();
    }

    fn advance_scans(&mut self) {
        while self.scans.running.is_none()
            && let Some(order) = self.scans.orders.front_mut()
        {
            if let Some(process) = order.remaining.pop() {
                // One that has been scanned on its way out has nothing to add.
                let Some(member) = self
                    .tree
                    .members
                    .get(&process)
                    .filter(|it| it.is_in_step() && (order.at_exit || !it.exited_in_order))
                else {
                    continue;
                };
                let caller = match order.sender {
                    Sender::Mailbox(sender, _, caller) if sender == process => Some(caller),
                    _ => None,
                };
                let postman = self.inbox.postman.clone();
                scans::start(member, caller, move |progress| postman.post(Letter::Scan(progress)));
                self.scans.running = Some(process);
            } else if let Some(order) = self.scans.orders.pop_front() {
                self.reply_once_written(order.sender, order.failure.map_or(Ok(None), Err));
            }
        }
    }

    pub(super) fn follow_scan(&mut self, progress: Progress) {
        self.tree.drain(&mut self.ledger, &self.clock);
        let member = self.scans.running.and_then(|process| self.tree.members.get_mut(&process));
        match progress {
            Progress::Held(scan) => {
                drop(scan.send(member.and_then(|member| scans::snapshot(member, &self.ledger))))
            }
            Progress::Done(result) => {
                if let Some((member, order)) = member.zip(self.scans.orders.front_mut()) {
                    member.image.leaving |= order.at_exit;
                    match result {
                        Ok(findings) => scans::write(&findings, member, order.at_exit, &mut self.ledger),
                        Err(error) => {
                            let process = &member.image.process;
                            order.failure = Some(format!(
                                "{} (pid {}) was not scanned: {error}",
                                process.comm, process.pid
                            ));
                            self.ledger
                                .encoder
                                .note(&Note::NoScan { process: process.id, reason: error.to_string() });
                        }
                    }
                }
                self.scans.running = None;
                self.advance_scans();
            }
        }
    }
}
