//! Writes what a scan has found into the recording.

use crate::format::{BlockNumber, Findings, Note, Occasion, ProcessId, Verdict, VerdictRun};
use crate::record::ingest::{OpenRecording, RecordedProcess};
use crate::record::modules::ModuleKey;
use crate::scan::Scanned;

/// A record of this many runs of verdicts is still far smaller than a chunk of the file.
const RUNS_PER_RECORD: usize = 16 << 10;

/// What a scan's results refer to, as it was when the process was held.
pub struct ScanContext {
    /// The process's modules, in the order in which the scan numbers them.
    modules: Vec<ModuleKey>,
    /// The number of the first block that was allocated after the scan.
    first_later: BlockNumber,
    /// The number of the file whose stack ids the scan was given.
    file: u32,
}

impl ScanContext {
    pub fn of(process: &RecordedProcess, recording: &OpenRecording) -> Self {
        let modules = process.state().code().modules().iter().map(|loaded| loaded.key).collect();
        Self { modules, first_later: process.state().process().next_block, file: recording.file_number() }
    }
}

/// Writes a scan's findings, and then the verdict of each recorded block.
pub fn write(
    process: ProcessId,
    occasion: Occasion,
    scanned: Scanned,
    context: &ScanContext,
    recording: &mut OpenRecording,
) {
    let Scanned { outcome, pause, .. } = scanned;
    let pause_micros = pause.as_micros() as u64;
    let mut findings = Findings { first_later: context.first_later, pause_micros, ..outcome.findings };
    findings.each_module(|module| *module = recording.module_id(context.modules[module.0 as usize]));
    // The recording has moved on to another file during the scan, and the old stack ids mean nothing there.
    if context.file != recording.file_number() {
        findings.replace_stacks(|_| None);
    }
    recording.note(&Note::Scan {
        process,
        strength: outcome.strength,
        occasion,
        findings: Some(Box::new(findings)),
    });
    write_verdicts(process, &outcome.verdicts, recording);
}

/// Writes verdicts, which are in order of number, as runs of consecutive blocks that have the same one.
fn write_verdicts(process: ProcessId, verdicts: &[(BlockNumber, Verdict)], recording: &mut OpenRecording) {
    let stretches = verdicts.chunk_by(|(number, verdict), (next_number, next_verdict)| {
        next_number.0 == number.0 + 1 && next_verdict == verdict
    });
    let mut runs = Vec::new();
    let mut end_of_last_run = 0;
    // The length of a run is stored in one byte.
    for run in stretches.flat_map(|stretch| stretch.chunks(u8::MAX.into())) {
        let (BlockNumber(first), verdict) = run[0];
        runs.push(VerdictRun { gap: first - end_of_last_run, length: run.len() as u8, verdict });
        end_of_last_run = first + run.len() as u64;
        if runs.len() == RUNS_PER_RECORD {
            recording.note(&Note::Verdicts { process, runs: std::mem::take(&mut runs) });
            end_of_last_run = 0;
        }
    }
    recording.note(&Note::Verdicts { process, runs });
}

pub fn has_lost_blocks(scanned: &Scanned) -> bool {
    let recorded = scanned.outcome.verdicts.iter().map(|&(_, verdict)| verdict);
    let unrecorded = scanned.outcome.findings.unrecorded.iter().map(|group| group.verdict);
    recorded.chain(unrecorded).any(|verdict| matches!(verdict, Verdict::Lost { .. }))
}
