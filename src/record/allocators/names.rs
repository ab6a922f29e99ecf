//! The symbol names and the messages by which an allocator is recognized in a module.

use std::sync::LazyLock;

use regex::bytes::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::allocators::Shape::{self, Allocate, AllocateInto, Release, Resize, ResizeInPlace};
use crate::allocators::Size::{Argument, Product};
use crate::allocators::{Allocator as NamedAllocator, MIMALLOC, TCMALLOC};
use crate::format::Allocator;

/// A set of entries that belong to one allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// `malloc`, jemalloc's additions and their relatives, under this prefix.
    Malloc(&'static str),
    Operators,
    Mimalloc,
    Tcmalloc,
}

/// What a function's name says about it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NameMeaning {
    /// A function through which the program allocates or frees.
    Entry(Family, Shape),
    /// mimalloc's function that lists a heap's blocks.
    HeapVisitor,
    /// A function that tells how much of a block may be used.
    UsableSize,
    /// Where an allocator's fast path goes when it cannot serve a call. An inlined copy goes there too.
    SlowPath(Family),
    /// A function of a well-known program, which may be nothing but an inlined copy of an entry.
    PossibleCopy(Shape),
    /// A function that is named like an entry of a known allocator, but that memrec does not know.
    UnknownEntry(Family),
    /// A function of mimalloc that creates a heap.
    HeapMaker,
    /// The function that the loader calls when modules come or go.
    LoaderNotification,
    /// The module has this allocator, which cannot be patched.
    Unsupported(Allocator),
    /// The module is the Python interpreter, or its free-threaded build.
    Python { free_threaded: bool },
}

/// The prefixes that builds give to jemalloc's names. With no prefix, the functions may be any allocator's.
const PREFIXES: [&str; 5] = ["", "je_", "_rjem_", "je_arrow_", "duckdb_je_"];

const MALLOC: [(Shape, &[&str]); 8] = [
    (Allocate(Argument(0)), &["malloc", "valloc", "pvalloc", "mallocx"]),
    (Allocate(Argument(1)), &["aligned_alloc", "memalign"]),
    (Allocate(Product(0)), &["calloc"]),
    (AllocateInto(Argument(2)), &["posix_memalign"]),
    (Resize(0, Argument(1)), &["realloc", "rallocx"]),
    (Resize(0, Product(1)), &["reallocarray"]),
    (ResizeInPlace, &["xallocx"]),
    (Release, &["free", "cfree", "free_sized", "free_aligned_sized", "dallocx", "sdallocx"]),
];

/// The start of the names in DuckDB's class `Allocator`, which makes all the calls to its jemalloc. No other C++
/// method is looked up.
const DUCKDB_ALLOCATOR: &[u8] = b"_ZN6duckdb9Allocator";

const OTHER_SIGNS: [(&str, NameMeaning); 19] = [
    ("mi_usable_size", NameMeaning::UsableSize),
    ("tc_malloc_size", NameMeaning::UsableSize),
    ("_mi_malloc_generic", NameMeaning::SlowPath(Family::Mimalloc)),
    (
        "_ZN6duckdb9Allocator15DefaultAllocateEPNS_20PrivateAllocatorDataEm",
        NameMeaning::PossibleCopy(Allocate(Argument(1))),
    ),
    (
        "_ZN6duckdb9Allocator11DefaultFreeEPNS_20PrivateAllocatorDataEPhm",
        NameMeaning::PossibleCopy(Shape::ReleaseSecond),
    ),
    ("mi_heap_new", NameMeaning::HeapMaker),
    ("mi_heap_new_ex", NameMeaning::HeapMaker),
    ("mi_heap_new_in_arena", NameMeaning::HeapMaker),
    ("_dl_debug_state", NameMeaning::LoaderNotification),
    ("mi_heap_visit_blocks", NameMeaning::HeapVisitor),
    ("TCMallocInternalMalloc", NameMeaning::Unsupported(Allocator::Tcmalloc)),
    ("runtime.mallocgc", NameMeaning::Unsupported(Allocator::Go)),
    ("__asan_init", NameMeaning::Unsupported(Allocator::Sanitizer)),
    ("__hwasan_init", NameMeaning::Unsupported(Allocator::Sanitizer)),
    ("__msan_init", NameMeaning::Unsupported(Allocator::Sanitizer)),
    ("__tsan_init", NameMeaning::Unsupported(Allocator::Sanitizer)),
    ("__lsan_init", NameMeaning::Unsupported(Allocator::Sanitizer)),
    ("PyMem_RawMalloc", NameMeaning::Python { free_threaded: false }),
    ("_Py_DecRefShared", NameMeaning::Python { free_threaded: true }),
];

/// Every name that is known exactly.
static MEANINGS: LazyLock<FxHashMap<Vec<u8>, NameMeaning>> = LazyLock::new(|| {
    let mut all: FxHashMap<_, _> =
        OTHER_SIGNS.into_iter().map(|(name, meaning)| (name.into(), meaning)).collect();
    let mut add =
        |name: String, family, shape| all.insert(name.into_bytes(), NameMeaning::Entry(family, shape));
    for (allocator, family) in [(&MIMALLOC, Family::Mimalloc), (&TCMALLOC, Family::Tcmalloc)] {
        for (name, shape) in allocator.functions() {
            add(name.to_string_lossy().into_owned(), family, shape);
        }
    }
    for (shape, name) in MALLOC.iter().flat_map(|(shape, names)| names.iter().map(|name| (*shape, name))) {
        for prefix in PREFIXES {
            add(format!("{prefix}{name}"), Family::Malloc(prefix), shape);
        }
    }
    // These are the mangled names of `operator new` and `operator delete`, with their optional parameters.
    for options in ["", "RKSt9nothrow_t", "St11align_val_t", "St11align_val_tRKSt9nothrow_t"] {
        for new in ["_Znwm", "_Znam"] {
            add(format!("{new}{options}"), Family::Operators, Allocate(Argument(0)));
        }
        for delete in ["_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"] {
            add(format!("{delete}{options}"), Family::Operators, Release);
        }
    }
    for prefix in PREFIXES {
        all.insert(format!("{prefix}malloc_usable_size").into_bytes(), NameMeaning::UsableSize);
    }
    all
});

/// The name of the function that knows the usable sizes of an entry's blocks. An operator has none, since a
/// program's own may put a header before each block.
pub fn usable_size_of(entry: &str, family: Family) -> Option<String> {
    let named = |allocator: &NamedAllocator| {
        if entry.starts_with(allocator.prefix) {
            Some(allocator.usable_size.to_string_lossy().into_owned())
        } else {
            None
        }
    };
    match family {
        Family::Malloc(prefix) => Some(format!("{prefix}malloc_usable_size")),
        Family::Mimalloc => named(&MIMALLOC),
        Family::Tcmalloc => named(&TCMALLOC),
        Family::Operators => None,
    }
}

/// Whether a function is named like one of an allocator's own, or like its stand-ins for glibc's.
pub fn is_allocators_own(name: &str) -> bool {
    ["mi_", "je_", "tc_", "__libc_", "__posix_memalign", "_aligned_malloc"]
        .iter()
        .any(|part| name.contains(part))
}

/// Looks up the name at the start of `rest`, which is the rest of a string table. Returns its meaning and the name.
pub fn meaning_at(rest: &[u8]) -> Option<(NameMeaning, &[u8])> {
    // Nearly every name in a large table is a mangled C++ or Rust name. Finding their ends would be most of the work.
    let is_mangled = matches!(rest, [b'_', b'Z', b'A'..=b'Z', ..] | [b'_', b'R', ..]);
    if is_mangled && !rest.starts_with(DUCKDB_ALLOCATOR) {
        return None;
    }
    let name = std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
    let meaning = MEANINGS.get(name).copied().or_else(|| meaning_by_pattern(name))?;
    Some((meaning, name))
}

fn meaning_by_pattern(name: &[u8]) -> Option<NameMeaning> {
    // A build may put anything before the names of jemalloc's inner functions.
    if name.ends_with(b"je_malloc_default") || name.ends_with(b"je_free_default") {
        Some(NameMeaning::SlowPath(Family::Malloc("je_")))
    } else if MIMALLOC.is_unknown(name) {
        Some(NameMeaning::UnknownEntry(Family::Mimalloc))
    } else if TCMALLOC.is_unknown(name) {
        Some(NameMeaning::UnknownEntry(Family::Tcmalloc))
    } else {
        None
    }
}

/// For each allocator, two strings that remain in a stripped binary. Each is written in two parts, so that memrec's
/// own binary does not contain it.
const MESSAGES: [(Allocator, [[&str; 2]; 2]); 3] = [
    (Allocator::Jemalloc, [["<jemal", "loc>: "], ["narenas", "\0"]]),
    (Allocator::Mimalloc, [["mimal", "loc: warning: "], ["mimal", "loc: error: "]]),
    (Allocator::Tcmalloc, [["tcmal", "loc.pageheap_free_bytes"], ["generic.current_al", "located_bytes"]]),
];

/// No string in [`MESSAGES`] is longer than this.
pub const MESSAGE_BYTES: usize = 32;

/// Collects the messages in a module's constants, piece by piece.
#[derive(Default)]
pub struct Messages(FxHashSet<Vec<u8>>);

impl Messages {
    pub fn look_in(&mut self, constants: &[u8]) {
        static ANY: LazyLock<Regex> = LazyLock::new(|| {
            let all = MESSAGES
                .iter()
                .flat_map(|(_, messages)| messages)
                .map(|parts| regex::escape(&parts.concat()));
            Regex::new(&Vec::from_iter(all).join("|")).expect("escaped text is a pattern")
        });
        self.0.extend(ANY.find_iter(constants).map(|found| found.as_bytes().to_vec()));
    }

    pub fn allocator(&self) -> Option<Allocator> {
        let is_found = |parts: &[&str; 2]| self.0.contains(parts.concat().as_bytes());
        MESSAGES.iter().find(|(_, messages)| messages.iter().all(is_found)).map(|&(allocator, _)| allocator)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::PathBuf;
    use std::process::Command;

    use super::*;

    /// Blocks come or go through these in ways that no shape describes, so a program that calls one has a gap.
    const NOT_FOLLOWED: [&str; 8] = [
        "mi_arena_reload",
        "mi_arena_unload",
        "mi_dupenv_s",
        "mi_heap_recalloc_aligned_at_sized",
        "mi_heap_reload",
        "mi_heap_unload",
        "mi_subproc_destroy",
        "mi_wcsdup",
    ];

    /// The headers of the system's packages, and those in the crates that Cargo has fetched.
    fn headers_at_hand() -> Vec<PathBuf> {
        let cargo = std::env::var_os("CARGO_HOME").map(PathBuf::from);
        let cargo = cargo.or_else(|| Some(std::env::home_dir()?.join(".cargo"))).unwrap_or_default();
        let script = r#"find /usr/include "$0"/registry/src/*/libmimalloc-sys-* \
            -name mimalloc.h -o -name mimalloc-stats.h -o -name mimalloc-profile.h -o -name tcmalloc.h"#;
        let found = Command::new("sh").args(["-c", script]).arg(cargo).output().unwrap().stdout;
        String::from_utf8(found).unwrap().lines().map(PathBuf::from).collect()
    }

    #[test]
    fn every_function_in_the_headers_at_hand_is_known() {
        let declaration =
            r"(?m)^[ \t]*(?:\w+ +)*(?:mi_decl_export|PERFTOOLS_DLL_DECL)[^(\n]*\b((?:mi|tc)_\w+) *\(";
        let declaration = regex::Regex::new(declaration).unwrap();
        let mut declared = BTreeSet::new();
        for header in headers_at_hand() {
            let text = std::fs::read_to_string(header).unwrap();
            declared.extend(declaration.captures_iter(&text).map(|found| found[1].to_owned()));
        }
        assert!(
            declared.len() > 20 || std::env::var_os("CI").is_none(),
            "no allocator's header is installed"
        );
        let is_unknown =
            |name: &String| matches!(meaning_by_pattern(name.as_bytes()), Some(NameMeaning::UnknownEntry(_)));
        declared.retain(|name| is_unknown(name) && !NOT_FOLLOWED.contains(&name.as_str()));
        assert!(declared.is_empty(), "say in src/allocators what these do: {declared:?}");
    }

    #[test]
    fn a_function_that_is_not_followed_is_not_taken_for_harmless() {
        for name in NOT_FOLLOWED.into_iter().chain(["mi_theap_alloc_someday", "tc_free_someday"]) {
            assert!(
                matches!(meaning_by_pattern(name.as_bytes()), Some(NameMeaning::UnknownEntry(_))),
                "{name}"
            );
        }
    }
}
