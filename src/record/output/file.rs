//! Where the recording goes: a file that can be rotated, or a device or a pipe.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use nix::unistd::geteuid;
use tempfile::TempPath;

use super::placing::{create_beside, is_finished, keep_as_old, place};
use super::rotated::RotatedFiles;
use crate::process::root::{is_same_file, link_to};
use crate::record::limits::remedy;

/// Says why the recording at `path` cannot be written, and what to do about it.
pub fn write_error(path: &Path, error: &io::Error) -> anyhow::Error {
    let step = match error.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT) => "make room, or pick another place with -o",
        Some(libc::ENXIO) => "if it is a pipe, start its reader first",
        Some(libc::EPIPE) => "its reader has to read to the end",
        Some(libc::ENOENT) => "create its folder, or pick another with -o",
        _ => remedy(error).unwrap_or("pick another with -o"),
    };
    anyhow!("cannot write the recording {}: {error}; {step}", path.display())
}

/// A file that nobody has seen yet. It is removed unless it is put in place.
pub struct PendingFile {
    file: File,
    /// `None` for a device or a pipe, which is written as it is.
    temporary: Option<TempPath>,
}

impl PendingFile {
    /// Makes sure that a recording can be written at `path`, and changes nothing there.
    pub fn new(path: &Path) -> io::Result<Self> {
        if let Some(path) = destination(path)? {
            let (file, name) = create_beside(&path)?;
            return Ok(Self { file, temporary: Some(name) });
        }
        // Without O_NONBLOCK, a pipe that nobody reads would hang rather than fail.
        let _probe = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        Ok(Self { file: File::options().write(true).open(path)?, temporary: None })
    }
}

/// The regular file that `path` leads to, or `None` for a device or a pipe. Links and pipes that
/// another user may have planted are refused.
fn destination(path: &Path) -> io::Result<Option<PathBuf>> {
    const MAX_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let metadata = match fs::symlink_metadata(&path) {
            Ok(metadata) if !metadata.is_file() => metadata,
            // The path is a regular file, or does not exist yet.
            _ => return Ok(Some(path)),
        };
        // In a user namespace, what root has put into /dev seems to be nobody's.
        let is_trusted = [0, geteuid().as_raw()].contains(&metadata.uid())
            || metadata.is_dir()
            || path.parent() == Some(Path::new("/dev"));
        if !is_trusted {
            return Err(io::Error::other(format!("{} is another user's link or pipe", path.display())));
        }
        let kind = metadata.file_type();
        let target = fs::read_link(&path);
        // The links in /proc/self/fd lead to pipes that have no path.
        let is_unnamed_pipe = target.as_ref().is_ok_and(|to| to.to_string_lossy().starts_with("pipe:"));
        if kind.is_char_device() || kind.is_fifo() || is_unnamed_pipe {
            return Ok(None);
        }
        path = path.with_file_name(target.map_err(|_| io::Error::other("it is not a file"))?);
    }
    Err(io::Error::other("it is a loop of links"))
}

/// The recording's current file, and those rotated before it.
pub struct Output {
    file: File,
    /// The name that was asked for; `None` for a device or a pipe.
    path: Option<PathBuf>,
    rotated: RotatedFiles,
    max_rotated: usize,
}

impl Output {
    /// Puts the file in place at `path`, and keeps the file that was there.
    ///
    /// If the recording `rotates`, as a service's does, a finished file at `path` is from an earlier run of that
    /// service. It becomes a rotated file, and the rotated files of all runs count towards `max_rotated`.
    pub fn begin(
        pending: PendingFile,
        path: &Path,
        rotates: bool,
        max_rotated: Option<usize>,
    ) -> io::Result<Self> {
        let mut file = pending.file;
        let path = destination(path)?;
        let mut rotated = RotatedFiles::default();
        if let Some(path) = &path {
            let absolute = std::path::absolute(path)?;
            let name = match pending.temporary {
                Some(name) if name.parent() == absolute.parent() => name,
                // With %p in a folder's name, the pending file was created in the wrong folder.
                _ => {
                    let (new_file, name) = create_beside(path)?;
                    file = new_file;
                    name
                }
            };
            if rotates {
                rotated = RotatedFiles::find(path);
            }
            place(name, path, |previous| {
                if rotates && is_finished(previous) {
                    rotated.add(previous, path)
                } else {
                    keep_as_old(previous, path)
                }
            })?;
        }
        let max_rotated = max_rotated.unwrap_or(usize::MAX);
        rotated.keep_newest(max_rotated);
        Ok(Self { file, path, rotated, max_rotated })
    }

    /// The name that was asked for; `None` for a device or a pipe.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The file's name now, since another recorder or a user may have renamed it. `None` once it has
    /// been deleted, and for a device or a pipe.
    pub fn current_name(&self) -> Option<PathBuf> {
        let path = self.path.as_ref()?;
        let moved = fs::read_link(self.descriptor_link()).ok();
        let beside = moved.as_ref().and_then(|moved| moved.file_name()).map(|name| path.with_file_name(name));
        [Some(path.clone()), beside, moved].into_iter().flatten().find(|name| is_same_file(&self.file, name))
    }

    /// A path at which to read this very file, whatever becomes of its name.
    pub fn stable_path(&self) -> Option<PathBuf> {
        let link = self.descriptor_link();
        if self.path.is_some() && link.exists() { Some(link) } else { self.current_name() }
    }

    fn descriptor_link(&self) -> PathBuf {
        link_to(&self.file).into()
    }

    /// Adds a timestamp to the current file's name, and goes on in a new file. `start` writes that file's beginning.
    pub fn rotate(&mut self, start: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let path = self.path.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let current = self.current_name().filter(|name| name.parent() == path.parent());
        let current = current.as_ref().unwrap_or(path);
        let (next, next_name) = create_beside(path)?;
        start(&next)?;
        place(next_name, current, |previous| {
            if is_same_file(&self.file, previous) {
                self.rotated.add(previous, path)
            } else {
                keep_as_old(previous, path)
            }
        })?;
        self.file = next;
        self.rotated.keep_newest(self.max_rotated);
        Ok(())
    }
}
