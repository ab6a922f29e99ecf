//! Sets a recording up. Whatever can fail does so before the command runs or a file is displaced.
//! Even the recorder's threads are started first, since a busy command might use up the limit on tasks.

use std::env;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail};

use super::control::{Pipe, RemoteListener, remote};
use super::finished::Finished;
use super::ingest::{Ingest, RegistrationListener};
use super::launch::{self, AlreadyReported, Signals, StartedProcess, SubjectProcess, UnpackedAgent};
use super::limits::{self, cannot};
use super::modules::Keep;
use super::options::{ControlPipe, RecordOptions, Subject};
use super::output::{PendingFile, expand_template, write_error};
use super::own_proc;
use super::recorder::Recorder;
use super::wakeups::Wakeups;
use crate::format::{Header, Time};
use crate::process::Pid;
use crate::process::{attach, status};

/// The header keeps only as many of the command's words as fit in this many bytes.
const MAX_COMMAND_BYTES: usize = 16 << 10;

fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// Records until the subject has ended or the recording is finished. `keep` saves a module's file.
pub fn record(options: RecordOptions, keep: Keep) -> Result<Finished> {
    if options.leak_check {
        turn_glib_slices_off();
    }
    let started = match &options.subject {
        Subject::Command(words) if options.daemonize => {
            Some(launch::fork_recorder(words, &control_descriptors(&options))?)
        }
        _ => None,
    };
    limits::prepare();
    let pipe = options.control.as_ref().map(Pipe::open).transpose()?;
    let signals = Signals::block().map_err(|errno| cannot("take signals", errno))?;
    check_subject(&options.subject)?;
    let attached = match &options.subject {
        Subject::Processes(pids) => pids.clone(),
        Subject::Command(_) => Vec::new(),
    };
    let command = command_line(&options.subject);
    let mut non_children = attached.clone();
    non_children.extend(started.as_ref().map(|started| started.pid));
    // A child's pid is not known yet. `Recorder::run` expands the name again once it is.
    let path = expand_template(&options.output, non_children.first().copied().unwrap_or_default())?;
    let file = PendingFile::new(&path).map_err(|error| write_error(&path, &error))?;
    let library = UnpackedAgent::new();
    let socket = format!("memrec-{:016x}", random());
    let cannot_listen = |error| cannot("listen at a socket", error);
    let registrations = RegistrationListener::bind(&socket).map_err(cannot_listen)?;
    let remotes = RemoteListener::bind(&non_children, random()).map_err(cannot_listen)?;
    let seed = options.seed.unwrap_or_else(random);
    let mut ingest = Ingest::new(&options, header(&command, !attached.is_empty()), seed, keep)?;
    let wakeups = Wakeups::new(signals, registrations, remotes, pipe)?;
    let sender = wakeups.sender();
    ingest.on_doorbell(move || sender.wake())?;

    let subject = match &options.subject {
        Subject::Processes(pids) => SubjectProcess::attached(pids[0]),
        Subject::Command(words) => {
            let subject = start_command(words, started, &library.for_launch()?, &socket)?;
            own_proc::enter()?;
            let process = launch::AnnouncedProcess::Itself(subject.pid());
            let program = launch::locate(&words[0]);
            ingest.recording_mut().expected_programs().expect(process, program);
            subject
        }
    };
    let mut recorder = Recorder::new(options, subject, ingest, wakeups);
    if !attached.is_empty() {
        recorder.attach(&attached, library.for_attach(), &socket)?;
    }
    recorder.run(file)
}

/// Fails if the subject cannot be recorded.
fn check_subject(subject: &Subject) -> Result<()> {
    match subject {
        Subject::Processes(pids) => {
            own_proc::enter()?;
            pids.iter().try_for_each(|&pid| check_attach(pid))
        }
        // The command must keep the /proc that it would have had, so memrec mounts its own only after the launch.
        Subject::Command(_) => own_proc::check(),
    }
}

fn command_line(subject: &Subject) -> Vec<String> {
    match subject {
        Subject::Processes(pids) => status::command_line(pids[0]),
        Subject::Command(words) => words.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
    }
}

fn check_attach(pid: Pid) -> Result<()> {
    attach::check(pid)?;
    if let Some(recorder) = remote::recorder_of(pid) {
        bail!("process {pid} is being recorded already; end that with `memrec ctl finish -p {recorder}`");
    }
    Ok(())
}

/// The inherited descriptors that `--control` names.
fn control_descriptors(options: &RecordOptions) -> Vec<i32> {
    match options.control {
        Some(ControlPipe::Descriptors(commands, replies)) => [commands].into_iter().chain(replies).collect(),
        _ => Vec::new(),
    }
}

/// Runs the command: in the process that was `started`, with `--daemonize`, and otherwise in a new child.
fn start_command(
    words: &[OsString],
    started: Option<StartedProcess>,
    library: &Path,
    socket: &str,
) -> Result<SubjectProcess> {
    let name = words[0].to_string_lossy().into_owned();
    let Some(started) = started else {
        // The recorder adopts the command's orphans. If the kernel refuses, as gVisor does, they go to init instead.
        nix::sys::prctl::set_child_subreaper(true).ok();
        return Ok(SubjectProcess::launched(launch::spawn(words, library, socket)?, name));
    };
    let subject = SubjectProcess::beside(started.pid, name);
    if started.run_command(library, socket)? { Ok(subject) } else { Err(AlreadyReported.into()) }
}

/// Makes GLib before 2.76 take each small object from malloc, as it does under Valgrind. A user's own
/// `G_SLICE` is kept.
#[allow(unsafe_code)]
fn turn_glib_slices_off() {
    if env::var_os("G_SLICE").is_none() {
        // SAFETY: the recorder has started no other thread yet.
        unsafe { env::set_var("G_SLICE", "always-malloc") };
    }
}

/// The header of a new recording's first file.
pub(super) fn header(command: &[String], attached: bool) -> Header {
    Header {
        recording: u128::from(random()) << 64 | u128::from(random()),
        sequence: 0,
        opened: Time(0),
        unix_millis: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
        host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        command: words_that_fit(command),
        attached,
    }
}

fn words_that_fit(command: &[String]) -> Vec<String> {
    let mut words = Vec::new();
    let mut bytes = 0;
    for word in command {
        bytes += word.len() + 1;
        if bytes > MAX_COMMAND_BYTES {
            break;
        }
        words.push(word.clone());
    }
    words
}
