//! Scans a running process, at a moment when its heap adds up.

use std::time::Duration;

use super::analysis::{Analysis, ScanOutcome};
use super::heap::ScannedHeap;
use super::room::Room;
use super::snapshot::Snapshot;
use super::types::Types;
use crate::address::{Address, AddressRange};
use crate::census::CensusFailure;
use crate::format::{NoCensus, ScanFailure, ScanStrength};
use crate::image::Image;
use crate::image::live::{self, LiveProcess};
use crate::process::Pid;

/// How often a process is let go and held again to catch it outside malloc. After that it is taken as it is, for
/// which it gets as many attempts again.
const ATTEMPTS: u32 = 20;
/// A census that does not add up has read the whole heap, and so counts as this many attempts.
const ATTEMPTS_PER_READING: u32 = 7;

/// What a scan needs of the recorder.
pub trait ScanHost: Send {
    /// This is called while the process is held. It returns `None` if the process has events yet to publish.
    fn snapshot(&mut self) -> Option<Snapshot>;
    /// Whether the thread that asked for the scan has given up waiting, and run on.
    fn has_caller_left(&mut self) -> bool;
    /// Tells the recorder that the scan needs nothing more of the process.
    fn release(&mut self);
    /// Whether the process is about to run out of memory, and so must not run on while there is work to do.
    fn is_urgent(&self) -> bool {
        false
    }
}

/// A scan that has succeeded.
pub struct Scanned {
    pub outcome: ScanOutcome,
    /// For how long the process stood still, in all.
    pub pause: Duration,
    /// The image that was scanned. Its memory may no longer be readable.
    pub image: Image,
}

/// Scans a running process. Unless the scan is urgent, the process runs on during the steps that read no memory.
pub fn scan_process(
    target: LiveProcess,
    recorder: &mut impl ScanHost,
    types: &Types,
) -> Result<Scanned, ScanFailure> {
    let mut pause = Duration::ZERO;
    if recorder.is_urgent() {
        let analyze_and_finish = |image: &Image, heap, snapshot| {
            let analysis = Analysis::new(image, heap, snapshot, types)?;
            Ok(analysis.finish(image))
        };
        let (outcome, image) = at_quiet_moment(target, recorder, &mut pause, analyze_and_finish)?;
        recorder.release();
        return Ok(Scanned { outcome, pause, image });
    }
    // Work that is done beforehand shortens the pause, which is of no use to a process that is ending.
    let is_ending = target.caller.is_some_and(|caller| caller.is_ending);
    if !is_ending && let Ok(modules) = live::modules_of(target.pid) {
        types.prepare(&modules);
    }
    let analyze = |image: &Image, heap, snapshot| Analysis::new(image, heap, snapshot, types);
    let (analysis, image) = at_quiet_moment(target, recorder, &mut pause, analyze)?;
    recorder.release();
    Ok(Scanned { outcome: analysis.finish(&image), pause, image })
}

/// Lists the blocks of a process that has no agent, each as its address and its usable size. Returns `None` unless
/// every allocator of the process has a sound census.
pub fn blocks_of_process(pid: Pid) -> Option<Vec<(u64, u64)>> {
    let modules = live::modules_of(pid).ok()?;
    let avoid_malloc = modules.libcs().first()?.export("malloc");
    let target = LiveProcess { pid, thread_state: None, avoid_malloc, caller: None };
    let list = |_: &Image, heap: ScannedHeap, _| {
        if heap.strength != ScanStrength::Census || !heap.census.doubts.is_empty() {
            return Ok(None);
        }
        Ok(Some(heap.census.blocks.iter().map(|block| (block.start.0, block.bytes())).collect()))
    };
    let mut recorder = NothingRecorded(Room::default());
    let (blocks, _) = at_quiet_moment(target, &mut recorder, &mut Duration::default(), list).ok()?;
    blocks
}

/// Stands in for a recorder, for a process that has no agent.
pub struct NothingRecorded(pub Room);

impl ScanHost for NothingRecorded {
    fn snapshot(&mut self) -> Option<Snapshot> {
        Some(Snapshot { room: self.0, ..Snapshot::default() })
    }

    fn has_caller_left(&mut self) -> bool {
        false
    }

    fn release(&mut self) {}
}

/// Holds the process again and again, until its heap is quiet or the attempts run out, and then calls `read`. The
/// time for which the process stood still is added to `pause`.
fn at_quiet_moment<T: Send>(
    mut target: LiveProcess,
    recorder: &mut impl ScanHost,
    pause: &mut Duration,
    read: impl Fn(&Image, ScannedHeap, Snapshot) -> Result<T, ScanFailure> + Sync,
) -> Result<(T, Image), ScanFailure> {
    let malloc: Option<Address> = target.avoid_malloc;
    let mut attempts = 0;
    while attempts < 2 * ATTEMPTS {
        let is_patient = attempts < ATTEMPTS;
        target.avoid_malloc = if is_patient { malloc } else { None };
        let take_snapshot = |may_change: bool| {
            let snapshot = recorder.snapshot().ok_or(ScanFailure::StayedInAllocator)?;
            Ok((snapshot, is_patient && may_change))
        };
        let inspected = live::inspect(&target, take_snapshot, |image, (mut snapshot, can_retry)| {
            let heap = ScannedHeap::take(image, &mut snapshot, can_retry)?;
            read(image, heap, snapshot).map_err(CensusFailure::Scan)
        });
        *pause += inspected.pause;
        if recorder.has_caller_left() {
            return Err(ScanFailure::CallerLeft);
        }
        attempts += match inspected.result {
            Ok((Ok(value), image)) => return Ok((value, image)),
            Ok((Err(CensusFailure::Census(NoCensus::Inconsistent)), _)) => ATTEMPTS_PER_READING,
            Ok((Err(CensusFailure::Census(_)), _)) | Err(ScanFailure::StayedInAllocator) => 1,
            Ok((Err(CensusFailure::Scan(failure)), _)) | Err(failure) => return Err(failure),
        };
    }
    Err(ScanFailure::StayedInAllocator)
}
