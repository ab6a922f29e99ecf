//! Spots an allocator that is linked into a module, whose blocks no preloaded library can see.

use std::fs::File;

use object::read::ReadCache;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian, elf};

/// A symbol that only that allocator defines.
const SIGNS: [(&str, &str); 10] = [
    ("mallocx", "jemalloc"),
    ("je_mallocx", "jemalloc"),
    ("_rjem_mallocx", "jemalloc"),
    ("_rjem_malloc", "jemalloc"),
    ("mi_malloc", "mimalloc"),
    ("mi_malloc_aligned", "mimalloc"),
    ("tc_malloc", "tcmalloc"),
    ("TCMallocInternalMalloc", "tcmalloc"),
    ("runtime.mallocgc", "Go's"),
    ("__asan_init", "AddressSanitizer's"),
];

/// `malloc` counts only in an executable, where it comes before every hook. The file is read, not
/// mapped, since it may be overwritten meanwhile.
pub fn linked_into(file: &File, is_executable: bool) -> Option<&'static str> {
    let (data, endian) = (&ReadCache::new(file), LittleEndian);
    let sections = elf::FileHeader64::<LittleEndian>::parse(data).ok()?.sections(endian, data).ok()?;
    if sections.section_by_name(endian, b".go.buildinfo").is_some() {
        return Some("Go's");
    }
    let own_malloc = is_executable.then_some(("malloc", "a malloc of its own"));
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

pub fn warning(module: &std::path::Path, allocator: &str) -> String {
    format!(
        "{} has an allocator linked in ({allocator}), whose blocks cannot be seen; link that dynamically, \
         wrap a Rust global allocator in memrec::Recorded, or see --heap mmap",
        module.display()
    )
}
