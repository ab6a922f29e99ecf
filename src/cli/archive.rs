use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::options::DEFAULT_FILE;
use super::say;
use crate::format::Ending;
use crate::profile::Inputs;
use crate::query::Question;
use crate::symbols::Archive;

/// Make a recording self-contained, so that it reports the same on another machine
///
/// The archive is the recording followed by the binaries and debug files of its stacks, and the
/// source lines of its own frames. Every view reads it with -i.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:\n  memrec archive -o bug.memrec\n  memrec report -i bug.memrec")]
pub struct Args {
    /// The recording to read
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    input: PathBuf,

    /// The archive to write
    #[arg(short, long, value_name = "FILE", default_value = "memrec.archive")]
    output: PathBuf,

    /// Another root under which to look for binaries and debug files
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let output = self.output.display();
        let is_special_file = self.output.symlink_metadata().is_ok_and(|existing| !existing.is_file());
        ensure!(!is_special_file, "{output} is not a regular file; name another with -o");
        // Replay the recording first, so that one which is past the limits of every view is refused here too.
        let question = Question::about(vec![self.input.clone()]).without_leftovers();
        question.answer(&Inputs::open(&question.inputs)?, &mut drop)?;
        let archive = Archive::gather(&self.input, self.symfs.as_deref())?;
        let files =
            replace(&self.output, &archive).with_context(|| format!("cannot write the archive {output}"))?;

        if archive.ending != Ending::Finished {
            say(&format!("{} {}", self.input.display(), archive.ending));
        }
        for warning in archive.warnings() {
            say(&warning);
        }
        say(&format!(
            "saved {output} with {files} binaries and debug files; next: memrec report -i {output}"
        ));
        Ok(ExitCode::SUCCESS)
    }
}

/// Writes the archive to a temporary file, and then renames that to `path`. The path may thus be the input's,
/// and a failure leaves the old file in place.
fn replace(path: &Path, archive: &Archive) -> io::Result<usize> {
    let mut partial = NamedTempFile::new_in(path.with_file_name("."))?;
    let files = archive.write(&mut partial)?;
    partial.persist(path)?;
    Ok(files)
}
