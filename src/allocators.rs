//! The functions by which allocators can be called under names of their own, and what each does.

use core::ffi::CStr;

use Shape::{Allocate, AllocateInto, DestroyHeap, Release, Resize, ResizeAt, ResizeOrRelease};
use Size::{Argument, BoundedString, Product, String};

/// Where a function's arguments say how large the block is to be. They are counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Argument(u8),
    /// This argument times the next.
    Product(u8),
    /// That of a copy of this string.
    String(u8),
    /// The same, but no longer than the next argument says.
    BoundedString(u8),
}

/// What a function does to the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It returns a new block, or null.
    Allocate(Size),
    /// It stores a new block where the first argument points, and returns 0.
    AllocateInto(Size),
    /// Like `realloc`, for the block in this argument.
    Resize(u8, Size),
    /// The same, but the old block is released on failure too.
    ResizeOrRelease(u8, Size),
    /// It resizes the block whose address is where the first argument points, and returns 0.
    ResizeAt(Size),
    /// Like `xallocx`: it returns the size that its first argument has reached, which may be less than the second.
    ResizeInPlace,
    /// It frees its first argument.
    Release,
    /// Like `realloc`, but only the old block's end is recorded. The new one is another hook's to count.
    ResizeUncounted,
    /// It frees every block of the mimalloc heap in its first argument.
    DestroyHeap,
}

#[allow(dead_code, reason = "the recorder packs, and the agent unpacks")]
impl Shape {
    /// A word that is not 0, in which the shape passes from the recorder to the agent.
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
        };
        let (form, argument) = match size {
            Argument(at) => (0, at),
            Product(at) => (1, at),
            String(at) => (2, at),
            BoundedString(at) => (3, at),
        };
        u32::from_le_bytes([kind, block, form, argument]).into()
    }

    #[inline(always)]
    pub fn unpack(word: u64) -> Option<Self> {
        let [kind, block, form, argument, ..] = word.to_le_bytes();
        let size = match form {
            0 => Argument(argument),
            1 => Product(argument),
            2 => String(argument),
            _ => BoundedString(argument),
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
            _ => return None,
        })
    }
}

/// Functions of one shape.
pub struct EntryPoints {
    pub shape: Shape,
    pub names: &'static [&'static CStr],
}

pub struct Allocator {
    /// A module that defines this function has the allocator in it.
    pub telltale: &'static CStr,
    pub entry_points: &'static [EntryPoints],
    /// Functions that throw on failure, each with one that takes the same arguments and returns null.
    pub throwing: &'static [(&'static CStr, &'static CStr)],
}

const fn all(shape: Shape, names: &'static [&'static CStr]) -> EntryPoints {
    EntryPoints { shape, names }
}

#[rustfmt::skip]
pub const TCMALLOC: Allocator = Allocator {
    telltale: c"tc_malloc",
    entry_points: &[
        all(Allocate(Argument(0)), &[
            c"tc_malloc", c"tc_malloc_skip_new_handler", c"tc_valloc", c"tc_pvalloc", c"tc_new", c"tc_newarray",
            c"tc_new_nothrow", c"tc_newarray_nothrow", c"tc_new_aligned", c"tc_newarray_aligned",
            c"tc_new_aligned_nothrow", c"tc_newarray_aligned_nothrow",
        ]),
        all(Allocate(Argument(1)), &[c"tc_memalign"]),
        all(Allocate(Product(0)), &[c"tc_calloc"]),
        all(AllocateInto(Argument(2)), &[c"tc_posix_memalign"]),
        all(Resize(0, Argument(1)), &[c"tc_realloc"]),
        all(Release, &[
            c"tc_free", c"tc_cfree", c"tc_free_sized", c"tc_free_aligned_sized", c"tc_delete", c"tc_deletearray",
            c"tc_delete_sized", c"tc_deletearray_sized", c"tc_delete_nothrow", c"tc_deletearray_nothrow",
            c"tc_delete_aligned", c"tc_deletearray_aligned", c"tc_delete_sized_aligned",
            c"tc_deletearray_sized_aligned", c"tc_delete_aligned_nothrow", c"tc_deletearray_aligned_nothrow",
        ]),
    ],
    throwing: &[
        (c"tc_new", c"tc_new_nothrow"), (c"tc_newarray", c"tc_new_nothrow"),
        (c"tc_new_aligned", c"tc_new_aligned_nothrow"), (c"tc_newarray_aligned", c"tc_new_aligned_nothrow"),
    ],
};

#[rustfmt::skip]
pub const MIMALLOC: Allocator = Allocator {
    telltale: c"mi_malloc",
    entry_points: &[
        all(Allocate(Argument(0)), &[
            c"mi_malloc", c"mi_zalloc", c"mi_malloc_small", c"mi_zalloc_small", c"mi_malloc_aligned",
            c"mi_zalloc_aligned", c"mi_malloc_aligned_at", c"mi_zalloc_aligned_at", c"mi_valloc", c"mi_pvalloc",
            c"mi_umalloc", c"mi_umalloc_aligned", c"mi_uzalloc_aligned", c"mi_umalloc_small", c"mi_uzalloc_small",
            c"mi_new", c"mi_new_nothrow", c"mi_new_aligned", c"mi_new_aligned_nothrow",
        ]),
        all(Allocate(Argument(1)), &[
            c"mi_memalign", c"mi_aligned_alloc", c"mi_heap_malloc", c"mi_heap_zalloc", c"mi_heap_malloc_small",
            c"mi_heap_malloc_aligned", c"mi_heap_zalloc_aligned", c"mi_heap_malloc_aligned_at",
            c"mi_heap_zalloc_aligned_at", c"mi_heap_alloc_new",
        ]),
        all(Allocate(Product(0)), &[
            c"mi_calloc", c"mi_mallocn", c"mi_calloc_aligned", c"mi_calloc_aligned_at", c"mi_new_n",
            c"mi_ucalloc",
        ]),
        all(Allocate(Product(1)), &[
            c"mi_heap_calloc", c"mi_heap_mallocn", c"mi_heap_calloc_aligned", c"mi_heap_calloc_aligned_at",
            c"mi_heap_alloc_new_n",
        ]),
        all(Allocate(String(0)), &[c"mi_strdup", c"mi_mbsdup", c"strdup"]),
        all(Allocate(String(1)), &[c"mi_heap_strdup"]),
        all(Allocate(BoundedString(0)), &[c"mi_strndup", c"strndup"]),
        all(Allocate(BoundedString(1)), &[c"mi_heap_strndup"]),
        all(AllocateInto(Argument(2)), &[c"mi_posix_memalign"]),
        all(Resize(0, Argument(1)), &[
            c"mi_realloc", c"mi_rezalloc", c"mi_expand", c"mi__expand", c"mi_realloc_aligned",
            c"mi_rezalloc_aligned", c"mi_realloc_aligned_at", c"mi_rezalloc_aligned_at", c"mi_new_realloc",
            c"mi_urealloc",
        ]),
        all(Resize(0, Product(1)), &[
            c"mi_reallocn", c"mi_recalloc", c"mi_reallocarray", c"mi_recalloc_aligned", c"mi_recalloc_aligned_at",
            c"mi_aligned_recalloc", c"mi_aligned_offset_recalloc", c"mi_new_reallocn",
        ]),
        all(Resize(1, Argument(2)), &[
            c"mi_heap_realloc", c"mi_heap_rezalloc", c"mi_heap_realloc_aligned", c"mi_heap_rezalloc_aligned",
            c"mi_heap_realloc_aligned_at", c"mi_heap_rezalloc_aligned_at",
        ]),
        all(Resize(1, Product(2)), &[
            c"mi_heap_reallocn", c"mi_heap_recalloc", c"mi_heap_recalloc_aligned", c"mi_heap_recalloc_aligned_at",
        ]),
        all(ResizeOrRelease(0, Argument(1)), &[c"mi_reallocf", c"reallocf"]),
        all(ResizeOrRelease(1, Argument(2)), &[c"mi_heap_reallocf"]),
        all(ResizeAt(Product(1)), &[c"mi_reallocarr", c"reallocarr"]),
        all(Release, &[
            c"mi_free", c"mi_ufree", c"mi_cfree", c"mi_free_size", c"mi_free_aligned", c"mi_free_size_aligned",
        ]),
        all(DestroyHeap, &[c"mi_heap_destroy"]),
    ],
    throwing: &[
        (c"mi_new", c"mi_malloc"), (c"mi_new_n", c"mi_mallocn"), (c"mi_new_aligned", c"mi_malloc_aligned"),
        (c"mi_new_realloc", c"mi_realloc"), (c"mi_new_reallocn", c"mi_reallocn"),
        (c"mi_heap_alloc_new", c"mi_heap_malloc"), (c"mi_heap_alloc_new_n", c"mi_heap_mallocn"),
    ],
};

impl Allocator {
    /// Every function's name and shape.
    pub fn functions(&self) -> impl Iterator<Item = (&'static CStr, Shape)> + Clone {
        self.entry_points.iter().flat_map(|all| all.names.iter().map(|&name| (name, all.shape)))
    }

    /// The function that does a hooked call's work without freeing more or throwing, if `name` does not.
    pub fn helper_of(&self, name: &CStr) -> Option<&'static CStr> {
        let nothrow = self.throwing.iter().find(|pair| pair.0 == name).map(|pair| pair.1);
        nothrow.or((name == c"mi_heap_destroy").then_some(c"mi_heap_visit_blocks"))
    }
}
