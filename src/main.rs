//! The `memrec` command. `docs/architecture.md` shows how its modules fit together.

mod address;
#[cfg_attr(test, allow(dead_code, reason = "tests compile both sides"))]
mod allocators;
mod arch;
mod census;
mod cfi;
mod cli;
mod debug_paths;
mod format;
#[cfg(test)]
mod fuzzing;
mod image;
mod module_kind;
mod process;
mod profile;
mod query;
mod record;
mod scan;
mod seccomp;
mod symbols;
mod units;
mod views;
#[cfg_attr(test, allow(dead_code, unused_imports, reason = "tests compile both sides"))]
mod wire;

fn main() -> std::process::ExitCode {
    cli::run()
}
