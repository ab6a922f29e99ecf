//! The names and places that debug files have by convention.

use std::path::{Path, PathBuf};

use crate::format::Identity;
use crate::symbols::elf::Elf;

const DEBUG_ROOT: &str = "/usr/lib/debug";

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What a module's file is called in the cache and in archives.
pub fn stored_name(identity: &Identity) -> Option<String> {
    match identity {
        Identity::BuildId(id) => Some(hex(id)),
        Identity::Content { length, crc } => Some(format!("{length}-{crc:08x}")),
        Identity::Generated | Identity::Unknown => None,
    }
}

/// Whether a file belongs to the system's package manager.
pub fn is_system(path: &Path) -> bool {
    let is_under = |folder| path.starts_with(folder);
    ["/usr", "/lib", "/lib64", "/bin", "/sbin"].into_iter().any(is_under)
        && !["/usr/local", "/usr/src"].into_iter().any(is_under)
}

/// An absolute path as it would be if `root` were the root folder.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Where the `.gnu_debuglink` of the binary at `path` may lead.
pub fn linked_debug_files(binary: &Elf, path: &Path) -> Vec<PathBuf> {
    let (Some(link), Some(folder)) = (binary.debug_link(), path.parent()) else { return Vec::new() };
    let folders = [folder.to_owned(), folder.join(".debug"), under(Path::new(DEBUG_ROOT), folder)];
    folders.map(|folder| folder.join(&link.name)).into()
}

/// Where a package installs the debug file of a build.
pub fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex(first), hex(rest)).into())
}
