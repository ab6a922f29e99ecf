//! Unpacks the injected library to a file that the loader can map.
//!
//! The file is named by its content and is never removed: the loader complains on a program's stderr
//! if it is gone, and programs outlive their recorder. Every user can read it, since a program may
//! change user, and only its owner can replace it.

use std::env;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

use crate::wire::LIBRARY_PREFIX;

const BYTES: &[u8] = include_bytes!(env!("MEMREC_AGENT"));

/// Returns the path of the library.
pub fn unpack_agent() -> Result<PathBuf> {
    let name = format!("{LIBRARY_PREFIX}{:08x}.so", crc32fast::hash(BYTES));
    let shared = ["/var/tmp", "/tmp", "/dev/shm"].map(PathBuf::from);
    let private =
        ["TMPDIR", "XDG_RUNTIME_DIR", "HOME"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let mut failures = Vec::new();
    for parent in shared.into_iter().chain(private) {
        match unpack_in(&parent, &name) {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{}: {error}", parent.display())),
        }
    }
    bail!(
        "cannot unpack the injected library ({}); set TMPDIR to a folder that programs can run from",
        failures.join("; ")
    )
}

fn unpack_in(parent: &Path, name: &str) -> io::Result<PathBuf> {
    let (parent, user) = (parent.canonicalize()?, geteuid().as_raw());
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
    for path in folder.ancestors() {
        let metadata = fs::symlink_metadata(path)?;
        let (open_to_others, sticky) =
            (metadata.mode() & 0o022 != 0, metadata.mode() & 0o1000 != 0 && path != folder);
        let others_can_change_it = ![0, user].contains(&metadata.uid()) || open_to_others && !sticky;
        if !metadata.is_dir() || others_can_change_it {
            return Err(io::Error::other(format!("others can change {}", path.display())));
        }
    }
    let path = folder.join(name);
    if !fs::read(&path).is_ok_and(|bytes| bytes == BYTES) {
        let mut partial = NamedTempFile::new_in(&folder)?;
        partial.as_file().set_permissions(Permissions::from_mode(0o644))?;
        partial.as_file_mut().write_all(BYTES)?;
        partial.persist(&path)?;
    }
    Ok(path)
}
