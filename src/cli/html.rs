use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueHint;

use super::options::{Filters, Input, Ranking, ViewDefaults};
use crate::query::By;
use crate::views::html;

/// Write one page to explore in a browser, or to send
///
/// The page needs no server and no network. It has the timeline, tables, a flame graph, leaks, holders and
/// resident memory, and the lines of your source around each allocation.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec html
  memrec html --no-source -o for-the-vendor.html
  memrec html --diff before.data after.data
  memrec html --comm worker --time warm,")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The file to write; - is stdout
    #[arg(short, long, value_name = "FILE", default_value = "memrec.html", value_hint = ValueHint::FilePath)]
    output: PathBuf,
    /// Add what changed since the recording OLD, which is memrec.data.old if left out; NEW takes the place
    /// of -i
    #[arg(long, value_names = ["OLD", "NEW"], num_args = 0..=2, value_hint = ValueHint::FilePath)]
    diff: Option<Vec<PathBuf>>,
    /// Leave out the lines of source; names of functions and files stay
    #[arg(long)]
    no_source: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let defaults = ViewDefaults { by: By::Stack, ..ViewDefaults::default() };
        let question = |inputs| self.filters.question(inputs, &Ranking::default(), defaults);
        let (old, new) = match self.diff {
            Some(files) => {
                let [old, new] = super::diff::old_and_new_files(files, self.input.input);
                (Some(question(old)?), new)
            }
            None => (None, self.input.input),
        };
        let options = html::PageOptions { output: &self.output, old, with_source: !self.no_source };
        html::write(&question(new)?, &options)?;
        Ok(ExitCode::SUCCESS)
    }
}
