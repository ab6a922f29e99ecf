use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ValueHint;

use super::options::{Filters, Input, Ranking, Strictness, ViewDefaults, leak_gate, prepare_for_gates};
use crate::query::gate::Gate;
use crate::query::suppressions::Suppression;
use crate::query::{By, Metric};
use crate::views::leaks;

/// The number of frames in a row, unless `--depth` says otherwise.
const DEFAULT_DEPTH: usize = 8;

/// List what was never freed, and whether it is lost or still reachable
///
/// A block is lost if a scan of its process found no pointer to it, and indirect if only lost blocks point
/// to it. Where no scan could tell, it is unfreed. Without options, the rows are call paths of up to 8
/// frames, ranked by the lost bytes and what they own. The verdicts are those of each process's last scan, or
/// of the last by --at.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec leaks --depth 5
  memrec leaks --all
  memrec leaks --fail-on 'lost>0' --suppressions known.supp")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Also list what is still reachable, and all that is unfreed
    #[arg(long)]
    all: bool,
    /// Show the sizes of each row's blocks
    #[arg(long)]
    sizes: bool,
    /// Print JSON, with every row unless --top is given
    #[arg(long)]
    json: bool,
    /// Leave out known leaks, given as lines of leak:PATTERN as for LeakSanitizer
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    suppressions: Vec<PathBuf>,
    /// Exit 1 if the lost, reachable or unfreed bytes are over a limit, as in 'lost>0', and 2 if the
    /// recording cannot tell
    #[arg(long, value_name = "GATE", value_parser = leak_gate)]
    fail_on: Vec<Gate>,
    #[command(flatten)]
    strictness: Strictness,
    #[command(flatten)]
    ranking: Ranking,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let Self { json, all, sizes, .. } = self;
        ensure!(
            self.ranking.metric != Some(Metric::Trend),
            "leaks have no trend; see `memrec report --metric trend`"
        );
        let gates = self.strictness.apply(&self.fail_on);
        let defaults = ViewDefaults { metric: Metric::Live, by: By::Stack, depth: Some(DEFAULT_DEPTH) };
        let question = self.filters.question(self.input.input, &self.ranking, defaults)?;
        let question = prepare_for_gates(question, &gates)?;
        let mut suppressions = Vec::new();
        for path in &self.suppressions {
            suppressions.extend(Suppression::read(path)?);
        }
        leaks::print(&question, &leaks::LeaksOptions { json, all, sizes, suppressions, gates })
    }
}
