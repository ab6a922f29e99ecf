//! Serves what the recorder is asked to do, by a control command or by a thread of a recorded program, and replies.

use super::Recorder;
use crate::process::Pid;
use crate::record::control::{self, Command, Pipe, RemainingWork, Reply, Requester};
use crate::record::ingest::{Request, WaitingThread};
use crate::record::scans::{self, Answers};
use crate::record::wakeups::Wakeup;

impl Recorder {
    /// Serves the requests from inside the programs.
    pub(super) fn serve_threads(&mut self) {
        let requests = self.ingest.processes().take_requests();
        if !requests.is_empty() {
            // A request must take effect after everything that its thread has published.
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
                Request::Exiting => self.on_exit(thread),
            }
        }
    }

    fn on_exit(&mut self, thread: WaitingThread) {
        let process = self.ingest.processes().get(thread.process);
        let is_subject = process.is_some_and(|process| process.pid() == self.subject.pid());
        if is_subject && self.subject.is_beside() {
            self.exiting = Some(thread);
        }
        let answers = self.scans.on_exit(thread, &mut self.ingest);
        self.send_answers(answers);
    }

    /// With `--daemonize`, lets the command exit once its last scan is over. The recording is finished first, unless
    /// other processes are to be recorded further. In that case the command waits only until the file is up to date.
    pub(super) fn let_command_exit(&mut self) {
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
            self.reply_after_flush(Requester::Thread(thread), Ok(None));
        }
    }

    /// Serves the commands that have come through the control pipe.
    pub(super) fn serve_pipe(&mut self) {
        while let Some(line) = self.wakeups.pipe().and_then(Pipe::next_command) {
            self.obey(&line, Requester::Pipe);
        }
    }

    /// Carries out one line of the control protocol.
    pub(super) fn obey(&mut self, line: &[u8], requester: Requester) {
        let next_step = match Command::parse(line) {
            Err(reason) => RemainingWork::Reply(Err(reason)),
            Ok(_) if self.finishing => RemainingWork::Reply(Err("the recording has been finished".into())),
            Ok(command) => control::carry_out(command, &mut self.ingest),
        };
        match next_step {
            RemainingWork::Reply(reply) => self.reply_when_ready(requester, reply),
            RemainingWork::Scan => self.scan_all(requester),
            RemainingWork::Finish => {
                self.end_early();
                self.awaiting_finish.push(requester);
            }
        }
    }

    pub(super) fn scan_before_end(&mut self, requester: Requester) {
        self.ingest.drain();
        let answers = self.scans.scan_before_end(requester, &mut self.ingest);
        self.send_answers(answers);
    }

    pub(super) fn scan_all(&mut self, requester: Requester) {
        let answers = self.scans.scan_all(requester, &self.ingest);
        self.send_answers(answers);
    }

    pub(super) fn send_answers(&mut self, answers: Answers) {
        for (requester, reply) in answers {
            self.reply_when_ready(requester, reply);
        }
    }

    /// Replies at once, unless the requester may go on to read the file.
    fn reply_when_ready(&mut self, requester: Requester, reply: Reply) {
        if requester.waits_for_the_file() && reply.is_ok() {
            self.reply_after_flush(requester, reply);
        } else {
            self.reply(requester, reply);
        }
    }

    /// Has the loop send the reply once everything so far is in the file.
    fn reply_after_flush(&mut self, requester: Requester, reply: Reply) {
        let sender = self.wakeups.sender();
        let recording = self.ingest.recording_mut();
        recording.flush();
        recording.writer().then(move || sender.send(Wakeup::Written(requester, reply)));
    }

    pub(super) fn reply(&mut self, requester: Requester, reply: Reply) {
        match requester {
            Requester::Pipe => {
                if let Some(pipe) = self.wakeups.pipe() {
                    pipe.reply(reply);
                }
            }
            Requester::Remote(client) => client.reply(reply),
            Requester::Thread(thread) => {
                let is_kept_waiting = self.exiting.is_some_and(|exiting| exiting.process == thread.process);
                if !is_kept_waiting {
                    self.ingest.processes().answer(thread, reply.is_ok());
                }
            }
            Requester::LeakQuestion(thread) => self.answer_leak_question(thread),
            Requester::Signal(signal) => self.subject.signal(signal),
            Requester::Nobody => {}
        }
    }

    /// Answers a thread whose scan has found lost blocks, once they have been compared with its suppressions.
    fn answer_leak_question(&mut self, thread: WaitingThread) {
        let sender = self.wakeups.sender();
        let answer = move |reply| sender.send(Wakeup::Written(Requester::Thread(thread), reply));
        let check = scans::check_suppressions(thread.process, self.options.has_leak, &self.ingest, answer);
        if check.is_none() {
            self.ingest.processes().answer(thread, true);
        }
    }
}
