use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::ValueHint;

use super::options::{DEFAULT_FILE, Filters, Ranking, ViewDefaults};
use crate::process::Pid;
use crate::query::{By, Metric};
use crate::record::remote;
use crate::views::top::{self, Sort};

/// Watch a running recording, and steer it
///
/// Keys: up and down choose a row, and Enter shows its stacks. l, r and c sort by live bytes, bytes a second
/// and calls a second. s starts sampling, x stops it, d discards the latest profile, and m sets a mark. q
/// quits, and the recording goes on.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec top
  memrec top -p \"$(pidof redis-server)\" --sort rate
  memrec top -i service.data --by thread")]
pub struct Args {
    /// The growing file to read
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE, value_hint = ValueHint::FilePath)]
    input: PathBuf,
    /// Watch the recording of this recorder or recorded process instead
    #[arg(short = 'p', value_name = "PID", conflicts_with = "input")]
    recorder: Option<Pid>,
    /// What to rank by at first
    #[arg(long, value_name = "KEY", default_value = "live", ignore_case = true)]
    sort: Sort,
    /// What a row is
    #[arg(long, value_name = "KEY", default_value = "site", ignore_case = true)]
    by: By,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let file = if self.recorder.is_some() { remote::output_of(self.recorder)? } else { self.input };
        let steer = |command: &str| {
            let recorder = self.recorder.or_else(|| remote::writer_of(&file));
            let recorder = recorder.with_context(|| format!("nothing is recording to {}", file.display()))?;
            remote::send(Some(recorder), command)
        };
        let defaults = ViewDefaults { metric: Metric::Live, by: self.by, depth: None };
        let question = self.filters.question(vec![file.clone()], &Ranking::default(), defaults)?;
        top::run(&question.without_leftovers(), self.sort, &steer)?;
        Ok(ExitCode::SUCCESS)
    }
}
