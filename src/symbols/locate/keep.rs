//! Copies recorded binaries into the cache, so that their frames keep their names after a rebuild.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{cache, paths};
use crate::format::{Identity, Module};
use crate::symbols::bytes;
use crate::symbols::elf::Elf;

/// The system's files change only with an upgrade, so a large one is not worth copying.
const LARGEST_SYSTEM_FILE: u64 = 8 << 20;

/// Keeps a module's file in the bounded cache. The recorder calls this on a background thread, once for each
/// module that appears in a stack, and once more if its file is deleted.
///
/// `open_in_container` opens a path in the module's container, if it is in one. A container's files may be
/// gone by the time that a view needs them.
pub fn keep(module: &Module, file: &File, open_in_container: Option<Opener>) {
    // A recording is useful without the copy, and a view warns if it cannot find a binary.
    try_keep(module, file, open_in_container).ok();
}

type Opener<'a> = &'a dyn Fn(&Path) -> io::Result<File>;

fn try_keep(module: &Module, file: &File, open_in_container: Option<Opener>) -> io::Result<()> {
    let Some(name) = paths::stored_name(&module.identity) else { return Ok(()) };
    let metadata = file.metadata()?;
    let length = metadata.len();
    // Memory is spent only on a file that can be read nowhere else.
    let is_deleted = metadata.nlink() == 0;
    let would_take_memory = cache::would_take_memory();
    if would_take_memory && !(is_deleted && length <= cache::CAPACITY_IN_MEMORY) {
        return Ok(());
    }
    let is_system = paths::is_system(module.path()) && open_in_container.is_none();
    let largest = if is_system { LARGEST_SYSTEM_FILE } else { cache::LARGEST_FILE };
    // Of two files with one build id, the longer is the one that was not stripped.
    let already_kept = || cache::find(&name).is_some_and(|kept| kept.length >= length);
    if length > largest || already_kept() {
        return Ok(());
    }
    let binary = copy_in(&name, file, |copy| copy.has_identity(&module.identity))?;
    if !is_system && !binary.has_dwarf() && !would_take_memory {
        keep_debug_file(module, &name, &binary, open_in_container);
    }
    Ok(())
}

/// Keeps the separate debug file of a binary, because the next build replaces that file too.
fn keep_debug_file(module: &Module, name: &str, binary: &Elf, open_in_container: Option<Opener>) {
    let mut places = paths::linked_debug_files(binary, module.path());
    if open_in_container.is_some()
        && let Identity::BuildId(id) = &module.identity
    {
        places.extend(paths::by_build_id(id));
    }
    let open = open_in_container.unwrap_or(&bytes::open);
    for path in places {
        let Ok(file) = open(&path) else { continue };
        if copy_in(&format!("{name}.debug"), &file, |copy| copy.is_debug_file_of(binary)).is_ok() {
            return;
        }
    }
}

/// Adds a copy of a file to the cache, unless the file changes meanwhile or the copy is not `wanted`.
fn copy_in(name: &str, mut file: &File, wanted: impl Fn(&Elf) -> bool) -> io::Result<Elf> {
    let before = file.metadata()?;
    if before.len() > cache::LARGEST_FILE {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    cache::add(name, |mut copy| {
        file.rewind()?;
        // Where the file system allows it, the kernel shares the file's blocks instead of copying them.
        io::copy(&mut file, &mut copy)?;
        let unchanged = file.metadata()?.modified()? == before.modified()?;
        match Elf::parse(bytes::map(copy)?) {
            Ok(copy) if unchanged && wanted(&copy) => Ok(copy),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    })
}
