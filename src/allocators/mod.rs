//! The functions by which allocators can be called under names of their own, and what each does.

mod mimalloc;
mod tcmalloc;

use core::ffi::CStr;

pub use mimalloc::MIMALLOC;
pub use tcmalloc::TCMALLOC;

use Shape::{Allocate, AllocateInto, DestroyHeap, Release, Resize, ResizeAt, ResizeOrRelease};
use Size::{Argument, BoundedString, Product, String, Words};

/// How a function's arguments give the size of the block. Each variant holds the index of an argument, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// The argument is the size in bytes.
    Argument(u8),
    /// The size is the argument times the next one.
    Product(u8),
    /// The argument is a string, and the block is a copy of it.
    String(u8),
    /// The block is a copy of the string in the argument, cut to the length in the next one.
    BoundedString(u8),
    /// The argument is the size in words.
    Words(u8),
}

/// What a function does to the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It returns a new block, or null.
    Allocate(Size),
    /// It stores a new block where the first argument points, and returns 0.
    AllocateInto(Size),
    /// Like `realloc`, it resizes the block in the argument with this index.
    Resize(u8, Size),
    /// Like `reallocf`, it resizes that block, and releases it if that fails.
    ResizeOrRelease(u8, Size),
    /// It resizes the block whose address is where the first argument points, and returns 0.
    ResizeAt(Size),
    /// Like `xallocx`: it returns the size that its first argument has reached, which may be less than the
    /// second.
    ResizeInPlace,
    /// It frees its first argument.
    Release,
    /// Like `realloc`, but only the old block's end is recorded. The new one is another hook's to count.
    ResizeUncounted,
    /// It frees every block of the mimalloc heap in its first argument.
    DestroyHeap,
    /// It frees its second argument.
    ReleaseSecond,
    /// Like `realpath`: it returns a string, which is a new block if this argument, a buffer, is null.
    ReturnString(u8),
}

impl Shape {
    /// Packs the shape into the word in which it passes from the recorder to the agent. The word is never 0.
    #[cfg(recorder)]
    pub fn pack(self) -> u64 {
        let (kind, block, size) = match self {
            Allocate(size) => (1, 0, size),
            AllocateInto(size) => (2, 0, size),
            Resize(block, size) => (3, block, size),
            ResizeOrRelease(block, size) => (4, block, size),
            ResizeAt(size) => (5, 0, size),
            Self::ResizeInPlace => return 6,
            Release => return 7,
            DestroyHeap => return 8,
            Self::ResizeUncounted => return 9,
            Self::ReleaseSecond => return 10,
            Self::ReturnString(buffer) => (11, buffer, Argument(0)),
        };
        let (form, argument) = match size {
            Argument(at) => (0, at),
            Product(at) => (1, at),
            String(at) => (2, at),
            BoundedString(at) => (3, at),
            Words(at) => (4, at),
        };
        u32::from_le_bytes([kind, block, form, argument]).into()
    }

    #[cfg(any(agent, test))]
    #[inline(always)]
    pub fn unpack(word: u64) -> Option<Self> {
        let [kind, block, form, argument, ..] = word.to_le_bytes();
        let size = match form {
            0 => Argument(argument),
            1 => Product(argument),
            2 => String(argument),
            3 => BoundedString(argument),
            _ => Words(argument),
        };
        Some(match kind {
            1 => Allocate(size),
            2 => AllocateInto(size),
            3 => Resize(block, size),
            4 => ResizeOrRelease(block, size),
            5 => ResizeAt(size),
            6 => Self::ResizeInPlace,
            7 => Release,
            8 => DestroyHeap,
            9 => Self::ResizeUncounted,
            10 => Self::ReleaseSecond,
            11 => Self::ReturnString(block),
            _ => return None,
        })
    }
}

/// The functions of an allocator that have one shape.
pub struct EntryPoints {
    pub shape: Shape,
    pub names: &'static [&'static CStr],
}

/// An allocator that exports functions under names of its own.
pub struct Allocator {
    /// A module that defines this function has the allocator in it.
    pub telltale: &'static CStr,
    /// How the names of its functions begin.
    pub prefix: &'static str,
    /// Its `malloc_usable_size`.
    pub usable_size: &'static CStr,
    pub entry_points: &'static [EntryPoints],
    /// Functions that throw on failure, each with one that takes the same arguments and returns null.
    #[cfg(any(agent, test))]
    pub throwing: &'static [(&'static CStr, &'static CStr)],
    /// The functions through which no block comes or goes, without the prefix and separated by spaces. A `*`
    /// at the end of a name matches any ending.
    pub harmless: &'static str,
}

const fn group(shape: Shape, names: &'static [&'static CStr]) -> EntryPoints {
    EntryPoints { shape, names }
}

impl Allocator {
    /// Every function's name and shape.
    pub fn functions(&self) -> impl Iterator<Item = (&'static CStr, Shape)> + Clone {
        self.entry_points.iter().flat_map(|group| group.names.iter().map(|&name| (name, group.shape)))
    }

    /// The second function that the hook for `name` needs, if any. For a function that throws, it is the form
    /// that returns null instead. For one that destroys a heap, it lists the heap's blocks.
    #[cfg(any(agent, test))]
    pub fn helper_of(&self, name: &CStr) -> Option<&'static CStr> {
        if name == c"mi_heap_destroy" {
            return Some(c"mi_heap_visit_blocks");
        }
        let (_, nothrow) = self.throwing.iter().find(|(throwing, _)| *throwing == name)?;
        Some(nothrow)
    }

    /// Whether a function is named like the allocator's, and memrec cannot tell what it does to the heap.
    pub fn is_unknown(&self, name: &[u8]) -> bool {
        let Some(rest) = name.strip_prefix(self.prefix.as_bytes()) else { return false };
        let matches = |harmless: &[u8]| match harmless.strip_suffix(b"*") {
            Some(beginning) => rest.starts_with(beginning),
            None => rest == harmless,
        };
        let is_harmless = self.harmless.as_bytes().split(|&byte| byte == b' ').any(matches);
        !is_harmless && self.functions().all(|(known, _)| known.to_bytes() != name)
    }
}

/// A module that defines this function has jemalloc in it, under the names of the C library.
pub const JEMALLOC_TELLTALE: &CStr = c"mallocx";

/// Whether the name of a library's file says that it is an allocator and nothing else. All that such a library
/// maps or allocates is the allocator's own.
pub fn is_dedicated_library(path: &[u8]) -> bool {
    /// The allocators that do not have "alloc" in their names.
    const OTHERS: [&str; 7] =
        ["libhoard", "libscudo", "libefence", "libasan", "liblsan", "libtsan", "libclang_rt"];
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let mentions_alloc = name.windows(b"alloc".len()).any(|part| part == b"alloc");
    mentions_alloc || OTHERS.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// Whether a library has a job of its own, and exports a well-known allocator that is linked into it. Its own
/// calls may pass no hook, so that allocator is patched like any other that is linked in.
pub fn is_host_library(path: &[u8], exports: impl Fn(&CStr) -> bool) -> bool {
    let telltales = [JEMALLOC_TELLTALE, MIMALLOC.telltale, TCMALLOC.telltale];
    telltales.into_iter().any(exports) && !is_dedicated_library(path)
}

/// The usable size that most allocators give a block: its size, rounded up to one of four classes in each
/// doubling.
pub fn usual_capacity(size: u64) -> u64 {
    if size <= 8 {
        return 8;
    }
    let power_of_two: u64 = 1 << size.ilog2();
    let step = (power_of_two / 4).max(16);
    size.checked_next_multiple_of(step).unwrap_or(size)
}
