//! A private folder of binaries and debug files, which drops the least recently used when it is full.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use tempfile::NamedTempFile;

const CAPACITY: u64 = 2 << 30;
/// The capacity where the cache [would take memory](would_take_memory).
pub const CAPACITY_IN_MEMORY: u64 = 8 << 20;
pub const LARGEST_FILE: u64 = CAPACITY / 2;
/// A file's modification time records when it was last used. It is updated only when it is older than this.
const USE_PRECISION: Duration = Duration::from_secs(600);
/// Sizes are rounded up to a multiple of this, so that very many small files fill the cache too.
const DISK_BLOCK: u64 = 4096;

pub struct Cached {
    pub path: PathBuf,
    pub length: u64,
}

/// The places that the cache may be in, best first.
fn folders() -> impl Iterator<Item = PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let temporary = std::env::temp_dir().join(format!("memrec-binaries-{}", nix::unistd::geteuid()));
    home.map(|home| home.join("memrec/binaries")).into_iter().chain([temporary])
}

fn is_ours(metadata: &Metadata) -> bool {
    metadata.uid() == nix::unistd::geteuid().as_raw()
}

fn is_private_folder(metadata: &Metadata) -> bool {
    let others_may_write = metadata.mode() & 0o022 != 0;
    metadata.is_dir() && is_ours(metadata) && !others_may_write
}

/// The first of the folders that is this user's own. It is created if it does not exist.
fn writable_folder() -> Option<PathBuf> {
    folders().find(|folder| make_private_folder(folder))
}

/// Creates a folder if need be, and returns whether it is this user's own.
fn make_private_folder(folder: &Path) -> bool {
    // Under sudo, $HOME may belong to another user, who could not remove what root left there.
    let nearest_existing = folder.ancestors().find_map(|ancestor| ancestor.metadata().ok());
    if !nearest_existing.is_some_and(|existing| is_ours(&existing) || existing.uid() == 0) {
        return false;
    }
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.is_ok() && folder.symlink_metadata().is_ok_and(|metadata| is_private_folder(&metadata))
}

/// Whether the cache is on a tmpfs that the user has not chosen, where a copy would count toward a container's limit.
pub fn would_take_memory() -> bool {
    let is_tmpfs =
        |folder: PathBuf| statfs(&folder).is_ok_and(|stats| stats.filesystem_type() == TMPFS_MAGIC);
    std::env::var_os("XDG_CACHE_HOME").is_none() && writable_folder().is_some_and(is_tmpfs)
}

/// Finds a file, and counts that as a use.
pub fn find(name: &str) -> Option<Cached> {
    folders().find_map(|folder| {
        let path = folder.join(name);
        let metadata = path.symlink_metadata().ok().filter(|found| found.is_file())?;
        // Any user could have made the cache's folder in the temporary directory, and put a file there.
        if !is_ours(&metadata) && folder.parent() == Some(&std::env::temp_dir()) {
            return None;
        }
        if metadata.modified().ok()?.elapsed().is_ok_and(|age| age > USE_PRECISION) {
            File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).ok();
        }
        Some(Cached { path, length: metadata.len() })
    })
}

/// Adds the file that `fill` writes. The file appears under its name only once it is complete.
pub fn add<T>(name: &str, fill: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
    let folder = writable_folder().ok_or_else(|| io::Error::other("no folder for the cache is writable"))?;
    let partial = NamedTempFile::new_in(&folder)?;
    let filled = fill(partial.as_file())?;
    partial.persist(folder.join(name))?;
    evict(&folder)?;
    Ok(filled)
}

/// Removes the least recently used files until the rest fit.
fn evict(folder: &Path) -> io::Result<()> {
    let mut files: Vec<_> = fs::read_dir(folder)?
        .filter_map(|entry| {
            let entry = entry.ok()?;
            let metadata = entry.metadata().ok()?;
            let occupied = metadata.len().max(1).next_multiple_of(DISK_BLOCK);
            Some((metadata.modified().ok()?, occupied, entry.path()))
        })
        .collect();
    files.sort_unstable();
    let capacity = if would_take_memory() { CAPACITY_IN_MEMORY } else { CAPACITY };
    let mut total = 0u64;
    for (_, length, path) in files.into_iter().rev() {
        total = total.saturating_add(length);
        if total > capacity {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}
