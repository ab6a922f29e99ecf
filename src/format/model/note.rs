//! The rarer events.

use serde::{Deserialize, Serialize};

use super::{
    BlockNumber, Failure, Findings, Gap, NoScanReason, Occasion, ProcessId, Sample, ScanSource, ScanStrength,
    Verdict, VerdictRun,
};

/// An event that is too rare to need a compact encoding of its own, as samples and frees have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// A thread's name, which replaces any earlier one.
    ThreadName {
        process: ProcessId,
        tid: u32,
        name: String,
    },
    /// The process exited or called exec. Its remaining blocks count as never freed, but they are no part
    /// of the heap after this moment.
    ProcessEnd {
        process: ProcessId,
    },
    /// A block from an earlier file that is still live, of which `held` bytes are left. All such notes
    /// come before the file's first sample or free.
    Carried {
        process: ProcessId,
        sample: Sample,
        held: u64,
    },
    /// Part of a mapping was unmapped. Its last part ends with [`super::Event::Free`].
    Shrink {
        process: ProcessId,
        number: BlockNumber,
        bytes: u64,
    },
    /// The sampler's settings from now on. Each file states them before its first sample. While
    /// sampling is off, `interval` is the one from which threads draw the countdowns that they may take into
    /// the next profile.
    Settings {
        sampling: bool,
        profile: u32,
        interval: u64,
    },
    /// A process's resident bytes from now on.
    Resident {
        process: ProcessId,
        anonymous: u64,
        file: u64,
    },
    /// The most anonymous memory that the process has held, perhaps between two polls.
    ResidentPeak {
        process: ProcessId,
        anonymous: u64,
    },
    /// The process is being held for a scan.
    ScanBegan {
        process: ProcessId,
    },
    /// The process's malloc heap has been scanned, and verdicts follow. After a partial scan only lost
    /// blocks have one. Format 1 has no `findings`.
    Scan {
        process: ProcessId,
        strength: ScanStrength,
        occasion: Occasion,
        findings: Option<Box<Findings>>,
    },
    Verdicts {
        process: ProcessId,
        runs: Vec<VerdictRun>,
    },
    /// No more notes about the scan follow, whether or not it has succeeded.
    ScanEnded {
        process: ProcessId,
    },
    /// One block's verdict, as format 1 stored them.
    Verdict {
        process: ProcessId,
        number: BlockNumber,
        verdict: Verdict,
    },
    NoScan {
        process: ProcessId,
        reason: NoScanReason,
    },
    /// Each rotated file restates the gaps of the files before it.
    Gap(Gap),
    Failure(Failure),
    /// A rotated file begins with this if processes ended in the files before it, other than by exec. `names`
    /// has the name and the program of each, once, unless there are too many to list.
    EndedBefore {
        names: Option<Vec<String>>,
    },
    /// The process has rewritten its command line, as servers do to say what each worker is for. The latest
    /// title wins.
    Title {
        process: ProcessId,
        title: String,
    },
    /// From now on, samples that are freed within a fraction of a second are thinned out, as if they had been
    /// sampled at this interval. Those that are kept have this interval in their origin. With 0, all are kept.
    Thinning {
        interval: u64,
    },
    /// The intervals of this file do not apply to mappings, each of which is recorded.
    EveryMapping,
    /// Nothing was sampled: the recording has one scan of each process, and its blocks count as the live ones.
    OnlyScans(ScanSource),
    /// The recorder was asked to scan each heap at its peaks.
    ScansPeaks,
}

impl Note {
    /// Whether the note may come after the end of its process, as the results of a scan do.
    pub fn may_come_late(&self) -> bool {
        matches!(
            self,
            Self::Scan { .. } | Self::Verdicts { .. } | Self::ScanEnded { .. } | Self::NoScan { .. }
        )
    }

    /// The process that the note is about, which must have begun.
    pub fn process(&self) -> Option<ProcessId> {
        match *self {
            Self::ThreadName { process, .. }
            | Self::Title { process, .. }
            | Self::ProcessEnd { process }
            | Self::Carried { process, .. }
            | Self::Shrink { process, .. }
            | Self::Resident { process, .. }
            | Self::ResidentPeak { process, .. }
            | Self::ScanBegan { process }
            | Self::Scan { process, .. }
            | Self::Verdicts { process, .. }
            | Self::ScanEnded { process }
            | Self::Verdict { process, .. }
            | Self::NoScan { process, .. } => Some(process),
            Self::Settings { .. }
            | Self::Thinning { .. }
            | Self::EveryMapping
            | Self::OnlyScans(_)
            | Self::ScansPeaks
            | Self::Gap(_)
            | Self::Failure(_)
            | Self::EndedBefore { .. } => None,
        }
    }
}
