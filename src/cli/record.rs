use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueHint;
use indexmap::IndexSet;

use super::options::{DEFAULT_FILE, pid_parser};
use super::{RECORD_FAILED, say};
use crate::process::Pid;
use crate::process::tree;
use crate::query::{leaks, seen};
use crate::record::{
    self, AlreadyReported, ControlPipe, Delay, Finished, NotRun, RecordOptions, Sampling, ScanWhen, Subject,
    Switch,
};
use crate::units::parse_duration;
use crate::{symbols, views};

/// Record a command and all its descendants, or a running process
///
/// The program needs no rebuild, and keeps its own allocator. memrec passes on its exit status, and prints
/// a summary on stderr.
#[derive(clap::Args)]
#[command(override_usage = "memrec record [OPTIONS] -- CMD...\n       memrec record [OPTIONS] -p PID")]
#[command(after_long_help = "Examples:
  memrec record -- ./app input.txt
  memrec record --leak-check -- ./server
  memrec record --scan limit -- ./runs-out-of-memory
  memrec record --sample 512k --switch-output 1h --switch-max-files 24 -- ./server
  memrec record --delay -1 --control fifo:ctl,ack -- ./server
  memrec record -p 1234 --tree --duration 30s
  mpirun -n 4 memrec record -o 'rank%q{OMPI_COMM_WORLD_RANK}.data' -- ./solver")]
pub struct Args {
    /// The program to run, and its arguments
    #[arg(value_name = "CMD", required_unless_present = "pid", trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Enter this running process instead, or several as in 12,34; Ctrl-C leaves them again
    #[arg(short, long, conflicts_with = "command", value_delimiter = ',')]
    #[arg(value_parser = pid_parser())]
    pid: Vec<Pid>,
    /// Enter their descendants too, and follow those that come later
    #[arg(long, requires = "pid", conflicts_with_all = ["command", "no_inherit"])]
    tree: bool,
    /// Let the command have the pid that was started, with its signals and its exit status, and record from the side
    #[arg(long, conflicts_with = "pid")]
    daemonize: bool,
    /// Attach even if the process has a seccomp filter that memrec may not read, and that could kill it
    #[arg(long, requires = "pid")]
    force: bool,
    /// Where to write; the previous file is kept as FILE.old. %p is the pid, %h the host, %q{VAR} a variable
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE, value_hint = ValueHint::FilePath)]
    output: OsString,
    /// auto (the default) is exact while that is cheap and samples when it is not; exact takes every
    /// allocation; a size such as 512k takes one sample per that many bytes, on average
    #[arg(long, value_name = "auto|exact|SIZE")]
    sample: Option<Sampling>,
    /// Make --sample SIZE repeatable, given the same order of threads
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Scan every process at its exit, and before SIGTERM is passed on or the recording is finished, whatever
    /// that costs; implies --sample exact unless that is given
    #[arg(long)]
    leak_check: bool,
    /// Also scan whenever a heap is at a new height, as a process nears the memory limit of its cgroup, its
    /// ulimit or the machine, or at an interval such as 10s; it may be given more than once
    #[arg(long, value_name = "peak|limit|TIME", value_delimiter = ',')]
    scan: Vec<ScanWhen>,
    /// Start sampling after this many milliseconds; -1 waits for `start`
    #[arg(short = 'D', long, value_name = "MS", allow_negative_numbers = true)]
    delay: Option<Delay>,
    /// Finish the recording after this long; the program runs on
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Take the commands of `memrec ctl` from a pipe, and answer on another, as perf does
    #[arg(long, value_name = "fifo:CTL[,ACK]|fd:N[,M]")]
    control: Option<ControlPipe>,
    /// Rotate to FILE.TIMESTAMP on SIGUSR2, at a size such as 100M, or at an interval such as 10m
    #[arg(long, value_name = "signal|SIZE|TIME")]
    switch_output: Option<Switch>,
    /// Keep only the newest N rotated files
    #[arg(long, value_name = "N")]
    switch_max_files: Option<usize>,
    /// Leave the command's children alone
    #[arg(long)]
    no_inherit: bool,
    /// Patch no allocator's code, so that those that are linked into the program stay unseen
    #[arg(long)]
    no_patch: bool,
    /// End with the command, even if its descendants live on
    #[arg(long)]
    no_wait: bool,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let subject = if self.pid.is_empty() {
            Subject::Command(self.command)
        } else {
            Subject::Processes(tree::distinct(&self.pid))
        };
        let options = RecordOptions {
            subject,
            tree: self.tree,
            daemonize: self.daemonize,
            output: self.output,
            sampling: self.sample.unwrap_or(if self.leak_check { Sampling::EXACT } else { Sampling::Auto }),
            seed: self.seed,
            leak_check: self.leak_check,
            scans: self.scan,
            has_leak: leaks::has_leak,
            delay: self.delay,
            duration: self.duration,
            control: self.control,
            switch: self.switch_output,
            max_files: self.switch_max_files,
            inherit: !self.no_inherit,
            patch: !self.no_patch,
            force: self.force,
            wait: !self.no_wait,
            quiet: self.quiet,
        };
        let mut finished = match record::record(options, symbols::keep) {
            Ok(finished) => finished,
            Err(error) => return status_for_error(error),
        };
        if (!self.quiet || finished.failure().is_some()) && finished.await_stderr() {
            print_summary(&finished);
        }
        Ok(finished.wait().into())
    }
}

/// Turns a failure to run the command, or an error that has been printed already, into an exit status. Any
/// other error is passed on.
fn status_for_error(error: anyhow::Error) -> anyhow::Result<ExitCode> {
    if let Some(not_run) = error.downcast_ref::<NotRun>() {
        say(&not_run.to_string());
        return Ok(not_run.status().into());
    }
    if error.is::<AlreadyReported>() {
        return Ok(RECORD_FAILED.into());
    }
    Err(error)
}

fn print_summary(finished: &Finished) {
    if let Some(failure) = finished.failure() {
        say(&format!("{failure:#}"));
        return;
    }
    let has_printed = match finished.readable_path().zip(finished.file_name()) {
        Some((path, name)) => views::summary::print(&path, &name, finished.headline()).is_ok(),
        None => false,
    };
    // If the recording cannot be read back, print what the recorder itself knows.
    if !has_printed {
        say(finished.headline());
        let distinct_gaps = IndexSet::<_>::from_iter(finished.gaps().iter().map(seen::wording::gap));
        for gap in distinct_gaps {
            say(&gap);
        }
    }
    if let Some(note) = views::wording::descendants_left_out(finished.left_out()) {
        say(&note);
    }
    if let Some(name) = finished.deleted_name() {
        say(&format!(
            "{} was deleted while it was being written; pick a safer place with -o",
            name.display()
        ));
    }
}
