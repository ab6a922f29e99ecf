//! Puts a new file at a name that other recorders may be using too.
//!
//! A recorder holds its file locked. A file that is in the way is first renamed to a private name, so that no other
//! recorder can replace it between the test of its lock and its final rename.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// An attempt fails only if yet another recorder takes the name within it.
const MAX_ATTEMPTS: usize = 20;

/// Creates a locked file in the folder of `path`, which only its owner can read. It is removed unless it is renamed.
pub fn create_beside(path: &Path) -> io::Result<(File, TempPath)> {
    let folder = path.parent().unwrap_or(path);
    let (file, name) =
        tempfile::Builder::new().prefix(".memrec-").make_in(folder, create_private)?.into_parts();
    file.try_lock().ok();
    Ok((file, name))
}

/// Creates a file that only its owner can read. It fails if the name is taken.
fn create_private(name: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(name)
}

/// Renames `new` to `path`. Each file that is in the way is given to `set_aside`, which must rename it.
pub fn place(
    mut new: TempPath,
    path: &Path,
    mut set_aside: impl FnMut(&Path) -> io::Result<()>,
) -> io::Result<()> {
    for _ in 0..MAX_ATTEMPTS {
        match new.persist_noclobber(path) {
            Ok(()) => return Ok(()),
            Err(failure) => new = failure.path,
        }
        let (_, mut taken) = create_beside(path)?;
        match fs::rename(path, &taken) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            renamed => renamed?,
        }
        taken.disable_cleanup(true);
        if let Err(error) = set_aside(&taken) {
            fs::rename(&taken, path).ok();
            return Err(error);
        }
    }
    // Some file systems refuse a rename that must not overwrite, even when the name is free.
    Ok(new.persist(path)?)
}

/// Renames `file` to the first of `names` that is free, and returns that name.
pub fn rename_to_free_name(file: &Path, names: impl Iterator<Item = PathBuf>) -> io::Result<PathBuf> {
    for name in names {
        match create_private(&name) {
            Ok(_) => {
                fs::rename(file, &name)?;
                return Ok(name);
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

/// Keeps the file that was at `path` as `.old`. One that may still be growing gets a name that no later
/// recording will take from it: `.old.1`, `.old.2` and so on.
pub fn keep_as_old(file: &Path, path: &Path) -> io::Result<()> {
    let old = path.with_added_extension("old");
    if is_finished(file) {
        fs::rename(file, old)
    } else {
        let numbered = (1..).map(|number: u64| old.with_added_extension(number.to_string()));
        rename_to_free_name(file, numbered).map(drop)
    }
}

/// Whether no recorder is writing the file.
pub fn is_finished(file: &Path) -> bool {
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(file);
    opened.is_ok_and(|file| !matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
}
