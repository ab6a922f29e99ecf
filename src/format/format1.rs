//! The types that memrec 0.1 stored, and their conversions to the current model.
//!
//! The types are frozen, because their fields and variants define the bytes of files that users keep. When
//! the model changes, only the conversions change with it.

use serde::Deserialize;

use super::model::{self, BlockNumber, LabelId, ModuleAddress, ProcessId, StackId, Time};

#[derive(Deserialize)]
pub struct Header {
    recording: u128,
    sequence: u32,
    opened: Time,
    unix_millis: u64,
    host: String,
    command: Vec<String>,
    attached: bool,
}

impl From<Header> for (model::Header, model::Machine) {
    fn from(Header { recording, sequence, opened, unix_millis, host, command, attached }: Header) -> Self {
        // memrec 0.1 ran only on x86-64.
        let machine = model::Machine { architecture: "x86_64".into(), page_size: 4096 };
        (model::Header { recording, sequence, opened, unix_millis, host, command, attached }, machine)
    }
}

#[derive(Deserialize)]
pub struct Module {
    path: Vec<u8>,
    identity: Identity,
}

#[derive(Deserialize)]
enum Identity {
    BuildId(Vec<u8>),
    Content { length: u64, crc: u32 },
    Generated,
    Unknown,
}

impl From<Module> for model::Module {
    fn from(Module { path, identity }: Module) -> Self {
        let identity = match identity {
            Identity::BuildId(id) => model::Identity::BuildId(id),
            Identity::Content { length, crc } => model::Identity::Content { length, crc },
            Identity::Generated => model::Identity::Generated,
            Identity::Unknown => model::Identity::Unknown,
        };
        Self { path, identity }
    }
}

#[derive(Deserialize)]
pub struct StackNode {
    caller: Option<StackId>,
    frame: RawFrame,
}

#[derive(Deserialize)]
enum RawFrame {
    Return(ModuleAddress),
    Cut,
    Overflow,
    Label(LabelId),
}

impl From<StackNode> for model::StackNode {
    fn from(StackNode { caller, frame }: StackNode) -> Self {
        let frame = match frame {
            RawFrame::Return(at) => model::RawFrame::Return(at),
            RawFrame::Cut => model::RawFrame::Cut,
            RawFrame::Overflow => model::RawFrame::Overflow,
            RawFrame::Label(label) => model::RawFrame::Label(label),
        };
        Self { caller, frame }
    }
}

#[derive(Deserialize)]
pub struct Process {
    id: ProcessId,
    pid: u32,
    comm: String,
    command: Vec<String>,
    next_block: BlockNumber,
}

impl From<Process> for model::Process {
    fn from(Process { id, pid, comm, command, next_block }: Process) -> Self {
        Self { id, pid, comm, command, next_block }
    }
}

#[derive(Deserialize)]
pub struct Origin {
    tid: u32,
    heap: Heap,
    profile: u32,
    interval: u64,
}

#[derive(Deserialize)]
enum Heap {
    Malloc,
    AnonymousMap,
    FileMap,
    Pool,
}

impl From<Origin> for model::Origin {
    fn from(Origin { tid, heap, profile, interval }: Origin) -> Self {
        let heap = match heap {
            Heap::Malloc => model::Heap::Malloc,
            Heap::AnonymousMap => model::Heap::AnonymousMap,
            Heap::FileMap => model::Heap::FileMap,
            Heap::Pool => model::Heap::Pool,
        };
        Self { tid, heap, profile, interval }
    }
}

#[derive(Deserialize)]
pub struct Sample {
    number: BlockNumber,
    time: Time,
    stack: StackId,
    size: u64,
    origin: Origin,
}

impl From<Sample> for model::Sample {
    fn from(Sample { number, time, stack, size, origin }: Sample) -> Self {
        Self { number, time, stack, size, origin: origin.into() }
    }
}

#[derive(Deserialize)]
pub enum Verdict {
    Lost,
    Indirect { owner: BlockNumber },
    Reachable(Holder),
}

#[derive(Deserialize)]
pub enum Holder {
    Global(ModuleAddress),
    Stack,
    ThreadLocal,
    Mapping,
    Loader,
}

impl From<Verdict> for model::Verdict {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Lost => Self::Lost { cycle: None },
            Verdict::Indirect { owner } => Self::Indirect { owner: model::Owner::Block(owner) },
            Verdict::Reachable(Holder::Global(at)) => Self::Reachable(model::Holder::Global(at)),
            Verdict::Reachable(Holder::Stack) => Self::Reachable(model::Holder::Stack),
            Verdict::Reachable(Holder::ThreadLocal) => Self::Reachable(model::Holder::ThreadLocal),
            Verdict::Reachable(Holder::Mapping) => Self::Reachable(model::Holder::Mapping),
            Verdict::Reachable(Holder::Loader) => Self::Reachable(model::Holder::Loader),
        }
    }
}

#[derive(Deserialize)]
pub enum Landmark {
    Mark { name: String, time: Time },
    Discard { profile: u32 },
    End { time: Time, rotated: bool },
}

impl From<Landmark> for model::Landmark {
    fn from(landmark: Landmark) -> Self {
        match landmark {
            Landmark::Mark { name, time } => Self::Mark { name, time },
            Landmark::Discard { profile } => Self::Discard { profile },
            Landmark::End { time, rotated } => Self::End { time, rotated },
        }
    }
}

#[derive(Deserialize)]
pub enum Note {
    ThreadName { process: ProcessId, tid: u32, name: String },
    ProcessEnd { process: ProcessId },
    Carried { process: ProcessId, sample: Sample, held: u64 },
    Shrink { process: ProcessId, number: BlockNumber, bytes: u64 },
    Settings { sampling: bool, profile: u32, interval: u64 },
    Resident { process: ProcessId, anonymous: u64, file: u64 },
    ResidentPeak { process: ProcessId, anonymous: u64 },
    Scan { process: ProcessId, whole: bool, at_exit: bool },
    Verdict { process: ProcessId, number: BlockNumber, verdict: Verdict },
    NoScan { process: ProcessId, reason: String },
    Gap(String),
    Failure(String),
}

impl From<Note> for model::Note {
    fn from(note: Note) -> Self {
        match note {
            Note::ThreadName { process, tid, name } => Self::ThreadName { process, tid, name },
            Note::ProcessEnd { process } => Self::ProcessEnd { process },
            Note::Carried { process, sample, held } => Self::Carried { process, sample: sample.into(), held },
            Note::Shrink { process, number, bytes } => Self::Shrink { process, number, bytes },
            Note::Settings { sampling, profile, interval } => Self::Settings { sampling, profile, interval },
            Note::Resident { process, anonymous, file } => Self::Resident { process, anonymous, file },
            Note::ResidentPeak { process, anonymous } => Self::ResidentPeak { process, anonymous },
            Note::Scan { process, whole, at_exit } => Self::Scan {
                process,
                strength: if whole { model::ScanStrength::Whole } else { model::ScanStrength::Partial },
                occasion: if at_exit { model::Occasion::Exit } else { model::Occasion::Meanwhile },
                findings: None,
            },
            Note::Verdict { process, number, verdict } => {
                Self::Verdict { process, number, verdict: verdict.into() }
            }
            Note::NoScan { process, reason } => {
                Self::NoScan { process, reason: model::NoScanReason::Worded(reason) }
            }
            Note::Gap(sentence) => {
                Self::Gap(model::Gap { process: None, cause: model::GapCause::Worded(sentence) })
            }
            Note::Failure(sentence) => Self::Failure(model::Failure::Worded(sentence)),
        }
    }
}
