//! Finds a stripped module's symbols in a separate debug file, where a debugger would.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::binary::SearchedBinary;
use crate::debug_paths;
use crate::format::{Identity, Module};
use crate::process::maps::open_regular;
use crate::record::modules::identify;

/// The places where the debug file may be, the likeliest first.
pub fn places(module: &Module, binary: &SearchedBinary) -> Vec<PathBuf> {
    let mut places = Vec::new();
    if let Some((name, _)) = binary.debug_link() {
        places.extend(debug_paths::by_link(Path::new(OsStr::from_bytes(name)), module.path()));
    }
    if let Identity::BuildId(id) = &module.identity {
        places.extend(debug_paths::by_build_id(id));
    }
    places
}

/// Opens the first debug file that is of the same build as the module.
pub fn open(module: &Module, binary: &SearchedBinary) -> Option<File> {
    let is_of_build = |file: &File| {
        let Some((identity, _)) = identify(file) else { return false };
        match (&identity, binary.debug_link()) {
            (Identity::Content { crc, .. }, Some((_, linked_crc))) => *crc == linked_crc,
            _ => identity == module.identity,
        }
    };
    places(module, binary).iter().filter_map(|path| open_regular(path).ok()).find(is_of_build)
}
