//! The file, or the stdout, that a view's `-o` names.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::screen::to_stdout;

/// Where to write a document that is not meant for a terminal.
pub enum Destination<'a> {
    Stdout,
    File(&'a Path),
}

impl<'a> Destination<'a> {
    /// Checks the argument of `-o`, for which `-` is stdout. It refuses a terminal, giving `nature` as the reason, and
    /// it refuses to overwrite any of the `recordings`.
    pub fn new<'b>(
        output: &'a Path,
        mut recordings: impl Iterator<Item = &'b PathBuf>,
        nature: &str,
    ) -> Result<Self> {
        if output == Path::new("-") {
            ensure!(!io::stdout().is_terminal(), "{nature}; name a file with -o");
            return Ok(Self::Stdout);
        }
        let target = output.canonicalize().ok();
        let is_recording = target.is_some() && recordings.any(|input| input.canonicalize().ok() == target);
        ensure!(!is_recording, "{} is the recording; name another file with -o", output.display());
        Ok(Self::File(output))
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Stdout => to_stdout(|out| out.write_all(bytes)),
            Self::File(path) => {
                std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}
