//! How to record again, so as to learn what this recording cannot tell.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Advice;
use super::commands::{command_line, option, pid_list};
use crate::format::{NoScanReason, ScanSource};
use crate::profile::{NamePattern, ProcessImage};

/// With this option every block has a stack, and every process is scanned however long that takes.
pub(super) const LEAK_CHECK: &str = "--leak-check";
/// A process that aborts or is killed with a smaller heap has hardly run out of memory.
pub(super) const LARGE_HEAP: f64 = (32 << 20) as f64;
/// A longer command would swamp the sentence that it is in, so the sentence names only the options.
const LONGEST_COMMAND: usize = 200;
/// An advised attach names at most this many processes.
const MOST_NAMED_PROCESSES: usize = 8;

impl<'a> Advice<'a> {
    /// Says how to record the same program from its start with other options.
    fn record_again(self, options: &str) -> String {
        match self.record_command(options) {
            Some(command) if command.len() <= LONGEST_COMMAND => format!("run `{command}`"),
            Some(_) => format!("record it again with {options}"),
            None => format!("start it under `memrec record {options}`"),
        }
    }

    /// Says how to get a stack and a verdict for every block.
    pub fn way_to_every_leak(self) -> String {
        self.record_again(LEAK_CHECK)
    }

    /// Says how to get figures without a sampling error.
    pub fn way_to_exact_figures(self) -> String {
        self.record_again("--sample exact")
    }

    /// Says how to get holders from an allocator whose own records memrec cannot read.
    pub fn way_to_holders_without_census(self) -> String {
        self.record_again("--sample exact --scan peak")
    }

    /// Says how to get a scan of the heap at its largest.
    pub fn way_to_peak(self) -> String {
        if self.facts.scans_peaks {
            return "call memrec_scan() there, since it was too brief to be scanned from outside".into();
        }
        format!("{}, or call memrec_scan() there if the peak is brief", self.record_again("--scan peak"))
    }

    /// Says how to get several scans of one process.
    pub fn way_to_repeated_scans(self) -> String {
        if let Some(command) = self.attach_for_growth() {
            return format!("run `{command}`");
        }
        let (period, _) = self.period_and_duration();
        self.record_again(&format!("--scan {period}"))
    }

    /// The command that scans the largest process several times, if that is still running.
    pub(super) fn attach_for_growth(self) -> Option<String> {
        let pid = self.running_processes().first()?.process.pid;
        let (period, duration) = self.period_and_duration();
        Some(format!("memrec record --scan {period} --duration {duration} -p {pid}"))
    }

    /// How often to scan, so that a run as long as this one has time for several scans, and for how long to attach.
    fn period_and_duration(self) -> (&'static str, &'static str) {
        if self.facts.only_scans.is_some() {
            return ("10s", "30s");
        }
        match self.facts.end.seconds() {
            60.0.. => ("10s", "60s"),
            5.0.. => ("1s", "10s"),
            _ => ("200ms", "2s"),
        }
    }

    /// Says how to learn who allocates the lost blocks that have no stacks.
    pub fn way_to_stacks_of_leaks(self) -> String {
        if !self.is_scan_of_running() {
            return self.way_to_every_leak();
        }
        let running = self.running_processes();
        let pids = pid_list(running.into_iter().take(MOST_NAMED_PROCESSES));
        format!("run `memrec record {LEAK_CHECK} --duration 30s -p {pids}` while it loses more")
    }

    /// Says how to get the scan that a process lacks. There is no advice where the recorded reason has its own.
    pub fn way_to_scan(self, image: &ProcessImage) -> Option<String> {
        let Some(reason) = &image.no_scan else {
            return Some(if self.is_left_running(image) {
                format!(
                    "`memrec scan -p {}` shows what it has lost and who holds the rest",
                    image.process.pid
                )
            } else if image.ended.is_some() {
                self.way_to_every_leak()
            } else {
                format!("{} to its end, or `memrec ctl scan` while it is recorded", self.way_to_every_leak())
            });
        };
        // A scan of a sampled program finds a small leak without its stack, which would take yet another run. So
        // these remedies record every block too.
        let next_time = if self.facts.exact() {
            "next time".into()
        } else {
            format!("{}, and", self.way_to_every_leak())
        };
        Some(match reason {
            NoScanReason::Worded(_) | NoScanReason::Failed(_) => return None,
            NoScanReason::TooCostly => format!("to scan it all the same, {}", self.way_to_every_leak()),
            NoScanReason::OutOfMemory => {
                format!("to see who holds the heap before that, {}", self.record_again("--scan limit"))
            }
            NoScanReason::Vanished if self.facts.fatal_signal(image).is_some() => format!(
                "{next_time} run `memrec ctl scan` first, or stop it by sending SIGTERM to memrec, which scans \
                 before it passes that on"
            ),
            // Whoever killed it may have gone by a limit that memrec cannot see, so `--scan limit` would not do.
            NoScanReason::Vanished if image.most_resident as f64 >= LARGE_HEAP && !self.facts.scans_peaks => {
                format!("to see who holds the heap as it grows, {}", self.record_again("--scan peak"))
            }
            NoScanReason::Vanished | NoScanReason::Exec | NoScanReason::ImmediateExit => {
                format!("{next_time} run `memrec ctl scan` or call memrec_scan() before that")
            }
        })
    }

    /// The option that limits a gate to the largest process that was scanned. A test's helper is often killed
    /// before its scan, and is seldom what the gate is about.
    pub fn option_without_unscanned(self) -> Option<String> {
        let seen = self.answer.seen();
        let is_unscanned = |image: &&ProcessImage| image.scan.is_none();
        let unscanned_names: BTreeSet<_> =
            seen.processes().filter(is_unscanned).map(|image| &image.process.comm).collect();
        let others = seen.processes().filter(|image| !unscanned_names.contains(&image.process.comm));
        let largest = others.max_by_key(|image| image.most_resident)?;
        let pattern = NamePattern::literal(&largest.process.comm)?;
        Some(command_line(&option("--comm", &[pattern])))
    }

    /// The processes that memrec has left running, the largest first.
    fn running_processes(self) -> Vec<&'a ProcessImage> {
        let mut running: Vec<_> =
            self.answer.seen().processes().filter(|image| self.is_left_running(image)).collect();
        running.sort_by_key(|image| Reverse(image.most_resident));
        running
    }

    /// Whether `memrec scan -p` made the recording.
    pub fn is_scan_of_running(self) -> bool {
        self.facts.only_scans.as_ref().is_some_and(|source| !matches!(source, ScanSource::Core { .. }))
    }

    /// Whether memrec entered or scanned a running process, and left it running.
    fn is_left_running(self, image: &ProcessImage) -> bool {
        if self.facts.only_scans.is_some() {
            return self.is_scan_of_running();
        }
        self.facts.attached && image.ended.is_none()
    }
}
