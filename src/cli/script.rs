use std::process::ExitCode;

use super::options::{Filters, Input, Ranking, ViewDefaults};
use crate::views::script;

/// Print the raw events, one a line
///
/// A line has the time in seconds, the pid, the event and its details. Each allocation shows its site, or
/// as many frames as --depth says; #N is its number within the process, and ×N is how many blocks the
/// sample stands for. A free is listed if its allocation was.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec script | head
  memrec script --focus parse --depth 3
  memrec script --json | jq 'select(.size > 1000000)'")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let question =
            self.filters.question(self.input.input, &Ranking::default(), ViewDefaults::default())?;
        script::print(&question.without_leftovers(), self.json)?;
        Ok(ExitCode::SUCCESS)
    }
}
