//! Keeps those of a process's scans that a view may ask for.

use std::rc::Rc;
use std::time::Duration;

use super::selection::Window;
use crate::format::{Findings, NoCensus, Occasion, ScanStrength, Time};

/// What kind of scan a process had, and when.
#[derive(Clone, Copy, Debug)]
pub struct Scan {
    pub strength: ScanStrength,
    pub occasion: Occasion,
    pub no_census: Option<NoCensus>,
    pub time: Time,
}

impl Scan {
    /// Whether it was meant to be the last word on the process, so that the few blocks that came after it
    /// raise no doubt.
    pub fn is_final(&self) -> bool {
        self.occasion != Occasion::Meanwhile
    }
}

/// A scan with all that it found. Its stack and module ids are those of the profile, not of the file.
#[derive(Debug)]
pub struct ScanReport {
    pub scan: Scan,
    pub findings: Findings,
}

impl ScanReport {
    /// Whether the process has shut down between an earlier scan and this one: it was told to end, or it has
    /// freed a tenth of its heap before its exit.
    fn follows_shutdown(&self, previous: &Self) -> bool {
        let has_shrunk = self.findings.heap.bytes < previous.findings.heap.bytes / 10 * 9;
        self.scan.occasion == Occasion::Exit && (previous.scan.occasion == Occasion::End || has_shrunk)
    }
}

/// Of a process's scans up to `--at`, those that a view can choose. The others are not kept.
#[derive(Debug, Default)]
pub struct Scans {
    last: Option<Rc<ScanReport>>,
    /// This scan and the four below are chosen among those within `--time`.
    first_within: Option<Rc<ScanReport>>,
    last_within: Option<Rc<ScanReport>>,
    last_before_shutdown: Option<Rc<ScanReport>>,
    largest_heap: Option<Rc<ScanReport>>,
    largest_resident: Option<Rc<ScanReport>>,
    /// How many scans there are within `--time`.
    pub count: usize,
    /// The longest that any scan within `--time` held the process.
    pub longest_pause: Duration,
}

impl Scans {
    pub(super) fn add(&mut self, report: &Rc<ScanReport>, window: &Window) {
        self.last = Some(report.clone());
        if !window.contains(report.scan.time) {
            return;
        }
        self.count += 1;
        self.longest_pause = self.longest_pause.max(Duration::from_micros(report.findings.pause_micros));
        self.first_within.get_or_insert_with(|| report.clone());
        if !self.last_within.as_ref().is_some_and(|previous| report.follows_shutdown(previous)) {
            self.last_before_shutdown = Some(report.clone());
        }
        self.last_within = Some(report.clone());
        let offer = |kept: &mut Option<Rc<ScanReport>>, size: fn(&Findings) -> u64| {
            let is_largest = kept.as_ref().is_none_or(|kept| size(&kept.findings) < size(&report.findings));
            // `--at` asks for the last scan up to that time, whatever its size.
            if is_largest || window.at.is_some() {
                *kept = Some(report.clone());
            }
        };
        offer(&mut self.largest_heap, |findings| findings.heap.bytes);
        offer(&mut self.largest_resident, |findings| findings.residence.total());
    }

    /// The scan whose verdicts count.
    pub fn last(&self) -> Option<&Rc<ScanReport>> {
        self.last.as_ref()
    }

    /// The scan with the most bytes in blocks.
    pub fn largest(&self) -> Option<&Rc<ScanReport>> {
        self.largest_heap.as_ref()
    }

    pub fn most_resident(&self) -> Option<&Rc<ScanReport>> {
        self.largest_resident.as_ref()
    }

    /// The last scan within `--time`.
    pub fn last_in_window(&self) -> Option<&Rc<ScanReport>> {
        self.last_within.as_ref()
    }

    /// The two scans between which growth is measured. They are the same if there is only one.
    pub fn ends_of_growth(&self) -> Option<(&Rc<ScanReport>, &Rc<ScanReport>)> {
        self.first_within.as_ref().zip(self.last_before_shutdown.as_ref())
    }
}
