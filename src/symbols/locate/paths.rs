//! The names and places that debug files have by convention.

use std::path::{Path, PathBuf};

use crate::debug_paths::by_link;
pub use crate::debug_paths::{by_build_id, hex, under};
use crate::format::Identity;
use crate::symbols::elf::Elf;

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

/// Where the `.gnu_debuglink` of the binary at `path` may lead.
pub fn linked_debug_files(binary: &Elf, path: &Path) -> Vec<PathBuf> {
    binary.debug_link().map(|link| by_link(link.name.as_ref(), path)).unwrap_or_default()
}
