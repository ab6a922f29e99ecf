//! Writes what a scan has found into the recording.

use crate::format::{BlockNumber, Holder, ModuleAddress, Note, Verdict};
use crate::record::ingest::{OpenRecording, RecordedProcess};
use crate::target::scan::{Finding, Findings, Root};

pub fn write(
    findings: &Findings,
    scanned: &mut RecordedProcess,
    at_exit: bool,
    recording: &mut OpenRecording,
) {
    let (process, whole) = (scanned.id(), findings.whole);
    recording.note(&Note::Scan { process, whole, at_exit });
    // A library that has never allocated may still hold a block.
    if !at_exit {
        scanned.survey_modules(recording);
    }
    for (number, finding) in findings.iter() {
        let verdict = match finding {
            Finding::Lost => Verdict::Lost,
            _ if !whole => continue,
            Finding::Indirect { owner } => Verdict::Indirect { owner: BlockNumber(owner) },
            Finding::Reachable(root) => Verdict::Reachable(holder(root, scanned, recording)),
        };
        recording.note(&Note::Verdict { process, number: BlockNumber(number), verdict });
    }
}

fn holder(root: Root, process: &RecordedProcess, recording: &mut OpenRecording) -> Holder {
    match root {
        Root::Stack => Holder::Stack,
        Root::ThreadLocal => Holder::ThreadLocal,
        Root::Loader => Holder::Loader,
        Root::Memory(address) => {
            process.state().code().module_at(address).map_or(Holder::Mapping, |loaded| {
                let module = recording.module_id(loaded.key);
                Holder::Global(ModuleAddress { module, address: address.wrapping_sub(loaded.bias) })
            })
        }
    }
}
