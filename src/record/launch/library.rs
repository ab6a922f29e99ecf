//! Unpacks the injected library to a file that the loader can map.
//!
//! The file is named by its content and is never removed: the loader complains on a program's stderr
//! if it is gone, and programs outlive their recorder. Every user can read it, since a program may
//! change user, and only its owner can replace it.

use std::env;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

use crate::process::agent_library::{self, BYTES};
use crate::process::attach::AgentLibrary;

/// The injected library, where programs can load it.
pub struct UnpackedAgent {
    /// The unpacked file, or else the reason why each folder was refused.
    file: Result<PathBuf, String>,
}

impl UnpackedAgent {
    /// Unpacks the library into the first folder that will take it.
    pub fn new() -> Self {
        let shared = ["/var/tmp", "/tmp", "/dev/shm"].map(PathBuf::from);
        let private =
            ["TMPDIR", "XDG_RUNTIME_DIR", "HOME"].into_iter().filter_map(env::var_os).map(PathBuf::from);
        let mut failures = Vec::new();
        for parent in shared.into_iter().chain(private) {
            match unpack_in(&parent) {
                Ok(path) => return Self { file: Ok(path) },
                Err(error) => failures.push(format!("{}: {error}", parent.display())),
            }
        }
        Self { file: Err(failures.join("; ")) }
    }

    pub fn for_attach(&self) -> AgentLibrary<'_> {
        AgentLibrary { file: self.file.as_deref().ok() }
    }

    /// The path for `LD_PRELOAD`.
    pub fn for_launch(&self) -> Result<PathBuf> {
        self.file.clone().or_else(|failures| {
            keep_in_memory().map_err(|error| {
                anyhow!(
                    "cannot unpack the injected library ({failures}; in memory: {error}); set TMPDIR to a folder that \
                     programs can run from"
                )
            })
        })
    }
}

/// Puts the library into a memory file, for a container with no folder that code can be mapped from. The returned
/// path works only while the recorder lives, and only for its own user.
fn keep_in_memory() -> io::Result<PathBuf> {
    let file = agent_library::in_memory()?;
    let own_folder = Path::new("/proc").join(fs::read_link("/proc/self")?);
    Ok(own_folder.join(format!("fd/{}", file.into_raw_fd())))
}

/// Fails if anyone but root and `user` could replace a file in `folder`.
fn ensure_others_cannot_change(folder: &Path, user: u32) -> io::Result<()> {
    for path in folder.ancestors() {
        let metadata = fs::symlink_metadata(path)?;
        let has_trusted_owner = [0, user].contains(&metadata.uid());
        let is_writable_by_others = metadata.mode() & (libc::S_IWGRP | libc::S_IWOTH) != 0;
        // In a sticky folder such as /tmp, others can add files but cannot rename or remove the user's.
        let is_sticky_parent = metadata.mode() & libc::S_ISVTX != 0 && path != folder;
        if !metadata.is_dir() || !has_trusted_owner || (is_writable_by_others && !is_sticky_parent) {
            return Err(io::Error::other(format!("others can change {}", path.display())));
        }
    }
    Ok(())
}

/// Writes the library into the user's own folder under `parent`, unless it is there already.
fn unpack_in(parent: &Path) -> io::Result<PathBuf> {
    let parent = parent.canonicalize()?;
    let user = geteuid().as_raw();
    if parent.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot name it"));
    }
    if statvfs(&parent)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("mounted noexec"));
    }
    let folder = parent.join(format!(".memrec-{user}"));
    if fs::create_dir(&folder).is_ok() {
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    }
    ensure_others_cannot_change(&folder, user)?;
    let path = folder.join(agent_library::name());
    if !fs::read(&path).is_ok_and(|bytes| bytes == BYTES) {
        let mut partial = NamedTempFile::new_in(&folder)?;
        partial.as_file().set_permissions(Permissions::from_mode(0o644))?;
        partial.as_file_mut().write_all(BYTES)?;
        partial.persist(&path)?;
    }
    Ok(path)
}
