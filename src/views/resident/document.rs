//! `resident --json`.

use anyhow::Result;
use indexmap::IndexSet;
use serde::Serialize;

use super::{Causes, advice_for, notes, polled, site_name};
use crate::format::{Allocator, AllocatorUse, ArenaUse, ClassUse, Residence};
use crate::query::Answer;
use crate::views::json::{self, Head};

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    head: Head,
    /// When the largest process was scanned, in seconds.
    time: Option<f64>,
    parts: Parts,
    returnable: Option<u64>,
    huge_pages: u64,
    blank_in_huge_pages: u64,
    unjoined_threads: u64,
    /// The names of the allocators, the largest first.
    allocators: Vec<&'static str>,
    heaps: Vec<HeapRow<'a>>,
    arenas: Vec<ArenaUse>,
    processes: Vec<ProcessRow<'a>>,
    advice: Vec<String>,
    rows: Vec<SiteRow<'a>>,
}

#[derive(Serialize)]
struct Parts {
    blocks: u64,
    overhead: u64,
    free: u64,
    stacks: u64,
    mappings: u64,
    globals: u64,
    files: u64,
    memrec: u64,
    other: u64,
    /// The allocators' memory that cannot be split into `blocks`, `overhead` and `free`.
    #[serde(skip_serializing_if = "Option::is_none")]
    heap: Option<u64>,
}

impl From<&Residence> for Parts {
    fn from(sum: &Residence) -> Self {
        let Residence { stacks, mappings, globals, files, memrec, other, .. } = *sum;
        let unsplit = sum.of_allocators(|copy| copy.unsplit);
        Self {
            blocks: sum.blocks(),
            overhead: sum.of_allocators(AllocatorUse::overhead),
            free: sum.of_allocators(AllocatorUse::free),
            stacks,
            mappings,
            globals,
            files,
            memrec,
            other,
            heap: (unsplit > 0).then_some(unsplit),
        }
    }
}

/// One copy of an allocator.
#[derive(Serialize)]
struct HeapRow<'a> {
    allocator: Option<&'static str>,
    module: &'a str,
    blocks: u64,
    rounding: u64,
    metadata: u64,
    stranded: u64,
    cached: u64,
    returnable: Option<u64>,
    reserve: u64,
    unsplit: u64,
    classes: &'a [ClassUse],
}

impl<'a> From<&'a AllocatorUse> for HeapRow<'a> {
    fn from(copy: &'a AllocatorUse) -> Self {
        let AllocatorUse {
            blocks, rounding, metadata, stranded, cached, returnable, reserve, unsplit, ..
        } = *copy;
        Self {
            allocator: copy.allocator.map(Allocator::name),
            module: &copy.module,
            blocks,
            rounding,
            metadata,
            stranded,
            cached,
            returnable,
            reserve,
            unsplit,
            classes: &copy.classes,
        }
    }
}

#[derive(Serialize)]
struct ProcessRow<'a> {
    pid: u32,
    comm: &'a str,
    time: f64,
    parts: Parts,
}

#[derive(Serialize)]
struct SiteRow<'a> {
    key: String,
    pinned: u64,
    bytes: u64,
    blocks: u64,
    inferred: bool,
    stack: json::Stack<'a>,
}

/// What `--json` prints.
pub fn document(answer: &mut Answer) -> Result<serde_json::Value> {
    let causes = Causes::find(answer);
    let sites = &causes.sites;
    let answer = &*answer;
    let grain = answer.question.grouping.grain;
    let account = answer.resident_account();
    let sum = account.as_ref().map_or_else(|| polled(answer), |account| account.sum.clone());
    let scanned = account.as_ref().map_or(&[][..], |account| &account.processes);
    let processes = scanned.iter().map(|(image, report)| ProcessRow {
        pid: image.process.pid,
        comm: &image.process.comm,
        time: report.scan.time.seconds(),
        parts: (&report.findings.residence).into(),
    });
    let shown =
        answer.question.limits.count(sites.iter().map(|site| site.pinned as f64), sum.total() as f64, 0);
    let rows = sites[..shown].iter().map(|site| {
        let labels = Vec::from_iter(site.frames.iter().map(|&frame| grain.label(&answer.names[frame])));
        SiteRow {
            key: if labels.is_empty() { site_name(answer, site).0 } else { labels.join(" ← ") },
            pinned: site.pinned,
            bytes: site.count.bytes,
            blocks: site.count.blocks,
            inferred: site.is_inferred,
            stack: json::Stack(&answer.names, &site.frames),
        }
    });
    let copies = if account.is_some() { &sum.allocators[..] } else { &[] };
    let allocators =
        IndexSet::<_>::from_iter(copies.iter().filter_map(|copy| copy.allocator.map(Allocator::name)));
    // What an allocator without a census would return is not known, and it may have most of the memory.
    let is_known = copies.first().is_some_and(|largest| largest.returnable.is_some());
    Ok(serde_json::to_value(Document {
        head: Head::new(answer, notes(answer)),
        time: scanned.first().map(|(_, report)| report.scan.time.seconds()),
        parts: (&sum).into(),
        returnable: is_known.then(|| sum.of_allocators(|copy| copy.returnable.unwrap_or(0))),
        huge_pages: sum.huge_pages,
        blank_in_huge_pages: sum.blank_in_huge_pages,
        unjoined_threads: causes.unjoined.threads,
        allocators: allocators.into_iter().collect(),
        heaps: copies.iter().map(HeapRow::from).collect(),
        arenas: copies.iter().flat_map(|copy| &copy.arenas).copied().collect(),
        processes: processes.collect(),
        advice: advice_for(answer, &sum, &causes),
        rows: rows.collect(),
    })?)
}
