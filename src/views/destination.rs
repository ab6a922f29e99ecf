//! The file, or the stdout, that a view's `-o` names.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::screen::to_stdout;

/// A place that a document which is not for a terminal may be written to.
pub struct Destination<'a>(Option<&'a Path>);

impl<'a> Destination<'a> {
    /// `-` is stdout. `nature` says why a terminal will not do.
    pub fn new<'b>(
        output: &'a Path,
        mut recordings: impl Iterator<Item = &'b PathBuf>,
        nature: &str,
    ) -> Result<Self> {
        if output == Path::new("-") {
            ensure!(!io::stdout().is_terminal(), "{nature}; name a file with -o");
            return Ok(Self(None));
        }
        let target = output.canonicalize().ok();
        let is_recording = target.is_some() && recordings.any(|input| input.canonicalize().ok() == target);
        ensure!(!is_recording, "{} is the recording; name another file with -o", output.display());
        Ok(Self(Some(output)))
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        match self.0 {
            None => to_stdout(|out| out.write_all(bytes)),
            Some(path) => {
                std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }
}
