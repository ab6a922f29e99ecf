//! The functions of gperftools' tcmalloc.

use super::Shape::{Allocate, AllocateInto, Release, Resize};
use super::Size::{Argument, Product};
use super::{Allocator, group};

#[rustfmt::skip]
pub const TCMALLOC: Allocator = Allocator {
    telltale: c"tc_malloc",
    prefix: "tc_",
    usable_size: c"tc_malloc_size",
    entry_points: &[
        group(Allocate(Argument(0)), &[
            c"tc_malloc", c"tc_malloc_skip_new_handler", c"tc_valloc", c"tc_pvalloc", c"tc_new", c"tc_newarray",
            c"tc_new_nothrow", c"tc_newarray_nothrow", c"tc_new_aligned", c"tc_newarray_aligned",
            c"tc_new_aligned_nothrow", c"tc_newarray_aligned_nothrow",
        ]),
        group(Allocate(Argument(1)), &[c"tc_memalign"]),
        group(Allocate(Product(0)), &[c"tc_calloc"]),
        group(AllocateInto(Argument(2)), &[c"tc_posix_memalign"]),
        group(Resize(0, Argument(1)), &[c"tc_realloc"]),
        group(Release, &[
            c"tc_free", c"tc_cfree", c"tc_free_sized", c"tc_free_aligned_sized", c"tc_delete", c"tc_deletearray",
            c"tc_delete_sized", c"tc_deletearray_sized", c"tc_delete_nothrow", c"tc_deletearray_nothrow",
            c"tc_delete_aligned", c"tc_deletearray_aligned", c"tc_delete_sized_aligned",
            c"tc_deletearray_sized_aligned", c"tc_delete_aligned_nothrow", c"tc_deletearray_aligned_nothrow",
        ]),
    ],
    #[cfg(any(agent, test))]
    throwing: &[
        (c"tc_new", c"tc_new_nothrow"), (c"tc_newarray", c"tc_new_nothrow"),
        (c"tc_new_aligned", c"tc_new_aligned_nothrow"), (c"tc_newarray_aligned", c"tc_new_aligned_nothrow"),
    ],
    harmless: "mallinfo* malloc_size malloc_stats mallopt nallocx query_new_mode set_new_mode version",
};
