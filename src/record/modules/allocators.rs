//! Spots an allocator that is linked into a module, whose blocks no preloaded library can see.

use std::fs::File;

use object::read::ReadCache;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian, elf};

use crate::format::Allocator;

/// A symbol that only that allocator defines.
const SIGNS: [(&str, Allocator); 10] = [
    ("mallocx", Allocator::Jemalloc),
    ("je_mallocx", Allocator::Jemalloc),
    ("_rjem_mallocx", Allocator::Jemalloc),
    ("_rjem_malloc", Allocator::Jemalloc),
    ("mi_malloc", Allocator::Mimalloc),
    ("mi_malloc_aligned", Allocator::Mimalloc),
    ("tc_malloc", Allocator::Tcmalloc),
    ("TCMallocInternalMalloc", Allocator::Tcmalloc),
    ("runtime.mallocgc", Allocator::Go),
    ("__asan_init", Allocator::AddressSanitizer),
];

/// `malloc` counts only in an executable, where it comes before every hook. The file is read, not
/// mapped, since it may be overwritten meanwhile.
pub fn linked_into(file: &File, is_executable: bool) -> Option<Allocator> {
    let (data, endian) = (&ReadCache::new(file), LittleEndian);
    let sections = elf::FileHeader64::<LittleEndian>::parse(data).ok()?.sections(endian, data).ok()?;
    if sections.section_by_name(endian, b".go.buildinfo").is_some() {
        return Some(Allocator::Go);
    }
    let own_malloc = is_executable.then_some(("malloc", Allocator::OwnMalloc));
    let mut found = None;
    for table in sections
        .iter()
        .filter(|section| [elf::SHT_SYMTAB, elf::SHT_DYNSYM].contains(&section.sh_type(endian)))
    {
        let names = sections.section(table.link(endian)).ok()?.data(endian, data).ok()?;
        let symbols: &[elf::Sym64<LittleEndian>] = table.data_as_array(endian, data).ok()?;
        for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined(endian)) {
            let name = names.get(symbol.st_name(endian) as usize..).unwrap_or_default();
            let is_named =
                |(sign, _): &(&str, _)| name.get(sign.len()) == Some(&0) && name.starts_with(sign.as_bytes());
            // Most are mangled, and no sign is.
            if name.starts_with(b"_Z") {
                continue;
            } else if let Some((_, allocator)) = SIGNS.into_iter().find(is_named) {
                return Some(allocator);
            }
            found = found.or(own_malloc.filter(|sign| !symbol.is_local() && is_named(sign)));
        }
    }
    found.map(|(_, allocator)| allocator)
}

/// Whether rustc compiled some of a file, as its `.comment` section tells.
pub fn is_built_by_rustc(file: &File) -> bool {
    let (data, endian) = (&ReadCache::new(file), LittleEndian);
    let comment = || {
        let sections = elf::FileHeader64::<LittleEndian>::parse(data).ok()?.sections(endian, data).ok()?;
        sections.section_by_name(endian, b".comment")?.1.data(endian, data).ok()
    };
    comment().is_some_and(|text| text.split(|&byte| byte == 0).any(|tool| tool.starts_with(b"rustc ")))
}
