use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueHint;

use super::options::{DEFAULT_FILE, Filters, Ranking, ViewDefaults};
use crate::query::{By, Metric};
use crate::views::serve;

/// Let Parca, Grafana Alloy or `go tool pprof` scrape a running recording
///
/// It follows the recording across rotations and restarts, and prints its address. /debug/pprof/heap and
/// /debug/pprof/allocs answer as Go's do: the inuse values are as of now, and the alloc values are running
/// totals. There is no authentication, so it listens on loopback unless --listen says otherwise.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  memrec serve -i service.data
  go tool pprof -top http://127.0.0.1:6060/debug/pprof/heap
  memrec serve --listen 0.0.0.0:6060 --comm nginx")]
pub struct Args {
    /// The growing file to read
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE, value_hint = ValueHint::FilePath)]
    input: PathBuf,
    /// The address and port to listen at; with port 0, any that is free
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:6060", value_parser = parse_address)]
    listen: SocketAddr,
    #[command(flatten)]
    filters: Filters,
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_lowercase().replace("localhost:", "127.0.0.1:");
    text.parse()
        .map_err(|_| "write an address and a port, such as 127.0.0.1:6060, or 0.0.0.0:6060 for every network")
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // Blocks are grouped by process, so that those of a process that has ended can be left out.
        let defaults = ViewDefaults { metric: Metric::Live, by: By::Process, depth: None };
        let question = self.filters.question(vec![self.input], &Ranking::default(), defaults)?;
        serve::run(&question.without_leftovers(), self.listen)?;
        Ok(ExitCode::SUCCESS)
    }
}
