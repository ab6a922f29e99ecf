use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ValueEnum, ValueHint};

use super::options::{Filters, Input, Ranking, ViewDefaults};
use crate::query::{By, Metric};
use crate::views::pprof;

/// Write a profile for pprof, or for a profile store
///
/// It has the four sample types of Go's heap profile, already unbiased and symbolized. The inuse values are
/// what was live at the end, or what --at, --metric peak or --metric growth says. --by type, thread, process
/// or lifetime adds a label of that name.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec export --format pprof -o heap.pb.gz && go tool pprof -top heap.pb.gz
  memrec export --metric peak --by type -o peak.pb.gz")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The format to write
    #[arg(long, default_value = "pprof", ignore_case = true)]
    format: Format,
    /// Which sample types to write; a store such as Parca wants the two kinds apart
    #[arg(long, value_name = "KIND", default_value = "all", ignore_case = true)]
    values: pprof::Values,
    /// The file to write; - is stdout
    #[arg(short, long, value_name = "FILE", default_value = "-", value_hint = ValueHint::FilePath)]
    output: PathBuf,
    #[command(flatten)]
    ranking: Ranking,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A gzipped profile.proto
    Pprof,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // A sample's `bytes` label is the mean size of its blocks, so blocks are grouped by size to make that
        // mean useful.
        let defaults = ViewDefaults { metric: Metric::Live, by: By::Size, depth: None };
        let question = self.filters.stack_question(self.input.input, &self.ranking, defaults)?;
        let question = question.without_leftovers();
        match self.format {
            Format::Pprof => pprof::write(&question, self.values, &self.output)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
