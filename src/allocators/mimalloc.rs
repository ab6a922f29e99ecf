//! The functions of mimalloc, from version 1 to 3.

use super::Shape::{
    Allocate, AllocateInto, DestroyHeap, Release, Resize, ResizeAt, ResizeOrRelease, ReturnString,
};
use super::Size::{Argument, BoundedString, Product, String, Words};
use super::{Allocator, group};

#[rustfmt::skip]
pub const MIMALLOC: Allocator = Allocator {
    telltale: c"mi_malloc",
    prefix: "mi_",
    usable_size: c"mi_usable_size",
    entry_points: &[
        group(Allocate(Argument(0)), &[
            c"mi_malloc", c"mi_zalloc", c"mi_malloc_small", c"mi_zalloc_small", c"mi_malloc_aligned",
            c"mi_zalloc_aligned", c"mi_malloc_aligned_at", c"mi_zalloc_aligned_at", c"mi_valloc", c"mi_pvalloc",
            c"mi_umalloc", c"mi_umalloc_aligned", c"mi_uzalloc_aligned", c"mi_umalloc_small", c"mi_uzalloc_small",
            c"mi_new", c"mi_new_nothrow", c"mi_new_aligned", c"mi_new_aligned_nothrow", c"mi_uzalloc",
            c"mi_malloc_reserve", c"mi_zalloc_reserve",
        ]),
        group(Allocate(Argument(1)), &[
            c"mi_memalign", c"mi_aligned_alloc", c"mi_heap_malloc", c"mi_heap_zalloc", c"mi_heap_malloc_small",
            c"mi_heap_malloc_aligned", c"mi_heap_zalloc_aligned", c"mi_heap_malloc_aligned_at",
            c"mi_heap_zalloc_aligned_at", c"mi_heap_alloc_new", c"mi_heap_zalloc_small",
            c"mi_heap_malloc_reserve", c"mi_heap_zalloc_reserve", c"mi_theap_malloc", c"mi_theap_zalloc",
            c"mi_theap_malloc_small", c"mi_theap_zalloc_small", c"mi_theap_malloc_aligned",
            c"mi_theap_zalloc_aligned", c"mi_theap_alloc_new", c"mi_theap_alloc_new_nothrow",
        ]),
        group(Allocate(Product(0)), &[
            c"mi_calloc", c"mi_mallocn", c"mi_calloc_aligned", c"mi_calloc_aligned_at", c"mi_new_n",
            c"mi_ucalloc",
        ]),
        group(Allocate(Product(1)), &[
            c"mi_heap_calloc", c"mi_heap_mallocn", c"mi_heap_calloc_aligned", c"mi_heap_calloc_aligned_at",
            c"mi_heap_alloc_new_n", c"mi_theap_calloc", c"mi_theap_alloc_new_n",
        ]),
        group(Allocate(Words(0)), &[c"mi_wmalloc_small", c"mi_wzalloc_small"]),
        group(Allocate(Words(1)), &[c"mi_theap_wmalloc_small", c"mi_theap_wzalloc_small"]),
        group(Allocate(String(0)), &[c"mi_strdup", c"mi_mbsdup", c"strdup"]),
        group(Allocate(String(1)), &[c"mi_heap_strdup"]),
        group(Allocate(BoundedString(0)), &[c"mi_strndup", c"strndup"]),
        group(Allocate(BoundedString(1)), &[c"mi_heap_strndup"]),
        group(ReturnString(1), &[c"mi_realpath", c"mi_stats_get_json"]),
        group(ReturnString(2), &[
            c"mi_heap_realpath", c"mi_heap_stats_get_json", c"mi_subproc_stats_get_json", c"mi_stats_as_json",
        ]),
        group(AllocateInto(Argument(2)), &[c"mi_posix_memalign"]),
        group(Resize(0, Argument(1)), &[
            c"mi_realloc", c"mi_rezalloc", c"mi_expand", c"mi__expand", c"mi_realloc_aligned",
            c"mi_rezalloc_aligned", c"mi_realloc_aligned_at", c"mi_rezalloc_aligned_at", c"mi_new_realloc",
            c"mi_urealloc", c"mi_urealloc_aligned",
        ]),
        group(Resize(0, Argument(2)), &[
            c"mi_rezalloc_sized", c"mi_rezalloc_aligned_sized", c"mi_rezalloc_aligned_at_sized",
        ]),
        group(Resize(0, Product(2)), &[
            c"mi_recalloc_sized", c"mi_recalloc_aligned_sized", c"mi_recalloc_aligned_at_sized",
        ]),
        group(Resize(0, Product(1)), &[
            c"mi_reallocn", c"mi_recalloc", c"mi_reallocarray", c"mi_recalloc_aligned", c"mi_recalloc_aligned_at",
            c"mi_aligned_recalloc", c"mi_aligned_offset_recalloc", c"mi_new_reallocn",
        ]),
        group(Resize(1, Argument(2)), &[
            c"mi_heap_realloc", c"mi_heap_rezalloc", c"mi_heap_realloc_aligned", c"mi_heap_rezalloc_aligned",
            c"mi_heap_realloc_aligned_at", c"mi_heap_rezalloc_aligned_at", c"mi_theap_realloc",
            c"mi_theap_realloc_aligned",
        ]),
        group(Resize(1, Argument(3)), &[
            c"mi_heap_rezalloc_sized", c"mi_heap_rezalloc_aligned_sized", c"mi_heap_rezalloc_aligned_at_sized",
            c"mi_theap_rezalloc_sized", c"mi_theap_rezalloc_aligned_sized",
        ]),
        group(Resize(1, Product(3)), &[c"mi_heap_recalloc_sized", c"mi_heap_recalloc_aligned_sized"]),
        group(Resize(1, Product(2)), &[
            c"mi_heap_reallocn", c"mi_heap_recalloc", c"mi_heap_recalloc_aligned", c"mi_heap_recalloc_aligned_at",
        ]),
        group(ResizeOrRelease(0, Argument(1)), &[c"mi_reallocf", c"reallocf"]),
        group(ResizeOrRelease(1, Argument(2)), &[c"mi_heap_reallocf"]),
        group(ResizeAt(Product(1)), &[c"mi_reallocarr", c"reallocarr"]),
        group(Release, &[
            c"mi_free", c"mi_ufree", c"mi_cfree", c"mi_free_size", c"mi_free_aligned", c"mi_free_size_aligned",
            c"mi_free_sized", c"mi_free_sized_aligned", c"mi_free_aligned_sized", c"mi_free_small",
            c"mi_free_small_nonnull", c"mi_free_small_local", c"mi_free_small_local_nonnull",
        ]),
        group(DestroyHeap, &[c"mi_heap_destroy"]),
    ],
    #[cfg(any(agent, test))]
    throwing: &[
        (c"mi_new", c"mi_malloc"), (c"mi_new_n", c"mi_mallocn"), (c"mi_new_aligned", c"mi_malloc_aligned"),
        (c"mi_new_realloc", c"mi_realloc"), (c"mi_new_reallocn", c"mi_reallocn"),
        (c"mi_heap_alloc_new", c"mi_heap_malloc"), (c"mi_heap_alloc_new_n", c"mi_heap_mallocn"),
        (c"mi_theap_alloc_new", c"mi_theap_malloc"), (c"mi_theap_alloc_new_n", c"mi_theap_calloc"),
    ],
    harmless: "\
        abandoned_visit_blocks allocated_size any_heap_contains arena_area arena_contains arena_max_* arena_min_* \
        arenas_print arenas_purge check_owned collect collect_reduce debug_show_arenas good_size \
        heap_check_owned heap_collect heap_contains* heap_delete heap_get_backing heap_get_default heap_get_theap \
        heap_guarded_set_* heap_main heap_new heap_new_ex heap_new_in_arena heap_of heap_profile* heap_set_* \
        heap_stats_get heap_stats_merge_to_subproc heap_stats_print_out heap_theap heap_visit_* is_in_heap_region \
        is_redirected malloc_good_size malloc_size malloc_usable_size manage_memory manage_os_memory* option* \
        pprof_profiler_* process_* profile* register_* reserve_huge_os_pages* reserve_os_memory* stats_get \
        stats_get_bin_size stats_merge stats_print* stats_reset subproc_add_current_thread subproc_current \
        subproc_delete subproc_heap_stats_print_out subproc_main subproc_new subproc_profile* subproc_stats_get \
        subproc_stats_get_exclusive subproc_stats_print_out subproc_visit_heaps theap_collect theap_delete \
        theap_get_default theap_get_heap theap_guarded_set_* theap_quiescent_abandon theap_set_default \
        theap_stats_get theap_stats_merge_to_heap theap_visit_blocks thread_done thread_heap_release thread_id_of \
        thread_init thread_set_in_threadpool thread_stats_print_out unsafe_heap_page_is_under_utilized \
        usable_size usdt_profiler_* version wdupenv_s",
};
