//! Hands an ELF file's DWARF sections to gimli.

use anyhow::Result;
use gimli::{Dwarf, SectionId};

use crate::symbols::bytes::{self, Bytes};
use crate::symbols::elf::Elf;

/// Reads a section under the name that `name_of` gives it. Those that memrec has no use for are left
/// empty, which saves inflating them.
fn read(file: &Elf, id: SectionId, name_of: fn(SectionId) -> Option<&'static str>) -> Result<Bytes> {
    let unused = matches!(id, SectionId::DebugMacro | SectionId::DebugMacinfo | SectionId::DebugNames);
    match name_of(id) {
        Some(name) if !unused => Ok(file.joined_sections(name)?),
        _ => Ok(bytes::empty()),
    }
}

/// Reads the sections of an executable, a library or a debug file.
pub fn plain(file: &Elf) -> impl Fn(SectionId) -> Result<Bytes> {
    move |id| read(file, id, |id| Some(id.name()))
}

/// Reads the sections of a `.dwo` or `.dwp` file.
pub fn split(file: &Elf) -> impl Fn(SectionId) -> Result<Bytes> {
    move |id| read(file, id, SectionId::dwo_name)
}

/// A module's own sections. Inflating `.debug_info` takes as long as all the others together, so it
/// has a thread to itself.
pub fn load(file: &Elf) -> Result<Dwarf<Bytes>> {
    let read = plain(file);
    let others = |id| if id == SectionId::DebugInfo { Ok(bytes::empty()) } else { read(id) };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || Dwarf::load(others))?;
        let info = read(SectionId::DebugInfo);
        let dwarf = thread.join().expect("loading does not panic");
        Ok(Dwarf { debug_info: info?.into(), ..dwarf? })
    })
}
