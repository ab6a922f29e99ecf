//! What happened when, apart from allocations: resident memory, scans, and changes of the interval.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::levels::Edges;
use crate::format::{Note, ProcessId, Time};
use crate::profile::{Facts, ProcessImage, Step, StepKind, detection_limit};

/// When a process has more resident sizes than this, they are thinned to half as many.
const MAX_RESIDENT_POINTS: usize = 256;

/// Collects these things from the steps of a replay.
#[derive(Default)]
pub struct History {
    /// Where each running process is in `resident`, which is in the order of the profile's images.
    images: FxHashMap<ProcessId, usize>,
    resident: Vec<ResidentSeries>,
    /// The time of each scan, and the index of its process.
    scans: Vec<(Time, usize)>,
    /// When each process was last held. Its scan's results come later, perhaps after its end.
    held: FxHashMap<ProcessId, Time>,
    /// The sampling interval from each time on. It is 0 while recording is exact, or stopped.
    intervals: Vec<(Time, u64)>,
}

/// A process's resident sizes. For each stretch of time it keeps the first time and the largest size.
#[derive(Default)]
struct ResidentSeries {
    points: Vec<(Time, u64)>,
    /// A stretch is 2 to this many ticks long.
    shift: u32,
}

impl ResidentSeries {
    fn add(&mut self, time: Time, bytes: u64) {
        self.points.push((time, bytes));
        while self.points.len() > MAX_RESIDENT_POINTS {
            self.points.dedup_by(|(later_time, later_bytes), (time, bytes)| {
                let is_same_stretch = later_time.0 >> self.shift == time.0 >> self.shift;
                if is_same_stretch {
                    *bytes = (*bytes).max(*later_bytes);
                }
                is_same_stretch
            });
            if self.points.len() > MAX_RESIDENT_POINTS / 2 {
                self.shift += 1;
            }
        }
    }
}
#[derive(Serialize)]
pub struct ProcessHistory {
    /// Seconds, and the anonymous bytes from then on.
    resident: Vec<(f64, u64)>,
    scans: Vec<f64>,
}

impl History {
    pub fn observe(&mut self, step: &Step) {
        let image = |process: &ProcessId| self.images.get(process).copied();
        match step.kind {
            StepKind::Process(process) => {
                self.images.insert(process.id, self.resident.len());
                self.resident.push(ResidentSeries::default());
            }
            StepKind::Note(Note::Resident { process, anonymous, .. }) if let Some(image) = image(process) => {
                self.resident[image].add(step.time, *anonymous)
            }
            StepKind::Note(Note::Scan { process, .. }) if let Some(image) = image(process) => {
                self.scans.push((self.held.remove(process).unwrap_or(step.time), image))
            }
            StepKind::Note(&Note::ScanBegan { process }) => {
                self.held.insert(process, step.time);
            }
            StepKind::Note(&Note::Settings { sampling, interval, .. }) => {
                self.intervals.push((step.time, if sampling { interval } else { 0 }))
            }
            _ => {}
        }
    }

    pub fn processes(&self, images: &[ProcessImage]) -> Vec<ProcessHistory> {
        let describe = |(image, series): (&ProcessImage, &ResidentSeries)| {
            let points = series.points.iter().copied().chain(image.ended.map(|ended| (ended, 0)));
            ProcessHistory {
                resident: points.map(|(time, bytes)| (time.seconds(), bytes)).collect(),
                scans: Vec::new(),
            }
        };
        let mut processes: Vec<_> = images.iter().zip(&self.resident).map(describe).collect();
        for &(time, image) in self.scans.iter() {
            processes[image].scans.push(time.seconds());
        }
        processes
    }

    /// For each edge, the bytes that could have been allocated in the bin before it without a sample.
    pub fn detection_limits(&self, edges: &Edges, facts: &Facts) -> Vec<f64> {
        let mut largest = vec![0; edges.last() as usize + 1];
        // Nothing tells when the intervals of earlier files or of other recordings applied.
        if facts.carried || facts.recordings > 1 {
            largest.fill(facts.intervals.overall);
        }
        let ends = self.intervals.iter().skip(1).map(|&(time, _)| time).chain([facts.end]);
        for (&(from, interval), to) in self.intervals.iter().zip(ends) {
            for edge in edges.after(from)..=edges.after(to) {
                let known = &mut largest[edge as usize];
                *known = interval.min(facts.intervals.overall).max(*known);
            }
        }
        largest.into_iter().map(detection_limit).collect()
    }
}
