//! Awkward programs behave as they do unrecorded, and are recorded exactly. Each states its truth:
//!
//! ```text
//! // needs: libNAME.so            skipped unless that is installed
//! // only: ARCHITECTURE           skipped on any other
//! // flags: …                     more compiler flags
//! // lib: libNAME.so FLAGS        the same file, also built as this shared library
//! // exit: N                      the status that a shell reports
//! // expect: FUNCTION allocs=N bytes=B live=L
//! ```

mod common;

use std::fs;

use common::{Done, Sandbox, fixture, library_installed};

fn try_case(name: &str, more_flags: &[&str]) {
    let source = format!("cases/{name}");
    let text = fs::read_to_string(fixture(&source)).unwrap();
    let headers = |key: &str| -> Vec<Vec<&str>> {
        let values =
            text.lines().filter_map(|line| line.strip_prefix("// ")?.strip_prefix(key)?.strip_prefix(':'));
        values.map(|value| value.split_whitespace().collect()).collect()
    };
    let is_portable = headers("only").concat().iter().all(|&only| only == std::env::consts::ARCH);
    if !is_portable || !headers("needs").concat().into_iter().all(library_installed) {
        return;
    }
    let sandbox = Sandbox::new();
    for library in headers("lib") {
        let mut compiler = sandbox.command(if name.ends_with(".cpp") { "g++" } else { "gcc" });
        Done::of(
            compiler.args(["-O2", "-g", "-shared", "-fPIC"]).arg(fixture(&source)).arg("-o").args(library),
        )
        .ok();
    }
    let program = sandbox.compile(&source, &[&headers("flags").concat(), more_flags].concat());
    // Some cases delete their own files.
    fs::copy(sandbox.path(&program), sandbox.path("built")).unwrap();
    let bare = sandbox.run(&[&program]);
    assert_eq!(bare.status.to_string(), headers("exit")[0][0], "{bare:?}");
    // The steering does not depend on how a case was built.
    for sample in ["auto", "4k", "exact"].into_iter().skip(usize::from(!more_flags.is_empty())) {
        sandbox.run(&["cp", "--remove-destination", "built", &program]).ok();
        let recorded = sandbox.memrec(&["record", "--quiet", "--sample", sample, "--", &program]);
        assert_eq!(
            (recorded.status, &recorded.stdout, &recorded.stderr),
            (bare.status, &bare.stdout, &bare.stderr),
            "{sample}"
        );
    }
    let report = sandbox.stacks(&[]);
    assert!(!report.0.to_string().contains("libmemrec"), "the agent shows in the report");
    for truth in headers("expect") {
        let (function, (bytes, live)) = (truth[0], report.allocated_and_live(truth[0]));
        let allocs = report.under(function, "allocated", "blocks") as u64;
        assert_eq!(format!("{function} allocs={allocs} bytes={bytes} live={live}"), truth.join(" "));
    }
}

macro_rules! cases {
    ($($name:ident.$extension:ident)*) => {
        $(
            #[test]
            fn $name() {
                try_case(concat!(stringify!($name), ".", stringify!($extension)), &[]);
            }
        )*

        #[test]
        fn every_case_is_listed() {
            assert_eq!(fs::read_dir(fixture("cases")).unwrap().count(), [$(stringify!($name)),*].len());
        }
    };
}

cases! {
    address_reuse.c allocator_put_first.c altstack_handler.c bad_alloc.cpp c_host_of_cpp.cpp
    cancel_pending.c cleared_environment.c coroutines.c daemon.c deep_binding.c deep_recursion.c
    dropped_privileges.c entry_points.c errno_kept.c exceptions.cpp exec_chain.c exec_on_small_stack.c
    float_flags.c fork_in_handler.c fork_under_load.c fork_under_loader_lock.c fork_without_handlers.c
    frame_on_other_register.c huge_untouched.c jit_caller.c load_during_dlclose.c loader_lock.c
    malloc_check.c mallocx_family.c many_stacks.c many_threads.c named_entries.c named_new.cpp
    no_descriptors_left.c operator_new.cpp outside_main.c own_malloc.c own_realloc.c parked_thread.c
    pidfd_spawned.c plugin_operator_new.cpp plugin_swap.c realloc_edges.c runpath_dlopen.c scribbler.c
    self_inspection.c short_threads.cpp spawned_children.c sudden_deaths.c thread_storm.c tiny_stack.c
    unmapped_coroutine.c vanishing_binary.c vector_registers.c waiting_at_exit.c weak_sdallocx.c
    weak_functions.c with_jemalloc.cpp
}

#[test]
fn other_allocators_are_seen_through_every_entry_point() {
    for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"] {
        if library_installed(library) {
            for case in ["operator_new.cpp", "exceptions.cpp", "fork_under_load.c"] {
                try_case(case, &["-Wl,--no-as-needed", &format!("-l:{library}")]);
            }
        }
    }
}

#[test]
fn stacks_are_the_same_without_optimization_or_a_build_id() {
    for case in ["deep_recursion.c", "plugin_swap.c", "altstack_handler.c"] {
        try_case(case, &["-O0", "-Wl,--build-id=none"]);
    }
}

/// gold tests for a weak function in one word, and calls it through another that is bound lazily.
#[test]
fn weak_functions_work_with_another_linker() {
    for case in ["weak_functions.c", "weak_sdallocx.c"] {
        try_case(case, &["-fuse-ld=gold", "-static-libgcc"]);
    }
}
