//! Where the recording goes, and what happens to the file that was there.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use tempfile::{NamedTempFile, TempPath};
use time::{Duration, OffsetDateTime};

/// A file that nobody has seen yet. It is removed unless it is put in place.
pub struct PendingFile {
    file: File,
    /// `None` for a device or a pipe, which is written as it is.
    temporary: Option<TempPath>,
}

impl PendingFile {
    /// Makes sure that a recording can be written at `path`, and changes nothing there.
    pub fn new(path: &Path) -> Result<Self> {
        let create = || match destination(path)? {
            Some(path) => Ok(Self::beside(&path)?),
            // Without O_NONBLOCK, a pipe that nobody reads would hang rather than fail.
            None => {
                let probe = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path)?;
                let file = File::options().write(true).open(path)?;
                drop(probe);
                anyhow::Ok(Self { file, temporary: None })
            }
        };
        create().with_context(|| format!("cannot write the recording {} (-o names another)", path.display()))
    }

    fn beside(path: &Path) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(path);
        let create = |name: &Path| File::options().write(true).create_new(true).mode(0o600).open(name);
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".memrec-")
            .make_in(folder, create)
            .map(NamedTempFile::into_parts)?;
        // Tells readers that it is still growing.
        file.try_lock().ok();
        Ok(Self { file, temporary: Some(temporary) })
    }

    /// Puts the file at `path`, and any that was there at `previous`.
    fn place(&mut self, path: &Path, previous: &Path) -> io::Result<()> {
        let Some(temporary) = self.temporary.take() else { return Ok(()) };
        match fs::rename(path, previous) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(temporary.persist(path)?),
        }
    }
}

/// The regular file that `path` leads to, or `None` for a device or a pipe. Links and pipes that
/// another user may have planted are refused.
fn destination(path: &Path) -> Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        let kind = match fs::symlink_metadata(&path) {
            Ok(metadata) if !metadata.is_file() => {
                let trusted = metadata.is_dir() || [0, geteuid().as_raw()].contains(&metadata.uid());
                ensure!(trusted, "{} is another user's link or pipe", path.display());
                metadata.file_type()
            }
            _ => return Ok(Some(path)),
        };
        // The links in /proc/self/fd lead to pipes that have no path.
        if kind.is_char_device()
            || kind.is_fifo()
            || fs::read_link(&path).is_ok_and(|to| to.to_string_lossy().starts_with("pipe:"))
        {
            return Ok(None);
        }
        ensure!(kind.is_symlink(), "it is not a file");
        path = path.with_file_name(fs::read_link(&path)?);
    }
    bail!("it is a loop of links")
}

/// The recording's current file, and those rotated before it.
pub struct Output {
    current: PendingFile,
    /// `None` for a device or a pipe.
    path: Option<PathBuf>,
    rotated: VecDeque<PathBuf>,
    max_rotated: usize,
}

impl Output {
    /// Puts the file in place, and keeps the one before as `.old`.
    pub fn begin(mut current: PendingFile, path: &Path, max_rotated: Option<usize>) -> Result<Self> {
        let path = destination(path)?;
        if let Some(path) = &path {
            // With %p in a folder's name, the file so far is in the wrong one.
            if current.temporary.as_deref().and_then(Path::parent) != std::path::absolute(path)?.parent() {
                current = PendingFile::beside(path)?;
            }
            current.place(path, &path.with_added_extension("old"))?;
        }
        Ok(Self { current, path, rotated: VecDeque::new(), max_rotated: max_rotated.unwrap_or(usize::MAX) })
    }

    /// `None` for a device or a pipe.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn file(&self) -> &File {
        &self.current.file
    }

    /// Renames the current file by the time, in UTC to the millisecond, and goes on in a new one that
    /// `start` has written to.
    pub fn rotate(&mut self, start: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let path = self.path.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let name = |late: i64| {
            let time = OffsetDateTime::now_utc() + Duration::milliseconds(late);
            let ((year, month, day), (hour, minute, second, milli)) =
                (time.to_calendar_date(), time.to_hms_milli());
            path.with_added_extension(format!(
                "{year}{:02}{day:02}{hour:02}{minute:02}{second:02}{milli:03}",
                month as u8
            ))
        };
        let is_free = |name: &PathBuf| {
            self.rotated.back().is_none_or(|last| name > last) && name.symlink_metadata().is_err()
        };
        let name = (0..).map(name).find(is_free).ok_or(io::ErrorKind::AlreadyExists)?;
        let mut next = PendingFile::beside(path)?;
        start(&next.file)?;
        next.place(path, &name)?;
        self.current = next;
        self.rotated.push_back(name);
        if self.rotated.len() > self.max_rotated {
            self.rotated.pop_front().map(fs::remove_file);
        }
        Ok(())
    }
}
