//! The names by which a symbol table gives an allocator away.

use std::sync::LazyLock;

use regex::bytes::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::allocators::Shape::{self, Allocate, AllocateInto, Release, Resize, ResizeInPlace};
use crate::allocators::Size::{Argument, Product};
use crate::allocators::{MIMALLOC, TCMALLOC};
use crate::format::Allocator;

/// Functions that come and go together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// `malloc`, jemalloc's additions and their relatives, under this prefix.
    Malloc(&'static str),
    Operators,
    Mimalloc,
    Tcmalloc,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    Entry(Family, Shape),
    /// mimalloc's function that lists a heap's blocks.
    HeapVisitor,
    /// One of those that make a heap.
    HeapMaker,
    /// The function that the loader calls when modules come or go.
    LoaderNotification,
    /// The module has this allocator, which cannot be patched.
    Unsupported(Allocator),
    /// The module is the Python interpreter, or its free-threaded build.
    Python {
        free_threaded: bool,
    },
}

/// What builds put before jemalloc's names. Without one, the functions may be anybody's.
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

const OTHER_SIGNS: [(&str, Meaning); 14] = [
    ("mi_heap_new", Meaning::HeapMaker),
    ("mi_heap_new_ex", Meaning::HeapMaker),
    ("mi_heap_new_in_arena", Meaning::HeapMaker),
    ("_dl_debug_state", Meaning::LoaderNotification),
    ("mi_heap_visit_blocks", Meaning::HeapVisitor),
    ("TCMallocInternalMalloc", Meaning::Unsupported(Allocator::Tcmalloc)),
    ("runtime.mallocgc", Meaning::Unsupported(Allocator::Go)),
    ("__asan_init", Meaning::Unsupported(Allocator::Sanitizer)),
    ("__hwasan_init", Meaning::Unsupported(Allocator::Sanitizer)),
    ("__msan_init", Meaning::Unsupported(Allocator::Sanitizer)),
    ("__tsan_init", Meaning::Unsupported(Allocator::Sanitizer)),
    ("__lsan_init", Meaning::Unsupported(Allocator::Sanitizer)),
    ("PyMem_RawMalloc", Meaning::Python { free_threaded: false }),
    ("_Py_DecRefShared", Meaning::Python { free_threaded: true }),
];

static MEANINGS: LazyLock<FxHashMap<Vec<u8>, Meaning>> = LazyLock::new(|| {
    let mut all: FxHashMap<_, _> =
        OTHER_SIGNS.into_iter().map(|(name, meaning)| (name.into(), meaning)).collect();
    let mut add = |name: String, family, shape| all.insert(name.into_bytes(), Meaning::Entry(family, shape));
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
    for options in ["", "RKSt9nothrow_t", "St11align_val_t", "St11align_val_tRKSt9nothrow_t"] {
        for new in ["_Znwm", "_Znam"] {
            add(format!("{new}{options}"), Family::Operators, Allocate(Argument(0)));
        }
        for delete in ["_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"] {
            add(format!("{delete}{options}"), Family::Operators, Release);
        }
    }
    all
});

/// What the name at the start of a string table's `rest` means, and that name.
pub fn meaning_at(rest: &[u8]) -> Option<(Meaning, &[u8])> {
    // Nearly every name in a large table is one of these, and finding its end would be most of the work.
    if matches!(rest, [b'_', b'Z', b'A'..=b'Z', ..] | [b'_', b'R', ..]) {
        return None;
    }
    let name = std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
    Some((*MEANINGS.get(name)?, name))
}

/// Pairs of messages that survive stripping. Each is written in two parts, or memrec would have them too.
const MESSAGES: [(Allocator, [[&str; 2]; 2]); 3] = [
    (Allocator::Jemalloc, [["<jemal", "loc>: "], ["narenas", "\0"]]),
    (Allocator::Mimalloc, [["mimal", "loc: warning: "], ["mimal", "loc: error: "]]),
    (Allocator::Tcmalloc, [["tcmal", "loc.pageheap_free_bytes"], ["generic.current_al", "located_bytes"]]),
];

/// No message is longer.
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
