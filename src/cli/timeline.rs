use std::process::ExitCode;

use super::options::{Filters, Input, Ranking, ViewDefaults};
use crate::views::timeline::{self, Format};

/// Chart the heap over time, stacked by its largest sites
///
/// Each column shows the largest instant of its stretch of time, so a brief spike is never averaged away.
/// --by and --metric choose the layers, of which there are at most 7, and --time zooms in.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec timeline
  memrec timeline --by process
  memrec timeline --time warm, --metric growth --svg > timeline.svg")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print a picture instead
    #[arg(long, conflicts_with = "json")]
    svg: bool,
    /// Print the points as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ranking: Ranking,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let format = if self.svg {
            Format::Svg
        } else if self.json {
            Format::Json
        } else {
            Format::Chart
        };
        let question = self.filters.question(self.input.input, &self.ranking, ViewDefaults::default())?;
        timeline::print(&question.without_leftovers(), format)?;
        Ok(ExitCode::SUCCESS)
    }
}
