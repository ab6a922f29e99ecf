//! Opens the files of a process that has a root folder of its own, as in a container.
//!
//! The program chooses what the paths in there lead to. So each path is resolved as the process itself would
//! resolve it, and no symbolic link can lead out of the root.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::{Pid, Tid};

/// Whether a process is in memrec's own mount namespace. Returns `None` if the process has ended, or memrec
/// may not look.
pub fn shares_mounts(thread: impl Into<Tid>) -> Option<bool> {
    let tid = thread.into();
    let namespace = fs::read_link(format!("/proc/{tid}/ns/mnt")).ok()?;
    let own_namespace = fs::read_link("/proc/thread-self/ns/mnt").ok()?;
    Some(namespace == own_namespace)
}

/// A process's root folder. It stays open after the process has ended.
pub struct RootFolder(File);

impl RootFolder {
    pub fn of(thread: impl Into<Tid>) -> io::Result<Self> {
        let tid = thread.into();
        let path = format!("/proc/{tid}/root");
        let folder = File::options().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(path)?;
        Ok(Self(folder))
    }

    /// Opens the process's root folder if that differs from memrec's. Returns `None` if it is the same, or
    /// the process has ended.
    pub fn foreign(pid: Pid) -> Option<Self> {
        let root = Self::of(pid).ok()?;
        let is_own = shares_mounts(pid)? && is_same_file(&root.0, Path::new("/"));
        if is_own { None } else { Some(root) }
    }

    /// Opens a regular file for reading.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let within = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(within);
        let handle = File::from(openat2(&self.0, path, how)?);
        // Opening a device or a pipe could have an effect. An `O_PATH` handle has none, and tells the file's
        // kind.
        if !handle.metadata()?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        File::open(link_to(&handle))
    }
}

impl AsFd for RootFolder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Returns a path that leads to this very file, whatever has happened to its name.
pub fn link_to(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Whether `path`, as memrec sees it, is a name of the open file.
pub fn is_same_file(file: &File, path: &Path) -> bool {
    let Ok(named) = path.metadata() else { return false };
    let Ok(open) = file.metadata() else { return false };
    named.dev() == open.dev() && named.ino() == open.ino()
}
