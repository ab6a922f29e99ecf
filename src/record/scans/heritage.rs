//! Gathers the evidence by which the scan of a forked process tells its own blocks from its parent's.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::address::Address;
use crate::format::ProcessId;
use crate::image::Runs;
use crate::process::{Pid, Tid, kernel_file, smaps, status};
use crate::record::ingest::{Ingest, RecordedProcess};
use crate::scan::Inheritance;

/// A child may register long after its parent has ended. The fact that a process was scanned is therefore
/// remembered until this many later processes have registered.
const REMEMBERED_PROCESSES: u32 = 4096;

/// What the scans of parents have left for the scans of their children.
#[derive(Default)]
pub struct Heritage {
    /// For each process that has been scanned, the addresses of its lost blocks.
    lost_blocks: FxHashMap<ProcessId, Arc<FxHashSet<Address>>>,
}

impl Heritage {
    /// Notes that a scan of the process has begun.
    pub fn note_scan(&mut self, process: ProcessId) {
        self.lost_blocks.entry(process).or_default();
    }

    pub fn note_lost(&mut self, process: ProcessId, lost: FxHashSet<Address>) {
        self.lost_blocks.insert(process, Arc::new(lost));
    }

    /// Forgets the lost blocks of processes that have ended and have no running child.
    pub fn tidy(&mut self, ingest: &Ingest) {
        let processes = ingest.processes();
        let parents: FxHashSet<ProcessId> =
            processes.iter().filter_map(|process| process.state().lineage().parent).collect();
        self.lost_blocks.retain(|&id, lost| {
            if processes.get(id).is_some() || parents.contains(&id) {
                return true;
            }
            if !lost.is_empty() {
                *lost = Arc::default();
            }
            processes.next_id().0 - id.0 <= REMEMBERED_PROCESSES
        });
    }

    /// Gathers the evidence for a process that is being held. Returns `None` unless the process was forked.
    pub fn inheritance_of(&self, process: &RecordedProcess, ingest: &Ingest) -> Option<Inheritance> {
        let lineage = process.state().lineage();
        if !lineage.is_forked {
            return None;
        }
        let lost_by_parent = lineage.parent.and_then(|parent| self.lost_blocks.get(&parent));
        let parent_runs = lineage.parent.is_some_and(|parent| ingest.processes().get(parent).is_some());
        let has_missed_none = process.has_missed_none();
        // A page that is shared with the process's own children says nothing about its parent.
        let pages_are_evidence =
            !has_missed_none && !lineage.has_had_children && !may_have_children(process.pid());
        Some(Inheritance {
            has_missed_none,
            memory_at_fork: lineage.first_memory.clone(),
            shared_pages: if pages_are_evidence { shared_pages(process.pid()) } else { Runs::default() },
            lost_by_parent: lost_by_parent.cloned().unwrap_or_default(),
            is_orphan: !parent_runs && lost_by_parent.is_none(),
            parent_was_alone: lineage.parent_was_alone,
        })
    }
}

/// Whether the process has children, or the kernel does not tell.
fn may_have_children(pid: Pid) -> bool {
    let is_childless = |tid: Tid| {
        kernel_file::read_bytes(format!("/proc/{pid}/task/{tid}/children")).is_ok_and(|list| list.is_empty())
    };
    !status::threads(pid).into_iter().all(is_childless)
}

/// Finds the private pages of a process that another process has mapped too, as after a fork.
fn shared_pages(pid: Pid) -> Runs {
    /// A larger mapping is mostly reserved space, and reading its page table would hold the process for nothing.
    const MAX_MAPPING_BYTES: u64 = 64 << 30;

    let mut shared = Runs::default();
    let Ok(pagemap) = File::open(format!("/proc/{pid}/pagemap")) else { return shared };
    for measured in smaps::read(pid).unwrap_or_default() {
        let range = measured.mapping.range;
        if measured.mapping.shared || measured.anonymous == 0 || range.end - range.start > MAX_MAPPING_BYTES {
            continue;
        }
        if add_shared_pages(&pagemap, range, &mut shared).is_err() {
            break;
        }
    }
    shared
}

fn add_shared_pages(pagemap: &File, mapping: Range<u64>, shared: &mut Runs) -> io::Result<()> {
    // These are bits of an entry in `/proc/PID/pagemap`.
    const PRESENT: u64 = 1 << 63;
    const MAPPED_ONCE: u64 = 1 << 56;
    const ENTRIES_PER_READ: u64 = 8192;

    let page_bytes = status::page_bytes();
    let end_page = mapping.end / page_bytes;
    for first_page in (mapping.start / page_bytes..end_page).step_by(ENTRIES_PER_READ as usize) {
        let count = (end_page - first_page).min(ENTRIES_PER_READ);
        let mut entries = vec![[0; 8]; count as usize];
        pagemap.read_exact_at(entries.as_flattened_mut(), first_page * 8)?;
        for (page, entry) in (first_page..).zip(entries) {
            if u64::from_le_bytes(entry) & (PRESENT | MAPPED_ONCE) == PRESENT {
                shared.push(Address(page * page_bytes).span(page_bytes));
            }
        }
    }
    Ok(())
}
