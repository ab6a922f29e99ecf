//! The scans that have been asked for. They take turns, since a thread has only one tracer.

use std::collections::VecDeque;
use std::sync::Arc;

use super::results;
use super::run::{self, ProgressSender, ScanProgress};
use crate::format::{NoScanReason, Note, ProcessId};
use crate::record::control::{Reply, Requester};
use crate::record::ingest::{Ingest, RecordedProcess, WaitingThread};

/// The replies that have become due, which the caller must send.
pub type Answers = Vec<(Requester, Reply)>;

/// A scan of some processes, one after another.
struct Order {
    requester: Requester,
    at_exit: bool,
    remaining: VecDeque<ProcessId>,
    failure: Option<String>,
}

/// Runs the scans in the order in which they were asked for.
pub struct ScanQueue {
    orders: VecDeque<Order>,
    /// The process that the first order is at.
    running: Option<ProcessId>,
    report: ProgressSender,
}

impl ScanQueue {
    /// Whatever `report` is given, on another thread, must be brought to [`Self::follow`].
    pub fn new(report: impl Fn(ScanProgress) + Send + Sync + 'static) -> Self {
        Self { orders: VecDeque::new(), running: None, report: Arc::new(report) }
    }

    pub fn is_idle(&self) -> bool {
        self.orders.is_empty()
    }

    #[must_use]
    pub fn scan_all(&mut self, requester: Requester, ingest: &Ingest) -> Answers {
        let remaining = ingest.processes().iter().map(RecordedProcess::id).collect();
        self.orders.push_back(Order { requester, at_exit: false, remaining, failure: None });
        self.advance(ingest)
    }

    /// Deals with a process that is about to exit. Its thread is answered after the scan, if it gets one.
    #[must_use]
    pub fn on_exit(&mut self, thread: WaitingThread, ingest: &mut Ingest) -> Answers {
        let (id, requester) = (thread.process, Requester::Thread(thread));
        let wanted = ingest.processes().get(id).is_some_and(|it| ingest.processes().wants_exit_scan(it));
        let Some((process, recording)) = ingest.process_mut(id) else { return Vec::new() };
        process.note_announced_exit(recording);
        if wanted && process.state().live().malloc_count() > 0 {
            self.orders.push_back(Order { requester, at_exit: true, remaining: [id].into(), failure: None });
            return self.advance(ingest);
        }
        if wanted {
            recording.note(&Note::Scan { process: id, whole: process.state().is_whole(), at_exit: true });
        }
        process.state_mut().note_leaving();
        vec![(requester, Ok(None))]
    }

    /// Takes the running scan's next step.
    #[must_use]
    pub fn follow(&mut self, progress: ScanProgress, ingest: &mut Ingest) -> Answers {
        ingest.drain();
        let scanned = self.running.and_then(|id| ingest.process_mut(id));
        let result = match progress {
            ScanProgress::Held(scan) => {
                scan.send(scanned.and_then(|(process, recording)| run::snapshot(process, recording))).ok();
                return Vec::new();
            }
            ScanProgress::Done(result) => result,
        };
        if let Some(((process, recording), order)) = scanned.zip(self.orders.front_mut()) {
            if order.at_exit {
                process.state_mut().note_leaving();
            }
            match result {
                Ok(findings) => results::write(&findings, process, order.at_exit, recording),
                Err(error) => {
                    let (name, pid) = (process.name(), process.pid());
                    order.failure = Some(format!("{name} (pid {pid}) was not scanned: {error}"));
                    recording.note(&Note::NoScan {
                        process: process.id(),
                        reason: NoScanReason::Failed(error.to_string()),
                    });
                }
            }
        }
        self.running = None;
        self.advance(ingest)
    }

    /// Starts the next scan, unless one is running.
    fn advance(&mut self, ingest: &Ingest) -> Answers {
        let mut answers = Vec::new();
        while self.running.is_none()
            && let Some(order) = self.orders.front_mut()
        {
            if let Some(id) = order.remaining.pop_front() {
                // One that has been scanned on its way out has nothing to add.
                let is_worth_scanning =
                    |it: &&RecordedProcess| it.is_in_step() && (order.at_exit || !it.has_announced_exit());
                let Some(process) = ingest.processes().get(id).filter(is_worth_scanning) else { continue };
                let caller = match order.requester {
                    Requester::Thread(thread) if thread.process == id => Some(thread.caller),
                    _ => None,
                };
                run::start(process, caller, self.report.clone());
                self.running = Some(id);
            } else if let Some(order) = self.orders.pop_front() {
                answers.push((order.requester, order.failure.map_or(Ok(None), Err)));
            }
        }
        answers
    }
}
