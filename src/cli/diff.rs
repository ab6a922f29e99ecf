use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueHint;

use super::options::{
    Filters, Input, Ranking, Strictness, change_gate, defaults_for_gates, prepare_for_gates,
};
use crate::query::gate::Gate;
use crate::views::diff;

/// Show what grew and what shrank between two recordings
///
/// Sites are matched by function and file, so a rebuild that moves lines and addresses does not matter. A
/// change that sampling alone could explain is marked as within error, and trips no gate.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec diff
  memrec diff before.data after.data --metric allocated
  memrec diff --fail-on 'allocated>+1%' --fail-on 'peak>+10M'")]
pub struct Args {
    /// The earlier recording [default: memrec.data.old]
    #[arg(value_hint = ValueHint::FilePath)]
    old: Option<PathBuf>,
    /// The later recording, in place of -i
    #[arg(value_hint = ValueHint::FilePath, conflicts_with = "input")]
    new: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
    /// Print JSON, with every row unless --top is given
    #[arg(long)]
    json: bool,
    /// Exit 1 if a total grew by more than a limit, as in 'allocated>+1%' or 'peak>+10M', and 2 if the
    /// recordings cannot tell
    #[arg(long, value_name = "GATE", value_parser = change_gate)]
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
        let named = self.old.into_iter().chain(self.new).collect();
        let [old, new] = old_and_new_files(named, self.input.input);
        let question = |inputs| {
            let question = self.filters.question(inputs, &self.ranking, defaults_for_gates(&self.fail_on))?;
            prepare_for_gates(question.without_leftovers(), &self.fail_on)
        };
        let gates = self.strictness.apply(&self.fail_on);
        diff::print(&question(old)?, &question(new)?, self.json, &gates)
    }
}

/// Works out which recordings to compare. `named` has the arguments `[OLD [NEW]]`, and `input` has the files
/// of `-i`. NEW defaults to `input`, and OLD to the new files with `.old` appended.
pub fn old_and_new_files(mut named: Vec<PathBuf>, input: Vec<PathBuf>) -> [Vec<PathBuf>; 2] {
    let new = if named.len() > 1 { named.split_off(1) } else { input };
    let old = if named.is_empty() {
        new.iter().map(|path| path.with_added_extension("old")).collect()
    } else {
        named
    };
    [old, new]
}
