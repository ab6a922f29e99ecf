use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::options::{Filters, Input, Ranking, ViewDefaults};
use crate::format::Heap;
use crate::profile::Moment;
use crate::views::resident;

/// Explain why a process is larger than its heap
///
/// It accounts for every resident byte at a scan: blocks, what malloc keeps, stacks, mappings, globals and
/// files. It names the sites whose blocks keep mostly empty pages in memory, and says what would help. Of
/// several scans it takes each process's largest.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec record --scan peak -- ./app && memrec resident
  memrec scan -p 1234 && memrec resident
  memrec resident --at 30s --depth 3")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Take the last scan by this time or mark
    #[arg(long, value_name = "TIME")]
    at: Option<Moment>,
    /// Show at most N sites; 0 shows all
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Print JSON, with every site unless --top is given
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut question =
            self.filters.question(self.input.input, &Ranking::default(), ViewDefaults::default())?;
        ensure!(
            question.selection.heap == Heap::Malloc,
            "resident covers every kind of memory; leave --heap out"
        );
        question.selection.at = self.at;
        question.limits.top = self.top;
        resident::print(&question.without_leftovers(), self.json)?;
        Ok(ExitCode::SUCCESS)
    }
}
