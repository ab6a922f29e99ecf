//! Runs reachability scans beside the draining, and writes down what they find.

use std::sync::mpsc;
use std::thread;

use super::ledger::Ledger;
use super::modules::Loaded;
use super::tree::Member;
use crate::format::{BlockNumber, Holder, ModuleAddress, Note, ProcessId, Verdict};
use crate::target::scan::{self, Block, Finding, Findings, Maker, Root, Snapshot, Target};
use crate::wire::mailbox::CallerState;

/// What a scan's thread tells the recorder.
pub enum Progress {
    /// The process is held, and the scan needs its blocks.
    Held(mpsc::Sender<Option<Snapshot>>),
    Done(anyhow::Result<Findings>),
}

/// Each scan has a thread of its own: if it cannot let a traced thread go, its end does.
pub fn start(member: &Member, caller: Option<CallerState>, report: impl Fn(Progress) + Send + 'static) {
    let image = &member.image;
    let target = Target {
        pid: image.process.pid,
        thread_state: image.thread_state,
        allocator: image.code.allocator,
        caller,
    };
    thread::spawn(move || {
        report(Progress::Done(scan::scan(target, || {
            let (sender, snapshot) = mpsc::channel();
            report(Progress::Held(sender));
            snapshot.recv().ok()?
        })));
    });
}

/// The ring must just have been drained.
pub fn snapshot(member: &Member, ledger: &Ledger) -> Option<Snapshot> {
    if !member.is_in_step() || !member.feed.has_reached(member.feed.shared.ring().reserved()) {
        return None;
    }
    let image = &member.image;
    let name =
        |loaded: &Loaded| ledger.modules.path(loaded.key).file_name().unwrap_or_default().to_string_lossy();
    let loader =
        image.code.modules.iter().find(|loaded| name(loaded).starts_with("ld-")).map(|loaded| loaded.key);
    let allocator = image.code.module_at(image.code.allocator).map(|loaded| loaded.key);
    let mut blocks = Vec::with_capacity(image.live.malloc_count());
    for (start, sample) in
        image.live.malloc_blocks().filter(|(_, sample)| ledger.profiles.is_kept(sample.profile))
    {
        let maker = match ledger.stacks.innermost_module(sample.stack) {
            module @ Some(_) if module == loader => Maker::Loader,
            module @ Some(_) if module == allocator => Maker::Allocator,
            _ => Maker::Program,
        };
        blocks.push(Block { start, size: sample.size, number: sample.number.0, maker });
    }
    Some(Snapshot { blocks, whole: image.whole, not_roots: image.not_roots.clone() })
}

pub fn write(findings: &Findings, member: &mut Member, at_exit: bool, ledger: &mut Ledger) {
    let (process, whole): (ProcessId, _) = (member.image.process.id, findings.whole);
    ledger.encoder.note(&Note::Scan { process, whole, at_exit });
    // A library that has never allocated may still hold a block.
    if !at_exit {
        member.survey(ledger);
    }
    for (number, finding) in findings.iter() {
        let verdict = match finding {
            Finding::Lost => Verdict::Lost,
            _ if !whole => continue,
            Finding::Indirect { owner } => Verdict::Indirect { owner: BlockNumber(owner) },
            Finding::Reachable(Root::Stack) => Verdict::Reachable(Holder::Stack),
            Finding::Reachable(Root::ThreadLocal) => Verdict::Reachable(Holder::ThreadLocal),
            Finding::Reachable(Root::Loader) => Verdict::Reachable(Holder::Loader),
            Finding::Reachable(Root::Memory(address)) => {
                Verdict::Reachable(member.image.code.module_at(address).map_or(Holder::Mapping, |it| {
                    let module = ledger.modules.id(it.key, &mut ledger.encoder);
                    Holder::Global(ModuleAddress { module, address: address.wrapping_sub(it.bias) })
                }))
            }
        };
        ledger.encoder.note(&Note::Verdict { process, number: BlockNumber(number), verdict });
    }
}
