//! One recorded process image: its queue, what the queue has said, and what `/proc` says.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::time::clock_getcpuclockid;

use super::clock::Reading;
use super::drain::QueueReader;
use super::end_watch::EndWatch;
use super::lineage::writable_memory;
use super::profiles::Coverage;
use super::recording::OpenRecording;
use super::shared::{self, SharedQueue};
use super::stack_tree::StackKey;
use super::state::ProcessState;
use super::title::Title;
use crate::format::{BlockNumber, GapCause, GapProcess, Note, Process, ProcessId};
use crate::process::status::{self, Status};
use crate::process::{Pid, maps};
use crate::wire::header::Fault;
use crate::wire::mailbox::{ABORTING, CallerState, EXITING, LAST_LEAK_CHECK, LEAK_QUESTION, TEXT_BYTES};
use crate::wire::patching::PATCH_MODULE;

/// What a thread of the program asks for.
pub enum Request {
    /// A line of the control protocol.
    Command(Vec<u8>),
    /// Its process is about to exit, and can be scanned until the thread is answered.
    Exiting,
    /// The same, for a process that is about to abort.
    Aborting,
    /// It is to be scanned, and the thread told whether it has a leak.
    LeakQuestion,
    /// It is to be scanned now, and not at its exit.
    LastLeakCheck,
    /// The module at this address may have an allocator, and none of its code runs until the answer.
    Patch(u64),
}

/// A thread that waits at a mailbox for its answer.
#[derive(Clone, Copy)]
pub struct WaitingThread {
    pub process: ProcessId,
    pub caller: CallerState,
    mailbox: usize,
}

/// A process from its registration to its end or its next exec.
pub struct RecordedProcess {
    state: ProcessState,
    reader: QueueReader,
    end_watch: EndWatch,
    /// What was left of its exact start when that was last charged for.
    exact_start_left: u32,
    registered: Instant,
    /// It will write no more.
    ended: bool,
    /// It has sent [`Request::Exiting`].
    announced_exit: bool,
    /// The anonymous and file-backed bytes that were written last.
    resident: (u64, u64),
    most_file_backed: u64,
    /// Its CPU time when that was last counted, and the number of its next sample then.
    counted: (Duration, BlockNumber),
    title: Title,
}

impl RecordedProcess {
    /// Writes the process to the recording.
    pub(super) fn new(
        id: ProcessId,
        pid: Pid,
        end_watch: EndWatch,
        queue: SharedQueue,
        coverage: Coverage,
        recording: &mut OpenRecording,
    ) -> Self {
        queue.header().ordinal.store(id.0, Relaxed);
        let (comm, command) = (status::name(pid), status::command_line(pid));
        let process = Process { id, pid: pid.0, comm, command, next_block: BlockNumber(0) };
        recording.encoder().process(&process);
        let mut state = ProcessState::new(process, coverage);
        let mappings = maps::read(pid).unwrap_or_default();
        state.code_mut().survey(&mappings, recording.modules_mut());
        if recording.profiles().may_sample() {
            state.lineage_mut().first_memory = writable_memory(&mappings);
        }
        let exact_start_left = queue.header().exact_start.left.load(Relaxed);
        Self {
            state,
            reader: QueueReader::new(queue),
            end_watch,
            exact_start_left,
            registered: Instant::now(),
            ended: false,
            announced_exit: false,
            resident: (0, 0),
            most_file_backed: 0,
            counted: (cpu_time(pid).unwrap_or_default(), BlockNumber(0)),
            title: Title::default(),
        }
    }

    pub fn id(&self) -> ProcessId {
        self.state.process().id
    }

    pub fn pid(&self) -> Pid {
        Pid(self.state.process().pid)
    }

    pub fn name(&self) -> &str {
        &self.state.process().comm
    }

    /// Whether every allocation since its exec or its fork has been recorded and kept.
    pub fn has_missed_none(&self) -> bool {
        match self.state.coverage() {
            Coverage::Every => true,
            Coverage::Sampled => self.reader.header().exact_start.goes_on(),
            Coverage::Interrupted => false,
        }
    }

    /// How many allocations its exact start has taken since the last call.
    pub(super) fn take_exact_start_usage(&mut self) -> u32 {
        let left = self.reader.header().exact_start.left.load(Relaxed).min(self.exact_start_left);
        std::mem::replace(&mut self.exact_start_left, left) - left
    }

    /// For how long it has been recorded.
    pub fn age(&self) -> Duration {
        self.registered.elapsed()
    }

    pub fn state(&self) -> &ProcessState {
        &self.state
    }

    pub fn state_mut(&mut self) -> &mut ProcessState {
        &mut self.state
    }

    pub(super) fn end_watch(&self) -> &EndWatch {
        &self.end_watch
    }

    /// Whether its blocks are still those of the memory that the pid has now.
    pub fn is_in_step(&self) -> bool {
        !self.state.is_execing() && !self.state.is_scribbled() && self.reader.fault() == 0
    }

    /// Whether every event that it has published has been applied.
    pub fn is_drained(&self) -> bool {
        self.reader.is_caught_up()
    }

    /// Asks the kernel, which may know before the recorder has been told.
    pub(super) fn has_died(&self) -> bool {
        self.end_watch.has_ended()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Notes that it will write no more. The next drain takes its last events.
    pub fn note_end(&mut self) {
        self.ended = true;
    }

    pub fn has_announced_exit(&self) -> bool {
        self.announced_exit
    }

    pub fn note_announced_exit(&mut self, recording: &mut OpenRecording) {
        self.announced_exit = true;
        self.take_last_look(recording);
    }

    /// Records what can be known only while the process is still there.
    pub fn take_last_look(&mut self, recording: &mut OpenRecording) {
        self.count_cpu_time(recording);
        self.title.poll(self.state.process());
        self.note_resident_peak(recording);
        self.survey_modules(recording);
    }

    /// Tells the controller of the CPU time in which its latest samples were taken.
    pub(super) fn count_cpu_time(&mut self, recording: &mut OpenRecording) {
        let (before, next_block) = (self.counted, self.state.process().next_block);
        if next_block != before.1
            && let Some(now) = cpu_time(self.pid())
        {
            recording.activity_mut().cpu_time += now.saturating_sub(before.0);
            self.counted = (now, next_block);
        }
    }

    pub(super) fn begin_round(&mut self) {
        self.reader.begin_round(&mut self.state);
    }

    /// The stamp of the round's next message.
    pub(super) fn next_stamp(&self) -> Option<u64> {
        self.reader.next_stamp()
    }

    /// Applies the round's messages up to the stamp `limit`.
    pub(super) fn drain(&mut self, recording: &mut OpenRecording, clock: &Reading, limit: u64) {
        self.reader.drain(&mut self.state, recording, clock, limit);
    }

    /// Takes what its threads have put in their mailboxes. Each must be answered.
    pub(super) fn take_requests(&self) -> impl Iterator<Item = (WaitingThread, Request)> {
        let mut text = [0; TEXT_BYTES];
        self.reader.header().mailboxes.iter().enumerate().filter_map(move |(index, mailbox)| {
            let (length, caller) = mailbox.take(&mut text)?;
            let line = &text[..length];
            let request = match line.strip_prefix(PATCH_MODULE).and_then(<[u8]>::first_chunk) {
                Some(&address) => Request::Patch(u64::from_le_bytes(address)),
                None if line == EXITING => Request::Exiting,
                None if line == ABORTING => Request::Aborting,
                None if line == LEAK_QUESTION => Request::LeakQuestion,
                None if line == LAST_LEAK_CHECK => Request::LastLeakCheck,
                None => Request::Command(line.to_vec()),
            };
            Some((WaitingThread { process: self.id(), caller, mailbox: index }, request))
        })
    }

    pub(super) fn is_waiting(&self, thread: WaitingThread) -> bool {
        self.reader.header().mailboxes[thread.mailbox].is_awaited()
    }

    pub(super) fn answer(&self, thread: WaitingThread, granted: bool) {
        let mailbox = &self.reader.header().mailboxes[thread.mailbox];
        mailbox.answer(granted);
        shared::wake(&mailbox.state);
    }

    /// Takes in the modules that no stack has named.
    pub fn survey_modules(&mut self, recording: &mut OpenRecording) {
        if !self.state.is_execing() {
            let mappings = maps::read(self.pid()).unwrap_or_default();
            self.state.code_mut().survey(&mappings, recording.modules_mut());
        }
    }

    /// This also notices the end of a process that has no descriptor to report it.
    pub(super) fn poll_resident(&mut self, recording: &mut OpenRecording) {
        self.note_title(recording);
        self.title.poll(self.state.process());
        if self.end_watch.pidfd().is_none() && self.has_died() {
            self.note_end();
        } else if let Some((anonymous, file)) = status::resident(self.pid()) {
            self.note_resident(anonymous, file, recording);
        }
    }

    fn note_resident(&mut self, anonymous: u64, file: u64, recording: &mut OpenRecording) {
        self.most_file_backed = self.most_file_backed.max(file);
        let file = file.saturating_sub(self.reader.touched_bytes());
        if std::mem::replace(&mut self.resident, (anonymous, file)) != (anonymous, file) {
            recording.note(&Note::Resident { process: self.id(), anonymous, file });
        }
    }

    /// The kernel's high-water mark catches what polling misses.
    fn note_resident_peak(&mut self, recording: &mut OpenRecording) -> Option<()> {
        let status = Status::of(self.pid());
        let bytes = |field| status.number(field).map(|kib| kib << 10);
        let file = bytes("RssFile")? + bytes("RssShmem")?;
        self.note_resident(bytes("RssAnon")?, file, recording);
        // What was file-backed then is unknown, so this takes the most that it is known to have been.
        let anonymous = bytes("VmHWM")?.saturating_sub(self.most_file_backed);
        recording.note(&Note::ResidentPeak { process: self.id(), anonymous });
        Some(())
    }

    /// Says why its agent has turned off, if it has.
    pub(super) fn report_fault(&self, recording: &mut OpenRecording) {
        let cause = match self.reader.fault() {
            0 if !self.state.is_scribbled() => return,
            fault if fault == Fault::Stalled as u32 => GapCause::Stalled,
            fault if fault == Fault::NoMemory as u32 => GapCause::AgentOutOfMemory,
            _ => GapCause::Scribbled,
        };
        recording.gap(self.as_gap_process().with(cause));
    }

    /// The process as a gap of its own names it.
    pub fn as_gap_process(&self) -> GapProcess {
        self.state.as_gap_process()
    }

    /// Writes the title that was polled last, if it has changed.
    pub(super) fn note_title(&mut self, recording: &mut OpenRecording) {
        if let Some(note) = self.title.take_change(self.state.process()).filter(|_| !self.state.is_execing())
        {
            recording.note(&note);
        }
    }

    /// Every stack that it still refers to.
    pub(super) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackKey> {
        self.state.stacks_mut()
    }

    /// States the process in a new file.
    pub(super) fn carry_over(&mut self, recording: &mut OpenRecording) {
        self.state.carry_over(recording);
        self.resident = (0, 0);
        self.title.begin_file();
        self.poll_resident(recording);
    }

    /// Ends the recording of a process that runs on.
    pub(super) fn let_go(&mut self, recording: &mut OpenRecording) {
        self.note_title(recording);
        self.note_resident_peak(recording);
        self.reader.discard_segments();
    }
}

/// The CPU time of all of a process's threads, past and present.
fn cpu_time(pid: Pid) -> Option<Duration> {
    Some(clock_getcpuclockid(pid.for_nix()).ok()?.now().ok()?.into())
}
