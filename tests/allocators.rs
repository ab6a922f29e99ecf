//! Verdicts are true over other allocators too, or the gate says what it could not see.

mod common;

use common::puppet::Puppet;
use common::verdict::{Verdict, build_library, record, try_verdict};
use common::{MEMREC, Sandbox, library_installed, may_attach};

const BESIDE_PROGRAM: [&str; 2] = ["-L.", "-Wl,-rpath,$ORIGIN"];

#[test]
fn a_library_that_exports_its_jemalloc_answers_for_its_own_leaks() {
    try_verdict("allocators/exported_by_library.c");
    try_verdict("allocators/bound_in_library.c");
}

/// Builds a library that has jemalloc in it, and that calls it past any hook.
fn build_engine(sandbox: &Sandbox) {
    let words = ["libengine.so", "-DLIBRARY", "-l:libjemalloc_pic.a", "-lm", "-Wl,-Bsymbolic-functions"];
    build_library(sandbox, "allocators/exported_by_library.c", &words);
}

#[test]
fn each_block_of_such_a_library_counts_once_when_it_is_sampled_or_attached_to() {
    if !library_installed("libjemalloc_pic.a") {
        return;
    }
    let sandbox = Sandbox::new();
    build_engine(&sandbox);
    let flags = [&BESIDE_PROGRAM[..], &["-Wl,--no-as-needed", "-lengine"]].concat();
    let program = sandbox.compile("allocators/exported_by_library.c", &flags);
    record(&sandbox, &["--sample", "1k", "--seed", "1"], &[&program]);
    let (from_program, _) = sandbox.stacks(&["--ignore", "engine_run"]).allocated_and_live("main");
    assert!((55_000..100_000).contains(&from_program), "{from_program} of 77,700 bytes");

    if may_attach() {
        let mut puppet =
            Puppet::spawn(&sandbox, &mut sandbox.command(sandbox.compile("programs/puppet.c", &flags)));
        puppet.step("a");
        let mut recorder = sandbox.command(MEMREC);
        let mut recorder =
            recorder.args(["record", "-q", "--sample", "exact", "-p", &puppet.pid()]).spawn().unwrap();
        let recorder_pid = recorder.id().to_string();
        common::puppet::eventually("the attach", || {
            sandbox.memrec(&["ctl", "ping", "-p", &recorder_pid]).status == 0
        });
        puppet.step("a");
        assert_eq!(puppet.finish(), 0);
        assert!(recorder.wait().unwrap().success());
        let report = sandbox.stacks(&[]);
        assert_eq!((report.complete(), report.allocated_and_live("phase_a").0), (true, 10_000));
    }
}

#[test]
fn all_that_an_allocator_grants_is_searched_for_pointers() {
    try_verdict("allocators/grown_in_place.c");
    try_verdict("allocators/usable_tcmalloc.c");
}

#[test]
fn mimallocs_rarer_entries_are_followed() {
    try_verdict("allocators/destroyed_heap.c");
    try_verdict("allocators/returned_string.c");
}

#[test]
fn what_memory_held_before_hides_no_leak() {
    try_verdict("allocators/reused_memory.c");
    try_verdict("allocators/aligned_by_mimalloc.c");
}

#[test]
fn an_unaligned_pointer_holds_a_block_that_mimalloc_has_aligned() {
    try_verdict("allocators/packed_to_aligned.c");
}

#[test]
fn duckdbs_inlined_fast_paths_are_patched() {
    try_verdict("allocators/inlined_like_duckdb.cpp");
}

#[track_caller]
fn assert_abstains(sandbox: &Sandbox, cause: &str) {
    let verdict = Verdict::of(sandbox);
    let message = Vec::from_iter(verdict.message.split_whitespace()).join(" ");
    assert!(verdict.gate == 2 && message.contains(cause), "{verdict:#?}");
}

#[test]
fn a_way_into_a_known_allocator_that_is_not_followed_is_a_gap_if_the_program_takes_it() {
    const SOURCE: &str = "allocators/future_mimalloc.c";
    let sandbox = Sandbox::new();
    build_library(&sandbox, SOURCE, &["libmimalloc.so.9", "-DLIBRARY"]);
    let shared = [&BESIDE_PROGRAM[..], &["-DPROGRAM", "-l:libmimalloc.so.9"]].concat();
    let record_with =
        |flags: &[&str]| record(&sandbox, &["--leak-check"], &[&sandbox.compile(SOURCE, flags)]);
    for flags in [&shared[..], &[]] {
        record_with(flags);
        assert_abstains(&sandbox, "mi_malloc_someday");
        record_with(&[flags, &["-DMODEST"]].concat());
        assert_eq!(Verdict::of(&sandbox).gate, 0, "{flags:?}");
    }
    record_with(&["-DINLINED"]);
    assert_abstains(&sandbox, "link-time optimization");
}

#[test]
fn glibs_slices_are_turned_off_for_a_leak_check_and_otherwise_keep_a_gate_from_passing() {
    try_verdict("allocators/glib_slices.c");
    let sandbox = Sandbox::new();
    let has_slices = |library: &str| sandbox.run(&["grep", "-q", "always-malloc", library]).status == 0;
    if !has_slices(sandbox.run(&["gcc", "-print-file-name=libglib-2.0.so.0"]).stdout.trim()) {
        return;
    }
    let program = sandbox.compile("programs/puppet.c", &["-Wl,--no-as-needed", "-l:libglib-2.0.so.0"]);
    record(&sandbox, &[], &[&program]);
    assert_abstains(&sandbox, "G_SLICE=always-malloc");
    assert_eq!(sandbox.memrec(&["report", "--fail-on", "peak>1G"]).status, 0);
    sandbox.run(&["env", "G_SLICE=debug-blocks", MEMREC, "record", "--leak-check", &program]).ok();
    assert_abstains(&sandbox, "G_SLICE=always-malloc");
}
