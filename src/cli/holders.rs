use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::options::{Filters, Input, Ranking, ViewDefaults};
use crate::query::By;
use crate::views::holders;

/// Show who keeps the memory alive, as a tree of variables and fields
///
/// A row retains what would be freed if that field let go. The tree comes from a scan: the one at exit, or
/// those of `record --scan` and `ctl scan`. Without options it is that of each process's largest scan;
/// --metric live takes the last, and --at the last by a time. --metric growth compares the first and the last
/// scan of --time. --depth limits the steps of a path, and --focus also matches fields and types.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec record --scan peak -- ./server
  memrec holders
  memrec holders --metric growth --time warm,
  memrec holders --focus Session --top 0")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print JSON, with every row unless --top is given
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ranking: Ranking,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        ensure!(
            self.ranking.by.is_none_or(|by| by == By::Holder),
            "the rows of holders are variables and fields; for --by, use `memrec report`"
        );
        let defaults = ViewDefaults { by: By::Holder, ..ViewDefaults::default() };
        let question = self.filters.question(self.input.input, &self.ranking, defaults)?;
        holders::print(&question.without_leftovers(), self.json)?;
        Ok(ExitCode::SUCCESS)
    }
}
