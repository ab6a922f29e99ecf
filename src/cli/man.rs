use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap::builder::Resettable;

/// Print a manual page
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec man report | man -l -
  memrec man > ~/.local/share/man/man1/memrec.1")]
pub struct Args {
    /// The command to describe; without it, memrec as a whole
    command: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut command = super::Cli::command().disable_help_subcommand(true);
        command.build();
        if let Some(name) = self.command {
            let found = command.find_subcommand(name.trim().to_lowercase());
            command = found
                .with_context(|| format!("there is no command `{name}`; `memrec --help` lists them"))?
                .clone();
        }
        // The examples are taken out of the command, and written separately by `write_appendix`.
        let after_help = command.get_after_long_help().or(command.get_after_help());
        let appendix = after_help.map(ToString::to_string).unwrap_or_default();
        let command = command.after_long_help(Resettable::Reset).after_help(Resettable::Reset);
        let page = clap_mangen::Man::new(command);
        let mut out = io::stdout().lock();
        page.source(concat!("memrec ", env!("CARGO_PKG_VERSION"))).render(&mut out)?;
        write_appendix(&mut out, &appendix)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Writes the text that follows the options in `--help`. Each heading begins a section, whose lines are kept
/// as they are. The generator would run the lines of the examples together.
fn write_appendix(out: &mut impl Write, appendix: &str) -> io::Result<()> {
    for line in appendix.lines().filter(|line| !line.is_empty()) {
        match line.strip_suffix(':').filter(|heading| !heading.starts_with(' ')) {
            Some(heading) => writeln!(out, ".SH \"{}\"\n.nf", heading.to_uppercase())?,
            None => {
                let line = line.strip_prefix("  ").unwrap_or(line);
                // roff would otherwise interpret backslashes, and turn hyphens and quotes into typographic
                // ones.
                let escaped = line.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq");
                writeln!(out, "\\&{escaped}")?;
            }
        }
    }
    Ok(())
}
