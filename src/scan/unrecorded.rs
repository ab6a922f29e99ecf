//! Scans of what has no agent, and so no recorded blocks: a process that was never entered, or a core file.

use std::time::Duration;

use super::analysis::Analysis;
use super::heap::ScannedHeap;
use super::live::{NothingRecorded, Scanned, scan_process};
use super::room::Room;
use super::snapshot::Snapshot;
use super::types::Types;
use crate::census::CensusFailure;
use crate::format::ScanFailure;
use crate::image::Image;
use crate::image::live::{self, LiveProcess};
use crate::process::Pid;

/// Scans a running process that has no agent. The results number the modules as the image has them.
pub fn scan_unrecorded(pid: Pid, room: Room, types: &Types) -> Result<Scanned, ScanFailure> {
    types.limit_to(room);
    let modules = live::modules_of(pid)?;
    let avoid_malloc = modules.libcs().first().and_then(|libc| libc.symbol("malloc"));
    let target = LiveProcess { pid, thread_state: None, avoid_malloc, caller: None };
    scan_process(target, &mut NothingRecorded(room), types)
}

/// Scans an image that cannot change, such as a core file's. The results number the modules as the image has them.
pub fn scan_image(image: Image, room: Room, types: &Types) -> Result<Scanned, ScanFailure> {
    types.limit_to(room);
    let mut snapshot = Snapshot { room, ..Snapshot::default() };
    let heap = ScannedHeap::take(&image, &mut snapshot, false).map_err(|failure| match failure {
        CensusFailure::Scan(failure) => failure,
        CensusFailure::Census(_) => ScanFailure::Fault,
    })?;
    let outcome = Analysis::new(&image, heap, snapshot, types)?.finish(&image);
    Ok(Scanned { outcome, pause: Duration::ZERO, image })
}
