use std::io::{self, Write};
use std::process::ExitCode;

/// Print memrec.h, for steering a recording from C or C++
///
/// There is nothing to link, and its calls do nothing when the program is not being recorded.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec header > memrec.h")]
pub struct Args;

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        io::stdout().write_all(include_bytes!("../client/memrec.h"))?;
        Ok(ExitCode::SUCCESS)
    }
}
