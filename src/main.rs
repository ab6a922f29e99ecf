//! The `memrec` command. `docs/architecture.md` shows how its modules fit together.

mod cli;
mod format;
mod profile;
mod query;
mod symbols;
mod units;
mod views;

fn main() -> std::process::ExitCode {
    cli::run()
}
