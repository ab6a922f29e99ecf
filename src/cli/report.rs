use std::process::ExitCode;

use anyhow::ensure;

use super::options::{
    Filters, Input, Ranking, Strictness, ViewDefaults, defaults_for_gates, prepare_for_gates, total_gate,
};
use crate::query::gate::Gate;
use crate::query::{By, Order};
use crate::views::report;

/// Show where the memory is, as a table
///
/// Without options, the rows are the lines of your own code whose blocks were live when the heap was
/// largest (--metric peak --by site). In a sampled recording each figure has an error bar, which covers
/// the truth at least 95 times in 100.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec report
  memrec report --metric calls --depth 3
  memrec report --metric temporary --sort calls
  memrec report --by process --sort resident
  memrec report --metric trend
  memrec report --metric growth --time warm,
  memrec report --fail-on 'peak>200M'")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// What to put the rows in order of
    #[arg(long, value_name = "KEY", default_value = "metric", ignore_case = true)]
    sort: Order,
    /// Show the sizes of each row's blocks: those allocated, freed and left
    #[arg(long)]
    sizes: bool,
    /// Print JSON, with every row unless --top is given
    #[arg(long)]
    json: bool,
    /// Exit 1 if a total is over a limit, as in 'peak>200M', and 2 if the recording cannot tell
    #[arg(long, value_name = "GATE", value_parser = total_gate)]
    fail_on: Vec<Gate>,
    #[command(flatten)]
    strictness: Strictness,
    #[command(flatten)]
    ranking: Ranking,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let by_resident = self.sort == Order::Resident;
        let by = if by_resident { By::Process } else { By::Site };
        let defaults = ViewDefaults { by, ..defaults_for_gates(&self.fail_on) };
        let question = self.filters.question(self.input.input, &self.ranking, defaults)?;
        ensure!(!by_resident || question.by == By::Process, "only a process is resident; use --by process");
        let question = prepare_for_gates(question, &self.fail_on)?.without_leftovers().with_chains();
        let gates = self.strictness.apply(&self.fail_on);
        let options = report::ReportOptions { json: self.json, order: self.sort, sizes: self.sizes, gates };
        report::print(&question, &options)
    }
}
