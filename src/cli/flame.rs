use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use clap::ValueHint;

use super::options::{Filters, Input, Ranking, ViewDefaults};
use crate::query::{By, Question};
use crate::views::flame;

/// Draw a flame graph, as SVG on stdout
///
/// Open it in a browser: a click zooms, and Ctrl-F searches. Without options it shows the functions whose
/// blocks were live at the peak. --by site tells lines apart; --by type, size or lifetime adds a leaf, and
/// --by process or thread a root. --by holder draws the tree of `memrec holders` instead.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec flame > flame.svg
  memrec flame --metric allocated --by type > types.svg
  memrec flame --diff > change.svg
  memrec flame --folded | grep parse")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print folded stacks instead, one a line
    #[arg(long)]
    folded: bool,
    /// Colour each frame by how it changed since the recording OLD, which is memrec.data.old if left out;
    /// NEW takes the place of -i
    #[arg(long, value_names = ["OLD", "NEW"], num_args = 0..=2, value_hint = ValueHint::FilePath)]
    diff: Option<Vec<PathBuf>>,
    /// The heading, in place of the recorded command
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    #[command(flatten)]
    ranking: Ranking,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let options = flame::FlameOptions { folded: self.folded, title: self.title };
        if self.ranking.by == Some(By::Holder) {
            ensure!(self.diff.is_none(), "holders are compared within one recording; use --metric growth");
            let defaults = ViewDefaults { by: By::Holder, ..ViewDefaults::default() };
            let question = self.filters.question(self.input.input, &self.ranking, defaults)?;
            flame::print_holders(&question.without_leftovers(), &options)?;
            return Ok(ExitCode::SUCCESS);
        }
        let defaults = ViewDefaults { by: By::Function, ..ViewDefaults::default() };
        let question = |inputs| {
            self.filters.stack_question(inputs, &self.ranking, defaults).map(Question::without_leftovers)
        };
        match self.diff {
            None => flame::print(&question(self.input.input)?, &options)?,
            Some(files) => {
                let [old, new] = super::diff::old_and_new_files(files, self.input.input);
                flame::print_diff(&question(old)?, &question(new)?, &options)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
