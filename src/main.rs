//! The `memrec` command. `docs/architecture.md` shows how its modules fit together.

mod format;
mod symbols;

fn main() {}
