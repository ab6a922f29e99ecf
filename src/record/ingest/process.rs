//! One recorded process: its queue, the state that its messages have built, and what `/proc` says of it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::time::clock_getcpuclockid;

use super::clock::ClockReading;
use super::drain::QueueReader;
use super::end_watch::EndWatch;
use super::lineage::writable_memory;
use super::profiles::Coverage;
use super::recording::OpenRecording;
use super::requests::{Request, WaitingThread};
use super::resident::ResidentWatch;
use super::shared::{self, SharedQueue};
use super::stack_tree::StackKey;
use super::state::ProcessState;
use super::title::Title;
use crate::format::{BlockNumber, GapCause, GapProcess, Process, ProcessId};
use crate::process::{Pid, maps, status};
use crate::wire::header::Fault;
use crate::wire::mailbox::TEXT_BYTES;

/// A process from its registration to its end or its next exec.
pub struct RecordedProcess {
    state: ProcessState,
    reader: QueueReader,
    end_watch: EndWatch,
    /// How many allocations were left of its exact start when its usage was last taken.
    exact_start_left: u32,
    registered_at: Instant,
    /// The process will publish nothing more.
    has_ended: bool,
    /// The process has sent [`Request::Exiting`].
    has_announced_exit: bool,
    /// The CPU time that the controller has been told of.
    counted_cpu_time: Duration,
    /// The number of the process's next sample when the controller was last told.
    next_block_when_counted: BlockNumber,
    resident: ResidentWatch,
    title: Title,
}

impl RecordedProcess {
    /// Looks up a process that has just registered, and writes it to the recording.
    pub(super) fn new(
        id: ProcessId,
        pid: Pid,
        end_watch: EndWatch,
        queue: SharedQueue,
        coverage: Coverage,
        recording: &mut OpenRecording,
    ) -> Self {
        queue.header().ordinal.store(id.0, Relaxed);
        let process = Process {
            id,
            pid: pid.0,
            comm: status::name(pid),
            command: status::command_line(pid),
            next_block: BlockNumber(0),
        };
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
            registered_at: Instant::now(),
            has_ended: false,
            has_announced_exit: false,
            counted_cpu_time: cpu_time(pid).unwrap_or_default(),
            next_block_when_counted: BlockNumber(0),
            resident: ResidentWatch::default(),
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
        // The program may have written a larger number there.
        let left = self.reader.header().exact_start.left.load(Relaxed).min(self.exact_start_left);
        let used = self.exact_start_left - left;
        self.exact_start_left = left;
        used
    }

    /// For how long the process has been recorded.
    pub fn age(&self) -> Duration {
        self.registered_at.elapsed()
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

    /// Whether the recorded blocks still describe the process's memory. They do not after an exec, or once
    /// the agent has turned off or its queue has been written over.
    pub fn is_in_step(&self) -> bool {
        !self.state.is_execing() && !self.state.is_scribbled() && self.reader.fault() == 0
    }

    /// Whether every event that it has published has been applied.
    pub fn is_drained(&self) -> bool {
        self.reader.is_caught_up()
    }

    /// Asks the kernel whether the process has ended, which the recorder may not have noticed yet.
    pub(super) fn has_died(&self) -> bool {
        self.end_watch.has_ended()
    }

    /// Whether [`Self::note_end`] has been called.
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Notes that the process will publish nothing more. The next drain takes its last events.
    pub fn note_end(&mut self) {
        self.has_ended = true;
    }

    pub fn has_announced_exit(&self) -> bool {
        self.has_announced_exit
    }

    pub fn note_announced_exit(&mut self, recording: &mut OpenRecording) {
        self.has_announced_exit = true;
        self.take_last_look(recording);
    }

    /// Records what can be known only while the process is still there.
    pub fn take_last_look(&mut self, recording: &mut OpenRecording) {
        self.count_cpu_time(recording);
        self.title.poll(self.state.process());
        self.note_resident_peak(recording);
        self.survey_modules(recording);
    }

    /// Tells the controller of the CPU time since it was last told, if the process has taken samples since
    /// then.
    pub(super) fn count_cpu_time(&mut self, recording: &mut OpenRecording) {
        let next_block = self.state.process().next_block;
        if next_block != self.next_block_when_counted
            && let Some(now) = cpu_time(self.pid())
        {
            recording.activity_mut().cpu_time += now.saturating_sub(self.counted_cpu_time);
            self.counted_cpu_time = now;
            self.next_block_when_counted = next_block;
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
    pub(super) fn drain(&mut self, recording: &mut OpenRecording, clock: &ClockReading, limit: u64) {
        self.reader.drain(&mut self.state, recording, clock, limit);
    }

    /// Takes what its threads have put in their mailboxes. Each must be answered.
    pub(super) fn take_requests(&self) -> impl Iterator<Item = (WaitingThread, Request)> {
        let mut text = [0; TEXT_BYTES];
        self.reader.header().mailboxes.iter().enumerate().filter_map(move |(index, mailbox)| {
            let (length, caller) = mailbox.take(&mut text)?;
            let thread = WaitingThread { process: self.id(), caller, mailbox: index };
            Some((thread, Request::parse(&text[..length])))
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

    /// Records the process's title and resident size. This also notices the end of a process that has no
    /// pidfd.
    pub(super) fn poll(&mut self, recording: &mut OpenRecording) {
        self.note_title(recording);
        self.title.poll(self.state.process());
        if self.end_watch.pidfd().is_none() && self.has_died() {
            self.note_end();
        } else {
            self.resident.poll(self.state.process(), self.reader.touched_bytes(), recording);
        }
    }

    fn note_resident_peak(&mut self, recording: &mut OpenRecording) {
        self.resident.note_peak(self.state.process(), self.reader.touched_bytes(), recording);
    }

    /// Writes a gap if the agent has turned off or its queue has been written over.
    pub(super) fn report_fault(&self, recording: &mut OpenRecording) {
        let cause = match self.reader.fault() {
            0 if !self.state.is_scribbled() => return,
            fault if fault == Fault::Stalled as u32 => GapCause::Stalled,
            fault if fault == Fault::NoMemory as u32 => GapCause::AgentOutOfMemory,
            _ => GapCause::Scribbled,
        };
        recording.gap(self.as_gap_process().with(cause));
    }

    /// The process, in the form in which a gap names it.
    pub fn as_gap_process(&self) -> GapProcess {
        self.state.as_gap_process()
    }

    /// Writes the title that was polled last, if it has changed.
    pub(super) fn note_title(&mut self, recording: &mut OpenRecording) {
        let change = self.title.take_change(self.state.process());
        // After an exec, what was polled may be the next program's command line.
        if let Some(note) = change
            && !self.state.is_execing()
        {
            recording.note(&note);
        }
    }

    /// Every stack that the process still refers to.
    pub(super) fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackKey> {
        self.state.stacks_mut()
    }

    /// Writes all that is known of the process to a new file.
    pub(super) fn carry_over(&mut self, recording: &mut OpenRecording) {
        self.state.carry_over(recording);
        self.resident.begin_file();
        self.title.begin_file();
        self.poll(recording);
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
    let clock = clock_getcpuclockid(pid.for_nix()).ok()?;
    clock.now().ok().map(Duration::from)
}
