use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

/// Print a shell's completions
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec completions bash > ~/.local/share/bash-completion/completions/memrec
  memrec completions fish > ~/.config/fish/completions/memrec.fish")]
pub struct Args {
    /// The shell that will load them
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::Cli::command(), "memrec", &mut script);
        io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}
