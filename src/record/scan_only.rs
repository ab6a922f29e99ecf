//! Makes a recording that is only a scan, of running processes or of a core file. Nothing is loaded into either.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustc_hash::FxHashMap;

use super::limits::{self, room_for_scan};
use super::modules::{Keep, identify, keep_from};
use super::output::{Output, PendingFile, Writer, expand_template, write_error};
use super::own_proc;
use super::start::header;
use crate::format::{
    self, Encoder, Identity, Landmark, Machine, ModuleId, NoScanReason, Note, Occasion, Process, ProcessId,
    ScanFailure, ScanSource, Time,
};
use crate::image::core_file::{BinaryPlaces, Core};
use crate::image::{self, Image};
use crate::process::Pid;
use crate::process::root::RootFolder;
use crate::process::{attach, status};
use crate::scan::{self, Scanned, Types};

/// What is to be scanned.
pub enum ScanSubject {
    Processes(Vec<Pid>),
    Core { path: PathBuf, places: BinaryPlaces },
}

/// Scans the subject, and writes the recording. The returned file stays locked, so that it can be read for the
/// summary. `keep` saves a module's file.
pub fn record_scan(subject: ScanSubject, template: &OsStr, keep: Keep, types: &Types) -> Result<Output> {
    limits::prepare();
    match subject {
        ScanSubject::Processes(pids) => scan_processes(&pids, template, keep, types),
        ScanSubject::Core { path, places } => {
            let core =
                Core::open(&path, places).with_context(|| format!("cannot scan {}", path.display()))?;
            scan_core(core, template, keep, types)
        }
    }
}

fn scan_processes(pids: &[Pid], template: &OsStr, keep: Keep, types: &Types) -> Result<Output> {
    own_proc::enter()?;
    pids.iter().try_for_each(|&pid| attach::check_traceable(pid))?;
    let path = writable_path(template, pids[0])?;
    let mut recording =
        ScanRecording::new(&status::command_line(pids[0]), Machine::current(), ScanSource::Running, keep);
    let mut failures = Vec::new();
    for &pid in pids {
        let process = recording.begin_process(pid, status::name(pid), status::command_line(pid));
        match scan::scan_unrecorded(pid, room_for_scan(), types) {
            Ok(scanned) => recording.add_scan(process, scanned, RootFolder::foreign(pid).as_ref()),
            Err(failure) => {
                recording.encoder.note(&Note::NoScan { process, reason: NoScanReason::Failed(failure) });
                failures.push((pid, failure));
            }
        }
    }
    // If one process ends in the meantime, the scans of the others are still worth writing.
    if failures.len() == pids.len() {
        let (pid, failure) = failures[0];
        bail!("process {pid} was not scanned: {failure}");
    }
    recording.write(&path)
}

fn scan_core(core: Core, template: &OsStr, keep: Keep, types: &Types) -> Result<Output> {
    let Core { image, pid, name, command_line, signal } = core;
    let pid = Pid(pid);
    let path = writable_path(template, pid)?;
    let machine = Machine { architecture: image.processor.name.into(), page_size: image.page_bytes() };
    let unfound = image.modules.iter().filter(|module| module.file().is_none() && !module.is_agent());
    let missing = unfound.map(|module| module.path().to_string_lossy().into_owned()).collect();
    let command = Vec::from_iter(command_line.split(' ').map(str::to_owned));
    let mut recording = ScanRecording::new(&command, machine, ScanSource::Core { signal, missing }, keep);
    let process = recording.begin_process(pid, name, command);
    let scanned = scan::scan_image(image, room_for_scan(), types).map_err(|failure| match failure {
        ScanFailure::Ended => anyhow!("the core file has changed during the scan; scan it again"),
        failure => anyhow!("the core file was not scanned: {failure}"),
    })?;
    recording.add_scan(process, scanned, None);
    recording.write(&path)
}

/// Expands the output's name, and tests that it can be written, so that a bad name fails before any process is held.
/// The test file is removed at once, so an interrupted scan leaves nothing behind.
fn writable_path(template: &OsStr, pid: Pid) -> Result<PathBuf> {
    let path = expand_template(template, pid)?;
    let is_file = path.metadata().map_or(true, |metadata| metadata.is_file() || metadata.is_dir());
    // A pipe is not tested, because its reader would take the close for the end of the recording.
    if is_file {
        PendingFile::new(&path).map_err(|error| write_error(&path, &error))?;
    }
    Ok(path)
}

/// A recording of scans, which is built in memory and then written in one piece.
struct ScanRecording {
    encoder: Encoder,
    modules: FxHashMap<format::Module, ModuleId>,
    process_count: u32,
    keep: Keep,
}

impl ScanRecording {
    fn new(command: &[String], machine: Machine, source: ScanSource, keep: Keep) -> Self {
        let mut encoder = Encoder::for_machine(&header(command, false), machine);
        encoder.note(&Note::OnlyScans(source));
        Self { encoder, modules: FxHashMap::default(), process_count: 0, keep }
    }

    fn begin_process(&mut self, pid: Pid, comm: String, command: Vec<String>) -> ProcessId {
        let id = ProcessId(self.process_count);
        self.process_count += 1;
        self.encoder.process(&Process { id, pid: pid.0, comm, command, ..Process::default() });
        id
    }

    /// `root` is the process's root folder, if that differs from memrec's.
    fn add_scan(&mut self, process: ProcessId, scanned: Scanned, root: Option<&RootFolder>) {
        let Scanned { outcome, pause, image } = scanned;
        let mut findings = outcome.findings;
        findings.pause_micros = pause.as_micros() as u64;
        let modules = Vec::from_iter(image.modules.iter());
        findings.each_module(|id| *id = self.module_id(modules[id.0 as usize], root));
        let (anonymous, file) = resident_bytes(&image);
        self.encoder.note(&Note::Resident { process, anonymous, file });
        self.encoder.note(&Note::ScanBegan { process });
        let findings = Some(Box::new(findings));
        self.encoder.note(&Note::Scan {
            process,
            strength: outcome.strength,
            occasion: Occasion::End,
            findings,
        });
        self.encoder.note(&Note::ScanEnded { process });
    }

    /// Returns the module's id in this recording. A new module is written, and its file is kept for the views.
    fn module_id(&mut self, loaded: &image::Module, root: Option<&RootFolder>) -> ModuleId {
        let identity = match &loaded.build_id {
            Some(id) => Identity::BuildId(id.clone()),
            None => match loaded.open().and_then(|file| identify(&file)) {
                Some((identity, _)) => identity,
                None => Identity::Unknown,
            },
        };
        let module = format::Module { path: loaded.path().as_os_str().as_bytes().to_vec(), identity };
        *self.modules.entry(module).or_insert_with_key(|module| {
            if let Some(file) = loaded.open() {
                keep_from(root, self.keep, module, &file);
            }
            self.encoder.module(module)
        })
    }

    fn write(mut self, path: &Path) -> Result<Output> {
        self.encoder.landmark(&Landmark::End { time: Time(0), rotated: false });
        let output = PendingFile::new(path).and_then(|pending| Output::begin(pending, path, false, None));
        let mut writer = Writer::start()?;
        writer.begin(output.map_err(|error| write_error(path, &error))?);
        writer.write(self.encoder.take_closed_chunks());
        writer.close(Duration::MAX);
        writer.take_output(path)
    }
}

/// Returns the image's resident bytes in two parts: anonymous memory, and all other memory.
fn resident_bytes(image: &Image) -> (u64, u64) {
    let all: u64 = image.regions.iter().map(|region| region.resident).sum();
    let anonymous = image.regions.iter().map(|region| region.anonymous).sum();
    (anonymous, all.saturating_sub(anonymous))
}
