//! Spots an allocator that is linked into a module, whose blocks no preloaded library can see.

use object::{Object, ObjectSymbol};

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

/// `malloc` counts only in an executable, where it comes before every hook.
pub fn linked_into<'a>(elf: &impl Object<'a>, is_executable: bool) -> Option<&'static str> {
    if elf.section_by_name(".go.buildinfo").is_some() {
        return Some("Go's");
    }
    let mut found = None;
    for symbol in elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| symbol.is_definition()) {
        let name = symbol.name_bytes().unwrap_or_default();
        if let Some((_, allocator)) = SIGNS.iter().find(|(sign, _)| sign.as_bytes() == name) {
            return Some(allocator);
        }
        if is_executable && name == b"malloc" && symbol.is_global() {
            found = Some("a malloc of its own");
        }
    }
    found
}

pub fn warning(module: &std::path::Path, allocator: &str) -> String {
    format!(
        "{} has an allocator linked in ({allocator}), whose blocks cannot be seen; link that dynamically, \
         wrap a Rust global allocator in memrec::Recorded, or see --heap mmap",
        module.display()
    )
}
