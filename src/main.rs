//! The `memrec` command. `docs/architecture.md` shows how its modules fit together.

mod cli;
mod format;
mod symbols;
mod units;

fn main() -> std::process::ExitCode {
    cli::run()
}
