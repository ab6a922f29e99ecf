//! Where separate debug files are installed by convention. The recorder and the readers both look there.

use std::path::{Path, PathBuf};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Two lower-case hexadecimal digits for each byte, as build ids are written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An absolute path as it would be if `root` were the root folder.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// The possible paths of the debug file for the binary at `path`, whose `.gnu_debuglink` section holds `name`.
pub fn by_link(name: &Path, path: &Path) -> Vec<PathBuf> {
    let Some(folder) = path.parent() else { return Vec::new() };
    let folders = [folder.to_owned(), folder.join(".debug"), under(Path::new(DEBUG_ROOT), folder)];
    folders.map(|folder| folder.join(name)).into()
}

/// Where a package installs the debug file of a build.
pub fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex(first), hex(rest)).into())
}
