use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::ValueHint;

use super::options::{DEFAULT_FILE, pid_parser};
use crate::process::Pid;
use crate::process::status::Status;
use crate::process::tree;
use crate::record::{ScanSubject, record_scan};
use crate::scan::Types;
use crate::views::scan_summary::LeftOut;
use crate::{symbols, views};

/// Find the leaks and holders of a running process, or of a core file
///
/// Nothing is loaded into the process, and nothing is left behind, so it works on static programs and in
/// containers. It writes a recording with one scan and no stacks, which leaks, holders, resident, html, diff and
/// `report --by type` read.
#[derive(clap::Args)]
#[command(override_usage = "memrec scan [OPTIONS] -p PID\n       memrec scan [OPTIONS] CORE")]
#[command(after_long_help = "Examples:
  memrec scan -p 1234 && memrec holders
  memrec scan -p 1234 --tree && memrec leaks
  memrec scan core.1234 --symfs ./rootfs
  memrec scan /var/lib/systemd/coredump/core.app.0.*.zst")]
pub struct Args {
    /// A core file from the kernel or gcore, plain or compressed with zstd
    #[arg(value_name = "CORE", required_unless_present = "pid", value_hint = ValueHint::FilePath)]
    core: Option<PathBuf>,
    /// Scan this running process instead, or several as in 12,34
    #[arg(short, long, conflicts_with = "core", value_delimiter = ',')]
    #[arg(value_parser = pid_parser())]
    pid: Vec<Pid>,
    /// Scan their descendants too
    #[arg(long, requires = "pid", conflicts_with = "core")]
    tree: bool,
    /// Where to write; the previous file is kept as FILE.old. %p is the pid, %h the host, %q{VAR} a variable
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE, value_hint = ValueHint::FilePath)]
    output: OsString,
    /// Look for binaries and debug files under this folder first
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    symfs: Option<PathBuf>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if let Some(folder) = &self.symfs {
            ensure!(folder.is_dir(), "{} is no folder; check --symfs", folder.display());
        }
        let family = tree::with_descendants(&self.pid);
        let chosen = if self.tree { family.clone() } else { tree::distinct(&self.pid) };
        let left_out = left_out(&family, &chosen);
        let types = Types::new(self.symfs.clone());
        let subject = match self.core {
            Some(path) => core_subject(path, self.symfs)?,
            None => ScanSubject::Processes(chosen),
        };
        let output = record_scan(subject, &self.output, symbols::keep, &types)?;
        if let Some((path, name)) = output.stable_path().zip(output.current_name())
            && !self.quiet
        {
            views::scan_summary::print(&path, &name, left_out)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Sums up the processes of `family` that are not among the `chosen`.
fn left_out(family: &[Pid], chosen: &[Pid]) -> LeftOut {
    let others = family.iter().filter(|pid| !chosen.contains(pid));
    let anonymous_kib: u64 = others.filter_map(|&pid| Status::of(pid).number("RssAnon")).sum();
    LeftOut { count: family.len() - chosen.len(), anonymous_bytes: anonymous_kib * 1024 }
}

/// A core file to scan, whose binaries are looked for under `symfs`, at their own paths and in the cache.
fn core_subject(path: PathBuf, symfs: Option<PathBuf>) -> Result<ScanSubject> {
    let is_pid = !path.exists() && path.to_str().is_some_and(|word| word.parse::<u32>().is_ok());
    ensure!(!is_pid, "there is no file {0}; to scan that process: memrec scan -p {0}", path.display());
    let places = move |path: &_, build_id: &_| symbols::binary_places(path, build_id, symfs.as_deref());
    Ok(ScanSubject::Core { path, places: Arc::new(places) })
}
