//! The queue of the scans that have been asked for. No process has two scans at the same time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish};
use rustc_hash::FxHashSet;

use super::heritage::Heritage;
use super::order::{Purpose, RunningScan, ScanOrder};
use super::policy::{LastScanBudget, ProcessSize};
use super::results::{self, ScanContext};
use super::room;
use super::run::{self, ProgressSender, ScanProgress, ScanStep};
use super::triggers::Triggers;
use crate::format::{NoScanReason, Note, ProcessId, ScanFailure};
use crate::record::control::{Reply, Requester};
use crate::record::ingest::{Ingest, RecordedProcess, WaitingThread};
use crate::record::options::RecordOptions;
use crate::scan::{Scanned, Snapshot};

/// More scans at the same time would only compete for the processors and for memory.
const MAX_RUNNING: usize = 4;
/// A scan that takes longer than this is shown on the terminal.
const SHOWN_AFTER: Duration = Duration::from_secs(1);

/// The replies that have become due, which the caller must send.
pub type Answers = Vec<(Requester, Reply)>;

pub struct ScanQueue {
    orders: Vec<ScanOrder>,
    triggers: Triggers,
    last_scan_budget: LastScanBudget,
    heritage: Heritage,
    /// The processes that have had their last leak check before their end.
    checked: FxHashSet<ProcessId>,
    report: ProgressSender,
    always_at_end: bool,
    spinner: Option<ProgressBar>,
}

impl ScanQueue {
    /// The scans' threads call `report` with their progress, which the caller must pass on to [`Self::follow`].
    pub fn new(options: &RecordOptions, report: impl Fn(ScanProgress) + Send + Sync + 'static) -> Self {
        Self {
            orders: Vec::new(),
            triggers: Triggers::new(options),
            last_scan_budget: LastScanBudget::new(),
            heritage: Heritage::default(),
            checked: FxHashSet::default(),
            report: Arc::new(report),
            always_at_end: options.always_scans_at_end(),
            spinner: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.orders.is_empty()
    }

    /// Whether the processes are being given their last scans.
    pub fn is_ending(&self) -> bool {
        self.orders.iter().any(|order| order.purpose == Purpose::End)
    }

    /// Scans every process, whatever that costs.
    #[must_use]
    pub fn scan_all(&mut self, requester: Requester, ingest: &Ingest) -> Answers {
        let all = ingest.processes().iter().map(RecordedProcess::id);
        self.order(requester, Purpose::Meanwhile, all.collect(), ingest)
    }

    /// Gives a last scan to every process for which that is worth the cost.
    #[must_use]
    pub fn scan_before_end(&mut self, requester: Requester, ingest: &mut Ingest) -> Answers {
        let running = ingest.processes().iter().filter(|process| !process.has_announced_exit());
        let mut chosen: VecDeque<ProcessId> = running.map(RecordedProcess::id).collect();
        chosen.retain(|&id| self.grants_last_scan(id, ingest));
        self.order(requester, Purpose::End, chosen, ingest)
    }

    /// Deals with a process that is about to exit. Its thread is answered once the process has been read.
    #[must_use]
    pub fn on_exit(&mut self, thread: WaitingThread, ingest: &mut Ingest) -> Answers {
        let id = thread.process;
        let Some((process, recording)) = ingest.process_mut(id) else { return Vec::new() };
        process.note_announced_exit(recording);
        if process.is_in_step() && self.grants_last_scan(id, ingest) {
            return self.order_for(thread, Purpose::Exit, ingest);
        }
        note_leaving(id, ingest);
        refusal(thread)
    }

    /// Deals with a process that is about to abort. A signal handler may still keep the process alive.
    #[must_use]
    pub fn on_abort(&mut self, thread: WaitingThread, ingest: &mut Ingest) -> Answers {
        let id = thread.process;
        let Some((process, recording)) = ingest.process_mut(id) else { return Vec::new() };
        process.take_last_look(recording);
        // Threads often run out of memory together, and a second one must not end the process under the scan.
        let is_aborting = self.orders.iter().any(|order| order.purpose == Purpose::Abort && order.covers(id));
        if is_aborting || self.grants_last_scan(id, ingest) {
            return self.order_for(thread, Purpose::Abort, ingest);
        }
        refusal(thread)
    }

    /// Scans a process that asks whether it has a leak. If it may have, the answer is for
    /// [`Requester::LeakQuestion`].
    #[must_use]
    pub fn on_leak_question(&mut self, thread: WaitingThread, ingest: &Ingest) -> Answers {
        self.order_for(thread, Purpose::LeakQuestion, ingest)
    }

    /// Gives a process its last scan ahead of its exit. As with LeakSanitizer, only its first such request counts.
    #[must_use]
    pub fn on_last_leak_check(&mut self, thread: WaitingThread, ingest: &Ingest) -> Answers {
        if self.checked.contains(&thread.process) {
            return refusal(thread);
        }
        self.order_for(thread, Purpose::LastLeakCheck, ingest)
    }

    /// Scans the processes that are at a peak or near a limit, and returns how soon to call this again.
    #[must_use]
    pub fn watch(&mut self, ingest: &Ingest) -> (Answers, Duration) {
        let is_busy = |id| self.orders.iter().any(|order| order.covers(id));
        let due = self.triggers.check(ingest, is_busy);
        let mut answers = self.order(Requester::Nobody, Purpose::NearLimit, due.near_limit.into(), ingest);
        answers.extend(self.order(Requester::Nobody, Purpose::Meanwhile, due.at_peak.into(), ingest));
        (answers, due.until_next_check)
    }

    /// Forgets the processes that are gone.
    pub fn tidy(&mut self, ingest: &Ingest) {
        self.checked.retain(|&id| ingest.processes().get(id).is_some());
        self.heritage.tidy(ingest);
    }

    /// Acts on what the thread of a running scan has reported.
    #[must_use]
    pub fn follow(&mut self, progress: ScanProgress, ingest: &mut Ingest) -> Answers {
        let ScanProgress { process: id, step } = progress;
        ingest.drain();
        let Some(index) = self.orders.iter().position(|order| order.is_scanning(id)) else {
            return Vec::new();
        };
        match step {
            ScanStep::Held(reply) => {
                reply.send(self.take_snapshot(index, id, ingest)).ok();
                Vec::new()
            }
            ScanStep::Read(reply) => {
                let has_caller_left = match self.orders[index].requester {
                    Requester::Thread(thread) => !ingest.processes().is_waiting(thread),
                    _ => false,
                };
                reply.send(has_caller_left).ok();
                Vec::new()
            }
            ScanStep::Released => self.let_end(index, id, ingest),
            ScanStep::Done(result) => {
                let mut answers = self.let_end(index, id, ingest);
                self.conclude(index, result, ingest);
                answers.extend(self.advance(ingest));
                self.spinner = None;
                answers
            }
        }
    }

    /// Gathers what the recorder knows of a process that the order at `index` is holding.
    fn take_snapshot(&mut self, index: usize, id: ProcessId, ingest: &mut Ingest) -> Option<Snapshot> {
        let inheritance = self.heritage.inheritance_of(ingest.processes().get(id)?, ingest);
        let room = room::for_one_of(self.running_scans().count());
        let order = &mut self.orders[index];
        let running = order.running.as_mut()?;
        let (process, recording) = ingest.process_mut(id)?;
        self.heritage.note_scan(id);
        self.triggers.note_scan(process);
        // The variables of a library that has never allocated may still hold a block.
        if order.purpose != Purpose::Exit {
            process.survey_modules(recording);
        }
        recording.note(&Note::ScanBegan { process: id });
        running.context = Some(ScanContext::of(process, recording));
        run::snapshot(process, inheritance, room, recording)
    }

    fn running_scans(&self) -> impl Iterator<Item = &RunningScan> {
        self.orders.iter().flat_map(|order| &order.running)
    }

    /// Answers a process that waits to exit or to abort, since it need not wait for the analysis.
    fn let_end(&mut self, index: usize, id: ProcessId, ingest: &mut Ingest) -> Answers {
        let order = &mut self.orders[index];
        match order.purpose {
            Purpose::Exit => note_leaving(id, ingest),
            Purpose::Abort => {}
            _ => return Vec::new(),
        }
        let requester = std::mem::replace(&mut order.requester, Requester::Nobody);
        vec![(requester, Ok(None))]
    }

    /// Writes the result of the running scan of the order at `index` into the recording.
    fn conclude(&mut self, index: usize, result: Result<Box<Scanned>, ScanFailure>, ingest: &mut Ingest) {
        let order = &mut self.orders[index];
        let Some(RunningScan { process: id, pid, name, context, .. }) = order.running.take() else { return };
        // A scan has no context if its process ended before the snapshot.
        let result = result.and_then(|scanned| Ok((scanned, context.ok_or(ScanFailure::Ended)?)));
        match result {
            Ok((mut scanned, context)) => {
                order.has_found_lost_blocks = results::has_lost_blocks(&scanned);
                if order.purpose == Purpose::LastLeakCheck {
                    self.checked.insert(id);
                }
                self.heritage.note_lost(id, std::mem::take(&mut scanned.outcome.lost));
                self.triggers.note_pause(id, scanned.pause);
                if let Some((process, recording)) = ingest.process_mut(id) {
                    process.state_mut().note_freed(&scanned.outcome.freed, recording);
                }
                results::write(id, order.purpose.occasion(), *scanned, &context, ingest.recording_mut());
            }
            Err(failure) => {
                order.failure = Some(format!("{name} (pid {pid}) was not scanned: {failure}"));
                let reason = NoScanReason::Failed(failure);
                ingest.recording_mut().note(&Note::NoScan { process: id, reason });
            }
        }
        ingest.recording_mut().note(&Note::ScanEnded { process: id });
        // The recorder may be killed with the program at any moment, so the result goes to the file now. Scans at
        // exit are too frequent for that.
        if order.purpose != Purpose::Exit {
            ingest.recording_mut().flush();
            room::give_back();
        }
    }

    /// Decides whether a process gets a last scan. If the scan is too costly, the recording is told so.
    fn grants_last_scan(&mut self, id: ProcessId, ingest: &mut Ingest) -> bool {
        let Some((process, recording)) = ingest.process_mut(id) else { return false };
        if self.checked.contains(&id) {
            return false;
        }
        // Recording every block of a process has already cost more than its scan will.
        let is_granted = self.always_at_end
            || process.state().is_whole()
            || self.last_scan_budget.grant(ProcessSize::of(process).cost(), process.age());
        if !is_granted {
            recording.note(&Note::NoScan { process: id, reason: NoScanReason::TooCostly });
        }
        is_granted
    }

    fn order_for(&mut self, thread: WaitingThread, purpose: Purpose, ingest: &Ingest) -> Answers {
        self.order(Requester::Thread(thread), purpose, [thread.process].into(), ingest)
    }

    fn order(
        &mut self,
        requester: Requester,
        purpose: Purpose,
        processes: VecDeque<ProcessId>,
        ingest: &Ingest,
    ) -> Answers {
        self.orders.push(ScanOrder::new(requester, purpose, processes));
        self.advance(ingest)
    }

    /// Starts the scans that can start, and answers the orders that are done.
    fn advance(&mut self, ingest: &Ingest) -> Answers {
        let mut busy: Vec<ProcessId> = self.running_scans().map(|running| running.process).collect();
        for order in &mut self.orders {
            while order.running.is_none()
                && busy.len() < MAX_RUNNING
                && let Some(id) = order.remaining.pop_front_if(|id| !busy.contains(id))
            {
                order.running = start_scan(order, id, ingest, &self.report);
                if order.running.is_some() {
                    busy.push(id);
                }
            }
        }
        self.orders.extract_if(.., |order| order.is_done()).map(ScanOrder::into_answer).collect()
    }

    /// Shows a spinner on the terminal for as long as some scan is taking long.
    pub fn show_progress(&mut self) {
        let Some(slow) = self.running_scans().find(|running| running.began.elapsed() >= SHOWN_AFTER) else {
            self.spinner = None;
            return;
        };
        let name = slow.name.replace(char::is_control, " ");
        let seconds = slow.began.elapsed().as_secs();
        let message = format!("memrec: scanning {name} (pid {}), {seconds} s so far", slow.pid);
        let new_spinner = || ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let spinner = self.spinner.get_or_insert_with(new_spinner);
        spinner.set_message(message);
        spinner.tick();
    }
}

/// Starts an order's scan of one process. Returns `None` if the process is gone or cannot be scanned now.
fn start_scan(
    order: &ScanOrder,
    id: ProcessId,
    ingest: &Ingest,
    report: &ProgressSender,
) -> Option<RunningScan> {
    let process = ingest.processes().get(id)?;
    // A process that is exiting has a scan of its own for that, and any other would add nothing.
    let is_needless = process.has_announced_exit() && order.purpose != Purpose::Exit;
    if is_needless || !process.is_in_step() {
        return None;
    }
    let caller = match order.requester {
        Requester::Thread(thread) if thread.process == id => Some(thread.caller),
        _ => None,
    };
    let is_urgent = order.purpose == Purpose::NearLimit;
    run::start(process, caller, is_urgent, report.clone());
    let name = process.name().to_owned();
    Some(RunningScan { process: id, pid: process.pid(), name, began: Instant::now(), context: None })
}

fn refusal(thread: WaitingThread) -> Answers {
    vec![(Requester::Thread(thread), Err("it is not scanned".into()))]
}

fn note_leaving(id: ProcessId, ingest: &mut Ingest) {
    if let Some((process, _)) = ingest.process_mut(id) {
        process.state_mut().note_leaving();
    }
}
