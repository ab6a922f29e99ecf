//! The command line: one file for each subcommand, holding its options and its wiring.

mod archive;
mod completions;
mod ctl;
mod diff;
mod export;
mod flame;
mod header;
mod holders;
mod html;
mod leaks;
mod man;
mod options;
mod record;
mod report;
mod resident;
mod scan;
mod script;
mod serve;
mod timeline;
mod top;
mod values;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand};

/// The exit status of `record` when memrec itself fails. `record` passes on its program's status, so it needs
/// a number that programs do not use.
const RECORD_FAILED: u8 = 125;
/// The exit status of every other command when it fails.
const COMMAND_FAILED: u8 = 2;

/// A heap profiler for Linux that works like perf
///
/// Record a program as it is, with no rebuild, and then ask where its memory is, what leaks and what changed.
/// `record` writes memrec.data, and the other commands read it.
#[derive(Parser)]
#[command(name = "memrec", version, max_term_width = 100)]
#[command(after_help = "Start with `memrec record -- ./app`, and then `memrec report`.")]
#[command(after_long_help = "Examples:
  memrec record -- ./app
  memrec report
  memrec flame > flame.svg
  memrec leaks --depth 5

Exit status:
  record      the program's own, or 128 + its signal; 125 if memrec fails,
              126 if the program cannot be run, 127 if it is not found
  the others  0; 1 if a gate trips; 2 on an error or an undecidable gate

Environment:
  NO_COLOR         turns colours off
  COLUMNS          the width of tables and charts
  DEBUGINFOD_URLS  servers to ask for debug info; none is asked without it")]
struct Cli {
    #[command(subcommand)]
    command: Subcommands,
}

#[derive(Subcommand)]
enum Subcommands {
    Record(record::Args),
    Scan(scan::Args),
    Ctl(ctl::Args),
    Report(report::Args),
    Flame(flame::Args),
    Leaks(leaks::Args),
    Holders(holders::Args),
    Resident(resident::Args),
    Diff(diff::Args),
    Timeline(timeline::Args),
    Html(html::Args),
    Top(top::Args),
    Export(export::Args),
    Serve(serve::Args),
    Script(script::Args),
    Archive(archive::Args),
    Header(header::Args),
    Man(man::Args),
    Completions(completions::Args),
}

impl Subcommands {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Record(args) => args.run(),
            Self::Scan(args) => args.run(),
            Self::Ctl(args) => args.run(),
            Self::Header(args) => args.run(),
            Self::Report(args) => args.run(),
            Self::Flame(args) => args.run(),
            Self::Leaks(args) => args.run(),
            Self::Holders(args) => args.run(),
            Self::Resident(args) => args.run(),
            Self::Diff(args) => args.run(),
            Self::Timeline(args) => args.run(),
            Self::Html(args) => args.run(),
            Self::Top(args) => args.run(),
            Self::Export(args) => args.run(),
            Self::Serve(args) => args.run(),
            Self::Script(args) => args.run(),
            Self::Archive(args) => args.run(),
            Self::Man(args) => args.run(),
            Self::Completions(args) => args.run(),
        }
    }
}

/// Parses the command line, runs the command, and reports any error.
pub fn run() -> ExitCode {
    let is_record = std::env::args_os().nth(1).is_some_and(|word| word == "record");
    let failure = ExitCode::from(if is_record { RECORD_FAILED } else { COMMAND_FAILED });
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) => {
            print_usage(&usage);
            return if usage.use_stderr() { failure } else { ExitCode::SUCCESS };
        }
    };
    match cli.command.run() {
        Ok(status) => status,
        Err(error) if !is_record && is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            say(&format!("{error:#}"));
            failure
        }
    }
}

/// Prints the help or the version as clap has written it, and a mistake in the arguments as one line.
fn print_usage(usage: &clap::Error) {
    let is_mistake =
        usage.use_stderr() && usage.kind() != ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
    if is_mistake {
        say(&usage_line(usage));
    } else {
        usage.print().ok();
    }
}

/// Prints one line on stderr. The line may hold paths and names from the recorded program, so control
/// characters are replaced.
fn say(line: &str) {
    writeln!(io::stderr(), "memrec: {}", line.replace(char::is_control, " ")).ok();
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Joins clap's error message and its tips into one line.
fn usage_line(usage: &clap::Error) -> String {
    let text = usage.to_string();
    let paragraphs = text.trim_start_matches("error: ").split("\n\n");
    let findings = paragraphs.filter(|text| !text.starts_with("Usage:") && !text.starts_with("For more"));
    let findings: Vec<_> =
        findings.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let findings = findings.join("; ");
    if usage.kind() == ErrorKind::UnknownArgument
        && let Some(argument) = usage.get(ContextKind::InvalidArg)
        && Path::new(&argument.to_string()).is_file()
    {
        return format!("{findings}; to read that recording, write -i {argument}");
    }
    format!("{findings} (see --help)")
}
