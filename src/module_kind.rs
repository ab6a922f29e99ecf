//! Recognizes the modules that memrec treats specially, by the names of their files.
//!
//! The whole name has to match, so that a program called `ld-server` or `libc-2-tool` is an ordinary module.

use std::ffi::OsStr;
use std::path::Path;

use crate::wire::LIBRARY_PREFIX;

/// What a module is to memrec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModuleKind {
    /// glibc's main library, which has malloc.
    Libc,
    /// libpthread or libdl, whose functions moved into libc in glibc 2.34.
    LibcCompanion,
    /// glibc's dynamic loader.
    Loader,
    /// libstdc++, libc++ or libc++abi.
    CppRuntime,
    /// The library that memrec injects, of any version.
    Agent,
    /// A library that Valgrind preloads.
    Valgrind,
    Other,
}

impl ModuleKind {
    /// Classifies a module by its path, or by the name of its file alone.
    pub fn of(path: impl AsRef<Path>) -> Self {
        let Some(name) = path.as_ref().file_name().and_then(OsStr::to_str) else { return Self::Other };
        // The kernel puts this prefix before the name of a file that is only in memory.
        let name = name.trim_start_matches("memfd:");
        match library_stem(name) {
            Some("libc") => Self::Libc,
            Some("libpthread" | "libdl") => Self::LibcCompanion,
            Some("ld" | "ld-linux" | "ld-linux-x86-64" | "ld-linux-aarch64") => Self::Loader,
            Some("libstdc++" | "libc++" | "libc++abi") => Self::CppRuntime,
            Some(stem) if stem.starts_with(LIBRARY_PREFIX) => Self::Agent,
            Some(stem) if stem.starts_with("vgpreload_") => Self::Valgrind,
            _ => Self::Other,
        }
    }

    /// Whether it is libc, one of its companions or the loader.
    pub fn is_glibc(self) -> bool {
        matches!(self, Self::Libc | Self::LibcCompanion | Self::Loader)
    }
}

/// A shared library's name without `.so` and its version: `libc` for both `libc.so.6` and `libc-2.31.so`.
///
/// Whatever follows `.so` is ignored, since a package manager renames a library that is in use to something
/// like `libc-2.28.so;5f3a` or `libc.so.6.dpkg-new`.
fn library_stem(name: &str) -> Option<&str> {
    let (stem, suffix) = name.split_once(".so")?;
    if suffix.starts_with(char::is_alphanumeric) {
        return None;
    }
    // Before 2.34, glibc put its version into the names of its files.
    let is_version = |text: &str| text.chars().all(|letter| letter.is_ascii_digit() || letter == '.');
    match stem.split_once("-2.") {
        Some((unversioned, minor)) if is_version(minor) => Some(unversioned),
        _ => Some(stem),
    }
}

#[cfg(test)]
mod tests {
    use super::ModuleKind::{self, *};

    #[test]
    fn the_names_of_old_and_new_releases_are_known() {
        let names = [
            ("/usr/lib/x86_64-linux-gnu/libc.so.6", Libc),
            ("/lib64/libc-2.28.so", Libc),
            ("/lib64/libc-2.28.so;5f3a", Libc),
            ("/lib64/libc-2.33.9000.so", Libc),
            ("libpthread-2.31.so", LibcCompanion),
            ("libdl.so.2", LibcCompanion),
            ("/lib64/ld-linux-x86-64.so.2", Loader),
            ("/lib/ld-linux-aarch64.so.1", Loader),
            ("/lib/ld-2.28.so", Loader),
            ("libstdc++.so.6.0.30", CppRuntime),
            ("/var/tmp/.memrec-0/libmemrec-0123abcd.so", Agent),
            ("/memfd:libmemrec-0123abcd.so", Agent),
            ("vgpreload_core-amd64-linux.so", Valgrind),
        ];
        for (name, kind) in names {
            assert_eq!(ModuleKind::of(name), kind, "{name}");
        }
    }

    #[test]
    fn a_name_that_only_begins_alike_is_ordinary() {
        for name in
            ["ld-server", "ld-linux-tool", "ld-2.0", "ld-audit.so", "libc-client.so", "libc.solver", ""]
        {
            assert_eq!(ModuleKind::of(name), Other, "{name}");
        }
        assert_eq!(ModuleKind::of("/opt/libc.so.6/app"), Other);
    }
}
