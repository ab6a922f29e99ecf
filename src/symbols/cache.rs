//! Copies of recorded binaries, named by identity, so that a rebuild does not cost their names.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::elf::{self, Elf};
use super::find;
use crate::format::{Identity, Module};

const CAPACITY: u64 = 2 << 30;
pub const LARGEST_FILE: u64 = CAPACITY / 2;
/// The system's files change only with an upgrade, so a large one is not worth its copy.
const LARGEST_SYSTEM_FILE: u64 = 8 << 20;
/// A file's time says when it was last used, to within this.
const USE_GRAIN: Duration = Duration::from_secs(600);

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What a file is called in the cache and in archives.
pub fn key(identity: &Identity) -> Option<String> {
    match identity {
        Identity::BuildId(id) => Some(hex(id)),
        Identity::Content { length, crc } => Some(format!("{length}-{crc:08x}")),
        Identity::Generated | Identity::Unknown => None,
    }
}

/// Whether a file belongs to the system's package manager.
pub fn is_system(path: &Path) -> bool {
    let under = |folder| path.starts_with(folder);
    ["/usr", "/lib", "/lib64", "/bin", "/sbin"].into_iter().any(under)
        && !["/usr/local", "/usr/src"].into_iter().any(under)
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

/// The first folder that is this user's own, made if need be.
pub fn writable_folder() -> Option<PathBuf> {
    folders().find(|folder| {
        // Under sudo, $HOME may be another user's, who could not remove what root left there.
        let nearest = folder.ancestors().find_map(|ancestor| ancestor.metadata().ok());
        nearest.is_some_and(|nearest| is_ours(&nearest) || nearest.uid() == 0)
            && DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
            && folder
                .symlink_metadata()
                .is_ok_and(|made| made.is_dir() && is_ours(&made) && made.mode() & 0o022 == 0)
    })
}

/// Finds a file, and counts that as a use.
pub fn find(name: &str) -> Option<(PathBuf, u64)> {
    folders().find_map(|folder| {
        let path = folder.join(name);
        let metadata = path.symlink_metadata().ok().filter(|found| found.is_file())?;
        // Anyone can make a folder of that name in the temporary one.
        if !is_ours(&metadata) && folder.parent() == Some(&std::env::temp_dir()) {
            return None;
        }
        if metadata.modified().ok()?.elapsed().is_ok_and(|age| age > USE_GRAIN) {
            File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).ok();
        }
        Some((path, metadata.len()))
    })
}

/// Keeps a module's file in the bounded cache, so that it can be named after a rebuild. The recorder
/// calls it on a background thread, once for each module that appears in a stack.
pub fn keep(module: &Module, file: &File) {
    // A recording is worth having without its copy, and a view says so if it misses one.
    try_keep(module, file).ok();
}

fn try_keep(module: &Module, file: &File) -> io::Result<()> {
    let Some(key) = key(&module.identity) else { return Ok(()) };
    let (length, system) = (file.metadata()?.len(), is_system(module.path()));
    // Of two files with one build id, the longer is the one that was not stripped.
    if length > if system { LARGEST_SYSTEM_FILE } else { LARGEST_FILE }
        || find(&key).is_some_and(|(_, kept)| kept >= length)
    {
        return Ok(());
    }
    let copy = copy_in(&key, file, |copy| copy.is(&module.identity))?;
    let copy = elf::map(&copy)?;
    let binary = Elf::parse(&copy).map_err(io::Error::other)?;
    if !system && !binary.has_dwarf() {
        // The next build replaces the debug file beside the binary too.
        for path in find::linked_debug_files(&binary, module.path()) {
            let keep = |debug| copy_in(&format!("{key}.debug"), &debug, |copy| copy.describes(&binary));
            if elf::open(&path).and_then(keep).is_ok() {
                break;
            }
        }
    }
    Ok(())
}

fn copy_in(name: &str, mut file: &File, wanted: impl Fn(&Elf) -> bool) -> io::Result<File> {
    let before = file.metadata()?;
    if before.len() > LARGEST_FILE {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    add(name, |mut copy| {
        file.rewind()?;
        // The kernel shares the blocks where the file system can.
        io::copy(&mut file, &mut copy)?;
        let unchanged = file.metadata()?.modified()? == before.modified()?;
        let intact = unchanged && Elf::parse(&elf::map(copy)?).is_ok_and(|copy| wanted(&copy));
        if intact { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    })
}

/// Adds the file that `fill` writes. Nobody sees it until it is whole.
pub fn add(name: &str, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<File> {
    let folder = writable_folder().ok_or_else(|| io::Error::other("no folder for the cache is writable"))?;
    let partial = folder.join(format!("{name}.{}.part", std::process::id()));
    let file =
        File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    fill(&file).and_then(|()| fs::rename(&partial, folder.join(name))).inspect_err(|_| {
        fs::remove_file(&partial).ok();
    })?;
    evict(&folder)?;
    Ok(file)
}

/// Removes the least recently used files until the rest fit.
fn evict(folder: &Path) -> io::Result<()> {
    let mut files: Vec<_> = fs::read_dir(folder)?
        .filter_map(|entry| {
            let entry = entry.ok()?;
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len().next_multiple_of(4096).max(4096), entry.path()))
        })
        .collect();
    files.sort_unstable();
    let mut total = 0u64;
    for (_, length, path) in files.into_iter().rev() {
        total = total.saturating_add(length);
        if total > CAPACITY {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}
