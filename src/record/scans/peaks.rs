//! Decides when `--scan peak` scans a process.

use std::time::Duration;

use super::policy::ProcessSize;

/// A smaller heap has no peak worth a scan.
const MIN_HEAP_BYTES: f64 = (256 << 10) as f64;
/// A heap is scanned whenever it has grown by this factor. That keeps a scan within a quarter of any peak, with room
/// for sampling's noise, and all the scans together cost six times what the last one does.
const GROWTH: f64 = 1.2;
/// Growth by less than this factor is taken for noise.
const CHANGE: f64 = 1.05;
/// A heap that has not grown for this long is at rest, and may be scanned although it has grown only a little.
const REST: Duration = Duration::from_millis(200);
/// The scans that [`GROWTH`] does not call for may hold a process for one part in this many of its time.
const PAUSE_DIVISOR: u32 = 10;

/// Follows one process's heap.
#[derive(Default)]
pub struct PeakWatch {
    /// The largest heap that a scan has been ordered for.
    ordered_bytes: f64,
    /// The largest heap that was still there when a scan began.
    scanned_bytes: f64,
    /// The heap's size when it last grew, and the process's age then.
    grown_to: f64,
    grown_at: Duration,
    /// For how long scans have held the process, in all.
    paused: Duration,
}

impl PeakWatch {
    /// Whether to scan the process now. `age` is for how long it has been running.
    pub fn is_due(&mut self, size: ProcessSize, age: Duration) -> bool {
        let heap = size.heap_bytes;
        if heap > self.grown_to * CHANGE || heap <= self.scanned_bytes {
            self.grown_to = heap;
            self.grown_at = age;
        }
        if heap < MIN_HEAP_BYTES {
            return false;
        }
        let is_at_new_height = heap >= self.ordered_bytes * GROWTH;
        let was_missed = heap >= self.scanned_bytes * GROWTH;
        let has_rested_higher = heap > self.scanned_bytes * CHANGE && age - self.grown_at >= REST;
        let is_affordable = self.paused + size.pause() <= age / PAUSE_DIVISOR;
        let is_due = is_at_new_height || (is_affordable && (was_missed || has_rested_higher));
        if is_due {
            self.ordered_bytes = self.ordered_bytes.max(heap);
        }
        is_due
    }

    /// Takes the size of the heap as a scan begins, which may be less than when it was ordered.
    pub fn note_scan(&mut self, heap_bytes: f64) {
        self.scanned_bytes = self.scanned_bytes.max(heap_bytes);
        self.ordered_bytes = self.ordered_bytes.max(heap_bytes);
    }

    pub fn note_pause(&mut self, pause: Duration) {
        self.paused += pause;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heap(mebibytes: u32) -> ProcessSize {
        ProcessSize { heap_bytes: f64::from(mebibytes) * f64::from(1 << 20), ..ProcessSize::default() }
    }

    /// Takes a heap's MiB at each tenth of a second, and returns the tenths at which it is scanned.
    fn scans(mut watch: PeakWatch, heaps: &[u32]) -> Vec<u32> {
        let mut times = Vec::new();
        for (tenth, size) in (1..).zip(heaps.iter().copied().map(heap)) {
            if watch.is_due(size, Duration::from_millis(100) * tenth) {
                watch.note_scan(size.heap_bytes);
                times.push(tenth);
            }
        }
        times
    }

    #[test]
    fn a_heap_is_scanned_when_it_has_grown_by_a_fifth_or_has_rested_higher() {
        assert_eq!(scans(PeakWatch::default(), &[100, 110, 125, 100, 100, 100, 100]), [1, 3]);
        assert_eq!(scans(PeakWatch::default(), &[100, 110, 110, 110, 110, 110, 110]), [1, 4]);
        assert_eq!(scans(PeakWatch::default(), &[100, 110, 50, 110, 50, 110, 50]), [1]);
    }

    #[test]
    fn a_climb_is_followed_however_long_the_scans_have_taken() {
        let watch = PeakWatch { paused: Duration::from_secs(9), ..PeakWatch::default() };
        assert_eq!(scans(watch, &[100, 125, 160, 170, 170, 170, 170]), [1, 2, 3]);
    }

    #[test]
    fn a_peak_that_was_gone_by_its_scan_is_tried_again_within_a_tenth_of_the_time() {
        let mut watch = PeakWatch::default();
        assert!(watch.is_due(heap(100), Duration::from_secs(1)));
        watch.note_scan(heap(10).heap_bytes);
        watch.note_pause(Duration::from_secs(1));
        assert!(!watch.is_due(heap(100), Duration::from_secs(9)));
        assert!(watch.is_due(heap(100), Duration::from_secs(11)));
    }
}
